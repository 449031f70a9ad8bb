"""Measures how soon an urgent pod is bound once its victims have ended: `python -m bench.evictions.start`.

The real scheduler and the extender, with `evictions.preempt` and otherwise default settings. The node is
simulated: five pods of 4Gi fill its card, and the urgent pod asks for 16Gi or, on a held card, for all of it.
"""

import statistics
import time
from typing import Annotated

import typer

from lab import manifests
from lab.control_plane import ControlPlane
from lab.fleet import Fleet
from lab.hardware import NodeSpec
from lab.install import Install
from lab.kube import Kube
from lab.wait import eventually

_REPLICAS = {"shared card": 8, "held card": 1}


def seconds_to_bind(kube: Kube, fleet: Fleet, name: str, replicas: int) -> float:
    node, here = fleet.add(NodeSpec(name, replicas=replicas)), {"kubernetes.io/hostname": name}
    for low in (f"{name}-low-{number}" for number in range(5)):
        kube.create(manifests.pod(low, "0.18", uses_mib=3000, nodeSelector=here))
        fleet.running(low)
    node.hold_deletions = True
    size = {"memory": "16Gi"} if replicas > 1 else {}
    kube.create(manifests.pod(name, policy=size, priorityClassName="urgent", nodeSelector=here))
    eventually(lambda: any(event["reason"] == "GpuRoomMade" for event in kube.events(name)))
    node.hold_deletions = False
    start = time.perf_counter()
    eventually(lambda: kube.get("Pod", name)["spec"].get("nodeName"))
    return time.perf_counter() - start


def main(runs: Annotated[int, typer.Option(min=1)] = 3) -> None:
    settings = {"pinning": "plugin", "evictions": {"preempt": True, "maxPerMinute": 1000}}
    with ControlPlane() as plane, Install(plane, {"settings": settings}) as install, install.fleet() as fleet:
        plane.kube.add_priority_class("urgent", 1000)
        for kind, replicas in _REPLICAS.items():
            times = [seconds_to_bind(plane.kube, fleet, f"n{replicas}-{n}", replicas) for n in range(runs)]
            print(f"{kind}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s", flush=True)


if __name__ == "__main__":
    typer.run(main)
