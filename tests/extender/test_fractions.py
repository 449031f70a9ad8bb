"""Pinned fractions and their holders, against the real scheduler, on simulated GPU nodes."""

import math
import time

import pytest

from cluster import names
from extender.placement.reasons import Reason
from lab.hardware import NodeSpec
from lab.helm import NAMESPACE
from lab.wait import consistently, eventually
from tests.extender.driver import PINNING

pytestmark = pytest.mark.chart(**PINNING)

CREATE_HOLDER = f"POST /api/v1/namespaces/{NAMESPACE}/pods"


def held(node):
    return sorted(pod.devices[0] for pod in node.pods() if pod.namespace == NAMESPACE)


def cards_of(node, pods):
    return sorted({card for name in pods for card in node.pod(name).devices})


def test_five_fractions_take_two_cards_and_whole_card_pods_get_the_rest(cluster, kube, proxy):
    node = cluster.add(NodeSpec("gpu", cards=3))
    fractions = cluster.burst(5, "0.3", uses_mib=6000)
    eventually(lambda: cluster.running() == set(fractions))
    assert len(cards_of(node, fractions)) == 2
    assert held(node) == cards_of(node, fractions)
    assert sum(request.startswith(CREATE_HOLDER) for request in proxy.requests) == 2

    cluster.run("whole")
    assert node.pod("whole").devices[0] not in held(node)
    cluster.waits(cluster.create("second-whole"), "Insufficient nvidia.com/gpu")

    for name in fractions:
        node.finish(name)
    cluster.fleet.running("second-whole")
    eventually(lambda: not cluster.holders())


def test_four_quarters_share_one_card_and_one_holder(cluster, kube, proxy):
    node = cluster.add(NodeSpec("gpu"))
    cluster.settles(cluster.burst(5, "0.25"), 4, Reason.NO_MEMORY)
    (holder,) = cluster.holders()
    (owner,) = holder["metadata"]["ownerReferences"]
    assert (owner["name"], owner["controller"]) == ("gpupack-holders", True)
    assert 10**9 <= holder["spec"]["priority"] < 2 * 10**9
    name = min(cluster.running())
    assert kube.get("Pod", name)["metadata"]["annotations"][names.CARDS] == node.devices[0].uuid
    assert f"Pinned to {node.devices[0].uuid}" in cluster.event(name, "GpuPlaced")


def test_a_fraction_must_fit_every_free_card(cluster, proxy):
    node = cluster.add(NodeSpec("gpu", cards=2))
    node.start_stray(15000, 1)
    eventually(lambda: cluster.cards("gpu")[1]["strayMiB"])
    cluster.waits(cluster.create("half", "0.5"), Reason.NO_MEMORY_ON_SOME)
    assert not cluster.holders()


def test_a_slow_holder_delays_no_other_card_and_is_given_up(cluster, proxy):
    node = cluster.add(NodeSpec("gpu", cards=2))
    cluster.run("first", "0.6")
    node.hold_readings = True
    cluster.create("slow", "0.6")
    eventually(lambda: len(cluster.holders()) == 2)
    cluster.create("quick", "0.1")
    cluster.fleet.running("quick")
    assert "slow" not in cluster.running()

    eventually(lambda: len(cluster.holders()) == 1)
    node.hold_readings = False
    cluster.fleet.running("slow")
    assert held(node) == cards_of(node, ["first", "slow"])


def test_a_refused_holder_is_reported_and_not_tried_in_a_loop(cluster, proxy):
    cluster.add(NodeSpec("refusing"))
    refusal = proxy.refuse(CREATE_HOLDER, status=403, times=math.inf)
    began = time.monotonic()
    pods = cluster.burst(3, "0.25")
    cluster.settles(pods, 0, Reason.HOLDER_FAILED)
    assert 1 <= refusal.hits <= 1 + (time.monotonic() - began) // 5  # the shortest pause after a failure
    assert "Can't create a holder" in cluster.event("refusing", "HolderFailed")
    refusal.times = 0
    eventually(lambda: cluster.running() == set(pods))


def test_a_holder_that_loses_the_last_card_to_another_schedulers_pod_is_cleared_away(cluster, kube, proxy):
    node = cluster.add(NodeSpec("raced"))
    late = proxy.delay(CREATE_HOLDER, seconds=math.inf)
    cluster.create("fraction", "0.25")
    eventually(lambda: late.hits)
    cluster.create("rival", nodeName="raced")
    late.seconds = 0
    cluster.fleet.running("rival")
    assert "failed" in cluster.event("raced", "HolderFailed")
    eventually(lambda: not cluster.holders())
    assert cluster.running() == {"rival"}

    node.finish("rival")
    cluster.fleet.running("fraction")


