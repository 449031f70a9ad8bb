"""The score against the real scheduler's own, and the short list."""

from collections import Counter

import pytest

from lab import manifests
from lab.hardware import NodeSpec
from lab.wait import eventually
from tests.extender.driver import CHART, Driver
from tests.rigs.static import add_static_nodes

pytestmark = pytest.mark.chart(**CHART)

QUARTER = {"fraction": "0.25"}
MANY = 40
IN_ZONE_B = {
    "weight": 1,
    "preference": {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]},
}
PREFERS_B = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [IN_ZONE_B]}}


@pytest.fixture
def cluster(installed, kube, fleet):
    return Driver(installed, kube, fleet)


def add(cluster, count, last=None, first=None):
    """Nodes of one shared card, of which the first and the last may differ."""
    special = {0: first, count - 1: last}
    specs = [NodeSpec(f"n{n:02}", replicas=4, **(special.get(n) or {})) for n in range(count)]
    add_static_nodes(cluster.kube, specs)
    eventually(lambda: [node["stale"] for node in cluster.ledger()["nodes"].values()] == [False] * count)
    return [spec.name for spec in specs]


def nodes_of(kube, count):
    def bound():
        nodes = [pod["spec"]["nodeName"] for pod in kube.list("Pod", "default")]
        return Counter(nodes) if len(nodes) == count else None

    return eventually(bound)


@pytest.mark.parametrize("nodes", [4, MANY])
@pytest.mark.parametrize(("strategy", "used"), [("pack", [4]), ("spread", [1, 1, 1, 1])])
def test_a_deployment_s_burst_packs_or_spreads(cluster, kube, controllers, nodes, strategy, used):
    add(cluster, nodes)
    pod = manifests.pod("app", policy=QUARTER | {"strategy": strategy})
    pod["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "12", "memory": "1Gi"}
    kube.create(manifests.deployment(pod, 4))
    assert list(nodes_of(kube, 4).values()) == used


@pytest.mark.parametrize("nodes", [2, MANY])
def test_a_preferred_affinity_outweighs_packing(cluster, kube, nodes):
    first, *_, last = add(cluster, nodes, last={"labels": {"zone": "b"}})
    cluster.create("resident", policy=QUARTER, nodeName=first)
    eventually(lambda: cluster.charge("resident"))
    cluster.create("choosy", policy=QUARTER, affinity=PREFERS_B)
    assert nodes_of(kube, 2) == {first: 1, last: 1}


@pytest.mark.parametrize("nodes", [2, MANY])
def test_a_soft_spread_constraint_outweighs_packing(cluster, kube, nodes):
    add(cluster, nodes)
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "a"}},
    }
    cluster.burst(4, policy=QUARTER, labels={"app": "a"}, topologySpreadConstraints=[spread])
    assert set(nodes_of(kube, 4).values()) == {2 if nodes == 2 else 1}


def test_a_prefer_no_schedule_taint_outweighs_packing_unless_it_is_tolerated(cluster, kube):
    tainted, *_ = add(cluster, MANY, first={"taints": ["leaving:PreferNoSchedule"]})
    cluster.create("resident", policy={"fraction": "0.5"}, nodeName=tainted)
    eventually(lambda: cluster.charge("resident"))
    cluster.create("plain", policy=QUARTER)
    assert nodes_of(kube, 2)[tainted] == 1
    cluster.create("tolerant", policy=QUARTER, tolerations=[{"key": "leaving", "operator": "Exists"}])
    assert nodes_of(kube, 3)[tainted] == 2


def test_filter_gives_a_short_list_only_of_many_nodes_and_to_a_gpu_pod_with_no_preferences(cluster):
    names = add(cluster, MANY)

    def passed(nodes, gpus=1, version="1", **more):
        pod = manifests.pod("p", gpus, **more)
        pod["metadata"]["resourceVersion"] = version
        reply = cluster.call("filter", {"Pod": pod, "NodeNames": nodes})
        return len(reply["NodeNames"]), len(reply["FailedAndUnresolvableNodes"])

    assert passed(names) == (1, 0)
    assert passed(names, version="") == (MANY, 0)
    assert passed(names[:32]) == (32, 0)
    assert passed(names, affinity=PREFERS_B) == (MANY, 0)
    assert passed(names, affinity={"nodeAffinity": None, "podAffinity": {}}) == (1, 0)
    assert passed(names, gpus=0) == passed(names, policy={"ignore": "true"}) == (MANY, 0)
    assert passed(names, policy={"memory": "1Ti"}) == (0, MANY)
