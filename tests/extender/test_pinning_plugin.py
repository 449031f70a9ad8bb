"""Pinned pods: gpupack chooses the cards, and the agent's device plugin delivers them."""

from dataclasses import replace

import pytest

from cluster.names import GPU, MARKER, PLUGIN_GPU
from extender.controllers.holders.planner import HolderPlanner
from extender.placement.rationale import rationale
from extender.placement.reasons import Reason
from lab.manifests import container
from tests.extender.builders import SimCluster, device, gpu_pod, use

MPS = {"gpu.sharing-strategy": "mps"}


def served(name, gpus=1, mib=None, **more):
    return gpu_pod(name, gpus, resource=PLUGIN_GPU, **({"memory": f"{mib}Mi"} if mib else {}), **more)


def node_of(*devices, slots=512, **more):
    sim = SimCluster()
    return sim.node(*devices, allocatable={PLUGIN_GPU: slots}, **more)


def shared(uuids="AB", replicas=4, **more):
    return node_of(*(device(uuid, replicas=replicas) for uuid in uuids), **more)


def cards_of(sim, pod):
    booking = sim.book(pod)
    return booking if isinstance(booking, Reason) else list(booking.pod.cards)


def test_a_shared_card_is_booked_at_once_with_no_holder():
    sim = shared()
    booking = sim.book(served("p", mib=8000))
    assert (booking.pod.cards, booking.new_holders, booking.pod.awaited_holders) == (("A",), (), ())
    assert sim.free() == [12000, 20000]
    assert not sim.state().unheld
    assert HolderPlanner(sim.ledger).review().start == []


def test_pods_fill_the_tightest_card_and_leave_room_for_a_large_one():
    sim = shared()
    sizes = (8000, 8000, 19000, 4000, 2000)
    got = [cards_of(sim, served(f"p{number}", mib=mib)) for number, mib in enumerate(sizes)]
    assert got == [["A"], ["A"], ["B"], ["A"], Reason.NO_MEMORY]


@pytest.mark.parametrize("policy", [{"strategy": "spread", "mib": 1000}, {}], ids=["spread", "unsized"])
def test_spread_and_unsized_pods_take_the_emptiest_card(policy):
    sim = shared("ABC")
    assert sorted(cards_of(sim, served(f"p{number}", **policy))[0] for number in range(3)) == list("ABC")


def test_an_unsized_pod_counts_as_one_replicas_share():
    sim = shared()
    sim.book(served("p"))
    assert sim.free() == [15000, 20000]


@pytest.mark.parametrize("resource", [GPU, PLUGIN_GPU])
def test_an_unsized_pod_counts_a_share_for_each_container_that_runs_at_once_pinned_or_not(resource):
    init, sidecar = container("init", 1, resource), container("sidecar", 1, resource, restartPolicy="Always")
    spec = {"initContainers": [init, sidecar]}
    sim = shared("A", replicas=5, labels=MPS)
    assert sim.count_booked(gpu_pod(f"p{n}", resource=resource, spec=spec) for n in range(5)) == 2
    assert (sim.free(), sim.reserved_by("default")) == ([4000], 16000)


def test_a_pod_of_several_gpus_gets_different_cards_each_with_its_size():
    sim = shared("ABC")
    sim.ledger.put_pod(served("large", mib=15000, node="n", card="B"))
    booking = sim.book(served("two", 2, 8000))
    assert (booking.pod.cards, sim.free()) == (("A", "C"), [12000, 5000, 12000])
    assert sim.reserved_by("default") == 31000
    assert rationale(booking, ("A", "C")).startswith("Pinned to A and C (NVIDIA L4, time-")
    assert sim.refusal(served("three", 3, 8000)) is Reason.NO_MEMORY
    assert sim.refusal(served("three", 3, 5000)) is None
    assert sim.refusal(served("four", 4, 100)) is Reason.TOO_FEW_CARDS


def test_replicas_limit_pinned_and_replica_pods_together():
    sim = node_of(device("A", use("replica"), replicas=3))
    sim.run("replica", memory="1Gi")
    assert sim.count_booked(served(f"p{number}", mib=100) for number in range(3)) == 2
    assert sim.refusal(served("pinned", mib=100)) is Reason.NO_REPLICA
    assert sim.refusal(gpu_pod("late", memory="100Mi")) is Reason.PINNED_PODS_FILL


def test_a_pinned_pod_keeps_clear_of_a_replica_pod_until_its_card_is_reported():
    sim = node_of(device("A", use("old")), device("B"))
    sim.run("old", memory="1000Mi")
    sim.run("new", memory="15000Mi")  # the plugin will pick B, unless `old` ends first
    assert sim.refusal(served("p", mib=8000)) is Reason.NO_MEMORY
    sim.report(device("A", use("old")), device("B", use("new")))
    assert cards_of(sim, served("p", mib=8000)) == ["A"]


def test_a_replica_pod_must_fit_every_card_that_has_pinned_pods():
    sim = node_of(device("A", use("old")), device("B"))
    sim.run("old", memory="1000Mi")
    sim.ledger.put_pod(served("p", mib=15000, node="n", card="A"))
    assert sim.refusal(gpu_pod("replica", memory="8000Mi")) is Reason.NO_MEMORY_ON_SOME
    assert sim.refusal(gpu_pod("replica", memory="4000Mi")) is None


