"""Builds the speed benchmarks' input: nodes of four shared cards, pods of many sizes, and readings."""

import time
from collections.abc import Sequence
from random import Random

from bench.rig import STATIC
from cluster.objects import timestamp
from lab import manifests
from lab.hardware import GPU, L40S, NodeSpec
from lab.kube import Object
from tests.rigs.static import idle_status

CARDS, REPLICAS = 4, 4

# Everything that costs the extender time is on.
SETTINGS: Object = STATIC | {
    "evictions": {"preempt": True, "overSize": True, "idle": True, "defragment": True},
    "autoscaler": {"placeholders": "cluster-autoscaler"},
}

# Twenty sizes, of which a few are common and most are rare. Four of the largest fit a card.
_SIZES = [f"{mib}Mi" for mib in Random(0).sample(range(1024, 11_000, 512), 20)]
_ODDS = [1 / rank for rank in range(1, len(_SIZES) + 1)]
_PREFERENCE = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}}
        ]
    }
}


def budget(memory: str) -> Object:
    """Return a ResourceQuota of GPU memory for the namespace of the benchmarks' pods."""
    metadata = {"name": "gpu-memory", "namespace": "default"}
    return {
        "kind": "ResourceQuota",
        "metadata": metadata,
        "spec": {"hard": {"requests.gpupack.io/memory": memory}},
    }


BUDGET = budget("1000Ti")


def nodes(count: int) -> list[NodeSpec]:
    return [NodeSpec(f"gpu-node-{number:05}", L40S, CARDS, REPLICAS) for number in range(count)]


def pod(name: str, rng: Random, *, choosy: bool = False, resource: str = GPU, **spec: object) -> Object:
    """Return a random pod; one in ten has no size. A `choosy` one has a preferred affinity."""
    container = manifests.container("main", resource=resource)
    container["resources"]["requests"] = {"cpu": rng.choice(["1", "2", "3"]), "memory": "8Gi"}
    made = manifests.pod(name, policy={} if rng.random() < 0.1 else {"memory": rng.choices(_SIZES, _ODDS)[0]})
    made["spec"] |= {"containers": [container], **spec, **({"affinity": _PREFERENCE} if choosy else {})}
    return made


def reading(node: NodeSpec, pods: Sequence[tuple[str, str]], rng: Random) -> Object:
    """Return a GpuNode status with new random readings. The (name, UID) pods take the cards in turn."""
    status = idle_status(node)
    for index, device in enumerate(status["devices"]):
        device["pods"] = [
            {
                "namespace": "default",
                "name": name,
                "uid": uid,
                "replicas": 1,
                "usedMiB": rng.randrange(500, 1000),
                "peakMiB": 1000,
                "utilization": rng.randrange(20),
                "firstUsedAt": timestamp(time.time() - 3600),
            }
            for name, uid in pods[index::CARDS]
        ]
        device["usedMiB"] = sum(use["usedMiB"] for use in device["pods"]) + rng.randrange(200)
        device["utilization"] = sum(use["utilization"] for use in device["pods"])
    return status
