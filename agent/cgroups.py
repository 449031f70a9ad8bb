"""Finds the pod and container that a process runs in, from its cgroup."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from agent.sources import NO_POD, Owner

# Unanchored, because drivers, runtimes, nesting and the reader's own cgroup namespace all change
# what comes before and after. systemd writes a UID with underscores; a static pod's has no dashes.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})\b")
_CONTAINER = re.compile(r"\b[0-9a-f]{64}\b")
_LONGEST_FILE = 1 << 16  # bytes; /proc gives such a file whole in one read

# It may run in the MPS daemon's pod, but it serves the card, and is there whoever else is.
_MPS_SERVER = "nvidia-cuda-mps"  # the kernel cuts names to 15 characters


def owner_of(cgroup: str) -> Owner:
    """Return the pod UID and container ID in the text of ``/proc/PID/cgroup``, v1 or v2."""
    found = NO_POD
    for line in cgroup.splitlines():
        # The last, for a node that is itself a pod of another cluster.
        if pods := list(_POD.finditer(line)):
            container = _CONTAINER.search(line, pods[-1].end())
            found = Owner(pods[-1][1].replace("_", "-"), container[0] if container else "")
            if container:
                break
    return found


class Cgroups:
    def __init__(self, proc_root: Path = Path("/proc")) -> None:
        self._root = str(proc_root)
        self._known: dict[int, tuple[bytes, Owner]] = {}  # with the text that it was read from

    def owners(self, pids: Collection[int]) -> Mapping[int, Owner]:
        self._known = {pid: found for pid in pids if (found := self._trace(pid))}
        return {pid: owner for pid, (_, owner) in self._known.items()}

    def name(self, pid: int) -> str:
        return (self._read(pid, "comm") or b"").decode(errors="replace").strip()

    def _trace(self, pid: int) -> tuple[bytes, Owner] | None:
        """Return a process's cgroup text and its owner, or None if the process can't be seen.

        The file is read every time, since a PID can pass to another pod between two samples.
        """
        known, cgroup = self._known.get(pid), self._read(pid, "cgroup")
        if cgroup is None or (known and known[0] == cgroup):  # NVML lists a process a little past its exit
            return known
        owner = owner_of(cgroup.decode(errors="replace"))
        return cgroup, NO_POD if owner.pod_uid and self.name(pid).startswith(_MPS_SERVER) else owner

    def _read(self, pid: int, name: str) -> bytes | None:
        # A Path and a file object would cost more than the read, for every process in every sample.
        try:
            descriptor = os.open(f"{self._root}/{pid}/{name}", os.O_RDONLY)
            try:
                return os.read(descriptor, _LONGEST_FILE)
            finally:
                os.close(descriptor)
        except OSError:
            return None