def test_without_a_list_of_cards_nothing_joins_pinned_pods():
    labels = {"gpu.count": "2", "gpu.replicas": "4", "gpu.memory": "20000"}
    sim = node_of(labels=labels, offers={GPU: 8})
    assert sim.refusal(served("new", mib=1000)) is Reason.CARDS_UNKNOWN
    assert sim.refusal(gpu_pod("replica", memory="8000Mi")) is None
    sim.ledger.put_pod(served("p", mib=15000, node="n", card="A"))
    assert sim.refusal(gpu_pod("replica", memory="8000Mi")) is Reason.CARDS_UNKNOWN
    assert not sim.state().unheld


def test_a_node_that_offers_no_slots_takes_no_pinned_pod():
    assert shared(slots=0).refusal(served("p", mib=1000)) is Reason.NO_AGENT_PLUGIN


def test_an_unhealthy_card_is_passed_over():
    sim = node_of(device("A", healthy=False), device("B"))
    assert sim.refusal(served("two", 2, 1000)) is Reason.TOO_FEW_HEALTHY
    assert cards_of(sim, served("p", mib=1000)) == ["B"]


def test_only_cards_of_an_accepted_model_are_chosen():
    sim = node_of(device("A", model="Tesla T4"), device("B"))
    assert cards_of(sim, served("p", mib=1000, models="L4")) == ["B"]


def test_mps_caps_a_size_and_allows_one_card():
    sim = shared(labels=MPS)
    assert sim.refusal(served("p", mib=5000)) is None
    assert sim.refusal(served("p", mib=5001)) is Reason.OVER_MPS_LIMIT
    assert sim.refusal(served("p", 2, 1000)) is Reason.SEVERAL_ON_MPS


def test_a_pod_gets_only_cards_of_the_resource_that_it_asked_for():
    sim = node_of(device("A", resource=f"{GPU}.shared"))
    assert sim.refusal(served("p", mib=1000, requested_resource=GPU)) is Reason.NO_GPU
    for requested in (f"{GPU}.shared", "any"):
        assert sim.refusal(served("p", mib=1000, requested_resource=requested)) is None


def test_mig_slices_stay_with_the_plugin():
    sim = node_of(device("MIG-1", parent="A", replicas=2))
    assert sim.refusal(served("p", mib=1000)) is Reason.ONLY_SLICES


def test_each_unshared_card_gets_a_holder_and_the_pod_waits_for_all():
    sim = shared("ABC", replicas=1)
    booking = sim.book(served("two", 2, 8000))
    first, second = (
        use(each.name).model_copy(update={"namespace": each.namespace}) for each in booking.new_holders
    )
    sim.report(device("A", replicas=1), device("B", replicas=1), device("C", first, replicas=1))
    assert sim.engine.confirm(booking.pod) is None
    assert sim.reserved_by("default") == 16000
    sim.report(device("A", second, replicas=1), device("B", replicas=1), device("C", first, replicas=1))
    assert sim.engine.confirm(booking.pod).cards == ("C", "A")
    assert len(sim.book(served("three", 3, 8000)).new_holders) == 1
    assert sim.refusal(served("more", 2, 8000)) is Reason.NO_MEMORY


def test_cards_that_stop_being_shared_are_kept_from_whole_card_pods():
    sim = shared()
    sim.ledger.put_pod(served("p", mib=8000, node="n", card="A"))
    sim.node(device("A", replicas=1), device("B", replicas=1), allocatable={PLUGIN_GPU: 512})
    assert sim.refusal(gpu_pod("whole")) is Reason.HOLDER_LOST
    assert len(HolderPlanner(sim.ledger).review().start) == 2


def test_a_fraction_from_before_a_change_of_mode_is_not_bound():
    assert (
        shared(replicas=1).refusal(gpu_pod("old", resource=MARKER, fraction="0.5")) is Reason.PINNING_CHANGED
    )


def test_a_cards_annotation_on_a_waiting_pod_is_ignored():
    sim = shared()
    sim.ledger.put_pod(replace(served("large", mib=19000, node="n"), cards=("A",)))
    assert cards_of(sim, served("p", mib=8000, card="A")) == ["B"]


def test_a_holder_goes_once_its_card_is_shared():
    sim = shared("A", replicas=1)
    booking = sim.book(served("p", mib=8000))
    holder = use(booking.new_holders[0].name).model_copy(
        update={"namespace": booking.new_holders[0].namespace}
    )
    sim.report(device("A", holder, replicas=1))
    assert sim.engine.confirm(booking.pod).cards == ("A",)
    sim.node(device("A", holder), allocatable={PLUGIN_GPU: 512})
    planner = HolderPlanner(sim.ledger)
    planner.review()
    sim.now += 11
    assert [each.name for each in planner.review().delete] == [holder.name]
    assert not sim.state().unheld


@pytest.mark.parametrize("replicas", [4, 1], ids=["shared", "unshared"])
def test_room_is_kept_for_a_nominated_pinned_pod(replicas):
    sim = shared("A", replicas=replicas)
    sim.ledger.put_pod(replace(served("first", mib=15000), nominated_node="n", priority=1))
    assert sim.refusal(served("late", mib=8000)) is Reason.KEPT
    assert sim.refusal(served("small", mib=4000)) is None


def test_a_waiting_pod_is_retried_when_the_node_offers_slots_again():
    sim = shared(slots=0)
    sim.ledger.put_pod(pod := served("p", mib=1000))
    assert sim.filter(pod) == ([], {"n": Reason.NO_AGENT_PLUGIN})
    assert sim.retried() == []
    sim.node(device("A"), device("B"), allocatable={PLUGIN_GPU: 512})
    assert sim.retried() == ["p"]
