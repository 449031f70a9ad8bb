"""One run of a trace under one policy, by the protocol of Weng et al."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from extender.scoring._gap_value import Floats
from gpupack.replay.baselines import AtRandom, BestFit, Chooser, Fgd, KubeScheduler
from gpupack.replay.floor import Floor, Spot
from gpupack.replay.packer import Packer, Spreader
from gpupack.replay.trace import Job, Machine, arrivals

POLICIES: dict[str, type[Chooser]] = {
    "random": AtRandom,
    "best-fit": BestFit,
    "fgd": Fgd,
    "pack": Packer,
    "spread": Spreader,
}

FULL_LOAD = 130  # percent of the cluster's GPUs that the pods ask for in the end
_CHURN_ROUNDS = 3
_EARLY = 90


@dataclass(frozen=True, slots=True)
class Rules:
    seed: int | None  # None takes nodes and pods as they are listed
    churn: bool = False  # pods leave at random, so that those present never ask for over 100%
    replicas: int | None = None  # the cards are shared this many ways, and the plugin chooses among them
    stock_cpu_pods: bool = False  # kube-scheduler places the pods that have no GPU


@dataclass(frozen=True, slots=True)
class Outcome:
    """Loads and allocations are in percent of the cluster's GPUs."""

    machines: Sequence[Machine]
    jobs: Sequence[Job]  # in order of arrival, like the fields that follow
    spots: Sequence[Spot | None]
    load: Floats  # asked for by the pods present, whether or not they were placed
    allocated: Floats
    seconds: float  # of CPU

    def at(self, load: int) -> float | None:
        near = abs(self.load - load) <= 0.5
        if near.any():
            return float(self.allocated[near].mean())
        beyond = self.allocated[self.load > load]  # in a small cluster, one pod can step over it
        return float(beyond[0]) if beyond.size else None

    @property
    def steady(self) -> float:
        """The mean over the last round of churn."""
        return float(self.allocated[-len(self.jobs) // _CHURN_ROUNDS :].mean())

    @property
    def refused(self) -> int:
        return self.spots.count(None)

    @property
    def refused_early(self) -> int:
        """Multi-GPU pods that fitted nowhere while the load was still under 90%."""
        each = zip(self.jobs, self.spots, self.load, strict=True)
        return sum(1 for job, spot, load in each if spot is None and job.shape.cards > 1 and load <= _EARLY)


def run(
    machines: Sequence[Machine],
    jobs: Sequence[Job],
    policy: str,
    rules: Rules,
    progress: Callable[[float], object] = lambda _: None,
) -> Outcome:
    """Each source of chance has its own stream, so that every policy meets the same pods coming and going."""
    order, departures, ties = (Random(f"{rules.seed} {use}") for use in ("order", "departures", "ties"))
    if rules.seed is not None:
        machines = order.sample(machines, len(machines))  # equal scores go to the first node
    floor, queue = Floor(machines, rules.replicas, ties), jobs
    capacity = floor.capacity
    if rules.seed is not None:
        rounds = range(_CHURN_ROUNDS if rules.churn else 1)
        queue = [job for _ in rounds for job in arrivals(jobs, capacity * FULL_LOAD / 100, order)]

    started = time.process_time()
    chooser = POLICIES[policy](floor, jobs, ties)
    for_cpu_pods = KubeScheduler(floor, jobs, ties) if rules.stock_cpu_pods else chooser
    spots: list[Spot | None] = []
    present: list[int] = []
    curve, asked, allocated = [], 0, 0
    for number, (_, shape) in enumerate(queue):
        while rules.churn and present and asked + shape.gpu > capacity:
            gone = present.pop(departures.randrange(len(present)))
            asked -= (its := queue[gone].shape).gpu
            if (spot := spots[gone]) is not None:
                allocated -= its.gpu
                floor.remove(its, spot)
                chooser.left(gone, its, spot)

        spot = None
        if (choice := (chooser if shape.cards else for_cpu_pods).choose(number, shape)) is not None:
            spot = floor.place(shape, choice)
            chooser.placed(number, shape, spot)
            allocated += shape.gpu
        asked += shape.gpu
        spots.append(spot)
        present.append(number)
        curve.append((100 * asked / capacity, 100 * allocated / capacity))
        if not number % 64:
            progress(number / len(queue))
    loads, allocations = np.array(curve).T
    return Outcome(machines, queue, spots, loads, allocations, time.process_time() - started)
