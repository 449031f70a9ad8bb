"""Control groups for the node, so that all that its kubelet creates can be found and removed."""

import os
from contextlib import suppress
from pathlib import Path

from lab.wait import eventually

_ROOT = Path("/sys/fs/cgroup")
_PREFIX = "gpupack-node-"
_NEEDED = {"cpu", "cpuset", "memory", "pids"}


def lacking() -> str:
    """Return the reason why the kubelet can't have cgroups here, or "" if it can."""
    parents = _parents()
    if not all(os.access(parent, os.W_OK) for parent in parents.values()):
        return f"{_ROOT} is read-only"
    given = (_ROOT / "cgroup.subtree_control").read_text() if "" in parents else " ".join(parents)
    missing = _NEEDED - set(given.replace(",", " ").split())
    return f"the cgroup controller {min(missing)} is not available" if missing else ""


class NodeCgroups:
    def __init__(self) -> None:
        parents = _parents()
        self.hierarchies = list(filter(None, parents))
        self._roots = [parent / f"{_PREFIX}{os.getpid()}" for parent in parents.values()]
        for root in self._roots:
            for old in root.parent.glob(f"{_PREFIX}*"):  # of a run that was killed
                if not Path("/proc", old.name.removeprefix(_PREFIX)).exists():
                    _remove(old)
            _create(root)
            _create(root / "daemons")

    def joining(self, child: str = "") -> list[str]:
        """Return a prefix that runs a command in the node's root cgroups, or in a child of them."""
        moves = "".join(f"echo $$ >'{root / child}/cgroup.procs'; " for root in self._roots)
        return ["sh", "-ec", f'{moves}exec "$@"', "sh"]

    def delegate(self) -> None:
        """Enable the v2 controllers for the root's children, after moving its processes to `daemons`.

        A cgroup can hand controllers down only while it holds no process itself.
        """
        if not self.hierarchies:
            [root] = self._roots
            for pid in (root / "cgroup.procs").read_text().split():
                (root / "daemons/cgroup.procs").write_text(pid)
            controllers = (root / "cgroup.controllers").read_text().split()
            (root / "cgroup.subtree_control").write_text(" ".join(f"+{each}" for each in controllers))

    def close(self) -> None:
        eventually(lambda: all([_remove(root) for root in self._roots]), 30, "the node's cgroups to empty")  # noqa: C419


def _parents() -> dict[str, Path]:
    """Return the folders to create the cgroups in, keyed by each v1 hierarchy's controllers or "" for v2."""
    if (_ROOT / "cgroup.controllers").exists():
        return {"": _ROOT}
    own = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    found = {name: _ROOT / name.removeprefix("name=") / path.lstrip("/") for _, name, path in own if name}
    return {name: folder for name, folder in found.items() if folder.is_dir()}


def _create(cgroup: Path) -> None:
    cgroup.mkdir(exist_ok=True)
    for name in ("cpuset.cpus", "cpuset.mems"):  # under v1 they start empty, and admit no process
        if (cgroup / name).exists() and (cgroup / "tasks").exists():
            (cgroup / name).write_text((cgroup.parent / name).read_text())


def _remove(root: Path) -> bool:
    for folder, _, _ in os.walk(root, topdown=False):
        with suppress(OSError):  # its processes are still dying
            Path(folder).rmdir()
    return not root.exists()
