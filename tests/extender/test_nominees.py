"""The memory that a pod has preempted others for is kept for it. Against the real scheduler."""

import pytest

from extender.placement.reasons import Reason
from lab import manifests
from lab.hardware import NodeSpec
from lab.wait import eventually
from tests.extender.driver import CHART

pytestmark = pytest.mark.chart(**CHART)


def needing(cpu, memory):
    container = manifests.container("main")
    container["resources"]["limits"]["cpu"] = cpu
    return {"containers": [container], "policy": {"memory": memory}}


def refusals(cluster, pod):
    return cluster.call("filter", {"Pod": pod, "NodeNames": ["gpu"]})["FailedNodes"]


@pytest.fixture
def node(cluster, kube):
    """`urgent` has evicted a pod for its CPU, and waits for it to end. Replicas and memory are free."""
    kube.add_priority_class("urgent", 1000)
    node = cluster.add(NodeSpec("gpu", replicas=8))
    cluster.run("victim", **needing("40", "2Gi"))
    node.hold_deletions = True
    cluster.create("urgent", priorityClassName="urgent", **needing("40", "15Gi"))
    eventually(lambda: refusals(cluster, manifests.pod("any", policy={"memory": "10Gi"})))
    return node


def test_a_later_pod_takes_only_what_the_preemptor_leaves(cluster, node):
    cluster.waits(cluster.create("large", policy={"memory": "10Gi"}), Reason.KEPT)
    cluster.run("small", policy={"memory": "1Gi"})

    node.hold_deletions = False
    cluster.fleet.running("urgent")
    eventually(lambda: cluster.running() == {"urgent", "small"})


def test_the_room_is_given_up_with_the_preemptor(cluster, kube, node):
    cluster.waits(cluster.create("large", policy={"memory": "10Gi"}), Reason.KEPT)
    kube.delete("Pod", "urgent")
    assert cluster.fleet.running("large") is node


def test_a_higher_priority_does_not_give_way_nor_does_an_equal_that_waits_there_too(cluster, node):
    def gives_way(priority, nominated=""):
        pod = manifests.pod("rival", policy={"memory": "10Gi"}, priority=priority)
        return bool(refusals(cluster, pod | {"status": {"nominatedNodeName": nominated}}))

    assert (gives_way(1000), gives_way(1001)) == (True, False)
    assert (gives_way(999, "gpu"), gives_way(1000, "gpu")) == (True, False)
