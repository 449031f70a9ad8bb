"""Measures what a long queue costs on the real kube-scheduler, as nodes and CPU pods come.

Every node has one card, mostly full, and the waiting pods each want a different size that is too large.
A CPU pod lands each second throughout. Set GPUPACK_LAB_KUBERNETES to measure another version.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from bench import rig
from bench.speed import workload
from cluster.settings import Settings
from lab import manifests
from lab.control_plane import ControlPlane
from lab.hardware import L40S, NodeSpec
from lab.kube import Kube, Object
from tests.rigs.static import add_static_nodes

NODES, WAITING = 20, 1000  # twice as many wait in the second half
_SETTLE_SECONDS, _CPU_SECONDS, _PROBES = 15, 20, 5
_NAME = Settings().scheduler_name


def gpu_pod(name: str, mib: int, *, node: str = "", label: str = "other") -> Object:
    policy, labels = {"memory": f"{mib}Mi"}, {"role": label}
    return manifests.pod(name, policy=policy, labels=labels, schedulerName=_NAME, nodeName=node)


@contextmanager
def cpu_pods_landing(kube: Kube) -> Iterator[None]:
    def land() -> None:
        for number in count():
            kube.create(manifests.pod(f"cpu-{number}", 0, nodeName="cpu-0"))
            if stop.wait(1):
                return

    stop = threading.Event()
    thread = threading.Thread(target=land)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def enqueue(kube: Kube, numbers: range) -> None:
    """Create pods that don't fit, and wait until the scheduler has tried the last of them."""
    *most, last = (gpu_pod(f"waiting-{number}", 20_000 + number) for number in numbers)
    rig.create_all(kube, most)
    name = kube.create(last)["metadata"]["name"]
    while not kube.get("Pod", name)["status"].get("conditions"):
        time.sleep(0.2)


def seconds_until_bound(kube: Kube, label: str) -> float:
    """Return how long it takes from now until a pod with this label has a node."""
    started = time.monotonic()
    query = f"labelSelector=role%3D{label}&fieldSelector=spec.nodeName!%3D"
    while not kube.request("GET", f"{kube.path('Pod', namespace='default')}?{query}&resourceVersion=0")[
        "items"
    ]:
        time.sleep(0.05)
    return time.monotonic() - started


def wait_of_a_pod_that_fits(kube: Kube, name: str) -> float:
    """Add a CPU node, and return the seconds that a small pod created just after that waits."""
    add_static_nodes(kube, [NodeSpec(f"cpu-{name}", cards=0)])
    time.sleep(0.5)
    kube.create(gpu_pod(name, 1024, label=name))
    return seconds_until_bound(kube, name)


def main(size: float) -> None:
    waiting, nodes = round(WAITING * size), [NodeSpec(f"gpu-{n}", L40S, 1, 8) for n in range(NODES)]
    with ControlPlane() as plane:
        kube = plane.kube
        add_static_nodes(kube, [*nodes, NodeSpec("cpu-0", cards=0)])
        rig.create_all(kube, [gpu_pod(f"on-{node.name}", 30_000, node=node.name) for node in nodes[2:]])
        for node in nodes[:2]:  # when the smaller of these ends, there is room for a pod of 17,000 MiB
            rig.create_all(kube, [gpu_pod(f"{node.name}-{n}", n, node=node.name) for n in (27_000, 18_000)])
        kube.create(workload.BUDGET)
        with rig.extender(plane, workload.SETTINGS) as (url, extender, _), cpu_pods_landing(kube):
            pids = (
                plane.start_scheduler(rig.scheduler_configuration(url), rig.SCHEDULER_FLAGS).pid,
                extender.pid,
            )
            kube.create(gpu_pod("oldest", 17_000, label="oldest"))
            enqueue(kube, range(waiting))
            time.sleep(_SETTLE_SECONDS)
            before = [rig.cpu_seconds(pid) for pid in pids]
            time.sleep(_CPU_SECONDS)
            cores = [
                (rig.cpu_seconds(pid) - was) / _CPU_SECONDS for pid, was in zip(pids, before, strict=True)
            ]
            print(
                f"{waiting} waiting: {sum(cores):.2f} cores, the extender {cores[1]:.2f} of them", flush=True
            )

            enqueue(kube, range(waiting, 2 * waiting))
            fresh = wait_of_a_pod_that_fits(kube, "fresh")
            print(f"{2 * waiting} waiting, half of them new: a pod that fits waits {fresh:.2f} s", flush=True)
            kube.delete("Pod", "gpu-0-18000", grace=0)
            print(f"room for the oldest pod: it is bound {seconds_until_bound(kube, 'oldest'):.2f} s later")
            kube.create(gpu_pod("smallest", 17_000, label="smallest"))
            time.sleep(2 * _SETTLE_SECONDS)
            waits = []
            for number in range(_PROBES):
                waits.append(wait_of_a_pod_that_fits(kube, f"probe-{number}"))
                time.sleep(2)
            print(f"{2 * waiting} waiting: a pod that fits waits {min(waits):.2f} to {max(waits):.2f} s")

            time.sleep(_SETTLE_SECONDS)
            kube.delete("Pod", "gpu-1-18000", grace=0)
            print(f"room for the newest pod: it is bound {seconds_until_bound(kube, 'smallest'):.2f} s later")
