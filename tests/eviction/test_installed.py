"""Kept room and evictions, with the real API server and kube-scheduler, and simulated GPU nodes."""

import json
import signal

import pytest

from cluster import names
from extender.placement.reasons import Reason
from lab import manifests
from lab.hardware import NodeSpec
from lab.wait import consistently, eventually
from tests.extender.driver import CHART, EVICTING, REPLICAS

URGENT = {"priorityClassName": "urgent"}
defaults, evicting = pytest.mark.chart(**CHART), pytest.mark.chart(**EVICTING)


@pytest.fixture(autouse=True)
def priorities(cluster, kube):
    kube.add_priority_class("urgent", 100000)
    kube.add_priority_class("polite", 100000, preemptionPolicy="Never")


def sized(gib, **more):
    return {**more, "policy": {"memory": f"{gib}Gi", **more.get("policy", {})}}


def room(kube, name):
    return json.loads(kube.get("Pod", name)["metadata"]["annotations"][names.KEPT_ROOM])


def terminating(kube):
    return {
        pod["metadata"]["name"]
        for pod in kube.list("Pod", "default")
        if "deletionTimestamp" in pod["metadata"]
    }


@defaults
def test_an_urgent_pod_starts_once_the_pods_before_it_have_left_room(cluster, installed, kube):
    node = cluster.add(NodeSpec("gpu", replicas=8))
    cluster.settles(early := cluster.burst(5, prefix="early", **sized(4, restartPolicy="Never")), 5, "")
    cluster.create("urgent", **sized(16, priorityClassName="polite"))
    assert "kept for this pod" in cluster.event("urgent", "GpuRoomKept")
    installed.extender.restart()

    for name in early[:3]:
        node.finish(name)
        eventually(lambda name=name: not cluster.charge(name))
        cluster.waits(cluster.create(f"later-{name}", **sized(4)), Reason.KEPT_IN_LINE)
    assert cluster.running() == set(early[3:])
    node.finish(early[3])
    cluster.fleet.running("urgent")
    assert cluster.running() == {"urgent", early[4]}

    node.finish("urgent")
    eventually(lambda: len(cluster.running()) == 4)


@defaults
def test_by_default_an_overrun_is_reported_to_the_neighbour_and_evicted(cluster, plane, kube):
    plane.create_namespace("rivals")
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("neighbour", **sized(8, uses_mib=1000))
    kube.create(manifests.pod("secret", namespace="rivals", **sized(4, uses_mib=19000)))

    assert cluster.event("neighbour", "GpuOverrun").endswith(
        "by 14904 MiB in all: a pod of another namespace."
    )
    assert "14904 MiB above its size" in cluster.event("secret", "GpuOverSize")
    eventually(lambda: not kube.find("Pod", "secret", "rivals"))
    assert cluster.running() == {"neighbour"}


@evicting
@pytest.mark.parametrize("replicas", [8, 1], ids=["shared card", "held card"])
def test_an_urgent_pod_starts_when_its_victims_end_even_after_a_crash(cluster, installed, kube, replicas):
    node = cluster.add(NodeSpec("gpu", replicas=replicas))
    cluster.settles(cluster.burst(5, "0.18", prefix="low", uses_mib=3000), 5, "")
    node.hold_deletions = True
    cluster.create("urgent", **(sized(16, **URGENT) if replicas > 1 else URGENT))
    assert "(evictions.preempt)" in cluster.event("urgent", "GpuRoomMade")
    victims = terminating(kube)
    assert len(victims) == (4 if replicas > 1 else 5)
    assert "for urgent, which has a higher priority" in cluster.event(min(victims), "GpuEvicted")
    condition = next(
        c for c in kube.get("Pod", min(victims))["status"]["conditions"] if c["type"] == "DisruptionTarget"
    )
    assert condition["reason"] == "EvictionByEvictionAPI"

    installed.extender.process.send(signal.SIGKILL)
    cluster.create("rival", "0.18", **URGENT)
    node.hold_deletions = False
    cluster.fleet.running("urgent")


