"""Where pinned pods go on a node whose cards are served through DRA."""

from cluster import names
from cluster.gpunode import DRA, GpuNodeStatus, PluginReport
from cluster.scheduling import SchedulingPod
from extender.controllers.holders.planner import HolderPlanner
from extender.controllers.holders.writer import manifest
from extender.ledger.host import Host
from extender.ledger.pod import PodInfo
from extender.placement.reasons import Reason
from tests.extender.builders import SETTINGS, SimCluster, at, device, gpu_pod, pinned, use


class DraCluster(SimCluster):
    def __init__(self, *devices, **host):
        super().__init__()
        self.ledger.put_host(Host("n", pins=True, **host))
        self.report(*devices)

    def report(self, *devices):
        unshared = [each.model_copy(update={"replicas": 1}) for each in devices]
        status = GpuNodeStatus(observed_at=at(self.now), devices=unshared, plugin=PluginReport(kind=DRA))
        self.ledger.put_report("n", status)


def allocated(holder):
    return use(holder.name).model_copy(update={"namespace": holder.namespace})


def test_a_holder_claims_the_one_card_that_fits_and_the_next_pod_joins_it():
    cluster = DraCluster(
        device("claimed", use("stranger")),
        device("busy", stray=15000),
        device("sick", healthy=False),
        device("D"),
    )
    first = cluster.book(pinned("a", 0.4))
    [holder] = first.new_holders
    assert (holder.claims, cluster.engine.confirm(first.pod)) == ("D", None)
    assert cluster.book(pinned("b", 0.4)).pod.awaited_holders == (holder.name,)
    assert cluster.refusal(pinned("c", 0.4)) is not None

    cluster.report(device("claimed", use("stranger")), device("D", allocated(holder)))
    assert cluster.engine.confirm(first.pod).cards == ("D",)


def test_a_pod_is_refused_if_another_claim_wins_the_race_for_its_card():
    cluster = DraCluster(device("A"))
    booked = cluster.book(pinned("a", 0.4))
    cluster.report(device("A", use("stranger")))
    assert cluster.engine.confirm(booked.pod) is Reason.HOLDER_FAILED
    assert cluster.refusal(pinned("b", 0.1)) is Reason.NO_REPLICA


def test_a_holder_counts_from_its_creation_and_goes_if_it_is_never_allocated():
    cluster = DraCluster(device("A"))
    [holder] = cluster.book(pinned("a", 0.4)).new_holders
    stored = manifest(holder, {"uid": "owner"}, SETTINGS)
    stored["metadata"] |= {"namespace": holder.namespace, "uid": "h"}
    seen = PodInfo.of(SchedulingPod.model_validate(stored), SETTINGS)
    assert ("nodeName" in stored["spec"], seen.node, seen.claims) == (False, "n", "A")

    cluster.ledger.put_pod(seen)
    planner = HolderPlanner(cluster.ledger)
    assert planner.review().delete == []
    cluster.now += SETTINGS.holder.start_timeout_seconds
    assert [each.name for each in planner.review().delete] == [holder.name]


def test_only_the_cards_that_have_lost_their_holder_or_are_cordoned_get_one():
    cluster = DraCluster(*map(device, "ABC"), cordoned_cards=frozenset("C"))
    cluster.ledger.put_pod(pinned("a", 0.4, node="n", card="B"))
    assert cluster.refusal(pinned("b", 0.1)) is Reason.HOLDER_LOST
    assert [each.claims for each in HolderPlanner(cluster.ledger).review().start] == ["B", "C"]


def test_a_pinned_pod_with_no_size_has_its_card_to_itself_and_an_unpinned_one_is_kube_schedulers():
    cluster = DraCluster(device("A"))
    assert (cluster.refusal(gpu_pod("plain")), cluster.refusal(gpu_pod("sized", memory="1Gi"))) == (
        None,
        Reason.DRA,
    )
    assert not cluster.engine.fits(gpu_pod("plain"), "n")
    cluster.book(gpu_pod("whole", resource=names.PLUGIN_GPU))
    assert cluster.refusal(pinned("b", 0.01)) is Reason.NO_MEMORY
