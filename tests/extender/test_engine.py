"""The engine's choice of cards: the same for every caller, and by links, cordons, starts and budgets."""

from dataclasses import replace

import pytest

from cluster import names
from cluster.quota import ResourceQuota, unread_keys
from cluster.settings import Settings
from extender.ledger.host import Host
from extender.placement.engine import Engine
from extender.placement.reasons import Reason
from extender.placement.told import told_size
from gpupack.doctor.cards import check_books
from lab.hardware import NodeSpec
from tests.extender.builders import SimCluster, device, gpu_pod, pinned
from tests.fleet.scenes import fleet_of, pod_on


def with_host(cluster, **changes):
    cluster.ledger.put_host(replace(cluster.state().host, **changes))
    return cluster


@pytest.mark.parametrize(("strategy", "card"), [("spread", "B"), ("pack", "A")])
def test_a_what_if_and_a_bind_choose_the_same_card(strategy, card):
    cluster = SimCluster().node(device("A"), device("B"))
    cluster.ledger.put_pod(pinned("first", 0.5, node="n", card="A"))
    pod = pinned("p", 0.4, strategy=strategy)
    assert cluster.engine.assuming([pod], "n").added[0].cards == cluster.book(pod).pod.cards == (card,)


def test_doctor_names_a_pod_of_two_cards_that_has_lost_its_holders():
    spec = NodeSpec("n", cards=2)
    pod = pod_on(spec, "pair", 4)
    pod["metadata"]["annotations"]["gpupack.io/cards"] = f"{spec.card_uuid(0)},{spec.card_uuid(1)}"
    [found] = check_books("n", fleet_of([spec], [pod]).survey)
    assert (found.check, found.pods) == ("holder-lost", ["default/pair"])


@pytest.mark.parametrize("link", ["nvlink_group", "numa_node"])
def test_a_pod_of_several_cards_gets_neighbours(link):
    cluster = SimCluster().node(*(device(uuid, **{link: number % 2}) for number, uuid in enumerate("ABCD")))
    for name, card in (("a", "A"), ("b", "B")):  # packing alone would choose these two
        cluster.ledger.put_pod(pinned(name, 0.5, node="n", card=card))
    assert sorted(cluster.book(pinned("p", 0.4, gpus=2)).pod.cards) in (["A", "C"], ["B", "D"])


def test_no_pod_gets_a_cordoned_card_whoever_chooses():
    cluster = with_host(SimCluster().node(device("A"), device("B")), cordoned_cards=frozenset("A"))
    assert cluster.refusal(gpu_pod("replica")) is Reason.CORDONED
    assert [cluster.book(pinned(name, 0.4)).pod.cards for name in "ab"] == [("B",)] * 2
    assert cluster.refusal(pinned("c", 0.4)) is Reason.NO_MEMORY


def test_a_holder_needs_a_pod_slot_too():
    cluster = SimCluster().node(device("A", replicas=1))
    assert with_host(cluster, pod_slots=1).refusal(pinned("p", 0.1)) is Reason.NO_SLOT_FOR_HOLDER
    assert with_host(cluster, pod_slots=2).refusal(pinned("p", 0.1)) is None


def test_a_pod_that_starts_alone_waits_until_its_neighbour_is_ready_or_out_of_time():
    cluster = SimCluster().node(device("A"))
    loading = replace(pinned("first", 0.3, node="n", card="A", start_alone="1m"), admitted=True, ready=False)
    cluster.ledger.put_pod(loading)
    assert (cluster.refusal(pinned("sized", 0.3)), cluster.refusal(gpu_pod("unsized"))) == (
        Reason.STARTING,
        None,
    )
    cluster.ledger.put_pod(replace(loading, ready=True))
    assert cluster.refusal(pinned("sized", 0.3, start_alone="1m")) is None
    cluster.ledger.put_pod(loading)
    cluster.now += 61
    assert cluster.refusal(pinned("sized", 0.3)) is None


def test_a_budget_for_one_model_holds_only_there_and_a_misspelt_one_is_named():
    hard = {"limits.gpupack.io/memory.h100": "1Gi", "limits.gpupack.io/memory-l4": "0"}
    quota = ResourceQuota(metadata={"name": "q", "namespace": "default"}, spec={"hard": hard})
    cluster = SimCluster().node(device("A")).node(device("B", model="NVIDIA H100 80GB HBM3"), name="h")
    cluster.ledger.budgets.put(quota)
    assert [cluster.refusal(pinned("p", 0.5), node) for node in "nh"] == [None, Reason.OVER_QUOTA]
    assert ["memory-l4, which limits nothing" in each for each in unread_keys(quota, Settings())] == [True]


def test_a_pod_that_lists_an_old_name_at_zero_waits_until_the_kubelet_forgets_it():
    spec, limits = NodeSpec("n", replicas=4, renamed=True), {names.GPU: "0", names.PLUGIN_GPU: "1"}
    pod = pod_on(None, "p", 4)
    pod["spec"]["containers"][0]["resources"] = {"limits": limits}
    pod["metadata"]["annotations"][names.REQUESTED] = names.ANY_RESOURCE
    survey = fleet_of([spec], [pod]).survey
    [waiting], engine = survey.ledger.pending.values(), Engine(survey.ledger)

    def verdict(old_capacity):
        node = survey.nodes["n"].model_copy(deep=True)
        node.status.capacity[names.GPU], node.status.allocatable[names.GPU] = old_capacity, "0"
        survey.ledger.put_host(Host.of(node, Settings()))
        return getattr(engine.assign(waiting, "n"), "reason", None)

    assert [verdict("1"), verdict("0")] == [Reason.RENAMED, None]


@pytest.mark.parametrize(("has_limiter", "fraction"), [(True, "0.937"), (None, "0.096")])
def test_the_fraction_is_of_the_limit_only_on_a_node_that_has_the_limiter(has_limiter, fraction):
    cluster = SimCluster(Settings(limiter_library="/opt/limiter.so")).node(device("A", memory=80000))
    cluster.ledger.put_report("n", cluster.reports["n"].model_copy(update={"has_limiter": has_limiter}))
    place = cluster.book(gpu_pod("p", resource=names.PLUGIN_GPU, memory="8Gi"))
    assert told_size(place, place.pod.cards, cluster.ledger.settings)[names.TOLD_FRACTION] == fraction
