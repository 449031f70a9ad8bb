"""Programs from conda-forge, installed into the user's cache on first use."""

import asyncio
import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from lab.errors import LabError

# `make test-oldest` sets the variable.
KUBERNETES_VERSION = os.environ.get("GPUPACK_LAB_KUBERNETES") or "1.34.3"
_MAJOR, _MINOR = map(int, KUBERNETES_VERSION.split(".")[:2])
KUBERNETES_RELEASE = _MAJOR, _MINOR

# One environment, so that a first run shows one download rather than four.
CONTROL_PLANE = (
    f"kubernetes-server =={KUBERNETES_VERSION}",
    f"kubernetes-client =={KUBERNETES_VERSION}",
    "etcd ==3.4.16",
    "kubernetes-helm ==3.19.0",
)


def binary(name: str, packages: Sequence[str] = CONTROL_PLANE) -> Path:
    """Return the path of a program that `packages` provide, installing them if need be."""
    path = environment(packages) / "bin" / name
    if not path.exists():
        raise LabError(
            f"{path} is missing. If {', '.join(packages)} should provide it, "
            f"remove {path.parents[1]} and try again."
        )
    return path


def environment(packages: Sequence[str]) -> Path:
    """Return a conda prefix that holds `packages`, given as match specs: `etcd ==3.4.16`."""
    require_linux()
    digest = hashlib.sha256(repr((platform.machine(), sorted(packages))).encode()).hexdigest()
    prefix = cache_dir() / "tools" / f"{packages[0].split()[0]}-{digest[:12]}"
    # A prefix can't be renamed into place, since its path is written into its files.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
            _acquire(lock.fileno())
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _install(packages, prefix)
                complete.touch()
    except OSError as error:
        raise LabError(
            f"Can't write the lab's cache in {cache_dir()}: {error.strerror or error}. "
            "Set XDG_CACHE_HOME to a folder with 1 GiB free."
        ) from error
    return prefix


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpupack"


def require_linux() -> None:
    if platform.system() != "Linux":
        raise LabError(
            f"The lab runs Kubernetes' own server programs, which need Linux; this is "
            f"{platform.system()}. Run it in a Linux virtual machine, a container or WSL 2."
        )


def _acquire(lock: int) -> None:
    import fcntl  # not at the top: Windows lacks it, and must get as far as `require_linux`

    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("Waiting for another process that is installing the same tools.", file=sys.stderr)
        fcntl.flock(lock, fcntl.LOCK_EX)


def _install(packages: Sequence[str], prefix: Path) -> None:
    # py-rattler is slow to import, and needed only this once.
    from lab.conda import install

    console = Console(stderr=True, highlight=False, markup=False)
    names = ", ".join(package.split()[0] for package in packages)
    console.print(f"Installing {names} from conda-forge into {cache_dir()} (first use only).")
    asyncio.run(install(packages, prefix, console))
