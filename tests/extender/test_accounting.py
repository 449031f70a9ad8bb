"""Memory is never booked twice, against the real scheduler, on simulated GPU nodes."""

import re

import pytest

from cluster import names
from extender.placement.reasons import Reason
from lab import manifests
from lab.hardware import CardModel, NodeSpec
from lab.wait import consistently, eventually
from tests.extender.driver import CHART, REPLICAS

pytestmark = pytest.mark.chart(**CHART)
replicas = pytest.mark.chart(**REPLICAS)

BIG = {"policy": {"memory": "15Gi"}}


def test_of_24_pods_created_at_once_23_run(cluster):
    node = cluster.add(NodeSpec("gpu", CardModel("NVIDIA L40S", 46068), replicas=48))
    cluster.settles(cluster.burst(24, policy={"memory": "2000Mi"}), 23, Reason.NO_MEMORY)
    assert len(node.pods()) == 23


def test_a_pod_avoids_a_host_process_or_waits_until_it_ends(cluster, kube):
    taken, free = cluster.add(NodeSpec("a-taken", replicas=4), NodeSpec("b-free", replicas=4))
    pid = taken.start_stray(11250)
    eventually(lambda: cluster.cards("a-taken")[0]["strayMiB"])
    assert cluster.run("first", **BIG) is free
    cluster.waits(cluster.create("second", **BIG), Reason.NO_MEMORY)

    taken.end_stray(pid)
    assert cluster.fleet.running("second") is taken  # the scheduler alone would take five minutes
    assert names.RETRY in kube.get("Pod", "second")["metadata"]["annotations"]


def test_room_for_one_pod_does_not_wake_the_whole_queue(cluster, installed):
    node = cluster.add(NodeSpec("gpu", replicas=48))
    pid = node.start_stray(11250)
    eventually(lambda: cluster.cards("gpu")[0]["strayMiB"])
    pods = cluster.burst(30, **BIG)
    cluster.settles(pods, 0, Reason.NO_MEMORY)
    before = installed.extender.metric("gpupack_extender_retries_total")

    node.end_stray(pid)
    eventually(cluster.running)
    consistently(lambda: len(cluster.running()) == 1, seconds=1)
    assert 1 <= installed.extender.metric("gpupack_extender_retries_total") - before <= 8


def test_a_finished_pod_frees_its_memory_and_a_terminating_one_holds_it(cluster, kube):
    node = cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("first", uses_mib=15000, **BIG)
    cluster.waits(cluster.create("second", uses_mib=15000, **BIG), Reason.NO_MEMORY)
    node.finish("first")
    cluster.fleet.running("second")

    node.hold_deletions = True
    kube.delete("Pod", "second")
    cluster.waits(cluster.create("third", **BIG), Reason.NO_MEMORY)
    node.hold_deletions = False
    cluster.fleet.running("third")


def test_pods_that_another_scheduler_or_none_placed_are_counted(cluster, kube):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("by-name", nodeName="gpu", policy={"memory": "8Gi", "ignore": "true"})
    cluster.create("foreign", schedulerName="other", policy={"memory": "8Gi", "ignore": "true"})
    kube.bind("foreign", "gpu")
    eventually(lambda: cluster.charge("foreign"))
    cluster.waits(cluster.create("ours", policy={"memory": "8Gi"}), Reason.NO_MEMORY)


def test_a_pod_that_outgrows_its_size_is_charged_what_it_uses(cluster):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("liar", policy={"memory": "1Gi"}, uses_mib=12000)
    eventually(lambda: cluster.charge("liar")["MiB"] == 12000)
    cluster.waits(cluster.create("next", **BIG), Reason.NO_MEMORY)


@pytest.mark.parametrize(("strategy", "nodes"), [("pack", 1), ("spread", 4)])
@pytest.mark.parametrize("mps", [False, True])
def test_four_quarters_share_one_card_or_take_four(cluster, kube, strategy, nodes, mps):
    cluster.add(*(NodeSpec(f"gpu{n}", replicas=4, mps=mps) for n in range(4)))
    pods = cluster.burst(4, policy={"fraction": "0.25", "strategy": strategy})
    assert len({cluster.fleet.running(name).name for name in pods}) == nodes


def test_a_deployment_scaled_up_while_it_loads_is_not_taken_to_need_nothing(cluster, kube, controllers):
    node = cluster.add(NodeSpec("gpu", replicas=8))
    node.start_stray(11250)
    eventually(lambda: cluster.cards("gpu")[0]["strayMiB"])
    kube.create(manifests.deployment(manifests.pod("model", uses_mib=300)))
    eventually(lambda: cluster.fleet.reported("gpu")[0]["pods"][0]["usedMiB"] == 300)
    kube.patch("Deployment", "model", {"spec": {"replicas": 8}})
    eventually(lambda: len(kube.list("Pod", "default")) == 8)
    cluster.settles([pod["metadata"]["name"] for pod in kube.list("Pod", "default")], 4, Reason.NO_MEMORY)


