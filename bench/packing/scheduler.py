"""Compares replay with a trace's GPU pods run through the webhook, kube-scheduler and the extender.

Fractions are pinned, so each card's first one waits for a holder and for the agent's report. The GPUs and
the kubelets are simulated.
"""

import time
from collections.abc import Sequence
from random import Random

from gpupack.replay.run import FULL_LOAD, RunOptions, run
from gpupack.replay.trace import CARD, Shape, TraceNode, TracePod, arrivals
from lab import manifests
from lab.control_plane import ControlPlane
from lab.hardware import CardModel, NodeSpec
from lab.install import Install
from lab.kube import Kube, Object
from lab.wait import eventually

NODES = 100
PODS_A_SECOND = 10

_CARD_MIB = 20 * CARD
_SETTLED_SECONDS = 30  # longer than the scheduler's back-off and a holder's linger together


def compare(nodes: Sequence[TraceNode], pods: Sequence[TracePod], seed: int) -> None:
    rng = Random(seed)
    nodes = sorted(rng.sample(nodes, NODES))
    capacity = CARD * sum(node.cards for node in nodes)
    pods = arrivals([pod for pod in pods if pod.shape.cards], capacity * FULL_LOAD / 100, rng)
    replayed = run(nodes, pods, "pack", RunOptions(seed=None)).allocated[-1]

    with (
        ControlPlane() as plane,
        Install(plane, {"settings": {"pinning": "plugin"}}) as installed,
        installed.fleet(seed) as fleet,
    ):
        fleet.add_all(map(_node, nodes))
        eventually(lambda: all(fleet.reported(node.name) for node in nodes), what="readings")
        started = time.monotonic()
        for number, pod in enumerate(pods):
            time.sleep(max(started + number / PODS_A_SECOND - time.monotonic(), 0))
            plane.kube.create(_pod(f"pod-{number}", pod.shape))
        running = _settle(plane.kube)
    allocated = 100 * sum(pod.shape.gpu for n, pod in enumerate(pods) if f"pod-{n}" in running) / capacity
    print(f"seed {seed}, {len(pods)} pods: scheduler {allocated:.2f}, replay {replayed:.2f}", flush=True)


def _settle(kube: Kube) -> set[str]:
    """Return the names of the running pods, once no more have started for a while."""
    running, since = set[str](), time.monotonic()
    while time.monotonic() - since < _SETTLED_SECONDS:
        time.sleep(3)
        listed = kube.list("Pod", "default")
        if running != (now := {p["metadata"]["name"] for p in listed if p["status"]["phase"] == "Running"}):
            running, since = now, time.monotonic()
    return running


def _node(node: TraceNode) -> NodeSpec:
    model = CardModel(node.model, _CARD_MIB)
    return NodeSpec(node.name, model, node.cards, cpu=f"{node.cpu}m", memory=f"{node.ram_mib}Mi")


def _pod(name: str, shape: Shape) -> Object:
    policy = {"fraction": f"{shape.share / CARD:g}"} if shape.is_fraction else {}
    pod = manifests.pod(
        name, 0 if shape.is_fraction else shape.cards, policy=policy, uses_mib=100, utilization=0
    )
    resources = pod["spec"]["containers"][0].setdefault("resources", {})
    resources["requests"] = {"cpu": f"{shape.cpu}m", "memory": f"{shape.ram_mib}Mi"}
    return pod