@evicting
def test_a_budget_and_a_policy_of_never_hold_until_they_are_lifted(cluster, kube):
    cluster.add(NodeSpec("gpu", replicas=8))
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    budget = kube.create({"kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec})
    counts = {"disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2}
    kube.replace(budget | {"status": {"observedGeneration": 1, **counts}}, subresource="status")
    cluster.settles(cluster.burst(2, prefix="web", labels={"app": "web"}, **sized(10)), 2, "")

    cluster.create("polite", **sized(10, priorityClassName="polite"))
    cluster.waits("polite", Reason.NO_MEMORY)
    kube.delete("Pod", "polite")
    cluster.create("urgent", **sized(16, **URGENT))  # needs both, and each alone would pass a dry run
    cluster.waits("urgent", Reason.NO_MEMORY)
    consistently(lambda: not terminating(kube), seconds=2)
    assert cluster.running() == {"web-0", "web-1"}

    kube.delete("PodDisruptionBudget", "web")
    cluster.fleet.running("urgent")


@evicting
def test_a_runaway_is_evicted_and_its_neighbour_stays(cluster, kube):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("neighbour", **sized(8, uses_mib=1000))
    cluster.create("notebook", **sized(4, uses_mib="0:3000,1:19000"))

    assert "14904 MiB above its size" in cluster.event("notebook", "GpuEvicted")
    assert cluster.event("neighbour", "GpuRoomMade").startswith("Evicted notebook")
    eventually(lambda: cluster.running() == {"neighbour"})


@evicting
def test_an_idle_pod_gives_its_whole_card_to_a_waiting_one(cluster):
    cluster.add(NodeSpec("gpu", cards=2))
    cluster.run("busy", policy={"idle-timeout": "1s"}, uses_mib=100, utilization=80)
    cluster.run("notebook", policy={"idle-timeout": "1s"}, uses_mib=100)
    cluster.run("waiting")
    assert cluster.running() == {"busy", "waiting"}


@evicting
def test_a_pod_is_moved_for_one_that_the_free_memory_would_hold(cluster, kube, controllers):
    cluster.add(NodeSpec("first", replicas=4))
    kube.create(manifests.deployment(manifests.pod("web", **sized(8))))
    [before] = eventually(cluster.running)
    cluster.add(NodeSpec("second", replicas=4))
    cluster.run("fixed", nodeSelector={"kubernetes.io/hostname": "second"}, **sized(10))

    assert cluster.run("large", **sized(20)).name == "first"
    [after] = eventually(lambda: cluster.running() - {"large", "fixed"})
    assert cluster.fleet.running(after).name == "second"
    assert "Its replacement fits on second" in cluster.event(before, "GpuEvicted")


@pytest.mark.chart(**REPLICAS)
def test_the_scheduler_preempts_the_victims_that_the_verb_adds(cluster, kube):
    kube.add_priority_class("middle", 10)
    cluster.add(NodeSpec("gpu", replicas=3))
    cluster.run("large", **sized(14, priorityClassName="middle"))
    cluster.run("small", **sized(2, priorityClassName="middle"))
    cluster.run("tiny", **sized(1))  # the scheduler's choice, for its replica

    cluster.run("urgent", **sized(16, **URGENT))
    assert cluster.running() == {"urgent", "small"}
    assert cluster.event("large", "Preempted")


@pytest.mark.chart(
    settings={**CHART["settings"], "evictions": {"preempt": True, "overSize": True, "dryRun": True}}
)
def test_a_dry_run_writes_the_events_and_evicts_nobody(cluster, kube):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("neighbour", **sized(8))
    cluster.run("notebook", **sized(4, uses_mib=19000))
    cluster.create("urgent", **sized(20, **URGENT))

    assert cluster.event("notebook", "GpuWouldEvict").startswith("Would be evicted from gpu")
    assert cluster.event("urgent", "GpuWouldMakeRoom").startswith("Would evict")
    assert cluster.running() == {"neighbour", "notebook"}
    assert not terminating(kube)


@defaults
@pytest.mark.parametrize("more", [{}, sized(4)], ids=["plain", "sized"])
def test_by_default_an_urgent_pod_preempts_for_a_replica(cluster, more):
    cluster.add(NodeSpec("gpu", replicas=2))
    cluster.settles(cluster.burst(2, prefix="filler", **more), 2, "")
    cluster.create("urgent", **more, **URGENT)
    cluster.fleet.running("urgent")
    assert len(cluster.running()) == 2


@evicting
def test_nobody_is_evicted_from_a_held_card_for_a_pod_whose_volume_is_elsewhere(cluster, kube):
    cluster.add(NodeSpec("near", labels={"zone": "a"}), NodeSpec("far", labels={"zone": "b"}))
    for name, zone in (("older", "a"), ("younger", "b")):
        cluster.run(name, nodeSelector={"zone": zone}, **sized(4))
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    terms = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}]
    }
    volume = {"capacity": size, "local": {"path": "/data"}, "nodeAffinity": {"required": terms}, **modes}
    kube.apply({"kind": "PersistentVolume", "metadata": {"name": "zonal"}, "spec": volume})
    bound = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = {"volumeName": "zonal", "resources": {"requests": size}, **modes}
    kube.create({"kind": "PersistentVolumeClaim", "metadata": bound, "spec": claim})

    cluster.run(
        "urgent", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}], **URGENT
    )

    assert cluster.running() == {"urgent", "younger"}
