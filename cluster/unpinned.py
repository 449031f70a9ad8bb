"""Every reason to leave a sized pod to the stock device plugin, because pinning would cost it something.

The webhook decides, and stores the member's name in `gpupack.io/unpinned`. `explain` and `doctor` read it
back.
"""

from collections.abc import Mapping
from enum import Enum
from typing import Self

from cluster import names


class Unpinned(Enum):
    """A clause that says why, and the remedy. With no remedy there is nothing to warn of."""

    OFF = "the setting pinning is none", ""
    NO_SIZE = "it has no size", ""
    OWN_DEVICE = "it asks for a MIG slice or an unshared card", ""
    NO_HISTORY = "its size is auto, its workload has no history yet, and it may get a whole card", ""
    NOT_OURS = "gpupack's scheduler doesn't place it", "Remove spec.schedulerName"
    MIXED = "it mixes several GPU resources", "Request only one"
    KUEUE = "Kueue counts its resources", "Share the cards with time-slicing or MPS, or run it as a Job"
    AUTOSCALER = "the autoscaler would add no node for gpupack.io/gpu", "Set autoscaler.placeholders"
    LIMIT_RANGE = "a LimitRange of its namespace names a GPU resource", "Use a ResourceQuota instead"
    CLUSTER_QUOTA = "a ClusterResourceQuota counts its GPUs", "Use a ResourceQuota instead"
    INIT_CONTAINER = (
        "an init container has a GPU, and a kubelet that restarts without the agent would fail such a pod",
        "To pin it all the same, give it only a size, and no GPU resource",
    )
    NUMA = (
        "it gets whole CPUs, which the kubelet can align only with the device plugin's cards",
        "To pin it, request less CPU than its limit",
    )
    SEPARATE = "its containers each ask for whole cards", "Give them a size that they can share"
    WHOLE_CARDS = (
        "it may get several whole cards, which the device plugin chooses",
        "To share them, give its size as gpupack.io/fraction",
    )
    EXCLUSIVE = "its cards' compute mode allows only one process", "Set their compute mode to default"
    NO_GPU_NODE = "the cluster has no GPU node", "Create it again once there is one"
    NO_AGENT = "no node that could hold it offers gpupack.io/gpu", "gpupack doctor says why"
    OTHER_NODES = (
        "some of its nodes, such as those with MIG or no agent, could take it only unpinned",
        "Keep it off those with a nodeSelector, or give it only a size, and no GPU resource",
    )

    def __init__(self, why: str, remedy: str) -> None:
        self.why, self.remedy = why, remedy

    @property
    def stored(self) -> str:
        return self.name.lower().replace("_", "-")

    @classmethod
    def of(cls, annotations: Mapping[str, str]) -> Self | None:
        return cls.__members__.get(annotations.get(names.UNPINNED, "").upper().replace("-", "_"))
