"""Build steps, and the cache that keeps their results between runs."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from lab import tools
from lab.errors import LabError

_COMPLETE = ".complete"
_KEEP_SECONDS = 3600  # since the last use; another checkout may be working with an older build


def cached(name: str, inputs: object, what: str, build: Callable[[Path], None]) -> Path:
    """Return the folder that `build` fills, calling it unless a build from equal `inputs` is cached."""
    builds = tools.cache_dir() / "stack" / name
    folder = builds / hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    builds.mkdir(parents=True, exist_ok=True)
    if not (folder / _COMPLETE).exists():
        with step(f"{what}, to keep in {builds}"), builds.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / _COMPLETE).exists():
                _prune(builds)
                folder.mkdir()
                build(folder)
                (folder / _COMPLETE).touch()
    (folder / _COMPLETE).touch()
    return folder


@contextmanager
def step(what: str) -> Iterator[None]:
    """Print what the block does to standard error, and then how many seconds it took."""
    print(f"{what} ... ", end="", file=sys.stderr, flush=True)
    start = time.monotonic()
    yield
    print(f"{time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)


def run(*command: str | Path, env: Mapping[str, str] | None = None, what: str = "") -> str:
    """Return a command's standard output. If it fails, raise LabError with the end of all its output."""
    done = subprocess.run(
        command, env={**os.environ, **(env or {})}, input="", capture_output=True, text=True, check=False
    )
    if done.returncode:
        tail = (done.stdout + done.stderr)[-6000:]
        raise LabError(f"{what or command[0]} failed with status {done.returncode}:\n{tail}")
    return done.stdout


def _prune(builds: Path) -> None:
    """Delete the builds that were interrupted or haven't been used lately."""
    for folder in builds.iterdir():
        marker = folder / _COMPLETE
        if not marker.exists() or marker.stat().st_mtime < time.time() - _KEEP_SECONDS:
            marker.unlink(missing_ok=True)
            shutil.rmtree(folder)
