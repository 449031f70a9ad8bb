"""Measures how much live readings reduce over-committed cards: `python -m bench.live FOLDER`.

FOLDER holds the two archives of Alibaba's GenAI trace. Pieces of its memory curves, at full, half and
quarter size, arrive as pods with no size on one-card nodes, while stray processes come and go. gpupack
places them by its own ledger and score, from readings alone. Each baseline then starts the same pods at the
same moments, so that as many are running, and only the choice of node differs.
"""

import csv
import io
import tarfile
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
import typer
from numpy.random import Generator

from cluster import names
from cluster.arrays import Ints
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.hardware import labelled
from cluster.request import GpuRequest, ResourceCount
from cluster.settings import Settings
from extender.ledger.host import Host, NodeResource
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, PodRequest
from extender.placement.engine import Engine

STEP_SECONDS = 57  # between the trace's samples
LIFE = 300  # samples
STEPS = 5 * LIFE  # of which the first LIFE only fill the cluster
NODES, REPLICAS, CARD_MIB = 40, 8, 80 * 1024
SCALES = (1, 0.5, 0.25)
STRAYS = 0.2  # on a card at a time, on average
STRAY_MIB = 8 * 1024, 32 * 1024
LOADS = (2.5, 3.0, 3.5)  # pods a card

_EPOCH = 1_700_000_000
_REQUEST = PodRequest(GpuRequest((ResourceCount(names.GPU, 1, 1),)))


@dataclass(frozen=True, slots=True)
class Life:
    start: int
    used: Ints
    peak: Ints
    utilization: Ints
    node: int = -1


