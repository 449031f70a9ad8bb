"""Which container a process runs in, by its control group."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from agent.sources import NO_POD, Owner

# Unanchored, because drivers, runtimes, nesting and the reader's own cgroup namespace all change
# what comes before and after. systemd writes a UID with underscores; a static pod's has no dashes.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})\b")
_CONTAINER = re.compile(r"\b[0-9a-f]{64}\b")

# It may run in the MPS daemon's pod, but it serves the card, and is there whoever else is.
_MPS_SERVER = "nvidia-cuda-mps"  # the kernel cuts names to 15 characters


def owner_of(cgroup: str) -> Owner:
    """Read the text of ``/proc/PID/cgroup``, v1 or v2."""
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
        self._root = proc_root
        self._known: dict[int, Owner] = {}

    def owners(self, pids: Collection[int]) -> Mapping[int, Owner]:
        # A pod's process stays in its container, and a PID isn't reused while NVML lists it.
        owners = {pid: owner for pid in pids if (owner := self._known.get(pid) or self._read(pid))}
        self._known = {pid: owner for pid, owner in owners.items() if owner.container_id}
        return owners

    def name(self, pid: int) -> str:
        with suppress(OSError):
            return (self._root / f"{pid}/comm").read_text(errors="replace").strip()
        return ""

    def _read(self, pid: int) -> Owner | None:
        try:
            owner = owner_of((self._root / f"{pid}/cgroup").read_text(errors="replace"))
        except OSError:
            return None
        return NO_POD if owner.pod_uid and self.name(pid).startswith(_MPS_SERVER) else owner
