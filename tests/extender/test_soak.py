"""Churn through crashes, on the real control plane with simulated GPU nodes.

CI runs a short form. For the long one: GPUPACK_SOAK_PODS=2000 pytest -s tests/extender/test_soak.py
"""

import contextlib
import os
import signal
import threading
import time
from collections import Counter
from random import Random

import pytest
import urllib3

from cluster.gpunode import GpuNode
from cluster.objects import Node, Pod
from cluster.policy import Policy
from extender.ledger.dump import dump
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.engine import Engine
from lab import manifests, program
from lab.hardware import NodeSpec
from lab.helm import NAMESPACE
from lab.kube import ApiError
from lab.wait import eventually
from tests.extender.driver import PINNING

PODS = int(os.environ.get("GPUPACK_SOAK_PODS", "200"))
ALIVE = 70  # somewhat more than fit
UNSHARED = {"nvidia.com/gpu.sharing-strategy": "none"}
NODES = [
    *(NodeSpec(f"sliced-{n}", cards=2, replicas=6) for n in range(3)),
    NodeSpec("sliced-single", replicas=12),
    NodeSpec("mps", cards=2, replicas=4, mps=True),
    *(NodeSpec(f"whole-{n}", cards=4) for n in range(3)),
]


def random_pod(rng, name, *, lasting, whole_cards):
    """Pods on shared cards are deleted with notice, and the others end by themselves."""
    kind, life = rng.random(), None if lasting else rng.uniform(0.5, 2)
    if kind < 0.35:
        fraction, unshared = rng.choice(["0.1", "0.25", "0.3", "0.5"]), {"nodeSelector": UNSHARED}
        return manifests.pod(name, fraction, uses_mib=500, runs_for=life, **(unshared if kind < 0.25 else {}))
    if kind < 0.42 and whole_cards:
        return manifests.pod(name, policy={"sharing": "none"}, uses_mib=20000, runs_for=life)
    policy = {"sharing": "time-slicing,mps", "strategy": rng.choice(["pack", "pack", "spread"])}
    if kind < 0.92:
        policy["memory"] = f"{rng.choice([1, 2, 3, 5, 8, 12])}Gi"
    return manifests.pod(name, policy=policy, uses_mib=800, annotations={program.STOPS_AFTER: "3"})


def broken_promises(fleet):
    """From the simulated nodes' own truth, not from anything that gpupack believes."""
    for node in fleet:
        with node.lock:
            # Not by the phase: a kubelet also marks a deleted pod Failed, just before it removes it.
            for pod in node.pods(ended=True):
                if pod.refusal and pod.namespace != NAMESPACE:
                    yield f"{node.name} rejected {pod.name}: {pod.refusal}"
            for device in node.devices:
                pods = [pod for pod in node.pods_on(device.uuid) if pod.namespace != NAMESPACE]
                policies = (Policy.parse(pod.manifest["metadata"]["annotations"]) for pod in pods)
                if sum(policy.size_on(device.memory_mib) or 0 for policy in policies) > device.memory_mib:
                    yield f"{node.name} is overbooked: {[pod.name for pod in pods]}"
                if device.replicas == 1 and len({bool(pod.pinned) for pod in pods}) > 1:
                    yield f"{node.name} has a pinned card given away: {[pod.name for pod in pods]}"


class Churn(threading.Thread):
    def __init__(self, cluster):
        super().__init__(daemon=True)
        self.cluster, self.rng = cluster, Random(7)
        self.created, self.broken, self.ran = 0, set(), set()
        self.allowed = 0  # raised as each fault strikes, so that every one of them meets a busy cluster
        self.whole_cards = False  # one that is bound just as a holder is lost may get its card
        self.stopping = threading.Event()

    def run(self):
        while not self.stopping.wait(0.05):
            self.broken.update(broken_promises(self.cluster.fleet))
            with contextlib.suppress(ApiError, urllib3.exceptions.HTTPError, OSError):
                self.turn()

    def turn(self):
        kube = self.cluster.kube
        placed = [pod for node in self.cluster.fleet for pod in node.pods() if pod.namespace != NAMESPACE]
        self.ran.update(
            pod.name
            for node in self.cluster.fleet
            for pod in node.pods(ended=True)
            if pod.namespace != NAMESPACE
        )
        if self.created >= PODS:
            return
        for pod in placed:
            if pod.program.stops_after and not pod.deleted_at and time.time() > pod.admitted_at + 1:
                kube.delete("Pod", pod.name)
        for _ in range(
            min(self.allowed - self.created, ALIVE - len(placed) - (self.created - len(self.ran)), 10)
        ):
            lasting = self.created >= PODS - ALIVE
            pod = random_pod(self.rng, f"pod-{self.created}", lasting=lasting, whole_cards=self.whole_cards)
            try:
                kube.create(pod)
            except ApiError as error:
                if error.status != 409:
                    raise
            self.created += 1


