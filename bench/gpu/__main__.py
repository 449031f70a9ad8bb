"""Runs gpupack on a real card, and compares its readings with nvidia-smi: python -m bench.gpu

Run it as root on a machine whose first card is idle and not in MIG mode. It fills that card. The agent, the
extender, kube-scheduler, NVML and the cgroups are real. The kubelet and the device plugin are not.
"""

import math
import os
import shutil
import sys
import time

from agent.history import SMOOTHING
from bench import rig
from bench.agent import CARDS, PROCESSES, SCRAPE_SECONDS
from bench.gpu import smi
from bench.gpu.node import NAME, RealNode
from cluster.settings import Settings
from lab import manifests
from lab.control_plane import ControlPlane
from lab.errors import LabError
from lab.http import fetch, series
from lab.kube import Object
from lab.wait import eventually

SCHEDULER = Settings().scheduler_name
PODS = math.ceil(PROCESSES / CARDS)  # one card's part of the load in bench.agent
SCRAPES = 3


def readings(node: RealNode) -> None:
    """Print the agent's readings beside nvidia-smi's, while three pods and a host process share the card."""
    kube, pids = node.plane.kube, {}
    for name, mib, percent in [("idle", 1000, 0), ("light", 4000, 15), ("heavy", 8000, 45)]:
        pids[name] = node.start(kube.create(manifests.pod(name, nodeName=NAME)), mib, percent).pid
    stray = node.run(2000)
    time.sleep(SMOOTHING + 5)
    busy, memory = smi.utilization(int(SMOOTHING)), smi.memory()
    used, free, utilization = smi.card("memory.used", "memory.free", "utilization.gpu")
    device = node.device()
    pods = {pod["name"]: pod for pod in device["pods"]}

    rows = [
        ("usable MiB", device["memoryMiB"], int(used) + int(free)),
        ("used MiB", device["usedMiB"], used),
        ("utilization, %", device["utilization"], utilization),
        (
            "MiB of no pod",
            device["usedMiB"] - sum(pod["usedMiB"] for pod in pods.values()),
            memory[stray.pid],
        ),
    ]
    for name, pid in pids.items():
        rows.append((f"{name} pod, MiB", pods[name]["usedMiB"], memory[pid]))
        rows.append((f"{name} pod, %", pods[name]["utilization"], round(busy[pid])))
    for label, name, field in [
        ("temperature, C", "temperature_celsius", "temperature.gpu"),
        ("memory temperature, C", "memory_temperature_celsius", "temperature.memory"),
        ("power, W", "power_watts", "power.draw"),
    ]:
        rows.append((label, gauge(node, name), smi.card(field)[0]))
    print(f"\n{'':24}{'agent':>10}{'nvidia-smi':>12}")
    for label, ours, theirs in rows:
        print(f"{label:24}{ours:>10}{theirs:>12}")
    stray.kill()


def gauge(node: RealNode, name: str) -> str:
    found = series(f"{node.url}/metrics", f"gpupack_gpu_{name}", uuid=node.uuid)
    return next((f"{value:.0f}" for _, value in found), "-")


def cost(node: RealNode) -> None:
    for number in range(PODS):
        node.start(node.plane.kube.create(manifests.pod(f"pod-{number}", nodeName=NAME)), 100, 2)
    pids = rig.family(node.agent.pid)
    before = [rig.cpu_seconds(pid) for pid in pids]
    for _ in range(SCRAPES):
        time.sleep(SCRAPE_SECONDS)
        fetch(f"{node.url}/metrics")
    seconds = SCRAPES * SCRAPE_SECONDS
    agent, reader = (
        100 * (rig.cpu_seconds(pid) - was) / seconds for pid, was in zip(pids, before, strict=True)
    )
    print(f"\nWith {PODS} pods the agent takes {agent:.2f}% of a core, and its NVML process {reader:.2f}%.")
    print(f"Together they hold {sum(map(rig.resident_mib, pids)):.0f} MiB.")


def beside_a_stray(node: RealNode) -> None:
    """Show that a large pod waits while a host process holds half of the card, and starts when it ends."""
    usable = node.device()["memoryMiB"]
    stray = node.run(usable // 2)
    reported(node, usable // 2)
    outcome = place(node, "large", "60%")
    print(f"\nBeside a host process of {smi.memory()[stray.pid]} MiB, a pod of 60%: {outcome}")
    stray.kill()
    ended = time.monotonic()
    pod = eventually(lambda: bound(node, "large"))
    print(f"It was bound {time.monotonic() - ended:.1f} s after that process ended.")
    node.start(pod, usable // 2)


def quarters(node: RealNode) -> None:
    """Place pods of a quarter card one by one, each using all of its size before the next is created."""
    probe = node.run(2)
    context = smi.memory()[probe.pid] - 2
    probe.kill()
    size = node.device()["memoryMiB"] // 4 // 2 * 2  # CUDA allocates in steps of 2 MiB
    print(f"\nQuarters of {size} MiB, {context} of them for the CUDA context:")
    for number in range(1, 6):
        name = f"quarter-{number}"
        outcome = place(node, name, "0.25")
        if pod := bound(node, name):
            try:
                process = node.start(pod, size - context)
            except LabError:
                outcome += ", but can't allocate all of its size"
            else:
                outcome += f", and uses {smi.memory()[process.pid]} MiB"
                reported(node, number * size)
        print(f"{number}: {outcome} ({smi.card('memory.free')[0]} MiB free)")


def reported(node: RealNode, mib: int) -> None:
    eventually(lambda: node.device()["usedMiB"] >= mib, what=f"the agent to report {mib} MiB")


def place(node: RealNode, name: str, fraction: str) -> str:
    """Create a pod, and return the scheduler's verdict."""
    node.plane.kube.create(manifests.pod(name, policy={"fraction": fraction}, schedulerName=SCHEDULER))
    condition = eventually(lambda: node.plane.kube.get("Pod", name)["status"]["conditions"][0])
    return "bound" if condition["status"] == "True" else str(condition["message"]).partition(" no new")[0]


def bound(node: RealNode, name: str) -> Object | None:
    pod = node.plane.kube.get("Pod", name)
    return pod if pod["spec"].get("nodeName") else None


def main() -> None:
    if os.geteuid() or not shutil.which("nvidia-smi"):
        sys.exit("This needs an NVIDIA card with its driver and nvidia-smi, and root to make cgroups.")
    print("{}, driver {}".format(*smi.card("name", "driver_version")))
    with ControlPlane() as plane, RealNode(plane) as node, rig.extender(plane, {}) as (url, *_):
        plane.start_scheduler(rig.scheduler_configuration(url))
        for part in (readings, cost, beside_a_stray, quarters):
            part(node)
            node.end_pods()
            eventually(lambda: not smi.memory() and not node.device().get("pods"))


if __name__ == "__main__":
    main()
