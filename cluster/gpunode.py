"""GpuNode: what a node's agent reports. A figure that can't be read is None, never zero.

The schema is also in deploy/chart/crds/. Stored objects must stay readable, so a new field is optional.
"""

from collections.abc import Iterable
from enum import StrEnum

from pydantic import Field

from cluster.objects import Json, Model, Object, Time

API_VERSION = "gpupack.io/v1alpha1"

DRA = "dra"  # a kind of plugin: the node has none, and NVIDIA's DRA driver serves its cards
TEGRA = "tegra"  # the device plugin's ID for a Jetson's GPU, and so a kind of plugin


class ErrorCode(StrEnum):
    """Why NVML can't be read. Stored as text, so that a reader accepts codes newer than itself."""

    NO_HARDWARE = "NoHardware"
    LIBRARY_NOT_FOUND = "LibraryNotFound"
    DRIVER_NOT_LOADED = "DriverNotLoaded"
    MAINTENANCE = "Maintenance"  # the agent has closed NVML on purpose
    NVML_FAILED = "NvmlFailed"


class LimitedBy(StrEnum):
    """What stops a pod from allocating more GPU memory. Stored as text, like ErrorCode."""

    DRIVER = "driver"  # a cgroup limit that the agent has read back from NVML
    MPS = "mps"  # each process gets one replica's share of the card
    MIG = "mig"  # the slice's memory


def stray_memory(used: int | None, used_by_pods: Iterable[int | None], *, unmatched: bool) -> int | None:
    """Return a device's memory in use outside any pod, in the arguments' unit. None if any is unknown."""
    if used is None or unmatched:
        return None
    for by_pod in used_by_pods:
        if by_pod is None:
            return None
        used -= by_pod
    return max(used, 0)


def is_enforced(size_mib: int | None, limit_mib: int | None) -> bool:
    """Return whether a pod has a size, and a limit that keeps it within that size."""
    return size_mib is not None and limit_mib is not None and limit_mib <= size_mib


class PodUse(Model):
    """One pod on one device."""

    namespace: str = ""
    name: str = ""
    uid: str = ""
    replicas: int = 0  # how many the kubelet gave it here; 0 if it reached the card another way
    used_mib: int | None = Field(default=None, alias="usedMiB")
    peak_mib: int | None = Field(default=None, alias="peakMiB")
    utilization: int | None = None
    first_used_at: Time | None = None  # when it first had memory here
    idle_since: Time | None = None  # since when it has done no work here
    # The most that it can allocate here, and what holds it to that: a LimitedBy. Both None if nothing does.
    limit_mib: int | None = Field(default=None, alias="limitMiB")
    limited_by: str | None = None
    # Those of `replicas` that the plugin has stopped counting since it was reconfigured.
    outdated_replicas: int | None = None
    whole_card: bool | None = None  # it got the device unshared, and sharing has been turned on since


class Device(Model):
    """A card or, for a card in MIG mode, one of its slices."""

    uuid: str = ""
    parent: str = ""  # a slice's card
    index: int | None = None  # the card's, as nvidia-smi numbers them
    model: str = ""
    resource: str = ""  # its name in the device plugin; "" if that doesn't offer it
    replicas: int = 1
    healthy: bool = True
    problem: str = ""  # why it isn't healthy
    xid: int | None = None  # the fatal Xid, if that is the problem
    memory_mib: int | None = Field(default=None, alias="memoryMiB")  # without the driver's reservation
    used_mib: int | None = Field(default=None, alias="usedMiB")
    utilization: int | None = None  # smoothed, in percent
    unmatched: bool = False  # its processes can't be matched to pods
    exclusive: bool | None = None  # its compute mode allows one process, and that is not MPS's server
    can_limit: bool | None = None  # its driver can hold a container to a memory limit
    total_mib: int | None = Field(default=None, alias="totalMiB")  # with the driver's reservation
    # The lowest index among the cards that it has NVLink with, itself included.
    nvlink_group: int | None = None
    numa_node: int | None = None
    pods: list[PodUse] = Field(default_factory=list)

    @property
    def stray_mib(self) -> int | None:
        """Return the MiB in use outside any pod, or None if that is unknown."""
        return stray_memory(self.used_mib, (use.used_mib for use in self.pods), unmatched=self.unmatched)

    @property
    def unattributed_mib(self) -> int:
        """Return the MiB in use less the pods' known use. Unlike `stray_mib`, two can always be compared."""
        return (self.used_mib or 0) - sum(use.used_mib or 0 for use in self.pods)


class PluginReport(Model):
    """What the agent can tell about the node's device plugin."""

    kind: str = ""  # "nvidia", "gke" or "tegra", by the form of its device IDs; or "dra"
    mps: bool | None = None  # it shares the cards through MPS
    extended_resource: bool | None = None  # under DRA: a DeviceClass serves nvidia.com/gpu


class GpuNodeStatus(Model):
    observed_at: Time | None = None
    error: str = ""  # why NVML can't be read at all; `devices` are then the last known
    error_code: str | None = None  # the kind of `error`: an ErrorCode
    error_since: Time | None = None  # since when it has had that code
    warnings: list[str] = Field(default_factory=list)  # what the agent has to do without
    driver_version: str = ""
    devices: list[Device] = Field(default_factory=list)
    plugin: PluginReport | None = None  # None while the kubelet lists no ID on offer
    system_uuid: str | None = Field(default=None, alias="systemUUID")  # the Node's, to tell machines apart
    # The agent serves gpupack.io/gpu just now. The Node says so too, but up to 10 s late.
    offering: bool | None = None
    has_limiter: bool | None = None  # the node has the library that `limiterLibrary` names
    static_cpus: bool | None = None  # the kubelet gives whole CPUs to Guaranteed pods

    @property
    def through_dra(self) -> bool:
        return self.plugin is not None and self.plugin.kind == DRA

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class GpuNode(Object):
    group = f"/apis/{API_VERSION}"
    plural = "gpunodes"

    status: GpuNodeStatus = Field(default_factory=GpuNodeStatus)
