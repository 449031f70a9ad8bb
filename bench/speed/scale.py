"""Measures the extender's memory, start-up time and latency during a relist, on `large_cluster.py`.

The relist is the one that a standby makes when it wins the Lease: of every node, GpuNode and pod at once.
"""

import http.client
import sys
import time
from collections.abc import Callable
from random import Random

import numpy as np
import orjson

from bench import rig
from bench.speed import workload
from bench.speed.large_cluster import PODS_A_NODE, LargeCluster
from lab.http import fetch, probe
from lab.sandbox import LOOPBACK, Sandbox

NODES = 5000
_QUIET_SECONDS = 5
_PAUSE_SECONDS = 0.02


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


def main(size: float) -> None:
    count = round(NODES * size)
    names, pod_kib = [node.name for node in workload.nodes(count)], len(LargeCluster(1).pod(0)) / 1024
    print(f"{count} nodes and {count * PODS_A_NODE} pods of {pod_kib:.1f} KiB", flush=True)
    with Sandbox() as sandbox:
        server = f"http://{LOOPBACK}:{(port := sandbox.free_port())}"
        command = [sys.executable, "-m", LargeCluster.__module__, str(port), str(count)]
        sandbox.spawn("stand-in", command).wait_until(lambda: probe(f"{server}/readyz"))
        kubeconfig, lease = sandbox.write("kubeconfig", _kubeconfig(server)), "--lease=default/bench"
        with rig.extender_for(sandbox, kubeconfig, workload.SETTINGS, lease) as (url, process, seconds):
            print(f"ready in {seconds:.1f} s ({rig.cpu_seconds(process.pid):.1f} s of its CPU)", flush=True)
            until = time.monotonic() + _QUIET_SECONDS
            print("filter, quiet:", filter_times(url, names, lambda: time.monotonic() < until), flush=True)

            started, leading = time.monotonic(), list[float]()
            fetch(f"{server}/win-lease")

            def catching_up() -> bool:
                """Return true until 5 s after the extender leads, to include any work that it put off."""
                if not leading and "caught up" in process.logs():
                    leading.append(time.monotonic())
                return not leading or time.monotonic() < leading[0] + _QUIET_SECONDS

            print("filter, during a relist:", filter_times(url, names, catching_up))
            print(
                f"relisted in {leading[0] - started:.1f} s; peak memory {rig.peak_mib(process.pid):.0f} MiB"
            )


def _kubeconfig(server: str) -> bytes:
    return orjson.dumps(
        {
            "clusters": [{"name": "large", "cluster": {"server": server}}],
            "contexts": [{"name": "large", "context": {"cluster": "large"}}],
            "current-context": "large",
        }
    )