def rebuilt(cluster):
    def listed(kind):
        return [kind.model_validate(each) for each in cluster.kube.list(kind.__name__)]

    pods, reports = listed(Pod), {each.metadata.name: each.status for each in listed(GpuNode)}
    ledger = Ledger.of(cluster.installed.settings, listed(Node), pods, reports, time.time)
    return ledger, [PodInfo.of(pod, ledger.settings) for pod in pods if not pod.spec.node_name]


@pytest.mark.timeout(300 + PODS)
@pytest.mark.chart(**PINNING, scheduler={"replicas": 2})
def test_churn_through_crashes_ends_with_a_true_ledger(cluster, installed, plane, kube):
    cluster.fleet.add_all(NODES)

    def lose_a_holder():
        def reported():
            ledger = cluster.ledger(installed.leader()["extender"])
            pools = (pool for node in ledger["nodes"].values() for pool in node["resources"].values())
            return sorted(card["holder"] for pool in pools for card in pool["cards"] if card["holder"])

        lost = eventually(reported)[0]
        kube.delete("Pod", lost, NAMESPACE, grace=0)
        eventually(lambda: lost not in reported())
        churn.whole_cards = True

    def kill_the_extender():
        eventually(installed.leader)["extender"].process.send(signal.SIGKILL)

    def fail_over():
        leader = eventually(installed.leader)
        leader["extender"].kill()
        leader["kube-scheduler"].stop() if PODS < 1000 else leader["kube-scheduler"].kill()
        eventually(lambda: installed.leader() not in (None, leader), 120)
        leader["extender"].start()
        leader["kube-scheduler"].start()

    faults = [lose_a_holder, kill_the_extender, fail_over, plane.restart_api_server]
    churn = Churn(cluster)
    churn.start()
    try:
        for number, fault in enumerate(faults, 1):
            due = number * (PODS - ALIVE) // (len(faults) + 1)
            churn.allowed = due + ALIVE // 2
            eventually(lambda due=due: len(churn.ran) >= due, 120 + PODS, f"{due} pods to have run")
            fault()
        churn.allowed = PODS
        eventually(lambda: churn.created == PODS, 120 + PODS, "every pod to be created")

        def at_rest():
            ledger, waiting = rebuilt(cluster)
            for pod in waiting:
                assert not any(Engine(ledger).fitting(pod, ledger.states)), f"{pod.name} fits, and waits"
            for replica in installed.schedulers:
                assert replica["extender"].ready()
                assert cluster.ledger(replica["extender"]) == dump(ledger)
            for node in cluster.fleet:
                held = [pod.devices[0] for pod in node.pods() if pod.namespace == NAMESPACE]
                pinned = {pod.devices[0] for pod in node.pods() if pod.pinned}
                assert sorted(held) == sorted(pinned if node.spec.replicas == 1 else ())
            return True

        eventually(at_rest, 120)
    finally:
        churn.stopping.set()
        churn.join()

    phases = Counter(pod["status"]["phase"] for pod in kube.list("Pod", "default"))
    print(f"{churn.created} pods, of which {len(churn.ran)} ran; at the end: {dict(phases)}")
    assert not churn.broken.union(broken_promises(cluster.fleet))
    assert phases["Running"]

    for pod in kube.list("Pod", "default"):
        kube.delete("Pod", pod["metadata"]["name"], grace=0)
    eventually(lambda: not cluster.holders())
