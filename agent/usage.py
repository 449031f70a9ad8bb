"""Attributes one sample's processes and allocations to pods. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

from agent.offers import DeviceIds
from agent.pods import LocalPod
from agent.sources import MIB, Allocation, Gpu, Owner, Process

# More than any driver keeps for itself: with this much in use, a process is there even if none is listed.
_UNEXPLAINED = 1024 * MIB
_SMALLEST_PROCESS = 128 * MIB  # a CUDA context alone takes more

N = TypeVar("N", int, float)


@dataclass(slots=True)
class Use:
    """One pod's replicas and processes on one device."""

    info: LocalPod
    replicas: int = 0
    containers: dict[str, list[Process]] = field(default_factory=dict)

    @property
    def processes(self) -> list[Process]:
        return [process for processes in self.containers.values() for process in processes]


@dataclass(slots=True)
class DeviceUse:
    gpu: Gpu
    processes_unknown: bool  # its processes can't be listed or can't be traced, so use by pod is unknown
    pods: dict[str, Use] = field(default_factory=dict)  # by UID

    def of(self, info: LocalPod) -> Use:
        if (use := self.pods.get(info.uid)) is None:
            use = self.pods[info.uid] = Use(info)
        return use

    @property
    def may_have_unlisted_pod(self) -> bool:
        """Return whether a pod may have a process here that NVML doesn't list."""
        gpu = self.gpu
        if self.processes_unknown or not gpu.partial:
            return self.processes_unknown
        listed = sum(process.used_bytes or 0 for process in gpu.processes or ())
        return (gpu.used_bytes or 0) - listed > _SMALLEST_PROCESS

    def used_bytes(self, processes: Sequence[Process]) -> int | None:
        if self._unknown(processes, self.gpu.memory_bytes):
            return None
        return _sum([process.used_bytes for process in processes])

    def utilization(self, processes: Sequence[Process]) -> float | None:
        if self._unknown(processes, self.gpu.utilization):
            return None
        total = _sum([process.utilization for process in processes])
        return None if total is None else min(100.0, total)

    def _unknown(self, processes: Sequence[Process], device_reading: float | None) -> bool:
        return self.processes_unknown if processes else device_reading is None or self.may_have_unlisted_pod


def attribute(
    devices: Sequence[Gpu],
    owners: Mapping[int, Owner],
    pods: Mapping[str, LocalPod],
    allocations: Iterable[tuple[LocalPod, Allocation]] | None,
    listed: Iterable[tuple[str, str]],
) -> list[DeviceUse]:
    """Return the pods on each device, with their replicas and processes.

    `pods` are keyed by the UID in their cgroups. `allocations` is None without the kubelet.
    `listed` says where pods were last time, by the device's UUID and the pod's UID.
    """
    # If one PID leads to a pod, they are the node's own PIDs, and one that leads nowhere has just exited.
    traceable = any(owner.pod_uid for owner in owners.values())
    uses = {gpu.uuid: DeviceUse(gpu, _processes_unknown(gpu, owners, traceable)) for gpu in devices}

    ids = DeviceIds(devices)
    for info, allocation in allocations or ():
        if device := uses.get(ids.split(allocation.device_id)[0]):
            use = device.of(info)
            use.replicas += 1
            use.containers.setdefault(allocation.container, [])
    for info in pods.values():
        for position, uuid in enumerate(info.pinned_to):
            if device := uses.get(uuid):
                for name in info.containers_on(position):
                    device.of(info).containers.setdefault(name, [])

    for device in uses.values():
        found: dict[Owner, list[Process]] = defaultdict(list)
        for process in device.gpu.processes or ():
            if owner := owners.get(process.pid):
                found[owner].append(process)
        for owner, processes in found.items():
            if user := pods.get(owner.pod_uid):
                use = device.of(user)
                guess = next(iter(use.containers)) if len(use.containers) == 1 else user.likely_container
                name = user.containers.get(owner.container_id, guess)
                use.containers.setdefault(name, []).extend(processes)

    if allocations is None:
        # A pod has its devices for life, also while it runs nothing on them.
        given = {info.uid: info for info in pods.values() if info.requested}
        for uuid, uid in listed:
            if uuid in uses and uid in given and uid not in uses[uuid].pods:
                uses[uuid].of(given[uid]).containers[given[uid].likely_container] = []
        _guess_replicas([use for device in uses.values() for use in device.pods.values()])
    return list(uses.values())


def _processes_unknown(gpu: Gpu, owners: Mapping[int, Owner], traceable: bool) -> bool:
    if gpu.processes is None:
        return True
    if traceable:
        return False
    if not gpu.processes:  # some drivers hide the processes of other PID namespaces
        return not owners and (gpu.used_bytes or 0) > _UNEXPLAINED
    return any(process.pid not in owners for process in gpu.processes)


def _guess_replicas(uses: Sequence[Use]) -> None:
    """Set each pod's replicas by dividing its request among the devices that it has been seen on."""
    devices = Counter(use.info.uid for use in uses)
    for use in uses:
        if use.info.requested:
            use.replicas = max(1, use.info.requested // devices[use.info.uid])


def _sum(figures: Sequence[N | None]) -> N | None:
    """Return the sum, or None if any figure is unknown."""
    return None if None in figures else sum(cast("Sequence[N]", figures))
