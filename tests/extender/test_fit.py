"""Whether a pod fits a node whose card the plugin will choose."""

import pytest

from cluster.gpunode import PodUse
from cluster.names import GPU
from cluster.settings import Placement, Settings
from extender.ledger.what_if import NO_CHANGE
from extender.placement.reasons import Reason
from lab.manifests import container
from tests.extender.builders import SETTINGS, SimCluster, device, gpu_pod, pinned, use

PACKED = Settings(placement=Placement(allocation_policy="packed"))
MPS = {"gpu.sharing-strategy": "mps"}
SLICE = "nvidia.com/mig-2g.10gb"


def one_card_full(settings=None, pods_on_the_other=1):
    others = [f"small-{n}" for n in range(pods_on_the_other)]
    sim = SimCluster(settings or SETTINGS).node(device("A", use("big")), device("B", *map(use, others)))
    sim.run("big", memory="19000Mi")
    for name in others:
        sim.run(name, memory="1000Mi")
    return sim


def test_twenty_three_pods_of_2000_mib_fit_46068():
    sim = SimCluster().node(device("A", memory=46068, replicas=24))
    assert sim.count_booked(gpu_pod(f"p{n}", memory="2000Mi") for n in range(24)) == 23


@pytest.mark.parametrize("policy", [{"fraction": "0.25"}, {}])
def test_four_quarters_fit_an_odd_card_beside_an_mps_server(policy):
    sim = SimCluster().node(device("A", memory=22503, stray=28), labels=MPS)
    assert sim.count_booked(gpu_pod(f"p{n}", **policy) for n in range(5)) == 4


def test_a_tie_with_a_full_card_refuses_a_sized_pod():
    assert one_card_full().refusal(gpu_pod("p", memory="4000Mi")) is Reason.NO_MEMORY_ON_SOME


def test_a_full_card_that_the_plugin_will_not_pick_is_no_obstacle():
    option = one_card_full(pods_on_the_other=0).assign(gpu_pod("p", memory="4000Mi"))
    assert ([card.uuid for card in option.cards], option.spare) == (["B"], 16000)


@pytest.mark.parametrize(("others", "fits"), [(0, False), (1, False), (2, True)])
def test_under_packed_the_fullest_card_is_the_one_that_counts(others, fits):
    assert (one_card_full(PACKED, others).refusal(gpu_pod("p", memory="4000Mi")) is None) == fits


def test_unreported_pods_spread_over_the_cards_as_the_plugin_spreads_them():
    sim = SimCluster().node(device("A"), device("B"))
    assert sim.count_booked(gpu_pod(f"p{n}", memory="12000Mi") for n in range(3)) == 2


def test_a_pod_waits_if_overtaking_an_unreported_one_would_push_that_onto_a_full_card():
    sim = one_card_full(pods_on_the_other=0)
    sim.book(gpu_pod("first", memory="9000Mi"))
    assert sim.refusal(gpu_pod("second", memory="500Mi")) is Reason.NO_MEMORY_ON_SOME
    sim.report(device("A", use("big")), device("B", use("first")))
    assert sim.refusal(gpu_pod("second", memory="500Mi")) is None


def test_a_terminating_pods_replica_may_come_free_first():
    sim = SimCluster().node(device("A", use("big"), use("old")), device("B", use("small")))
    sim.run("big", memory="18000Mi")
    sim.run("small", memory="1000Mi")
    sim.run("old", memory="1000Mi")
    assert sim.refusal(gpu_pod("p", memory="4000Mi")) is None
    sim.run("old", memory="1000Mi", leaving=True)
    assert sim.refusal(gpu_pod("p", memory="4000Mi")) is Reason.NO_MEMORY_ON_SOME


def test_an_unsized_pod_may_take_every_replica_of_several_odd_cards():
    assert (
        SimCluster().node(device("A", memory=22503), device("B", memory=22503)).refusal(gpu_pod("p", 8))
        is None
    )


def test_an_unsized_pod_needs_its_share_of_a_shared_card_but_nothing_of_a_whole_one():
    assert SimCluster().node(device("A", stray=16000)).refusal(gpu_pod("p")) is Reason.NO_MEMORY
    assert SimCluster().node(device("A", stray=16000, replicas=1)).refusal(gpu_pod("p")) is None


def test_a_sized_pod_must_fit_every_free_whole_card():
    sim = SimCluster().node(device("A", replicas=1), device("B", replicas=1, stray=12000))
    assert sim.refusal(gpu_pod("p", memory="7000Mi")) is None
    assert sim.refusal(gpu_pod("p", memory="9000Mi")) is Reason.NO_MEMORY_ON_SOME


def test_a_whole_card_that_is_being_vacated_is_not_taken_for_a_full_one():
    sim = SimCluster().node(device("A", use("old", 19000), replicas=1), device("B", replicas=1))
    sim.run("old", leaving=True)
    assert sim.refusal(gpu_pod("p", memory="9000Mi")) is None


def test_under_mps_a_size_above_one_replicas_part_is_hopeless():
    sim = SimCluster().node(device("A", memory=22500, replicas=2), labels=MPS)
    assert sim.refusal(gpu_pod("p", memory="11000Mi")) is None
    assert sim.refusal(gpu_pod("p", memory="12Gi")) is Reason.OVER_MPS_LIMIT


