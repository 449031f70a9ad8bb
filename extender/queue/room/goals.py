"""Which pods may go to make room for a waiting one, and which go first: one class for each purpose.

Under every goal, borrowers may go and go first. A goal's own rules are for the other pods.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from cluster.settings import Settings
from extender.ledger.pod import BORROWERS_PRIORITY, PodInfo
from extender.ledger.state import Card, Charge
from extender.ledger.what_if import WhatIf
from extender.placement.rules.quota import QuotaCheck, promised_places
from extender.queue.room.moves import Vacancies
from extender.queue.room.plan import Plan, Purpose, Scene, ordinary

Cost = tuple[float, ...]


class Goal:
    """Room for one pod from borrowers and terminating pods. Subclasses let others go too."""

    purpose: ClassVar = Purpose.WAIT
    most_victims: float = math.inf

    def __init__(self, scene: Scene, pod: PodInfo) -> None:
        self.scene, self.pod = scene, pod

    @cached_property
    def quota(self) -> QuotaCheck:
        """Return the check of the pod's quotas, less what pods that have evicted others will take."""
        ledger = self.scene.ledger
        return QuotaCheck(ledger, self.pod, promised=promised_places(ledger, self.pod))

    def waits_for(self, pod: PodInfo) -> bool:
        """Return whether a pod is terminating, and the plan counts on its going."""
        return self.scene.is_going(pod)

    def rank(self, pod: PodInfo) -> float | None:
        """Return the level of a running pod that may go, by all the tests, else None."""
        if pod.request.borrows:
            return BORROWERS_PRIORITY if not self.pod.request.borrows and self.scene.may_evict(pod) else None
        return level if (level := self.level(pod)) is not None and self.may_go(pod) else None

    def level(self, pod: PodInfo) -> float | None:
        """Return None if a running pod must stay. Else pods of a lower level go first."""
        return None

    def quick_level(self, charge: Charge) -> float | None:
        """Return the level of a pod on a card, to rule nodes out with. It need not be exact."""
        return self.level(charge.pod)

    def may_go(self, pod: PodInfo) -> bool:
        """Return whether a pod that has a level also passes the slower tests."""
        return self.purpose is Purpose.WAIT or self.scene.may_evict(pod)

    def may_take(self, charge: Charge, card: Card) -> bool:
        """Return whether a pod that has a level may go, given what it has on a card."""
        return True

    def preference(self, charge: Charge) -> float:
        """Return a key that is least for the pod to take, among several that would each be enough."""
        return -(charge.pod.started or 0)

    def allows(self, victims: Sequence[PodInfo], besides: Sequence[PodInfo] = ()) -> bool:
        """Return whether these pods may all go, `besides` those that kube-scheduler is about to delete."""
        within_budgets = self.purpose is Purpose.WAIT or self.scene.disruption_budgets.allow(victims, besides)
        return within_budgets and len(ordinary(victims)) <= self.most_victims

    def cost(self, victims: Sequence[PodInfo]) -> Cost:
        """Return a key that is least for the best victims.

        It is kube-scheduler's: the lowest top priority, the lowest sum, the fewest, the latest start.
        """
        if not victims:
            return ()
        priorities = [pod.priority for pod in victims]
        earliest = min(pod.started or 0 for pod in victims)
        return max(priorities), sum(priority + 2**31 for priority in priorities), len(victims), -earliest

    def complete(self, plan: Plan, what_if: WhatIf) -> Plan | None:
        """Return a plan that makes room with whatever else it needs, or None if that can't be had."""
        return plan


class Wait(Goal):
    """Waits for pods of lower priority that will end. Room behind a service would be kept for ever."""

    def level(self, pod: PodInfo) -> float | None:
        return 0 if pod.traits.finite and pod.priority < self.pod.priority else None

    def cost(self, victims: Sequence[PodInfo]) -> Cost:
        return len(ordinary(victims)), len(victims)


