"""Reads one card through pynvml. Each figure may fail by itself; a lost card fails as a whole."""

import ctypes
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

import pynvml

from agent.nvml.limits import LimitReader
from agent.sources import Gpu, Process

_FAULTS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "the card is lost: it has fallen off the bus or can't be reached",
    pynvml.NVML_ERROR_RESET_REQUIRED: "the card needs a reset",
}


class _CardFault(Exception):
    pass


def ask(call: Callable[..., Any], *args: Any, idle: Any = None) -> Any:
    """Return an NVML call's result: None if the call fails, or ``idle`` if it finds nothing."""
    for _ in range(3):
        try:
            return call(*args)
        except pynvml.NVMLError as error:
            if error.value in _FAULTS:
                raise _CardFault(_FAULTS[error.value]) from None
            # pynvml raises even SUCCESS when a sizing call finds nothing to fetch.
            if error.value in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS):
                return idle
            # A list can grow between the call that sizes it and the call that fetches it.
            if error.value != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
                break
        except UnicodeDecodeError:  # some drivers give a name that is not text
            break
    return None


def address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class Card:
    """The card at one index. Used by one thread at a time."""

    def __init__(self, index: int, events: Any, limits: LimitReader | None = None) -> None:
        self.identity = Gpu("", index=index, processes=None)  # as much as has been learned
        self.address: int | None = None  # of its handle, which is how an Xid names it
        self._events, self._limits = events, limits
        self._last_sample_at = 0

    def read(self) -> tuple[Gpu, ...]:
        """Return a reading of the card, followed by its MIG slices."""
        try:
            return self._read(self._open())
        except _CardFault as fault:
            return (replace(self.identity, fault=str(fault)),)

    def _open(self) -> Any:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(self.identity.index)
            if not self.identity.uuid:
                self.identity = replace(self.identity, uuid=pynvml.nvmlDeviceGetUUID(handle))
        except pynvml.NVMLError as error:
            reason = _FAULTS.get(error.value, f"NVML can't open the card: {error}")
            raise _CardFault(reason) from None
        if self.address is None:
            self.address = address(handle)
            if self._events is not None:
                xids = pynvml.nvmlEventTypeXidCriticalError
                ask(pynvml.nvmlDeviceRegisterEvents, handle, xids, self._events)
        if not self.identity.model:
            self.identity = replace(
                self.identity,
                model=ask(pynvml.nvmlDeviceGetName, handle) or "",
                minor=ask(pynvml.nvmlDeviceGetMinorNumber, handle),
                total_bytes=getattr(ask(pynvml.nvmlDeviceGetMemoryInfo, handle), "total", None) or None,
                nvlink_group=_nvlink_group(handle, self.identity.index),
                numa_node=_numa_node(handle),
            )
        return handle

    def _read(self, handle: Any) -> tuple[Gpu, ...]:
        total, used = _memory(handle)
        milliwatts = ask(pynvml.nvmlDeviceGetPowerUsage, handle)
        card = replace(
            self.identity,
            memory_bytes=total,
            used_bytes=used,
            temperature=_temperature(handle),
            memory_temperature=_memory_temperature(handle),
            power_watts=None if milliwatts is None else milliwatts / 1000,
        )
        mode = ask(pynvml.nvmlDeviceGetMigMode, handle)
        if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            return (replace(card, mig_enabled=True), *self._slices(handle))
        rates = ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
        compute_mode = ask(pynvml.nvmlDeviceGetComputeMode, handle)
        exclusive = (
            None if compute_mode is None else compute_mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
        )
        card = replace(card, utilization=rates.gpu if rates else None, exclusive=exclusive)
        card = _with_processes(card, handle, self._busy(handle))
        if self._limits:
            card = replace(
                card, limits=self._limits.read(handle, (each.pid for each in card.processes or ()))
            )
        return (card,)

    def _slices(self, card: Any) -> list[Gpu]:
        """Return a card's MIG slices. Handles are fetched each time, since a new layout makes them stale."""
        slices = []
        for position in range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0):
            handle = ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, position)
            if handle is None or not (uuid := ask(pynvml.nvmlDeviceGetUUID, handle)):
                continue
            total, used = _memory(handle)
            _, named, profile = (ask(pynvml.nvmlDeviceGetName, handle) or "").rpartition(" MIG ")
            piece = replace(
                self.identity,
                uuid=uuid,
                parent=self.identity.uuid,
                profile=profile if named else "",
                instance=ask(pynvml.nvmlDeviceGetGpuInstanceId, handle),
                memory_bytes=total,
                total_bytes=total,
                used_bytes=used,
            )
            slices.append(_with_processes(piece, handle, None))
        return slices

    def _busy(self, handle: Any) -> dict[int, float] | None:
        """Return the utilization in percent, by PID, of processes that did any work since the last call."""
        samples = ask(pynvml.nvmlDeviceGetProcessUtilization, handle, self._last_sample_at, idle=[])
        if samples is None:
            return None
        by_pid = defaultdict(list)
        for sample in samples:
            self._last_sample_at = max(self._last_sample_at, sample.timeStamp)
            # The video engines' load is not in the card's own utilization.
            if sample.pid and (
                rates := [n for n in (sample.smUtil, sample.encUtil, sample.decUtil) if n <= 100]
            ):
                by_pid[sample.pid].append(max(rates))
        return {pid: fmean(values) for pid, values in by_pid.items()}


