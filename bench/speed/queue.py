"""Measures what a long queue costs on the chart's install, as nodes and CPU pods come.

Every node has one card, mostly full, and the waiting pods each want a different size that is too large. All
pass the webhook. Set GPUPACK_LAB_KUBERNETES to measure another version.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from bench import rig
from bench.speed import workload
from lab import manifests
from lab.control_plane import ControlPlane
from lab.hardware import L40S, NodeSpec
from lab.install import Install
from lab.kube import Kube, Object
from tests.rigs.static import add_static_nodes

NODES, WAITING = 20, 2000
_SETTLE_SECONDS, _CPU_SECONDS, _PROBES = 15, 20, 5


def gpu_pod(name: str, mib: int, *, node: str = "", label: str = "other") -> Object:
    policy, labels = {"memory": f"{mib}Mi"}, {"role": label}
    return manifests.pod(name, policy=policy, labels=labels, nodeName=node)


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


def enqueue(kube: Kube, count: int) -> None:
    rig.create_all(kube, (gpu_pod(f"waiting-{number}", 20_000 + number) for number in range(count)))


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


def cost(install: Install) -> str:
    """Return the cores that kube-scheduler, the extender and the webhook take over some seconds."""
    pids = [each.process.pid for each in (install.scheduler, install.extender, install.webhook)]
    before = [rig.cpu_seconds(pid) for pid in pids]
    time.sleep(_CPU_SECONDS)
    cores = [(rig.cpu_seconds(pid) - was) / _CPU_SECONDS for pid, was in zip(pids, before, strict=True)]
    return f"{sum(cores):.2f} cores, the extender {cores[1]:.2f} of them"


def main(size: float) -> None:
    waiting, nodes = round(WAITING * size), [NodeSpec(f"gpu-{n}", L40S, 1, 8) for n in range(NODES)]
    with ControlPlane() as plane:
        kube = plane.kube
        add_static_nodes(kube, [*nodes, NodeSpec("cpu-0", cards=0)], pins=True)
        kube.create(workload.BUDGET)
        with Install(plane, {"settings": workload.SETTINGS}) as install:
            for number, node in enumerate(nodes):  # when a pod of 18,000 MiB ends, one of 17,000 has room
                for mib in (30_000,) if number > 1 else (27_000, 18_000):
                    kube.create(gpu_pod(name := f"{node.name}-{mib}", mib, node=node.name, label=name))
                    seconds_until_bound(kube, name)

            def room_for(name: str, node: str) -> None:
                kube.delete("Pod", f"{node}-18000", grace=0)
                print(f"room for the {name} pod: it is bound {seconds_until_bound(kube, name):.2f} s later")

            kube.create(gpu_pod("oldest", 17_000, label="oldest"))
            enqueue(kube, waiting)
            kube.create(gpu_pod("fresh", 1024, label="fresh"))
            print(
                f"straight after {waiting} were created, a pod that fits waits "
                f"{seconds_until_bound(kube, 'fresh'):.2f} s"
            )
            room_for("oldest", "gpu-0")
            kube.create(gpu_pod("newest", 17_000, label="newest"))

            time.sleep(_SETTLE_SECONDS)
            pods = (each for each in kube.list("Pod", "default") if "waiting" in each["metadata"]["name"])
            print(
                f"{waiting} wait, {sum('schedulingGates' not in each['spec'] for each in pods)} "
                f"of them ungated"
            )
            print(f"at rest: {cost(install)}")
            with cpu_pods_landing(kube):
                print(f"while a CPU pod lands each second: {cost(install)}", flush=True)
            waits = [wait_of_a_pod_that_fits(kube, f"probe-{number}") for number in range(_PROBES)]
            print(f"after a new node, a pod that fits waits {min(waits):.2f} to {max(waits):.2f} s")
            room_for("newest", "gpu-1")
