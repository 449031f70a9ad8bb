"""Counts overbooked cards while pods come and end without notice, as a Job's do."""

import itertools
import time
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from bench.shared_cards.scenario import CAPACITY_MIB, SIZES_MIB, installed_with
from cluster.policy import Policy
from lab import manifests
from lab.hardware import L4
from lab.pod import SimulatedPod
from webhook.kueue import QUEUE_LABEL

_LIFE_SECONDS = 3, 15
_UNFINISHED = int(1.1 * CAPACITY_MIB * len(SIZES_MIB) / sum(SIZES_MIB))  # pods: somewhat more than fit


class Churn(NamedTuple):
    admitted: int
    pinned: int
    overbooking: int  # admissions after which the sizes on a card exceeded its memory
    rejected: int  # by the kubelet


def churn(pinning: str, admissions: int, unpinned: float = 0) -> Churn:
    """Keep a backlog of short pods until this many have reached a node. The nodes' own records are judged."""
    rng, created = Random(1), 0
    with installed_with(pinning) as (kube, fleet):
        while len(pods := [pod for node in fleet for pod in node.pods(ended=True)]) < admissions:
            finished = sum(not pod.active for pod in pods)
            for _ in range(min(_UNFINISHED - (created - finished), 10)):
                policy, life = {"memory": f"{rng.choice(SIZES_MIB)}Mi"}, rng.uniform(*_LIFE_SECONDS)
                labels = (
                    {QUEUE_LABEL: "queue"} if rng.random() < unpinned else {}
                )  # Kueue's pods aren't pinned
                name = f"job-{created}"
                kube.create(
                    manifests.pod(name, policy=policy, labels=labels, runs_for=life, restartPolicy="Never")
                )
                created += 1
            time.sleep(0.1)
    given = sorted((pod for pod in pods if pod.devices), key=lambda pod: (pod.devices, pod.admitted_at))
    by_card = (list(on_card) for _, on_card in itertools.groupby(given, lambda pod: pod.devices))
    pinned = sum(bool(pod.pinned) for pod in given)
    return Churn(len(given), pinned, sum(map(_overbooking, by_card)), len(pods) - len(given))


def _overbooking(pods: Sequence[SimulatedPod]) -> int:
    """Return how many of one card's pods, which are in order of admission, were one too many for it."""
    count = 0
    present: list[SimulatedPod] = []
    for pod in pods:
        present = [each for each in present if _end(each) > pod.admitted_at] + [pod]
        sizes = (Policy.parse(each.manifest["metadata"]["annotations"]).memory or 0 for each in present)
        count += sum(sizes) > L4.memory_mib
    return count


def _end(pod: SimulatedPod) -> float:
    return (pod.started_at or time.time()) + pod.program.runs_for
