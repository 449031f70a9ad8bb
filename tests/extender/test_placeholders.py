"""Which placeholders should exist, and which nodes must stay. Pure."""

from dataclasses import replace

import pytest

from cluster import names
from cluster.matching import Constraints, unselected
from cluster.names import GPU, PLUGIN_GPU
from cluster.objects import Node
from cluster.scheduling import SchedulingPod
from cluster.settings import Settings
from extender.controllers.autoscale.manifests import placeholders
from extender.controllers.autoscale.planner import PlaceholderPlanner
from extender.controllers.autoscale.scale_down import is_needed
from extender.controllers.autoscale.shortage import HOSTNAME, INSTANCE_TYPE
from extender.ledger.host import Host
from extender.ledger.pod import PodInfo
from extender.placement.reasons import Reason
from lab import manifests
from tests.extender.builders import PREDICTED, SimCluster, at, device
from tests.extender.test_quota import within

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


class Cluster(SimCluster):
    def __init__(self, mode="karpenter", pinning="none", **rules):
        super().__init__(
            Settings(pinning=pinning, placement=PREDICTED, autoscaler={"placeholders": mode, **rules})
        )
        self.fail_over()

    def fail_over(self):
        self.planner = PlaceholderPlanner(self.engine, self.waiters)

    def add(self, name, *, replicas=4, labels=None, **card):
        offers = {GPU: replicas, PLUGIN_GPU: 512, "cpu": 8, "memory": "32Gi"}
        metadata = {"name": name, "labels": {HOSTNAME: name, **(labels or {})}}
        node = Node.model_validate(
            {"metadata": metadata, "status": {"capacity": offers, "allocatable": offers}}
        )
        self.ledger.put_host(Host.of(node, self.ledger.settings))
        self.report(device(f"{name}-0", replicas=replicas, **card), name=name)
        return self

    def pod(self, name, mib, *, node="", resource=GPU, cpu="0", **spec):
        policy = {"memory": f"{mib}Mi", **({"cards": f"{node}-0"} if node else {})}
        spec |= {"schedulerName": "gpupack-scheduler", "nodeName": node}
        pod = manifests.pod(name, resource=resource, policy=policy, **spec)
        pod["spec"]["containers"][0]["resources"]["requests"] = {"cpu": cpu}
        pod["metadata"] |= {"uid": name, "creationTimestamp": at(self.now)}
        info = PodInfo.of(SchedulingPod.model_validate(pod | {"status": UNSCHEDULABLE}), self.ledger.settings)
        self.ledger.put_pod(info)
        return info

    def after(self, seconds=15):
        """Return the plan after this long, with fresh readings throughout."""
        self.planner.review()
        self.now += seconds
        for name, report in self.reports.items():
            self.report(*report.devices, name=name)
        return self.planner.review()

    def asked_for(self, seconds=15):
        return [[pod.name for pod in wish.pods] for wish in self.after(seconds).wishes]

    def specs(self):
        return [pod["spec"] for pod, _ in placeholders(self.after(), self.ledger).values()]

    def needed(self):
        return [n for n in sorted(self.reports) if is_needed(self.engine, n)]


def full(*args, **more):
    cluster = Cluster(*args, **more).add("old")
    cluster.pod("hog", 19000, node="old")
    return cluster


def test_there_is_one_placeholder_for_each_card_of_waiting_memory_after_a_delay():
    cluster = full()
    for name, mib in {"a": 12000, "b": 12000, "c": 8000, "fits": 1000, "too-big": 30000}.items():
        cluster.pod(name, mib)
    assert cluster.asked_for(14) == []
    assert cluster.asked_for(1) == [["a", "c"], ["b"]]
    cluster.ledger.drop_pod("hog")
    assert cluster.asked_for(1) == []


