"""What the planners are given, and what they return."""

from collections.abc import Callable, Collection, Container, Generator, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from cluster.objects import CLOCK_SKEW_SECONDS
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState
from extender.placement.engine import Engine
from extender.queue.room.disruption_budgets import DisruptionBudgets

T = TypeVar("T")

# Work that yields every millisecond or so, for its caller to answer the scheduler. The ledger may change
# at each yield, so a plan is proved again before it is carried out.
Steps = Generator[None, None, T]


def finish(steps: Steps[T]) -> T:
    """Run all the steps at once, and return their result."""
    while True:
        try:
            next(steps)
        except StopIteration as done:
            result: T = done.value
            return result


class Purpose(StrEnum):
    """Why pods are to go. An eviction's value is the name of its setting."""

    WAIT = ""  # nobody is evicted: the pod waits for them to end
    RECLAIM = "reclaim"  # borrowers give way, which no setting turns off
    PREEMPT = "preempt"
    OVER_SIZE = "overSize"
    IDLE = "idle"
    DEFRAGMENT = "defragment"
    UNHEALTHY = "unhealthy"


@dataclass(frozen=True, slots=True)
class Plan:
    purpose: Purpose
    node: str
    cards: tuple[str, ...]  # the UUIDs of those that the room is on, sorted
    victims: tuple[PodInfo, ...]  # borrowers last. Empty if the pods that are terminating will leave enough
    pod: PodInfo | None = None  # the waiting pod that gets the room; None for `overSize` and `unhealthy`
    destinations: tuple[str, ...] = ()  # for `defragment`: where each ordinary victim's replacement fits

    def purpose_for(self, victim: PodInfo) -> Purpose:
        """Return why one victim goes. A borrower gives way to a waiting pod, whoever else goes too."""
        return Purpose.RECLAIM if victim.request.borrows and self.pod else self.purpose


def ordinary(pods: Iterable[PodInfo]) -> tuple[PodInfo, ...]:
    """Return the pods that aren't borrowers."""
    return tuple(pod for pod in pods if not pod.request.borrows)


@dataclass(frozen=True, slots=True)
class Scene:
    """The cluster as the planners see it."""

    engine: Engine
    disruption_budgets: DisruptionBudgets = field(default_factory=DisruptionBudgets)
    # The nodes that kube-scheduler passed to filter at a pod's last attempt, by UID. None if unknown.
    offered: Callable[[str], Collection[str] | None] = lambda _: None
    evicted: Container[str] = ()  # the UIDs of pods that are terminating, though the watch may not say so yet
    spared: Container[str] = ()  # the UIDs of pods whose eviction the API server has just refused
    is_cooling_down: Callable[[PodInfo], bool] = lambda _: False  # it replaces a pod that was just evicted
    retried_jobs: Container[str] = ()  # the UIDs of the Jobs that would replace an evicted pod

    @property
    def ledger(self) -> Ledger:
        return self.engine.ledger

    @property
    def now(self) -> float:
        return self.ledger.now()

    def is_going(self, pod: PodInfo) -> bool:
        return pod.leaving or pod.uid in self.evicted

    def comes_back(self, pod: PodInfo) -> bool:
        """Return whether a pod's controller would replace it. One that runs to completion may just fail."""
        traits = pod.traits
        return bool(traits.controller) and (not traits.finite or traits.controller in self.retried_jobs)

    def may_move(self, pod: PodInfo) -> bool:
        """Return whether a pod would come back, could do so on another node, and hasn't opted out of that."""
        traits = pod.traits
        age = self.now - (pod.started or 0) - CLOCK_SKEW_SECONDS
        opted_out = max(age, 0) < traits.undisturbed_seconds
        return self.comes_back(pod) and not (
            traits.tied_to_node or traits.has_host_path or traits.opaque or opted_out
        )

    def may_evict_on(self, state: NodeState) -> bool:
        """Return whether a node's readings are fresh, and the kubelet has given its pods their cards.

        A pod that ends changes the card that the device plugin gives to one that is still on its way.
        """
        unreported = (pod for pool in state.pools.values() for pod in pool.unreported)
        return not state.stale and all(pod.admitted or pod.leaving for pod in unreported)

    def may_evict(self, pod: PodInfo) -> bool:
        """Return whether any planner may evict a pod. Holders, ignored pods and the system's are safe."""
        is_ignored = pod.request.policy.ignore and not pod.request.borrows  # its owner can add that later
        return (
            not (pod.is_holder or is_ignored or pod.uid in self.spared)
            and self.ledger.bound(pod.key) is not None
            and not self.ledger.settings.exempts(pod.namespace)
            and self.disruption_budgets.allow([pod])
        )
