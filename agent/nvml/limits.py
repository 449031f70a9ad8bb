"""Reads the driver's memory limit on the cgroup of each GPU process."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

_READ_AGAIN = 30.0  # seconds. A limit is set before the container starts, and only an admin changes it.


class LimitReader:
    """The limits on one card."""

    def __init__(self, proc_root: Path, cgroup_root: Path) -> None:
        self._proc_root, self._cgroup_root = proc_root, cgroup_root
        self._supported: bool | None = None
        self._known: dict[int, tuple[int | None, float]] = {}  # by PID, with the time to read it again

    def read(self, handle: Any, pids: Iterable[int]) -> tuple[tuple[int, int], ...] | None:
        """Return the PID and hard limit in bytes of each process that has one. None if none can be set."""
        if self._supported is None:
            self._supported = self._cgroups_suit() and self._has_call(handle)
        if not self._supported:
            return None
        now, before, self._known = time.monotonic(), self._known, {}
        for pid in pids:
            known = before.get(pid)
            self._known[pid] = (
                known if known and now < known[1] else (self._of(pid, handle), now + _READ_AGAIN)
            )
        return tuple((pid, limit) for pid, (limit, _) in self._known.items() if limit is not None)

    def _cgroups_suit(self) -> bool:
        """Return whether the node has cgroup v2 and, if that has `dmem`, passes the controller on to pods.

        The driver then sets limits through `dmem.max`, and fails on a cgroup that lacks the file.
        """
        try:
            if "dmem" not in (self._cgroup_root / "cgroup.controllers").read_text().split():
                return True
            own = unified_path(Path("/proc/self/cgroup").read_text())
        except OSError:
            return False
        return bool(own) and (self._cgroup_root / own / "dmem.max").exists()

    def _has_call(self, handle: Any) -> bool:
        try:
            _hard_limit(handle, self._cgroup_root)
        except pynvml.NVMLError as error:  # a cgroup with no limit reads as NotFound or NotSupported
            return bool(error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
        return True

    def _of(self, pid: int, handle: Any) -> int | None:
        with suppress(OSError, pynvml.NVMLError):
            if path := unified_path((self._proc_root / str(pid) / "cgroup").read_text(errors="replace")):
                return _hard_limit(handle, self._cgroup_root / path)
        return None


def unified_path(cgroup: str) -> str:
    """Return the relative cgroup v2 path in the text of /proc/PID/cgroup, or "".

    A reader in a cgroup namespace of its own sees paths that begin with "..", and can't resolve them.
    """
    line = next((line for line in cgroup.split("\n") if line.startswith("0::/")), "")
    path = line.removeprefix("0::").lstrip("/")
    return "" if ".." in path.split("/") else path


def _hard_limit(handle: Any, cgroup: Path) -> int | None:
    limits = pynvml.c_nvmlGetMemoryLimits_v1_t(nameSpace=bytes(cgroup))
    pynvml.nvmlDeviceGetMemoryLimits_v1(handle, limits)
    return int(limits.hardLimit) if 0 < limits.hardLimit < pynvml.NVML_DEVICE_MEMORY_LIMIT_MAX else None
