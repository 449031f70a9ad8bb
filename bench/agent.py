"""Measures the agent's CPU, memory, API writes and delay: python -m bench.agent

The real agent process reads 8 cards and 100 processes, each in a pod of its own, through real pynvml on the
stand-in library. So the figures leave out the time and memory that NVIDIA's own library takes.
"""

import argparse
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack

from agent.history import SMOOTHING
from bench.rig import cpu_seconds, family, resident_mib
from cluster import names
from lab.control_plane import ControlPlane
from lab.hardware import H100, NodeSpec
from lab.http import fetch
from lab.manifests import pod
from tests.rigs.nvml.machine import Machine
from tests.rigs.nvml.plugin_peers import Kubelet, peers

CARDS, PROCESSES, REPLICAS = 8, 100, 16
SCRAPE_SECONDS = 15


def steady(machine: Machine, pids: list[int], seconds: int, rng: random.Random) -> tuple[float, float]:
    """Return the share of a core, and the writes a minute, while readings jitter and Prometheus scrapes."""
    versions = set()
    started, cpu_before = time.monotonic(), sum(map(cpu_seconds, pids))
    for second in range(seconds):
        with machine.nvml.change() as nvml:
            for process in (process for card in nvml.cards for process in card.processes):
                process.mib, process.utilization = rng.randint(3950, 4000), rng.randint(1, 10)
        if second % SCRAPE_SECONDS == 0:
            fetch(f"{machine.url}/metrics")
        versions.add(machine.plane.kube.get("GpuNode", machine.spec.name)["metadata"]["resourceVersion"])
        time.sleep(max(0, started + second + 1 - time.monotonic()))
    elapsed = time.monotonic() - started
    return (sum(map(cpu_seconds, pids)) - cpu_before) / elapsed, 60 * (len(versions) - 1) / elapsed


def delays(machine: Machine, ids: Iterator[str], count: int, rng: random.Random) -> Iterator[float]:
    """Yield the seconds from the kubelet listing a new pod's replica to the GpuNode showing it."""
    for number in range(count):
        created = machine.admit(pod(f"new-{number}"))
        time.sleep(rng.uniform(0, 1.5))
        machine.admit(created, next(ids))
        started, uid = time.monotonic(), created["metadata"]["uid"]
        while not any(
            each["uid"] == uid for device in machine.status()["devices"] for each in device["pods"]
        ):
            time.sleep(0.02)
        yield time.monotonic() - started


def start_pinned(machine: Machine, kubelet: Kubelet) -> list[float]:
    """Start the agent, and pinned pods with memory limits. Return each Allocate call's seconds."""
    machine.settings = {"pinning": "plugin", "memoryLimit": "auto"}
    machine.nvml.install(memory_limits=True)
    machine.cgroup_root.mkdir()
    (machine.cgroup_root / "cgroup.controllers").touch()
    machine.start(driver=False)
    kubelet.wait_for_offer()
    calls = []
    for number in range(PROCESSES):
        card = machine.nvml.cards[number % CARDS]
        manifest = pod(f"pod-{number}", resource=names.PLUGIN_GPU, policy={"memory": "4Gi"})
        bound, started = kubelet.bind(manifest, card.uuid), time.monotonic()
        kubelet.allocate(bound)
        calls.append(time.monotonic() - started)
        machine.nvml.set_limit(card, machine.cgroup_root / machine.cgroup(bound), 4096)
        machine.run(bound, card, 4000, 5)
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="how long to measure the steady state")
    parser.add_argument("--plugin", action="store_true", help="with pinning: plugin and memoryLimit: auto")
    options = parser.parse_args()
    seconds = max(1, options.seconds)
    rng = random.Random(0)
    spec = NodeSpec("gpu1", H100, cards=CARDS, replicas=REPLICAS)
    with ControlPlane() as plane, Machine(plane, spec) as machine, ExitStack() as stack:
        cards = machine.nvml.cards
        ids = (f"{card.uuid}::{number}" for number in range(REPLICAS) for card in cards)
        calls = []
        if options.plugin:
            calls = start_pinned(machine, stack.enter_context(peers(machine))[0])
        else:
            for number in range(PROCESSES):
                machine.run(machine.admit(pod(f"pod-{number}"), next(ids)), cards[number % CARDS], 4000, 5)
            machine.start()
        assert machine.agent is not None
        pids = family(machine.agent.pid)
        print(f"{CARDS} cards and {PROCESSES} processes on the stand-in for NVML, measured for {seconds} s")
        steady(machine, pids, int(SMOOTHING) + 2, rng)  # until the first readings have settled
        core, writes = steady(machine, pids, seconds, rng)
        waits = sorted(delays(machine, ids, 20, rng))
        memory = sum(map(resident_mib, pids))

    print(f"{'':34}{'measured':>10}   target")
    for name, figure, target in [
        ("CPU, % of a core", 100 * core, "under 2"),
        (f"resident MiB, {len(pids)} processes", memory, "under 150"),
        ("API writes a minute", writes, "at most 2"),
        ("new allocation shown, median s", statistics.median(waits), ""),
        (f"new allocation shown, worst of {len(waits)}", waits[-1], "under 2"),
        *([("an Allocate call, median ms", 1000 * statistics.median(calls), "")] if calls else []),
    ]:
        print(f"{name:34}{figure:10.2f}   {target}")


if __name__ == "__main__":
    main()
