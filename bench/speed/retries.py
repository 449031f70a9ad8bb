"""Times the retrier's rounds with a long queue of pods that all differ in size, in CPU time.

The queue's namespace has a budget of GPU memory. In one case the cards are nearly full. In another they
have room for most of the queue, but it is kept for the first in line. In the last, the budget is spent.
"""

import time
from collections.abc import Callable
from enum import StrEnum
from random import Random
from statistics import median

from bench.speed import workload
from cluster.gpunode import GpuNodeStatus
from cluster.objects import Node, Pod
from cluster.quota import ResourceQuota
from cluster.settings import Settings
from extender.ledger.host import Host
from extender.ledger.kept import KeptRoom
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.engine import Engine
from extender.queue.waiters import Waiters
from lab import manifests
from tests.rigs.static import idle_status

NODES, WAITING, CHANGES = 100, 2000, 100


class Case(StrEnum):
    FULL = "cards full"
    KEPT = "room kept"
    OVER_BUDGET = "budget spent"


def measure(waiting: int, case: Case) -> None:
    settings, rng, now = Settings.model_validate(workload.SETTINGS), Random(0), time.time()
    ledger, nodes = Ledger(settings, lambda: now), workload.nodes(NODES)
    waiters, names = Waiters(Engine(ledger)), [node.name for node in nodes]
    budget = workload.budget("1Gi") if case is Case.OVER_BUDGET else workload.BUDGET
    ledger.budgets.put(ResourceQuota.model_validate(budget))

    def report(index: int) -> None:
        status = idle_status(nodes[index])
        for device in status["devices"]:
            free = 1000 if case is Case.FULL else 20_000
            device["usedMiB"] = device["memoryMiB"] - free - rng.randrange(500)
        ledger.put_report(names[index], GpuNodeStatus.model_validate(status))
        ledger.refresh()

    def enqueue(name: str, mib: int, priority: int = 0) -> PodInfo:
        manifest = manifests.pod(name, policy={"memory": f"{mib}Mi"}, priority=priority)
        manifest["metadata"]["uid"] = name
        ledger.put_pod(pod := PodInfo.of(Pod.model_validate(manifest), settings))
        waiters.add(pod, names)
        return pod

    def round_ms(before: Callable[[], object]) -> float:
        before()
        started = time.thread_time()
        assert not any(chosen for _, chosen in waiters.round())
        return 1000 * (time.thread_time() - started)

    for index, node in enumerate(nodes):
        ledger.put_host(Host.of(Node.model_validate(node.manifest()), settings))
        report(index)
        if case is Case.KEPT:
            cards = tuple(sorted(device.uuid for device in node.devices()))
            room = KeptRoom(node=node.name, cards=cards, up_to_priority=0)
            ledger.kept.decide(enqueue(f"first-{index}", 40_000, priority=9).uid, room)
    for mib in rng.sample(range(2000, 22_000), waiting):
        enqueue(f"waiting-{mib}", mib)
    round_ms(lambda: None)
    idle = median(round_ms(lambda: None) for _ in range(CHANGES))
    change = median(round_ms(lambda: report(rng.randrange(NODES))) for _ in range(CHANGES))
    print(f"{waiting} waiting, {case:12}  a node's change {change:5.2f} ms; an idle round {idle:4.2f} ms")


def main(size: float) -> None:
    for case in Case:
        measure(round(WAITING * size), case)
