"""The agent's readings as plain data, and the interfaces of their three sources.

Throughout, ``None`` means "could not be read", which is never the same as zero. The NVML child
process imports this module, so it keeps to the standard library.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

MIB = 1 << 20


class Process(NamedTuple):
    pid: int
    used_bytes: int | None = None
    utilization: float | None = None  # percent


@dataclass(frozen=True, slots=True)
class Gpu:
    """A card, or a MIG slice of one."""

    uuid: str  # "" for a card that is too broken to say
    model: str = ""
    index: int = 0  # the card's, as nvidia-smi numbers them
    memory_bytes: int | None = None  # usable: without the driver's reservation
    used_bytes: int | None = None
    utilization: float | None = None  # percent
    processes: tuple[Process, ...] | None = ()
    partial: bool = False  # its graphics processes or its MPS clients can't be listed
    temperature: float | None = None  # degrees Celsius
    memory_temperature: float | None = None
    power_watts: float | None = None
    fault: str = ""  # why it can't be used, such as being lost or hung
    mig_enabled: bool = False  # a card that is only used through its slices
    parent: str = ""  # a slice's card
    profile: str = ""  # a slice's, such as 1g.5gb
    instance: int | None = None  # a slice's GPU instance
    minor: int | None = None  # N of /dev/nvidiaN, which GKE's plugin names cards by
    # The driver's memory limits, as a PID and bytes for each process that has one. None if none can be set.
    limits: tuple[tuple[int, int], ...] | None = None
    exclusive: bool | None = None  # its compute mode admits one process, such as an MPS server
    total_bytes: int | None = None  # with the driver's reservation
    # The lowest index among the cards that it has NVLink with, itself included.
    nvlink_group: int | None = None
    numa_node: int | None = None

    def unread(self, fault: str) -> "Gpu":
        """Return a copy with this fault, and with None for every reading that changes."""
        return replace(
            self,
            fault=fault,
            used_bytes=None,
            utilization=None,
            processes=None,
            temperature=None,
            memory_temperature=None,
            power_watts=None,
        )


@dataclass(frozen=True, slots=True)
class Xid:
    uuid: str  # the card's
    code: int
    instance: int | None = None  # set if it struck just one GPU instance


@dataclass(frozen=True, slots=True)
class Sample:
    gpus: tuple[Gpu, ...] = ()
    xids: tuple[Xid, ...] = ()  # since the sample before
    driver: str = ""
    error: str = ""  # why NVML can't be read at all
    hardware: bool = True  # False if, besides, the node shows no sign of a card
    error_code: str = ""  # the kind of `error`: a cluster.gpunode.ErrorCode
    needs_new_container: bool = False  # restarting the agent's container may clear `error`


class Allocation(NamedTuple):
    """One device ID that the kubelet gave to a container. The kubelet doesn't tell the pod's UID."""

    namespace: str
    pod: str
    container: str
    resource: str
    device_id: str  # GPU-…, MIG-…, or a replica of one: GPU-…::3


class DraFacts(NamedTuple):
    """What only a node whose cards are served through DRA has."""

    taints: Mapping[str, str]  # by UUID, in words
    extended_resource: bool  # a DeviceClass serves nvidia.com/gpu
    problem: str  # why it can take no pinned pod


@dataclass(frozen=True, slots=True)
class PodResources:
    allocations: tuple[Allocation, ...] = ()
    offered: Mapping[str, Collection[str]] | None = None  # healthy device IDs, by resource
    error: str = ""  # why the kubelet can't be asked
    static_cpus: bool = False  # it has CPUs to give to Guaranteed pods
    dra: DraFacts | None = None


class Owner(NamedTuple):
    """The container that a process runs in."""

    pod_uid: str
    container_id: str = ""


NO_POD = Owner("")


class GpuSource(Protocol):
    async def sample(self) -> Sample:
        """Return a reading of every card, promptly even if the driver hangs."""

    async def release(self) -> None:
        """Close NVML until the next sample."""


class KubeletSource(Protocol):
    async def pod_resources(self) -> PodResources:
        """Return the device IDs on offer, and those that containers have."""


class OwnerSource(Protocol):
    def owners(self, pids: Collection[int]) -> Mapping[int, Owner]:
        """Return each process's container, or ``NO_POD``. PIDs that can't be seen are left out."""
