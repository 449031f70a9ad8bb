"""Runs a trace once under one policy, by the protocol of Weng et al."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from cluster.arrays import Floats
from gpupack.replay.baselines import AtRandom, BestFit, Fgd, KubeScheduler, PlacementPolicy
from gpupack.replay.cluster import Placement, SimulatedCluster
from gpupack.replay.packer import PackPolicy, SpreadPolicy
from gpupack.replay.trace import TraceNode, TracePod, arrivals

POLICIES: dict[str, type[PlacementPolicy]] = {
    "random": AtRandom,
    "best-fit": BestFit,
    "fgd": Fgd,
    "pack": PackPolicy,
    "spread": SpreadPolicy,
}

FULL_LOAD = 130  # percent of the cluster's GPUs that the pods ask for in the end
_CHURN_ROUNDS = 3  # times that the trace is drawn to FULL_LOAD
_EARLY = 90  # percent load, below which a refused multi-GPU pod is a sign of fragmentation


@dataclass(frozen=True, slots=True)
class RunOptions:
    seed: int | None  # None takes nodes and pods as they are listed
    churn: bool = False  # pods leave at random, so that those present never ask for over 100%
    replicas: int | None = None  # the cards are shared this many ways, and the plugin chooses among them
    stock_cpu_pods: bool = False  # kube-scheduler places the pods that have no GPU
    pinning: bool = False  # with `replicas`: the policy chooses the card, as with `pinning: plugin`
    defragment: bool = False  # gpupack moves pods for one that fits nowhere, as with `evictions.defragment`


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of one run. Loads and allocations are in percent of the cluster's GPUs."""

    nodes: Sequence[TraceNode]
    pods: Sequence[TracePod]  # in order of arrival, like the fields that follow
    placements: Sequence[Placement | None]
    load: Floats  # asked for by the pods present, whether or not they were placed
    allocated: Floats
    seconds: float  # of CPU
    moves: int = 0  # pods that were evicted, and placed again
    helped: int = 0  # pods that were placed thanks to that

    def at(self, load: int) -> float | None:
        """Return the percent allocated at this load, or None if the run never reached it."""
        near = abs(self.load - load) <= 0.5
        if near.any():
            return float(self.allocated[near].mean())
        beyond = self.allocated[self.load > load]  # in a small cluster, one pod can step over it
        return float(beyond[0]) if beyond.size else None

    @property
    def steady(self) -> float:
        """Return the mean percent allocated over the last round of churn."""
        return float(self.allocated[-len(self.pods) // _CHURN_ROUNDS :].mean())

    @property
    def refused(self) -> int:
        return self.placements.count(None)

    @property
    def refused_early(self) -> int:
        """Return the number of multi-GPU pods that fitted nowhere while the load was still under 90%."""
        each = zip(self.pods, self.placements, self.load, strict=True)
        return sum(1 for pod, placed, load in each if not placed and pod.shape.cards > 1 and load <= _EARLY)


def run(
    nodes: Sequence[TraceNode],
    pods: Sequence[TracePod],
    policy: str,
    options: RunOptions,
    progress: Callable[[float], object] = lambda _: None,
) -> Outcome:
    """Place each arriving pod with the named policy, and return the outcome.

    Order, departures and ties each have their own random stream, so that every policy meets the same pods.
    """
    order, departures, ties = (Random(f"{options.seed} {use}") for use in ("order", "departures", "ties"))
    if options.seed is not None:
        nodes = order.sample(nodes, len(nodes))  # equal scores go to the first node
    cluster, queue = SimulatedCluster(nodes, options.replicas, ties, options.pinning), pods
    capacity = cluster.capacity
    if options.seed is not None:
        rounds = range(_CHURN_ROUNDS if options.churn else 1)
        queue = [pod for _ in rounds for pod in arrivals(pods, capacity * FULL_LOAD / 100, order)]

    started = time.process_time()
    chooser = POLICIES[policy](cluster, pods, ties)
    for_cpu_pods = KubeScheduler(cluster, pods, ties) if options.stock_cpu_pods else chooser
    placements: list[Placement | None] = []
    present: list[int] = []
    curve, asked, allocated = [], 0, 0
    moves = helped = 0

    def place(number: int) -> None:
        nonlocal allocated
        shape = queue[number].shape
        if (choice := (chooser if shape.cards else for_cpu_pods).choose(number, shape)) is not None:
            placements[number] = placement = cluster.place(shape, choice)
            chooser.placed(number, shape, placement)
            allocated += shape.gpu

    def remove(number: int) -> None:
        nonlocal allocated
        if (placement := placements[number]) is not None:
            allocated -= (shape := queue[number].shape).gpu
            cluster.remove(shape, placement)
            chooser.left(number, shape, placement)

    for number, (_, shape) in enumerate(queue):
        while options.churn and present and asked + shape.gpu > capacity:
            gone = present.pop(departures.randrange(len(present)))
            asked -= queue[gone].shape.gpu
            remove(gone)

        placements.append(None)
        place(number)
        if options.defragment and shape.cards and placements[number] is None:
            victims = sorted(chooser.to_move(number, shape), key=lambda each: -queue[each].shape.gpu)
            for victim in victims:
                remove(victim)
                placements[victim] = None  # if the score gives its place to another, it counts as refused
            for each in [number, *victims] if victims else ():
                place(each)
            moves, helped = moves + len(victims), helped + (placements[number] is not None)
        asked += shape.gpu
        present.append(number)
        curve.append((100 * asked / capacity, 100 * allocated / capacity))
        if not number % 64:
            progress(number / len(queue))
    loads, allocations = np.array(curve).T
    return Outcome(nodes, queue, placements, loads, allocations, time.process_time() - started, moves, helped)
