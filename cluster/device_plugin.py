"""How a node's device plugin behaves. One cluster can mix plugins, so each fact here is about one node.

|                            | NVIDIA's                          | GKE's                                 |
|----------------------------|-----------------------------------|---------------------------------------|
| card for the next replica  | `distributed` or `packed`         | any: the kubelet chooses              |
| replicas for one container | several, unless set to refuse     | one; several under MPS on a lone card |
| MPS memory limit           | one replica's share               | a share for each replica              |
| Xids that withdraw a card  | all but a list that admins extend | 48, and a list that admins extend     |

The facts come from the Node's labels and from the agent's report. Either may be missing or out of date.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from cluster import names
from cluster.gpunode import PluginReport
from cluster.hardware import AllocationPolicy, Labelled, sharing_mode
from cluster.policy import Sharing

# A program's own errors, for which no plugin withdraws a card.
APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})
# A double-bit ECC error, and a card that has fallen off the bus. Any other Xid is for the plugin to judge.
ALWAYS_FATAL_XIDS = frozenset({48, 79})


@dataclass(frozen=True, slots=True)
class DevicePlugin:
    """The plugin behind one resource of one node. The defaults are those of NVIDIA's."""

    gke: bool = False  # it is certain to be GKE's
    mps: bool = False
    own_policy: AllocationPolicy | None = None  # None if the cluster's setting applies
    refused_several: bool = False  # it has lately failed a container that asked for several replicas

    @classmethod
    def of(
        cls, labels: Labelled, reported: PluginReport | None = None, *, refused_several: bool = False
    ) -> Self:
        """Return a node's plugin. Where the agent and GPU Feature Discovery disagree, the agent is right."""
        gke = labels.gke_sharing or (reported is not None and reported.kind == "gke")
        seen = None if reported is None else reported.mps
        mps = labels.mps if seen is None or labels.gke_sharing else seen
        return cls(gke, mps, "any" if gke else labels.allocation_policy, refused_several)

    def allocation_policy(self, setting: AllocationPolicy) -> AllocationPolicy:
        """Return how it picks a replica's card, given `placement.allocationPolicy`."""
        return self.own_policy or setting

    def sharing(self, replicas: int, *, mig: bool) -> Sharing:
        """Return the sharing mode of a device that it offers as this many replicas."""
        return sharing_mode(replicas, mig=mig, mps=self.mps)

    def allows_several_replicas(self, devices: int, *, several_on_mps: bool) -> bool:
        """Return whether one Allocate call may name several replicas, on a node with this many devices."""
        if self.refused_several:
            return False
        if self.gke:
            return self.mps and devices == 1
        return several_on_mps or not self.mps


class Layout(NamedTuple):
    devices: int  # cards or MIG slices
    replicas: int  # of each


def layout(labels: Labelled, resource: str, capacity: int) -> Layout:
    """Return the devices behind a resource, from the Node alone. The capacity overrules old labels.

    With no labels each unit counts as a card, unless the resource's name says that it is shared. Then they
    all count as one card, the guess that can't overbook any.
    """
    capacity, renamed = max(capacity, 1), resource.endswith(names.SHARED_SUFFIX)
    if labels.count and labels.count <= capacity:
        devices = labels.count
    elif labels.replicas and capacity % labels.replicas == 0:
        devices = capacity // labels.replicas
    else:
        devices = capacity
    if renamed and devices == capacity:
        devices = 1
    return Layout(devices, replicas_of_each(resource, capacity, devices))


def replicas_of_each(resource: str, capacity: int, devices: int) -> int:
    """Return the replicas of each of a resource's devices. Only shared ones are ever renamed."""
    return max(-(-capacity // devices), 2 if resource.endswith(names.SHARED_SUFFIX) else 1)


def same_devices(resource: str, other: str) -> bool:
    """Return whether two resource names differ at most by the suffix that `renameByDefault` adds."""
    return resource.removesuffix(names.SHARED_SUFFIX) == other.removesuffix(names.SHARED_SUFFIX)


def mps_share(memory_mib: int, replicas: int, shares: int = 1) -> int:
    """Return the MiB to which MPS limits this many replicas of a card."""
    return memory_mib * shares // replicas