@replicas
def test_a_tie_with_a_full_card_refuses_a_sized_pod(cluster):
    node = cluster.add(NodeSpec("gpu", cards=2, replicas=4))
    cluster.run("full", policy={"memory": "21Gi"})
    cluster.run("small", policy={"memory": "1Gi"})
    assert node.pod("full").devices != node.pod("small").devices
    cluster.waits(cluster.create("third", policy={"memory": "4Gi"}), Reason.NO_MEMORY_ON_SOME)


@replicas
def test_an_event_says_which_card_a_pod_got_and_why(cluster, kube):
    node = cluster.add(NodeSpec("gpu", cards=2, replicas=4))
    cluster.run("pod", policy={"memory": "6Gi"})
    placed = cluster.event("pod", "GpuPlaced")
    assert "6144 MiB" in placed
    assert "16356 of 22500 MiB free" in placed
    assert kube.get("Pod", "pod")["metadata"]["annotations"][names.PLACEMENT] == placed
    assert node.pod("pod").devices[0] in cluster.event("pod", "GpuAssigned")


@replicas
def test_a_prediction_that_the_kubelets_timing_defeats_is_reported(cluster, kube, installed):
    node = cluster.add(NodeSpec("gpu", cards=2, replicas=4))
    cluster.run("big", policy={"memory": "20Gi"})
    tiny = [f"tiny-{n}" for n in range(5)]
    for name in tiny:
        cluster.run(name, policy={"memory": "1Mi"})
    beside_big = [name for name in tiny if node.pod(name).devices == node.pod("big").devices]
    elsewhere = min(set(tiny) - set(beside_big))
    kube.delete("Pod", elsewhere, grace=0)
    eventually(lambda: not cluster.charge(elsewhere))

    # Bound while the full card has three replicas in use against two; admitted when it has one.
    node.hold_admissions = True
    cluster.create("late", policy={"memory": "10Gi"})
    eventually(lambda: kube.get("Pod", "late")["spec"]["nodeName"])
    for name in beside_big:
        node.finish(name)
    node.hold_admissions = False

    # The agent's report may overtake the news that the two tiny pods have ended.
    assert re.search("add up to 3072[012] MiB", cluster.event("late", "GpuOverbooked"))
    assert installed.extender.metric("gpupack_extender_overbooked_cards") == 1


@replicas
@pytest.mark.parametrize(("stray", "preempts"), [(0, True), (11250, False)])
def test_no_pod_is_preempted_on_a_node_that_would_then_be_refused(cluster, kube, installed, stray, preempts):
    kube.add_priority_class("urgent", 1000)
    node = cluster.add(NodeSpec("gpu", replicas=2))
    node.start_stray(stray)
    eventually(lambda: bool(cluster.cards("gpu")[0]["strayMiB"]) == bool(stray))
    low = set(cluster.burst(2, prefix="low", policy={"memory": "2Gi"}))
    eventually(lambda: cluster.running() == low)
    vetoes = installed.extender.metric("gpupack_extender_preemption_vetoes_total")

    cluster.create("urgent", priorityClassName="urgent", **BIG)
    if preempts:
        cluster.fleet.running("urgent")
        assert len(cluster.running() & low) == 1
    else:
        cluster.waits("urgent", "Insufficient nvidia.com/gpu")
        assert installed.extender.metric("gpupack_extender_preemption_vetoes_total") > vetoes
        assert not any("deletionTimestamp" in kube.get("Pod", name)["metadata"] for name in low)


@replicas
def test_two_pods_do_not_both_evict_for_the_same_memory(cluster, kube, installed):
    kube.add_priority_class("urgent", 1000)
    node = cluster.add(NodeSpec("gpu", replicas=2))
    low = set(cluster.burst(2, prefix="low", policy={"memory": "2Gi"}))
    eventually(lambda: cluster.running() == low)
    vetoes = installed.extender.metric("gpupack_extender_preemption_vetoes_total")

    node.hold_deletions = True
    cluster.burst(2, prefix="urgent", priorityClassName="urgent", **BIG)
    eventually(lambda: installed.extender.metric("gpupack_extender_preemption_vetoes_total") > vetoes)
    node.hold_deletions = False
    eventually(lambda: cluster.running() - low)
    assert len(cluster.running() & low) == 1
