"""Measures the extender's memory, start-up time and latency during a relist, on a large cluster.

The relist is the one that a standby makes when it wins the Lease: of every node, GpuNode and pod at once.
"""

import http.client
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import orjson

from bench import rig
from bench.speed import workload
from cluster.objects import timestamp
from lab.control_plane import ControlPlane
from lab.hardware import NodeSpec
from lab.kube import Kube

NODES, PODS_A_NODE = 5000, 10
_QUIET_SECONDS = 5
_PAUSE_SECONDS = 0.02


def populate(kube: Kube, nodes: list[NodeSpec]) -> None:
    def add(node: NodeSpec) -> None:
        rng = Random(node.name)
        kube.create(node.manifest())
        pods = [workload.pod(f"{node.name}-{n}", rng, nodeName=node.name) for n in range(PODS_A_NODE)]
        listed = [(meta["name"], meta["uid"]) for meta in (kube.create(pod)["metadata"] for pod in pods)]
        created = kube.create({"kind": "GpuNode", "metadata": {"name": node.name}})
        kube.replace(created | {"status": workload.reading(node, listed, rng)}, subresource="status")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, nodes))


def filter_times(url: str, names: list[str], more: Callable[[], bool]) -> str:
    """Call filter over one connection while `more` is true, and return a summary of the round trips."""
    connection, rng, times = http.client.HTTPConnection(url.removeprefix("http://")), Random(0), list[float]()
    while more() or not times:
        body = orjson.dumps({"Pod": workload.pod("probe", rng), "NodeNames": names})
        started = time.perf_counter()
        connection.request("POST", "/filter", body)
        assert orjson.loads(connection.getresponse().read())["NodeNames"]
        times.append(1000 * (time.perf_counter() - started))
        time.sleep(_PAUSE_SECONDS)
    connection.close()
    p50, p99, most = np.percentile(times, [50, 99, 100])
    return f"p50 {p50:.1f}, p99 {p99:.1f}, max {most:.0f} ms over {len(times)} calls"


def measure(plane: ControlPlane, names: list[str]) -> None:
    with rig.extender(plane, rig.STATIC, "--lease=default/bench") as (url, process, seconds):
        print(f"ready in {seconds:.1f} s ({rig.cpu_seconds(process.pid):.1f} s of its own CPU)", flush=True)
        until = time.monotonic() + _QUIET_SECONDS
        print("filter, quiet:", filter_times(url, names, lambda: time.monotonic() < until), flush=True)

        renewed = timestamp(time.time()).replace("Z", ".000000Z")
        spec = {"holderIdentity": socket.gethostname(), "leaseDurationSeconds": 3600, "renewTime": renewed}
        started = time.monotonic()
        plane.kube.create({"kind": "Lease", "metadata": {"name": "bench"}, "spec": spec})
        leading: list[float] = []

        def catching_up() -> bool:
            """Return true until a second after the extender leads, to include any work that it put off."""
            if not leading and "caught up" in process.logs():
                leading.append(time.monotonic())
            return not leading or time.monotonic() < leading[0] + 1

        print("filter, during a relist:", filter_times(url, names, catching_up))
        print(f"relisted in {leading[0] - started:.1f} s; peak memory {rig.peak_mib(process.pid):.0f} MiB")
        plane.kube.delete("Lease", "bench")


def main(size: float) -> None:
    nodes = workload.nodes(round(NODES * size))
    with ControlPlane() as plane:
        print(f"creating {len(nodes)} nodes and {len(nodes) * PODS_A_NODE} pods", flush=True)
        populate(plane.kube, nodes)
        measure(plane, [node.name for node in nodes])