def test_several_replicas_in_one_container_stay_off_mps_unless_allowed():
    two_containers = {"containers": [container("a"), container("b")]}
    sim = SimCluster().node(device("A"), labels=MPS)
    assert sim.refusal(gpu_pod("p", 2)) is Reason.SEVERAL_ON_MPS
    assert sim.refusal(gpu_pod("p", spec=two_containers)) is None
    allowed = SimCluster(Settings(placement=Placement(several_replicas_on_mps=True))).node(
        device("A"), labels=MPS
    )
    assert allowed.refusal(gpu_pod("p", 2)) is None


def test_an_option_says_whether_replicas_are_distinct_cards():
    assert not SimCluster().node(device("A")).assign(gpu_pod("p", 2)).distinct
    assert SimCluster().node(device("A"), device("B")).assign(gpu_pod("p", 2)).distinct


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        ({"models": "l4, A100"}, None),
        ({"models": "L40"}, Reason.WRONG_MODEL),
        ({"exclude_models": "L4"}, Reason.WRONG_MODEL),
        ({"sharing": "time-slicing"}, None),
        ({"sharing": "mig,none,mps"}, Reason.WRONG_SHARING),
        ({"memory": "20001Mi"}, Reason.TOO_SMALL),
        ({"compute": "100"}, None),
        ({"memory": "6000"}, Reason.BAD_POLICY),
        ({"memory": "1Ti", "ignore": "true"}, None),
        ({"resource": SLICE}, Reason.NO_GPU),
    ],
)
def test_policy_against_a_time_sliced_l4(policy, reason):
    sim = SimCluster().node(device("A", utilization=100), labels={"mig.strategy": "single"})
    assert sim.refusal(gpu_pod("p", **policy)) is reason


def test_a_node_of_two_models_is_refused_only_while_the_wrong_one_is_free():
    cards = device("A", replicas=1), device("B", replicas=1, model="Tesla T4")
    sim = SimCluster().node(*cards)
    assert sim.refusal(gpu_pod("p", models="L4")) is Reason.WRONG_MODEL_ON_SOME
    sim.run("other")
    sim.report(cards[0], device("B", use("other"), replicas=1, model="Tesla T4"))
    assert sim.refusal(gpu_pod("p", models="L4")) is None


@pytest.mark.parametrize("resource", [GPU, SLICE, SLICE + ".shared"])
def test_a_size_is_checked_against_the_slice(resource):
    sim = SimCluster().node(device("MIG-1", parent="GPU-1", memory=9984, replicas=1, resource=resource))
    assert sim.refusal(gpu_pod("p", resource=resource, memory="9Gi", sharing="mig")) is None
    assert sim.refusal(gpu_pod("p", resource=resource, memory="10Gi")) is Reason.TOO_SMALL


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({"mig.config.state": "pending"}, Reason.MAINTENANCE),
        ({"gpu-driver-upgrade-state": "drain-required"}, Reason.MAINTENANCE),
        ({"mig.config.state": "success", "gpu-driver-upgrade-state": "upgrade-required"}, None),
    ],
)
def test_a_node_takes_no_pod_during_maintenance(labels, reason):
    assert SimCluster().node(device("A"), labels=labels).refusal(gpu_pod("p")) is reason


@pytest.mark.parametrize(
    ("replicas", "allocatable", "reason"),
    [(4, 7, Reason.UNHEALTHY), (4, 4, None), (1, 2, Reason.UNHEALTHY), (1, 1, None)],
)
def test_an_unhealthy_card_keeps_pods_away_until_the_plugin_withdraws_all_of_it(
    replicas, allocatable, reason
):
    cards = device("A", replicas=replicas, healthy=False), device("B", replicas=replicas)
    assert SimCluster().node(*cards, allocatable={GPU: allocatable}).refusal(gpu_pod("p")) is reason


def test_unknown_memory_takes_unsized_pods_only():
    for sim in (
        SimCluster().node(device("A", memory=None, used_mib=None)),
        SimCluster().node(offers={GPU: 4}),
    ):
        assert sim.refusal(gpu_pod("p")) is None
        assert sim.refusal(gpu_pod("p", memory="1Gi")) is Reason.MEMORY_UNKNOWN


def test_eviction_is_judged_by_the_node_without_its_victims():
    sim = SimCluster().node(device("A", use("low", 6000), replicas=2, stray=6064))
    sim.run("low", memory="6000Mi")
    (card,) = sim.ledger.state_if(NO_CHANGE.without(["low"]), "n").cards
    assert (card.free, card.taken, sim.free()) == (14000, 0, [8000])


@pytest.mark.parametrize("reason", Reason)
def test_a_reason_survives_the_schedulers_formatting(reason):
    assert reason.text.startswith("node(s) ")
    assert not any(character == "%" or character.isdigit() for character in reason.text)


@pytest.mark.parametrize("reported", [True, False])
def test_a_holder_with_no_pods_is_used_before_another_is_started(reported):
    sim = SimCluster().node(device("A", replicas=1), device("B", replicas=1))
    [holder] = sim.book(pinned("first", 0.3)).new_holders
    if reported:
        line = PodUse(namespace=holder.namespace, name=holder.name, replicas=1)
        sim.report(device("A", line, replicas=1), device("B", replicas=1))
    sim.ledger.release("first", "n")

    booking = sim.book(pinned("second", 0.3))

    assert (booking.new_holders, booking.pod.awaited_holders) == ((), (holder.name,))


def test_a_pod_stops_waiting_for_its_holder_when_the_node_is_deleted():
    sim = SimCluster().node(device("A", replicas=1))
    waiting = sim.book(pinned("p", 0.3)).pod
    assert sim.engine.confirm(waiting) is None
    sim.ledger.drop_host("n")
    assert sim.engine.confirm(waiting) is Reason.UNKNOWN_NODE
