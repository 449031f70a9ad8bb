"""Evictions under churn, with a failover in the middle of one. Real control plane, simulated GPU nodes.

CI runs a short form. For the long one: GPUPACK_SOAK_PODS=2000 pytest -s tests/eviction/test_soak.py
"""

from random import Random

import pytest

from extender.placement.engine import Engine
from lab import manifests
from lab.hardware import NodeSpec
from lab.wait import eventually
from tests.extender.driver import EVICTING
from tests.extender.test_soak import PODS, broken_promises, rebuilt

ROUNDS = max(PODS // 100, 2)
SETTINGS = EVICTING["settings"] | {"evictions": EVICTING["settings"]["evictions"] | {"maxPerMinute": 1000}}
GUARDED = {"app": "guarded"}


def random_pod(rng, name, kind=None):
    """Return a pod whose name starts with its kind. Only the urgent ones end by themselves."""
    kind = kind or rng.choice(["plain", "plain", "plain", "idle", "runaway", "guarded"])
    gib = rng.choice([8, 12, 16] if kind == "urgent" else [2, 3, 5])
    more = {
        "urgent": {"priorityClassName": "urgent", "runs_for": 2},
        "guarded": {"labels": GUARDED},
        "runaway": {"uses_mib": "0:500,1:15000"},
        "idle": {"utilization": 0},
    }.get(kind, {})
    policy = {"memory": f"{1 if kind == 'guarded' else gib}Gi", "idle-timeout": "1s"}
    return manifests.pod(f"{kind}-{name}", policy=policy, **{"uses_mib": 500, "utilization": 10} | more)


@pytest.mark.timeout(300 + PODS)
@pytest.mark.chart(settings=SETTINGS, scheduler={"replicas": 2})
def test_every_urgent_pod_runs_through_a_failover_and_no_protected_pod_is_evicted(cluster, installed, kube):
    rng, broken, created = Random(7), set(), set()
    nodes = cluster.fleet.add_all([NodeSpec(f"sliced-{n}", cards=2, replicas=16) for n in range(2)])
    kube.add_priority_class("urgent", 1000)
    spec = {"maxUnavailable": 0, "selector": {"matchLabels": GUARDED}}
    kube.create({"kind": "PodDisruptionBudget", "metadata": {"name": "guarded"}, "spec": spec})
    eventually(lambda: "gpupack.io/gpu" in str(kube.create(random_pod(rng, "trial"), dry_run=True)["spec"]))

    def create(count, kind=None):
        for _ in range(count):
            pod = random_pod(rng, len(created), kind)
            if not (pod["metadata"].get("labels") and sum("guarded" in name for name in created) >= 4):
                created.add(kube.create(pod)["metadata"]["name"])

    def phases():
        broken.update(broken_promises(cluster.fleet))
        return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in kube.list("Pod", "default")}

    def at_rest():
        assert all(phase == "Succeeded" for name, phase in phases().items() if name.startswith("urgent"))
        ledger, waiting = rebuilt(cluster)
        assert not any(room.eviction for room in ledger.kept.rooms.values())
        assert not any(pod.leaving for node in ledger.states for pod in ledger.pods(node))
        assert not any(any(Engine(ledger).fitting(pod, ledger.states)) for pod in waiting)
        return True

    def fail_over_while_victims_end():
        for node in nodes:
            node.hold_deletions = True
        create(3, "urgent")
        eventually(lambda: any(room.victims for room in rebuilt(cluster)[0].kept.rooms.values()))
        leader = eventually(installed.leader)
        leader["extender"].kill()
        leader["kube-scheduler"].stop()
        eventually(lambda: installed.leader() not in (None, leader), 120)
        for node in nodes:
            node.hold_deletions = False
        leader["extender"].start()
        leader["kube-scheduler"].start()

    for number in range(ROUNDS):
        create(20)
        create(20 if number == 0 else 0, "plain")  # so that the cards are full from the start
        eventually(at_rest, 120)
        fail_over_while_victims_end() if number % 4 == 0 else create(3, "urgent")
        eventually(at_rest, 120)

    evicted = created - phases().keys()
    print(f"{len(created)} pods, of which {len(evicted)} were evicted")
    assert not broken
    assert evicted
    assert not [name for name in evicted if name.startswith(("guarded", "urgent"))]