def test_a_placeholder_goes_while_its_pod_is_being_bound_and_a_failed_bind_still_leads_to_a_pause():
    cluster = full()
    pod = cluster.pod("p", 15000)
    assert cluster.asked_for() == [["p"]]
    cluster.add("new").ledger.reserve(replace(pod, node="new"))
    assert cluster.asked_for(1) == []

    cluster.ledger.release("p", "new")
    cluster.pod("rival", 15000, node="new")
    assert cluster.asked_for(1) == [["p"]]
    assert [pause.useless_node for pause in cluster.after().pauses] == ["new"]


@pytest.mark.parametrize("replicas", [9, 20, 48])
def test_as_many_small_pods_as_a_card_has_replicas_ask_for_one_card(replicas):
    cluster = Cluster().add("old", replicas=replicas)
    cluster.pod("hog", 19_990, node="old")
    for number in range(replicas):
        cluster.pod(f"p{number}", 100)
    assert [len(pods) for pods in cluster.asked_for()] == [replicas]


def test_a_new_card_holds_no_more_pods_than_its_replicas_or_its_nodes_cpu():
    cluster = full()
    for number in range(5):
        cluster.pod(f"a{number}", 2000)
    assert list(map(len, cluster.asked_for())) == [4, 1]
    cluster = full()
    for name in "ab":
        cluster.pod(name, 2000, cpu="5")
    assert [spec["containers"][0]["resources"]["requests"]["cpu"] for spec in cluster.specs()] == [
        "5000m"
    ] * 2


def test_their_number_is_bounded_and_the_highest_priority_goes_first():
    cluster = full(max_placeholders=2)
    for priority in range(50):
        cluster.pod(f"p{priority}", 15000, priority=priority)
    assert cluster.asked_for() == [["p49"], ["p48"]]


def test_a_pod_that_the_autoscaler_sees_by_itself_or_that_names_its_node_gets_none():
    cluster = full()
    cluster.pod("tied", 8000, nodeSelector={HOSTNAME: "old"})
    cluster.pod("short-of-cpu", 8000, cpu="9")
    assert cluster.asked_for() == []
    cluster.pod("plain", 8000)
    for number in range(3):
        cluster.pod(f"small{number}", 10, node="old")
    assert cluster.asked_for() == []


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_pinned_pod_gets_one_with_the_real_resource_when_cards_or_replicas_run_out(replicas):
    cluster = Cluster(pinning="plugin")
    cluster.pod("p", 4000, resource=PLUGIN_GPU)
    assert [spec["containers"][0]["resources"]["limits"] for spec in cluster.specs()] == [{GPU: "1"}]
    cluster.add("old", replicas=replicas)
    assert cluster.asked_for() == []
    for number in range(replicas):
        cluster.pod(f"small{number}", 10, node="old")
    assert cluster.asked_for() == [["p"]]


def test_only_the_pods_that_the_budget_has_room_for_count():
    cluster = within(full(), "19000Mi")
    for name in "abc":
        cluster.pod(name, 15000)
    assert cluster.asked_for() == []
    assert within(cluster, "50000Mi").asked_for() == [["a"], ["b"]]


def test_a_node_that_the_scheduler_ruled_out_is_no_room():
    cluster = full().add("has-a-sibling")
    pod = cluster.pod("p", 8000)
    assert cluster.asked_for() == []
    assert cluster.filter(pod, ["old"]) == ([], {"old": Reason.NO_MEMORY})
    assert cluster.asked_for() == [["p"]]


