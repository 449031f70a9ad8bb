"""Measures the CPU time of planning for one pod on full nodes: `python -m bench.evictions.planning`.

Each node has time-sliced cards with four pods of different sizes, priorities and idle times, and 1 to 4 GiB
free. The longest step is how long a call from the scheduler could wait, since the planner yields after each.
"""

import gc
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from random import Random
from statistics import median

import typer

from cluster import names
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
from extender.queue.room.goals import EVICTIONS, Goal, Wait
from extender.queue.room.plan import Plan, Scene, finish
from extender.queue.room.search import search

CARD_MIB, REPLICAS, PODS_A_CARD = 24_000, 8, 4
_NOW = datetime(2026, 1, 1, tzinfo=UTC)
_GOALS: list[type[Goal]] = [Wait, *EVICTIONS.values()]
_KINDS = {
    "replicas": GpuRequest((ResourceCount(names.GPU, 1, 1),)),
    "pinned": GpuRequest(pinned_cards=1),
}


def full_cluster(nodes: int, cards: int, gpus: GpuRequest) -> Ledger:
    """Return a ledger in which the first pod of each card has a priority that nothing preempts."""
    rng, ledger = Random(0), Ledger(Settings(pinning="plugin"), _NOW.timestamp)
    offer = NodeResource(cards * REPLICAS, cards * REPLICAS, labelled({}, names.GPU))
    long_ago = _NOW.replace(year=2025)
    for node in map(str, range(nodes)):
        ledger.put_host(Host(node, {names.GPU: offer}, pins=True))
        devices = []
        for uuid in (f"{node}-{card}" for card in range(cards)):
            small = [rng.choice([1000, 2000, 3000, 4000]) for _ in range(PODS_A_CARD - 1)]
            sizes, uses = [*small, CARD_MIB - sum(small) - rng.choice([1000, 2000, 4000])], []
            for number, size in enumerate(sizes):
                uid, timeout = f"{uuid}-{number}", 1800 if rng.random() < 0.25 else None
                request = PodRequest(gpus, Policy(memory=size, idle_timeout=timeout))
                pod = PodInfo(
                    "default", uid, uid, request, node, cards=(uuid,) * gpus.pinned, started=rng.random()
                )
                priority = rng.randrange(3) if number else 1000
                ledger.put_pod(replace(pod, priority=priority, traits=PodTraits(controller=uid)))
                idle_since = long_ago if rng.random() < 0.5 else None
                uses.append(PodUse(uid=uid, replicas=int(not gpus.pinned), used_mib=0, idle_since=idle_since))
            devices.append(
                Device(uuid=uuid, resource=names.GPU, replicas=REPLICAS, memory_mib=CARD_MIB, pods=uses)
            )
        ledger.put_report(node, GpuNodeStatus(observed_at=_NOW, devices=devices))
    ledger.refresh()
    return ledger


def timed(kind: type[Goal], scene: Scene, pod: PodInfo) -> tuple[float, float, Plan | None]:
    """Return a search's CPU milliseconds in all and in its longest step, and its plan."""
    steps, marks = search(kind(scene, pod)), [time.thread_time()]
    while True:
        try:
            next(steps)
        except StopIteration as done:
            marks.append(time.thread_time())
            longest = max(after - before for before, after in pairwise(marks))
            return 1000 * (marks[-1] - marks[0]), 1000 * longest, done.value
        marks.append(time.thread_time())


def long_queue(ledger: Ledger, gpus: GpuRequest, waiting: int) -> str:
    """Return what kept room costs while many pods of different sizes wait behind a few urgent ones."""
    now, engine, nodes = _NOW.timestamp(), Engine(ledger), list(ledger.states)
    queue = Queue(engine)
    for number in range(waiting):
        request, name = PodRequest(gpus, Policy(memory=8000 + number)), f"waiting-{number}"
        pod = PodInfo("default", name, name, request, started=now, priority=10 * (number < 8))
        ledger.put_pod(replace(pod, unschedulable=True))

    def milliseconds(work: Callable[[], object]) -> float:
        started = time.thread_time()
        for _ in range(20):
            work()
        return (time.thread_time() - started) * 1000 / 20

    def check() -> None:
        engine.reasons(small, nodes, passed=True)

    small = replace(pod, request=PodRequest(gpus, Policy(memory=1000)))
    check()
    before = milliseconds(check)
    milliseconds(lambda: finish(queue.review()))
    return (
        f"{waiting} waiting, {len(ledger.kept.rooms)} with room kept: a check of all nodes takes "
        f"{milliseconds(check):.2f} ms ({before:.2f} with none kept), "
        f"and a review {milliseconds(lambda: finish(queue.review())):.2f} ms"
    )


def main(nodes: int = 1000, cards: int = 4, runs: int = 5, waiting: int = 2000) -> None:
    """Print the median of each planner's CPU time, for a pod that it can help and for one that it can't."""
    for name, gpus in _KINDS.items():
        ledger = full_cluster(nodes, cards, gpus)
        scene = Scene(Engine(ledger))
        gc.freeze()  # as the extender puts off full collections
        for size in (8000, CARD_MIB):
            pod = PodInfo("default", "waiting", "waiting", PodRequest(gpus, Policy(memory=size)), priority=10)
            scene.engine.reasons(pod, list(ledger.states), passed=True)  # as filter has
            for kind in _GOALS:
                totals, longest, plans = zip(*(timed(kind, scene, pod) for _ in range(runs)), strict=True)
                found = f"{len(plans[0].victims)} to leave" if plans[0] else "no plan"
                print(
                    f"{name:8} {size:5} MiB  {kind.__name__:10} {median(totals):5.1f} ms, "
                    f"longest step {median(longest):4.1f} ms: {found}",
                    flush=True,
                )
        print(f"{name:8} {long_queue(ledger, gpus, waiting)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
