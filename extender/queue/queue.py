"""Decides which waiting pods have room kept, and which evictions are due. No I/O: see `evictor.py`.

It works from the ledger, whose kept rooms come from the pods' annotations, so a new leader carries on where
the last one stopped. Its own memory is only of how long things have been.
"""

import heapq
import math
from collections.abc import Hashable

from extender.interfaces import Offered
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.rules.cache import FitCache
from extender.placement.rules.kept import place_in_line
from extender.placement.score.outgrown import Outgrown
from extender.queue.pace import Pace
from extender.queue.room.disruption_budgets import DisruptionBudgets
from extender.queue.room.goals import Goal, Preempt, Wait, evictions_on
from extender.queue.room.over_size import plan_over_size
from extender.queue.room.plan import Plan, Scene, Steps
from extender.queue.room.rooms import Rooms
from extender.queue.room.search import fits_now, planner_on, search

_SEARCHES_PER_REVIEW = 4
_AGAIN_SECONDS = 2.0  # between two searches for one pod
_PODS_PER_STEP = 32  # that need no search


class Line:
    def __init__(
        self, ledger: Ledger, cache: FitCache, offered: Offered, outgrown: Outgrown | None = None
    ) -> None:
        self._outgrown = outgrown or Outgrown(ledger, cache)
        self.disruption_budgets, self.pace = DisruptionBudgets(), Pace(ledger.settings)
        self._ledger, self._cache, self._offered = ledger, cache, offered
        self._rooms = Rooms(ledger)
        self._evictions = evictions_on(ledger.settings)
        self._searched: dict[str, float] = {}  # when, by the waiting pod's UID
        self._lowest: dict[str, int] = {}  # by node: the lowest priority of its GPU pods
        self._short: set[str] = set()  # nodes with an over-committed card
        self._changed = set(ledger.states)
        ledger.observers.append(self._changed.add)

    def scene(self, now: float) -> Scene:
        ledger, pace = self._ledger, self.pace
        pace.expire(now)
        ledger.refresh(now)
        return Scene(
            ledger,
            now,
            self._cache,
            self.disruption_budgets,
            self._offered,
            pace.evicted,
            pace.spared,
            pace.is_cooling_down,
        )

    def review(self, now: float) -> Steps[list[Plan]]:
        """Bring the kept rooms up to date, and return the evictions that are due. `commit` each in turn."""
        scene, rooms = self.scene(now), set(self._ledger.kept.rooms)
        changed = self._take_in_changes()
        short = sorted(self._short) if self._ledger.settings.evictions.over_size else []
        plans = [plan for node in short for plan in plan_over_size(scene, node)]
        plans += yield from self._rooms.renew(scene, changed)
        waiting = self._ledger.pending.keys() - rooms.difference(self._ledger.kept.rooms)
        self._searched = {uid: at for uid, at in self._searched.items() if uid in waiting}
        if plan := (yield from self._search_for_those_due(scene)):
            plans.append(plan)
        return plans

    def commit(self, plan: Plan, now: float) -> Plan | None:
        """Prove a plan again and keep its room. Return it if its victims are to be evicted now, else None."""
        scene, victims = self.scene(now), {pod.uid for pod in plan.victims}
        if not self.pace.allows(len(victims)):
            return None
        if plan.pod is None:
            again = plan_over_size(scene, plan.node)
            same = next((each for each in again if {pod.uid for pod in each.victims} == victims), None)
            for card in self._ledger.states[plan.node].cards if same else ():
                for charge in (charge for charge in card.charges if charge.pod.uid in victims):
                    self._outgrown.note(charge.pod, charge.mib)
            return same
        pod = self._ledger.pending.get(plan.pod.uid)
        if pod is None or not self._rooms.waits(pod):
            return None
        planner = planner_on(self._evictions[plan.purpose](scene, pod), plan.node)
        if proved := planner.prove(plan.victims) if planner else None:
            self._rooms.keep_for_eviction(pod, proved)
        return proved

    def abandon(self, plan: Plan, now: float) -> None:
        """Give up the room of a committed plan whose first eviction has failed."""
        if plan.pod:
            self._rooms.abandon(self.scene(now), plan.pod)

    def _take_in_changes(self) -> set[str]:
        ledger, changed = self._ledger, set(self._changed)
        self._changed.clear()
        for node in changed:
            self._lowest.pop(node, None)
            self._short.discard(node)
            if pods := ledger.pods(node):
                self._lowest[node] = min(pod.priority for pod in pods)
                if any(card.free < 0 for card in ledger.states[node].cards):
                    self._short.add(node)
        return changed

    def _search_for_those_due(self, scene: Scene) -> Steps[Plan | None]:
        """Search for the few pods that have gone longest without, up to the first eviction.

        Like pods share a search that fails, so a long queue of them costs as much as one.
        """
        ledger, now = self._ledger, scene.now
        lowest = min(self._lowest.values(), default=math.inf)
        for_any_priority = any(goal is not Preempt for goal in self._evictions.values())
        old = now - ledger.settings.placement.keep_among_equals_seconds
        due = [
            (searched, place_in_line(pod), uid, pod)
            for uid, pod in ledger.pending.items()
            if pod.unschedulable
            and (for_any_priority or pod.priority > lowest or (pod.started or now) <= old)
            if (searched := self._searched.get(uid, -math.inf)) + _AGAIN_SECONDS <= now
        ]
        heapq.heapify(due)
        failed: set[Hashable] = set()
        searches = 0
        while due and searches < _SEARCHES_PER_REVIEW:
            if not len(due) % _PODS_PER_STEP:
                yield
            pod = heapq.heappop(due)[-1]
            self._searched[pod.uid] = now
            waits, evictions = self._goals(scene, pod, lowest)
            if not (waits or evictions) or (kind := self._kind(pod, [*waits, *evictions])) in failed:
                continue
            searches += 1
            if plan := (yield from self._search(scene, pod, waits, evictions)):
                return plan
            if pod.uid not in ledger.kept.rooms:
                failed.add(kind)
        return None

    def _goals(self, scene: Scene, pod: PodInfo, lowest: float) -> tuple[list[Goal], list[Goal]]:
        """Return the ways in which a pod may now get room by waiting, and those by evicting."""
        room, pace = self._ledger.kept.rooms.get(pod.uid), self.pace
        if not self._rooms.waits(pod) or (room and room.eviction):
            return [], []
        outranks_some = pod.priority > lowest
        waits = [goal for goal in self._rooms.goals(scene, pod) if outranks_some or type(goal) is not Wait]
        if not pod.traits.may_preempt or pace.was_served(pod) or not pace.allows(1):
            return waits, []
        # An evicted pod's replacement may still preempt: priorities only fall along such a chain, so it ends.
        return waits, [
            goal(scene, pod)
            for goal in self._evictions.values()
            if (outranks_some if goal is Preempt else not pace.is_cooling_down(pod))
        ]

    def _kind(self, pod: PodInfo, goals: list[Goal]) -> Hashable:
        """Return a key that is equal for pods whose searches would end alike."""
        if pod.traits.opaque or self._rooms.shunned(pod):
            return pod.uid
        where = pod.namespace, pod.scopes, pod.traits.constraints
        return pod.request, pod.workload, pod.priority, where, *map(type, goals)

    def _search(
        self, scene: Scene, pod: PodInfo, waits: list[Goal], evictions: list[Goal]
    ) -> Steps[Plan | None]:
        """Keep room for a pod if there is any to wait for, and return an eviction that would make some."""
        shunned = self._rooms.shunned(pod)
        if (yield from fits_now(scene, pod, shunned)):
            return None
        yield from self._rooms.keep_best(waits)
        if not evictions or (yield from search(Goal(scene, pod), shunned)):  # terminating pods leave enough
            return None
        for goal in evictions:
            if (plan := (yield from search(goal, shunned))) and plan.victims:
                return plan
        return None
