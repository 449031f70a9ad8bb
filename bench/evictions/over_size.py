"""Measures what `evictions.overSize` does for well-sized pods: `python -m bench.evictions.over_size FOLDER`.

The pods and nodes are those of `bench.live`, without stray processes. Each pod declares the peak of its own
curve, but one in ten declares only a half to a quarter of that. The engine and the queue are
the extender's own, with its default rate limit and cool-down. An evicted pod is either gone, as a bare
pod is, or replaced by one that has the same size and carries on along the same curve.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal, get_args

import numpy as np
import typer

from bench.live import CARD_MIB, LIFE, NODES, REPLICAS, STEP_SECONDS, STEPS, Life, draw_pods, read_trace
from cluster import names
from cluster.arrays import Ints
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.hardware import labelled
from cluster.policy import Policy
from cluster.request import GpuRequest, ResourceCount
from cluster.settings import Settings
from extender.ledger.host import Host, NodeResource
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.traits import PodTraits
from extender.placement.engine import Engine
from extender.queue.queue import Queue
from extender.queue.room.plan import finish

LOADS = (2.5, 3.5)  # pods a card
TOO_SMALL = 0.1  # of the pods
DECLARED = 0.25, 0.5  # of such a pod's peak

Evicted = Literal["nobody", "gone", "replaced"]

_GPUS = GpuRequest((ResourceCount(names.GPU, 1, 1),))
_PEAK_STEPS = int(Settings().agent.peak_window_seconds // STEP_SECONDS)


@dataclass(slots=True)
class Workload:
    name: str
    life: Life
    size: int
    pod: PodInfo | None = None  # while it runs
    since: int = 0  # the step at which that pod started

    def used(self, step: int) -> int:
        return int(self.life.used[step - self.life.start])

    def reading(self, step: int) -> PodUse:
        assert self.pod is not None
        first, last = max(self.since, step - _PEAK_STEPS) - self.life.start, step - self.life.start
        peak = int(self.life.used[first : last + 1].max())
        return PodUse(uid=self.pod.uid, replicas=1, used_mib=self.used(step), peak_mib=peak)


class Simulation:
    """A step is one sample. A runaway is seen at once, and leaves `grace` seconds after its eviction."""

    def __init__(self, evicted: Evicted, grace: float) -> None:
        settings = {"evictions": {"overSize": evicted != "nobody"}, "placement": {"maxKeptRooms": 0}}
        self.now = 0.0
        self.ledger = Ledger(Settings.model_validate(settings), lambda: self.now)
        self.engine = Engine(self.ledger)
        self.queue = Queue(self.engine)
        self.hosts = [f"{node:03}" for node in range(NODES)]
        for host in self.hosts:
            self.ledger.put_host(
                Host(host, {names.GPU: NodeResource(REPLICAS, REPLICAS, labelled({}, names.GPU))})
            )
        self.present: list[Workload] = []
        self.seconds: Counter[str] = Counter()  # of pods that are within their size
        self.evictions = 0
        self._grace, self._replaces = grace, evicted == "replaced"

    def step(self, step: int, arriving: list[Workload]) -> None:
        self.now = now = float(step * STEP_SECONDS)
        for ended in (each for each in self.present if step >= each.life.start + LIFE and each.pod):
            self._stop(ended)
        self.present = [each for each in self.present if step < each.life.start + LIFE] + arriving
        self._report(step)
        self._place(step)
        self._report(step)

        evicted = set()
        for due in finish(self.queue.review()):
            for victim in plan.victims if (plan := self.queue.commit(due)) else ():
                self.queue.pace.note_eviction(due, victim, now)
                evicted.add(victim.uid)
        self._count(step, self._grace)
        gone = set()
        for each in (each for each in self.present if each.pod and each.pod.uid in evicted):
            self._stop(each)
            if not self._replaces:
                gone.add(each.name)
        self.present = [each for each in self.present if each.name not in gone]
        self._count(step, STEP_SECONDS - self._grace)
        self.evictions += len(evicted) * (step >= LIFE)

    def _stop(self, workload: Workload) -> None:
        assert workload.pod is not None
        self.ledger.drop_pod(workload.pod.uid)
        workload.pod = None

    def _by_node(self) -> dict[str, list[Workload]]:
        found: dict[str, list[Workload]] = {host: [] for host in self.hosts}
        for each in self.present:
            if each.pod:
                found[each.pod.node].append(each)
        return found

    def _report(self, step: int) -> None:
        for host, here in self._by_node().items():
            uses = [each.reading(step) for each in here]
            used = min(sum(use.used_mib or 0 for use in uses), CARD_MIB)
            card = Device(
                uuid=host, resource=names.GPU, replicas=REPLICAS, memory_mib=CARD_MIB, used_mib=used
            )
            status = {"observed_at": step * STEP_SECONDS, "devices": [card.model_copy(update={"pods": uses})]}
            self.ledger.put_report(host, GpuNodeStatus.model_validate(status))

    def _place(self, step: int) -> None:
        for each in (each for each in self.present if each.pod is None):
            uid, request = f"{each.name}-{step}", PodRequest(_GPUS, Policy(memory=each.size))
            pod = PodInfo(
                "default", uid, uid, request, started=self.now, traits=PodTraits(controller=each.name)
            )
            if found := self.engine.place(self.ledger.outgrown.raised(pod), self.hosts):
                each.pod, each.since = found.pod, step
                self.ledger.put_pod(found.pod)

    def _count(self, step: int, seconds: float) -> None:
        for here in self._by_node().values() if step >= LIFE else ():
            within = sum(each.used(step) <= each.size for each in here)
            reserved = sum(max(each.used(step), each.size) for each in here)
            self.seconds["all"] += round(within * seconds)
            self.seconds["short"] += round(within * seconds) * (reserved > CARD_MIB)
            self.seconds["full"] += round(within * seconds) * (sum(e.used(step) for e in here) > CARD_MIB)


def simulate(trace: list[Ints], load: float, seed: int, evicted: Evicted, grace: float) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    arrivals: list[list[Workload]] = [[] for _ in range(STEPS)]
    for number, life in enumerate(draw_pods(trace, load, rng)):
        part = rng.uniform(*DECLARED) if rng.random() < TOO_SMALL else 1
        size = min(max(int(life.used.max() * part), 1), CARD_MIB)
        arrivals[life.start].append(Workload(str(number), life, size))
    simulation = Simulation(evicted, grace)
    for step, arriving in enumerate(arrivals):
        simulation.step(step, arriving)
    seconds = simulation.seconds
    return {
        "% over-committed": 100 * seconds["short"] / seconds["all"],
        "% out of memory": 100 * seconds["full"] / seconds["all"],
        "evictions": simulation.evictions,
        "pods": sum(map(len, arrivals[LIFE:])),
    }


def main(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    seed: int = 42,
    runs: int = 3,
    grace: Annotated[float, typer.Option(min=0, max=STEP_SECONDS, help="Seconds from overrun to exit.")] = 30,
) -> None:
    """Print the part of their time that pods within their size spend on an over-committed card."""
    trace = read_trace(folder)
    for load in LOADS:
        for evicted in get_args(Evicted):
            seeds = range(seed, seed + runs)
            results = [simulate(trace, load, each, evicted, grace) for each in seeds]
            means = (f"{key}: {fmean(result[key] for result in results):.2f}" for key in results[0])
            print(f"pods a card: {load}   evicted: {evicted:8}", *means, sep="   ", flush=True)


if __name__ == "__main__":
    typer.run(main)