def _memory(handle: Any) -> tuple[int | None, int | None]:
    """Return usable and used bytes. The older call counts the driver's reservation in both."""
    if memory := ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2):
        usable = memory.total - memory.reserved
    elif memory := ask(pynvml.nvmlDeviceGetMemoryInfo, handle):
        usable = memory.total
    else:
        return None, None
    return (usable, max(0, usable - memory.free)) if usable > 0 else (None, None)


def _nvlink_group(handle: Any, index: int) -> int | None:
    """Return the lowest index among the card and its NVLink peers, or None if it has none."""
    linked = []
    for other in range(ask(pynvml.nvmlDeviceGetCount) or 0):
        with suppress(pynvml.NVMLError):  # the other card's fault is not this one's
            peer = pynvml.nvmlDeviceGetHandleByIndex(other)
            status = pynvml.nvmlDeviceGetP2PStatus(handle, peer, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
            linked += [other] if other != index and status == pynvml.NVML_P2P_STATUS_OK else []
    return min(index, *linked) if linked else None


def _numa_node(handle: Any) -> int | None:
    """Return the NUMA node that is nearest to the card: the lowest bit of its memory affinity."""
    masks = ask(pynvml.nvmlDeviceGetMemoryAffinity, handle, 1, pynvml.NVML_AFFINITY_SCOPE_NODE)
    return int(masks[0] & -masks[0]).bit_length() - 1 if masks and masks[0] else None


def _temperature(handle: Any) -> float | None:
    """Return degrees Celsius. Old drivers lack the first call, and NVIDIA will remove the second."""
    for name in ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"):
        call = getattr(pynvml, name, None)
        if call and (degrees := ask(call, handle, pynvml.NVML_TEMPERATURE_GPU)) is not None:
            return float(degrees)
    return None


def _memory_temperature(handle: Any) -> float | None:
    fields = ask(pynvml.nvmlDeviceGetFieldValues, handle, [pynvml.NVML_FI_DEV_MEMORY_TEMP])
    if not fields or fields[0].nvmlReturn != pynvml.NVML_SUCCESS:
        return None
    return fields[0].value.uiVal or None  # cards without the sensor answer 0


def _with_processes(gpu: Gpu, handle: Any, busy: dict[int, float] | None) -> Gpu:
    """Return the device with its compute, graphics and MPS processes, merged by PID."""
    # By their versioned names: the plain ones raise something other than NVMLError on an old driver.
    compute = ask(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, handle, idle=[])
    if compute is None:
        return replace(gpu, processes=None)
    graphics = ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, handle, idle=[])
    clients = ask(pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, handle, idle=[])
    used: dict[int, int | None] = {}
    for entry in (*compute, *(graphics or ()), *(clients or ())):
        known = [n for n in (used.get(entry.pid), entry.usedGpuMemory) if n is not None]
        used[entry.pid] = max(known, default=None)

    # Some drivers attribute all MPS work to the server, and some number PIDs differently in the two
    # calls. Work that is attributed to no listed process must not make everyone look idle.
    workers = {entry.pid for entry in clients or ()} or used.keys()
    if busy and any(busy.values()) and workers.isdisjoint(busy):
        busy = None
    processes = tuple(
        Process(pid, size, None if busy is None else busy.get(pid, 0.0)) for pid, size in used.items()
    )
    return replace(gpu, processes=processes, partial=graphics is None or clients is None)