def test_a_lost_holder_is_replaced_on_the_same_card(cluster, kube, proxy):
    node = cluster.add(NodeSpec("gpu", cards=4))
    cluster.run("fraction", "0.25")
    (card,) = held(node)
    node.hold_readings = True
    kube.delete("Pod", cluster.holders()[0]["metadata"]["name"], NAMESPACE, grace=0)
    eventually(lambda: cluster.ledger()["nodes"]["gpu"]["unheldCards"] == [card])
    cluster.create("whole")
    consistently(lambda: "whole" not in cluster.running(), seconds=1)

    node.hold_readings = False
    cluster.fleet.running("whole")
    eventually(lambda: held(node) == [card])
    assert node.pod("whole").devices != [card]
    assert "fraction" in cluster.running()


def test_a_drain_is_not_fought_and_a_card_given_away_meanwhile_is_reported(cluster, kube, proxy):
    cluster.add(NodeSpec("gpu"))
    cluster.run("fraction", "0.25")
    kube.patch("Node", "gpu", {"spec": {"unschedulable": True}})
    eventually(lambda: cluster.ledger()["nodes"]["gpu"]["cordoned"])
    kube.delete("Pod", cluster.holders()[0]["metadata"]["name"], NAMESPACE, grace=0)
    cluster.event("gpu", "HolderLost")
    consistently(lambda: not cluster.holders(), seconds=1)

    cluster.run("intruder", nodeName="gpu")
    assert "gave it to another pod" in cluster.event("fraction", "GpuContested")
    assert cluster.running() == {"fraction", "intruder"}


def test_kubectl_drain_empties_a_node_with_a_holder(cluster, plane, proxy):
    cluster.add(NodeSpec("gpu"))
    owner = cluster.kube.create({"kind": "ConfigMap", "metadata": {"name": "owner", "namespace": "default"}})
    cluster.run("fraction", "0.25")
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}
    cluster.kube.patch(
        "Pod", "fraction", {"metadata": {"ownerReferences": [reference | {"controller": True}]}}
    )
    plane.run("kubectl", "drain", "gpu", "--timeout=60s")
    assert not cluster.running()
    eventually(lambda: not cluster.holders())  # it may learn of the eviction before the cordon


def test_the_holder_of_a_deleted_node_goes_too(cluster, kube, proxy):
    cluster.add(NodeSpec("doomed"))
    cluster.run("fraction", "0.25")
    cluster.fleet.remove("doomed")
    kube.delete("Pod", "fraction", grace=0)
    eventually(lambda: not cluster.holders())


def test_no_priority_preempts_a_holder(cluster, kube, proxy):
    cluster.add(NodeSpec("gpu"))
    cluster.run("fraction", "0.25", priorityClassName="system-cluster-critical")
    cluster.waits(cluster.create("critical", priorityClassName="system-cluster-critical"), "Insufficient")
    consistently(lambda: len(cluster.holders()) == 1 and cluster.running() == {"fraction"}, seconds=1)


def test_a_tenants_pod_with_the_holder_label_is_never_deleted(cluster, proxy):
    cluster.add(NodeSpec("gpu"))
    cluster.run("impostor", labels={names.HOLDER_LABEL: "true"})
    consistently(lambda: cluster.running() == {"impostor"}, seconds=2)
    cluster.waits(cluster.create("fraction", "0.25"), Reason.NO_REPLICA)


def test_a_holder_started_just_before_a_crash_is_used_or_removed(cluster, kube, installed, proxy):
    wanted, orphaned = cluster.add(NodeSpec("a"), NodeSpec("b"))
    wanted.hold_readings = orphaned.hold_readings = True
    for node in ("a", "b"):
        cluster.create(f"on-{node}", "0.25", nodeSelector={"kubernetes.io/hostname": node})
    eventually(lambda: len(cluster.holders()) == 2)
    installed.extender.kill()
    kube.delete("Pod", "on-b", grace=0)
    wanted.hold_readings = orphaned.hold_readings = False
    installed.extender.start()

    cluster.fleet.running("on-a")
    eventually(lambda: [holder["spec"]["nodeName"] for holder in cluster.holders()] == ["a"])