class WaitAmongEquals(Wait):
    """Waits for pods that run to completion, of up to its own priority."""

    def level(self, pod: PodInfo) -> float | None:
        will_end = pod.traits.finite and pod.traits.controller not in self._lacking_workers
        return 0 if will_end and pod.priority <= self.pod.priority else None

    @cached_property
    def _lacking_workers(self) -> set[str]:
        """Return the controllers whose running pods may not end until a pending one has started."""
        pending = (pod.traits for pod in self.scene.ledger.pending.values())
        return {traits.controller for traits in pending if traits.needs_peers}


class Reclaim(Goal):
    """Has borrowers give way, the youngest first, rather than wait out another pod's grace period."""

    purpose = Purpose.RECLAIM

    def waits_for(self, pod: PodInfo) -> bool:
        return pod.request.borrows and self.scene.is_going(pod)


class Preempt(Goal):
    purpose = Purpose.PREEMPT

    def level(self, pod: PodInfo) -> float | None:
        return pod.priority if pod.priority < self.pod.priority else None


class Idle(Goal):
    """Evicts pods that have been idle on all their cards for their `idle-timeout`, the longest idle first."""

    purpose = Purpose.IDLE

    def level(self, pod: PodInfo) -> float | None:
        return None if pod.request.policy.idle_timeout is None else pod.priority

    def quick_level(self, charge: Charge) -> float | None:
        return self.level(charge.pod) if charge.reading and charge.reading.idle_since else None

    def may_go(self, pod: PodInfo) -> bool:
        is_idle = idle_seconds(self.scene, pod) >= (pod.request.policy.idle_timeout or math.inf)
        return is_idle and not self.scene.is_cooling_down(pod) and self.scene.may_evict(pod)

    def preference(self, charge: Charge) -> float:
        return -idle_seconds(self.scene, charge.pod)


class Defragment(Goal):
    """Evicts a few pods of no higher priority, whose controllers' replacements would fit elsewhere."""

    purpose = Purpose.DEFRAGMENT

    def __init__(self, scene: Scene, pod: PodInfo) -> None:
        super().__init__(scene, pod)
        self._vacancies, self.most_victims = Vacancies(scene), scene.ledger.settings.evictions.max_moves

    def level(self, pod: PodInfo) -> float | None:
        return 0 if pod.priority <= self.pod.priority and self.scene.may_move(pod) else None

    def quick_level(self, charge: Charge) -> float | None:
        return self.level(charge.pod) if charge.mib <= self._vacancies.largest else None

    def may_go(self, pod: PodInfo) -> bool:
        return not self.scene.is_cooling_down(pod) and self.scene.may_evict(pod)

    def may_take(self, charge: Charge, card: Card) -> bool:
        return self._vacancies.may_have_place(charge, card)

    def preference(self, charge: Charge) -> float:
        return charge.mib

    def cost(self, victims: Sequence[PodInfo]) -> Cost:
        moved = ordinary(victims)
        return len(moved), sum(pod.request.policy.memory or math.inf for pod in moved), len(victims)

    def complete(self, plan: Plan, what_if: WhatIf) -> Plan | None:
        destinations = self._vacancies.destinations(replace(plan, victims=ordinary(plan.victims)), what_if)
        return None if destinations is None else replace(plan, destinations=destinations)


# The evictions that make room for a waiting pod, the least harmful first.
EVICTIONS: dict[str, type[Goal]] = {goal.purpose: goal for goal in (Reclaim, Idle, Defragment, Preempt)}


def evictions_on(settings: Settings) -> dict[str, type[Goal]]:
    """Return those of `EVICTIONS` that the settings turn on."""
    return {
        name: goal for name, goal in EVICTIONS.items() if goal is Reclaim or getattr(settings.evictions, name)
    }


def idle_seconds(scene: Scene, pod: PodInfo) -> float:
    """Return for how long a pod has done no work on any of its cards; 0 if that is unknown."""
    state = scene.ledger.states.get(pod.node)
    if state is None or state.stale:
        return 0
    readings = [charge.reading for _, charge in state.charges_of(pod.uid)]
    now = scene.ledger.time_on(pod.node)
    return max(
        now - max((r.idle_since.timestamp() if r and r.idle_since else now for r in readings), default=now), 0
    )