def read_curves(path: Path) -> dict[str, dict[int, float]]:
    """Return a file's readings by pod, then time."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    with tarfile.open(path) as archive:
        for member in filter(None, map(archive.extractfile, archive)):
            for row in csv.DictReader(io.TextIOWrapper(member)):
                curves[row["container_ip"]][int(float(row["timestamp_anon"]))] = float(row["value"])
    return curves


def read_trace(folder: Path) -> list[Ints]:
    """Return a row of MiB and a row of utilization for each pod that lived long enough."""
    memory = read_curves(folder / "pod_gpu_memory_used_bytes_anon.tar.gz")
    duty = read_curves(folder / "pod_gpu_duty_cycle_anon.tar.gz")
    return [
        np.array([(used / 2**20, duty[pod].get(at, 0)) for at, used in sorted(curve.items())], dtype=int).T
        for pod, curve in sorted(memory.items())
        if len(curve) >= LIFE
    ]


def draw_pods(trace: list[Ints], load: float, rng: Generator) -> list[Life]:
    window, pods = int(Settings().agent.peak_window_seconds // STEP_SECONDS), []
    for start in np.repeat(np.arange(STEPS), rng.poisson(load * NODES / LIFE, STEPS)).tolist():
        curve = trace[rng.integers(len(trace))]
        first = rng.integers(curve.shape[1] - LIFE + 1)
        used, utilization = (curve[:, first : first + LIFE] * rng.choice(SCALES)).astype(int)
        peak = np.array([used[max(age - window, 0) : age + 1].max() for age in range(LIFE)])
        pods.append(Life(start, used, peak, utilization))
    return pods


def draw_strays(rng: Generator) -> Ints:
    """Return the MiB that random host processes hold, by node, then step."""
    strays = np.zeros((NODES, STEPS), dtype=np.int64)
    for _ in range(rng.poisson(STRAYS * NODES * STEPS / LIFE)):
        start = rng.integers(STEPS)
        strays[rng.integers(NODES), start : start + int(rng.exponential(LIFE))] += rng.integers(*STRAY_MIB)
    return strays


def by_gpupack(pods: list[Life], strays: Ints) -> list[Life]:
    """Return the pods that gpupack starts, each with its node and time. One that fits nowhere waits."""
    step, hosts = 0, [f"{node:03}" for node in range(NODES)]
    engine = Engine(ledger := Ledger(Settings(), lambda: _time(step).timestamp()))
    for host in hosts:
        ledger.put_host(Host(host, {names.GPU: NodeResource(REPLICAS, REPLICAS, labelled({}, names.GPU))}))
    waiting, started, running = deque(pods), list[Life](), dict[str, Life]()
    for step in range(STEPS):
        for name in [name for name, pod in running.items() if step >= pod.start + LIFE]:
            ledger.drop_pod(name)
            del running[name]
        if waiting and waiting[0].start <= step:  # only the latest report matters to a decision
            for node, host in enumerate(hosts):
                here = {name: pod for name, pod in running.items() if pod.node == node}
                ledger.put_report(host, _report(here, int(strays[node, step]), step))
        while waiting and waiting[0].start <= step:
            name = str(len(started))
            if (found := engine.place(PodInfo("default", name, name, _REQUEST), hosts)) is None:
                break
            pod = replace(waiting.popleft(), start=step, node=int(found.node))
            ledger.put_pod(found.pod)
            started.append(pod)
            running[name] = pod
    return started


def by_rule(pods: list[Life], choose: Callable[[Ints], int]) -> list[Life]:
    """Return the pods on the nodes that `choose` picks, given the number of pods on each node."""
    counts, placed = np.zeros((NODES, STEPS), dtype=np.int64), []
    for pod in pods:
        placed.append(replace(pod, node=choose(counts[:, pod.start])))
        counts[placed[-1].node, pod.start : pod.start + LIFE] += 1
    return placed


def exposure(pods: list[Life], strays: Ints) -> tuple[float, float]:
    """Return the percentage of pod-time on over-committed cards, and the mean number of pods per card."""
    used, counts = strays.copy(), np.zeros_like(strays)
    for pod in pods:
        used[pod.node, pod.start : pod.start + LIFE] += pod.used[: STEPS - pod.start]
        counts[pod.node, pod.start : pod.start + LIFE] += 1
    used, counts = used[:, LIFE:], counts[:, LIFE:]
    return 100 * counts[used > CARD_MIB].sum() / counts.sum(), counts.mean()


def compare(trace: list[Ints], load: float, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    pods, strays = draw_pods(trace, load, rng), draw_strays(rng)
    ours = by_gpupack(pods, strays)
    at_random = by_rule(ours, lambda counts: int(rng.choice(np.flatnonzero(counts < REPLICAS))))
    fewest = by_rule(ours, lambda counts: int(rng.choice(np.flatnonzero(counts == counts.min()))))
    exposed, running = exposure(ours, strays)
    return {
        "pods a card": running,
        "random": exposure(at_random, strays)[0],
        "fewest pods": exposure(fewest, strays)[0],
        "gpupack": exposed,
        "% that waited": 100 * fmean(a.start > b.start for a, b in zip(ours, pods, strict=False)),
    }


def _time(step: int) -> datetime:
    return datetime.fromtimestamp(_EPOCH + step * STEP_SECONDS, UTC)


def _report(pods: dict[str, Life], stray: int, step: int) -> GpuNodeStatus:
    uses = [
        PodUse(
            uid=name,
            replicas=1,
            used_mib=int(pod.used[step - pod.start]),
            peak_mib=int(pod.peak[step - pod.start]),
            utilization=int(pod.utilization[step - pod.start]),
            first_used_at=_time(pod.start),
        )
        for name, pod in pods.items()
    ]
    card = Device(
        uuid="GPU-0",
        resource=names.GPU,
        replicas=REPLICAS,
        memory_mib=CARD_MIB,
        used_mib=min(stray + sum(use.used_mib or 0 for use in uses), CARD_MIB),
        utilization=min(sum(use.utilization or 0 for use in uses), 100),
        pods=uses,
    )
    return GpuNodeStatus(observed_at=_time(step), devices=[card])


def main(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)], seed: int = 42, runs: int = 10
) -> None:
    """Print the percentage of pod-time that is spent on over-committed cards."""
    trace = read_trace(folder)
    for load in LOADS:
        results = [compare(trace, load, each) for each in range(seed, seed + runs)]
        means = {key: fmean(result[key] for result in results) for key in results[0]}
        means["against fewest pods"] = means["gpupack"] / means["fewest pods"]
        print("   ".join(f"{key}: {value:.2f}" for key, value in means.items()), flush=True)


if __name__ == "__main__":
    typer.run(main)
