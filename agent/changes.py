"""Decides when to write the GpuNode. Every write wakes each extender, and costs etcd a revision."""

from collections.abc import Iterator
from typing import Literal

from agent.history import SMOOTHING
from cluster.gpunode import Device, GpuNodeStatus, PodUse

Reason = Literal["change", "reading", "settled", "heartbeat"]

BOOKED_MIB = 128  # a peak, or use that belongs to no pod: the extender books these
USED_MIB = 512  # a pod's use below its peak, which is only shown to people
UTILIZATION = 30
SPACING = 5.0  # seconds between writes for the last two, and for a booked figure that falls
_LONG_IDLE_SECONDS = 55  # just under the shortest useful idle-timeout; shorter pauses would cost many writes


def reason_to_write(
    old: GpuNodeStatus, new: GpuNodeStatus, *, age: float, heartbeat: float, last: Reason
) -> Reason | None:
    """Return why `new` should be written, or None. `old` was written `age` seconds ago, because of `last`."""
    if _discrete_fields(old) != _discrete_fields(new):
        return "change"
    pairs = list(zip(old.devices, new.devices, strict=True))
    increases = [0, *(rise for pair in pairs for rise in _booked_increases(*pair))]
    booked = max(map(abs, increases))
    pods = [pair for before, after in pairs for pair in zip(before.pods, after.pods, strict=True)]
    if any(_has_woken(before, after, new) for before, after in pods):
        return "change"
    used = max((_difference(before.used_mib, after.used_mib) for before, after in pods), default=0)
    busy = max((_difference(before.utilization, after.utilization) for before, after in pairs), default=0)
    # Only a rise is urgent. Otherwise use that swings to and fro would be written with every sample.
    moved = booked >= BOOKED_MIB or used >= USED_MIB or busy >= UTILIZATION
    if max(increases) >= BOOKED_MIB or (moved and age >= SPACING):
        return "reading"
    if age >= heartbeat:
        return "heartbeat"
    # A write made while figures were on the move is followed by one with where they came to rest.
    if last in ("change", "reading") and age >= SMOOTHING:
        busy = max([busy, *(_difference(before.utilization, after.utilization) for before, after in pods)])
        if max(booked, used) >= BOOKED_MIB // 4 or busy >= UTILIZATION // 6:
            return "settled"
    return None


def _discrete_fields(status: GpuNodeStatus) -> object:
    """Return the fields in which any change is written at once."""
    devices = [
        (
            (device.uuid, device.model, device.resource, device.replicas, device.problem, device.memory_mib),
            (device.unmatched, device.used_mib is None, device.exclusive, device.can_limit),
            [
                (pod.uid, pod.replicas, pod.outdated_replicas, pod.first_used_at, pod.limited_by)
                for pod in device.pods
            ],
        )
        for device in status.devices
    ]
    plugins = status.plugin, status.offering, status.has_limiter, status.static_cpus
    return status.error, status.warnings, status.driver_version, status.system_uuid, plugins, devices


def _has_woken(old: PodUse, new: PodUse, status: GpuNodeStatus) -> bool:
    """Return whether a pod that is stored as idle for some time has worked since. It could be evicted."""
    if old.idle_since is None or old.idle_since == new.idle_since or status.observed_at is None:
        return False
    return (status.observed_at - old.idle_since).total_seconds() >= _LONG_IDLE_SECONDS


def _booked_increases(old: Device, new: Device) -> Iterator[int]:
    yield new.unattributed_mib - old.unattributed_mib
    for before, after in zip(old.pods, new.pods, strict=True):
        yield (after.peak_mib or 0) - (before.peak_mib or 0)


def _difference(old: int | None, new: int | None) -> int:
    return abs((new or 0) - (old or 0))