@pytest.mark.parametrize(
    ("mode", "count", "old", "new"),
    [
        ("karpenter", "1", {names.TRIED_LABEL: "true"}, {}),
        ("cluster-autoscaler", "4", {HOSTNAME: "old"}, {HOSTNAME: "new"}),
    ],
)
def test_a_placeholder_fits_only_a_new_node_that_would_suit_its_pod(mode, count, old, new):
    own = {"pool": "gpu", "zone": "a"}
    cluster = Cluster(mode).add("old", labels=own | {INSTANCE_TYPE: "big"}, stray=19000)
    cluster.add("small", labels=own | {INSTANCE_TYPE: "small"}, memory=5000)
    terms = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}]
    }
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    tolerations = [{"key": "gpu", "operator": "Exists"}]
    cluster.pod("p", 8000, nodeSelector={"pool": "gpu"}, affinity=affinity, tolerations=tolerations)
    (spec,) = cluster.specs()

    def fits(labels):
        node = Node.model_validate({"metadata": {"labels": own | {INSTANCE_TYPE: "big"} | labels}})
        return not unselected(node, Constraints.model_validate(spec))

    assert (fits(old), fits(new)) == (False, True)
    assert not any(fits(new | {key: "small"}) for key in (*own, INSTANCE_TYPE))
    assert (spec["tolerations"], spec["containers"][0]["resources"]["limits"]) == (tolerations, {GPU: count})
    assert (HOSTNAME in str(spec)) == (mode != "karpenter")


def test_a_placeholder_passes_no_check():
    cluster = Cluster().add("old")
    assert cluster.refusal(replace(cluster.pod("p", 1), is_placeholder=True), "old") is Reason.PLACEHOLDER


def test_a_new_node_gets_its_chance_before_the_rest_ask_for_another():
    cluster = full()
    for name in "ab":
        cluster.pod(name, 15000)
    assert cluster.asked_for() == [["a"], ["b"]]
    cluster.add("new").pod("a", 15000, node="new")
    plan = cluster.after(1)
    assert (len(plan.wishes), plan.excluded) == (1, ["old"])
    plan = cluster.after(15)
    assert (len(plan.wishes), plan.excluded, plan.pauses) == (1, ["new", "old"], [])


def test_each_new_node_that_does_not_help_doubles_the_pause():
    cluster = full()
    cluster.pod("p", 15000)
    for number, seconds in enumerate((300, 600, 1200)):
        assert cluster.asked_for() == [["p"]]
        plan = cluster.add(f"new{number}", stray=10000).after()
        assert [(pause.useless_node, pause.seconds) for pause in plan.pauses] == [(f"new{number}", seconds)]
        assert plan.wishes == cluster.asked_for(seconds - 1) == []


def test_a_placeholder_that_brings_no_node_is_withdrawn_for_a_while():
    cluster = full()
    cluster.pod("p", 15000)
    assert [cluster.asked_for(seconds) for seconds in (15, 899, 1, 299, 1)] == [
        [["p"]],
        [["p"]],
        [],
        [],
        [["p"]],
    ]


def test_a_new_leader_wants_the_same_placeholders_at_once():
    cluster = full("cluster-autoscaler")
    cluster.pod("p", 15000)
    before = list(placeholders(cluster.after(), cluster.ledger))
    cluster.fail_over()
    assert list(placeholders(cluster.planner.review(), cluster.ledger)) == before != []


def test_a_node_is_needed_while_its_pods_would_not_all_fit_elsewhere():
    cluster = within(Cluster().add("a").add("b"), "1Mi")
    cluster.pod("a1", 6000, node="a")
    cluster.pod("b1", 9000, node="b")
    assert cluster.needed() == []
    cluster.pod("a2", 6000, node="a")
    assert cluster.needed() == ["a", "b"]
    assert cluster.add("empty").needed() == []
    cluster.pod("tied", 10, node="b", nodeSelector={HOSTNAME: "b"})
    assert cluster.needed() == ["b"]


def test_the_placeholder_for_a_pool_at_zero_asks_for_no_more_cpu_than_its_first_pod():
    cluster = Cluster(pinning="plugin")
    for number in range(50):
        cluster.pod(f"p{number}", 4000, resource=PLUGIN_GPU, cpu="4")
    assert [spec["containers"][0]["resources"]["requests"]["cpu"] for spec in cluster.specs()] == ["4000m"]


def test_a_pinned_pod_that_kube_scheduler_refuses_everywhere_gets_one():
    cluster = Cluster(pinning="plugin").add("old")
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME}]}
    cluster.pod("p", 4000, resource=PLUGIN_GPU, affinity={"podAntiAffinity": apart})
    assert cluster.asked_for() == [["p"]]
