"""Loads NVML from the node's own driver, where no container runtime has brought it into the container.

A privileged agent sees the node's files through PID 1, so it needs no value that says how the node is set up.
"""

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

_SONAME = "libnvidia-ml.so.1"
_DRIVER_ROOTS = (
    "run/nvidia/driver",
    "home/kubernetes/bin/nvidia",
    "",
)  # the GPU Operator's, GKE's, the node's
_FOLDERS = ("usr/lib/*-linux-gnu", "usr/lib/*-linux-gnu/nvidia/current", "usr/lib64", "lib64", "usr/lib")


def load(node_root: Path) -> None:
    """Load the library if it can be found. pynvml then finds it by its name."""
    with suppress(OSError):
        ctypes.CDLL(_SONAME)
        return
    with suppress(OSError):
        for path in candidates(node_root):
            with suppress(OSError):
                ctypes.CDLL(str(path))
                return


def candidates(node_root: Path) -> Iterator[Path]:
    """Yield the library's files. Links are left out: an absolute one would lead into our own container."""
    for root, folder in product(_DRIVER_ROOTS, _FOLDERS):
        found = (node_root / root).glob(f"{folder}/libnvidia-ml.so.*")
        yield from sorted((path for path in found if not path.is_symlink()), reverse=True)
