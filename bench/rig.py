"""Helpers for the benchmarks that use the real control plane."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from cluster.settings import Settings
from extender.server import scheduler_config
from lab.control_plane import ControlPlane
from lab.http import probe
from lab.kube import Kube, Object
from lab.sandbox import LOOPBACK, Process, Sandbox

# The nodes of `tests.rigs.static` report once, and must not go stale for it.
STATIC = {"placement": {"staleAfterSeconds": 24 * 3600}}


Running = tuple[str, Process, float]


def extender(plane: ControlPlane, settings: Object, *flags: str) -> AbstractContextManager[Running]:
    return extender_for(plane.sandbox, plane.kubeconfig, settings, *flags)


@contextmanager
def extender_for(sandbox: Sandbox, kubeconfig: Path, settings: Object, *flags: str) -> Iterator[Running]:
    """Run `gpupack extender`, and yield its URL, its process, and the seconds that it took to be ready."""
    port, config = sandbox.free_port(), sandbox.write("settings.json", json.dumps(settings))
    url, started = f"http://{LOOPBACK}:{port}", time.monotonic()
    command = [sys.executable, "-m", "gpupack", "extender", f"--port={port}", f"--config={config}"]
    process = sandbox.spawn("extender", [*command, f"--kubeconfig={kubeconfig}", *flags])
    try:
        process.wait_until(lambda: probe(f"{url}/readyz"), timeout=600)
        yield url, process, time.monotonic() - started
    finally:
        process.retire()


def scheduler_configuration(url: str) -> Object:
    """Return gpupack's configuration for the lab's kube-scheduler, alone and so with no election."""
    configuration = scheduler_config.scheduler_configuration(url, Settings())
    return configuration | {"leaderElection": {"leaderElect": False}}


def create_all(kube: Kube, objects: Iterable[Object]) -> None:
    def create(each: Object) -> None:
        kube.create(each)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, objects))


def family(pid: int) -> list[int]:
    children = (
        child
        for task in Path(f"/proc/{pid}/task").iterdir()
        for child in (task / "children").read_text().split()
    )
    return [pid, *map(int, children)]


def cpu_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
