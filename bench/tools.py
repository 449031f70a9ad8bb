"""The CPU time of `top` and `doctor`, and the web page's, on a large cluster: `python -m bench.tools`."""

import os
import re
import resource
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import median
from typing import Annotated

import typer

from bench import rig
from bench.speed import workload
from lab.control_plane import ControlPlane
from lab.hardware import NodeSpec
from lab.kube import Kube
from lab.wait import eventually

_GPUPACK = [sys.executable, "-m", "gpupack"]
_COMMANDS = ("top", "top -A -o json", "top --by workload", "doctor", "explain waiting-0", "capacity")
_SETTINGS = "placement: {staleAfterSeconds: 86400}"  # nothing renews the readings
_OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "server", "uid": "1", "controller": True}
_WATCH_SECONDS = 30
PODS_A_NODE = 10


def populate(kube: Kube, nodes: list[NodeSpec]) -> None:
    def add(node: NodeSpec) -> None:
        rng = Random(node.name)
        kube.create(node.manifest())
        pods = [workload.pod(f"{node.name}-{n}", rng, nodeName=node.name) for n in range(PODS_A_NODE)]
        for pod in pods:
            pod["metadata"]["ownerReferences"] = [_OWNER]
        listed = [(meta["name"], meta["uid"]) for meta in (kube.create(pod)["metadata"] for pod in pods)]
        created = kube.create({"kind": "GpuNode", "metadata": {"name": node.name}})
        kube.replace(created | {"status": workload.reading(node, listed, rng)}, subresource="status")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, nodes))


def cpu_seconds(command: list[str]) -> float:
    """Return the user and system time of one run, from the interpreter's start."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, check=False, env=os.environ | {"COLUMNS": "120"})
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.stdout, done.stderr
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_page(plane: ControlPlane, flags: list[str]) -> None:
    """Print what the page's server costs while one tab polls it."""
    process = plane.sandbox.spawn("ui", [*_GPUPACK, "ui", "--port", "0", *flags])
    url = eventually(lambda: re.search(r"http://\S+", process.logs()))[0].replace("/?", "/api/overview?")

    def poll() -> list[float]:
        times, until = [], time.monotonic() + _WATCH_SECONDS
        while (started := time.monotonic()) < until:
            with urllib.request.urlopen(url) as response:
                response.read()
            times.append(time.monotonic() - started)
            time.sleep(2)
        return times

    poll()  # while its watches list
    cpu, started = rig.cpu_seconds(process.pid), time.monotonic()
    times = poll()
    share = (rig.cpu_seconds(process.pid) - cpu) / (time.monotonic() - started)
    print(
        f"ui: {share:.0%} of a core, {rig.peak_mib(process.pid):.0f} MiB, answers within {max(times):.1f} s"
    )


def main(
    nodes: Annotated[int, typer.Option(min=1)] = 1000,
    waiting: Annotated[int, typer.Option(min=1, help="Pods without a node, of many sizes.")] = 100,
    runs: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    with ControlPlane() as plane:
        print(f"creating {nodes} nodes, {nodes * PODS_A_NODE} bound pods and {waiting} waiting", flush=True)
        populate(plane.kube, workload.nodes(nodes))
        for number in range(waiting):
            plane.kube.create(workload.pod(f"waiting-{number}", Random(number)))
        settings = plane.sandbox.write("settings.yaml", _SETTINGS)
        flags = ["--kubeconfig", str(plane.kubeconfig), "--config", str(settings)]
        for command in _COMMANDS:
            seconds = median(cpu_seconds([*_GPUPACK, *command.split(), *flags]) for _ in range(runs))
            print(f"{command}: {seconds:.2f} s of CPU", flush=True)
        measure_page(plane, flags)


if __name__ == "__main__":
    typer.run(main)
