"""The one queue of waiting pods. No I/O: the controllers do the writes.

Pods stand in the order of `place_in_line`. Each is retried when it comes to fit (`waiters.py`). The first in
line also have room kept for them, or made by evictions (`room/`).

It works from the ledger, whose kept rooms come from the pods' annotations, so a new leader carries on where
the last one stopped. Its own memory is only of how long things have been.
"""

import heapq
import math
from collections.abc import Hashable, Sequence

from extender.ledger.outgrown import Outgrown
from extender.ledger.pod import BORROWERS_PRIORITY, PodInfo
from extender.placement.answers import Choice
from extender.placement.engine import Engine
from extender.placement.rules.kept import place_in_line
from extender.queue.pace import Pace
from extender.queue.room.arriving import awaits_borrower, nodes_of_arriving_borrowers
from extender.queue.room.disruption_budgets import DisruptionBudgets
from extender.queue.room.goals import Defragment, Goal, Idle, Preempt, Reclaim, Wait, evictions_on
from extender.queue.room.over_size import plan_over_size
from extender.queue.room.plan import Plan, Purpose, Scene, Steps
from extender.queue.room.rooms import Rooms
from extender.queue.room.search import fits_now, planner_on, search
from extender.queue.waiters import Waiters

_SEARCHES_PER_REVIEW = 4
_AGAIN_SECONDS = 2.0  # between two searches for one pod
_FAILED_SECONDS = 10  # for which a card is unhealthy before its pods are evicted: a hung call may yet return
_SHORT_QUEUE, _SCANNED_A_SECOND = 100, 2000  # pods: a longer queue is not looked through at every review
_PODS_PER_STEP = 32  # that need no search


class Queue:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._ledger = ledger = engine.ledger
        self.waiters = Waiters(engine)
        self.disruption_budgets, self.pace = DisruptionBudgets(), Pace(ledger.settings)
        self.retried_jobs: set[str] = set()  # UIDs: see `Scene.comes_back`
        self._rooms = Rooms(ledger)
        self._failed_since: dict[tuple[str, str], float] = {}  # by node and UUID, of each unhealthy card
        self._evictions = evictions_on(ledger.settings)
        self._searched: dict[str, float] = {}  # when, by the waiting pod's UID
        self._scanned = -math.inf
        self._lowest: dict[str, int] = {}  # by node: the lowest priority of its GPU pods
        self._short: set[str] = set()  # nodes with an over-committed card
        self._changed: set[str] = set()  # nodes, since the last review
        for node in ledger.states:
            self._node_changed(node)
        ledger.observers.append(self._node_changed)

    def filter(self, pod: PodInfo, nodes: Sequence[str], *, only_best: bool = False) -> Choice:
        """Return the answer to one of kube-scheduler's attempts. A pod that fits no node joins the queue."""
        if pod.claims:  # a holder: its place was checked for the pods that wait for it
            return Choice(list(nodes), {})
        # A pod whose last bind may yet land must not be kept off that node by its own reservation.
        if reserved := [node for node in self._ledger.reserved_on(pod.key) if node in nodes]:
            return Choice(reserved, {})
        choice = self._engine.attempt(pod, nodes, only_best=only_best)
        if choice.nodes or not choice.refused:
            self.waiters.remove(pod)
        else:
            self.waiters.add(pod, choice.refused)
        return choice

    def scene(self) -> Scene:
        pace = self.pace
        pace.expire(self._ledger.now())
        self._ledger.refresh()
        return Scene(
            self._engine,
            self.disruption_budgets,
            self.waiters.offered,
            pace.evicted,
            pace.spared,
            pace.is_cooling_down,
            self.retried_jobs,
        )

    def review(self) -> Steps[list[Plan]]:
        """Bring the kept rooms up to date, and return the evictions that are due. `commit` each in turn."""
        scene, rooms = self.scene(), set(self._ledger.kept.rooms)
        changed, self._changed = self._changed, set()
        plans = [
            plan
            for node in sorted(self._short.union(node for node, _ in self._failed_since))
            for plan in self._for_neighbours(scene, node)
        ]
        plans += yield from self._rooms.renew(scene, changed)
        for uid in rooms.difference(self._ledger.kept.rooms):
            self._searched.pop(uid, None)
        pending = self._ledger.pending
        if len(pending) > _SHORT_QUEUE and scene.now < self._scanned + min(
            len(pending) / _SCANNED_A_SECOND, 1
        ):
            return plans
        self._scanned, self._searched = (
            scene.now,
            {uid: at for uid, at in self._searched.items() if uid in pending},
        )
        if plan := (yield from self._search_for_those_due(scene)):
            plans.append(plan)
        return plans

    def commit(self, plan: Plan) -> Plan | None:
        """Prove a plan again and keep its room. Return it if its victims are to be evicted now, else None."""
        scene, victims = self.scene(), {pod.uid for pod in plan.victims}
        if not self.pace.allows(plan.victims):
            return None
        if plan.pod is None:
            again = self._for_neighbours(scene, plan.node)
            same = next((each for each in again if {pod.uid for pod in each.victims} == victims), None)
            for victim in same.victims if same and same.purpose is Purpose.OVER_SIZE else ():
                self._ledger.outgrown.note(Outgrown.key_of(victim), self._peak_mib(victim), scene.now)
            return same
        pod = self._ledger.pending.get(plan.pod.uid)
        if pod is None or not self._rooms.waits(pod):
            return None
        planner = planner_on(self._evictions[plan.purpose](scene, pod), plan.node)
        if proved := planner.prove(plan.victims) if planner else None:
            self._rooms.keep_for_eviction(pod, proved)
        return proved

    def borrowers_leave_enough(self, pod: PodInfo) -> Steps[bool]:
        """Return whether borrowers alone can make room for a pod, now or once they are bound."""
        scene = self.scene()
        return self._awaits_borrower(pod) or (yield from self._reclaim_for(scene, pod)) is not None

    def _awaits_borrower(self, pod: PodInfo) -> bool:
        return self._rooms.waits(pod) and awaits_borrower(self._engine, pod, self._rooms.shunned(pod))

    def _reclaim_for(self, scene: Scene, pod: PodInfo) -> Steps[Plan | None]:
        """Return the plan by which bound borrowers alone make room for a pod, or None if they can't."""
        if not self._rooms.waits(pod) or BORROWERS_PRIORITY not in self._lowest.values():
            return None
        return (yield from search(Reclaim(scene, pod), self._rooms.shunned(pod)))

    def _peak_mib(self, pod: PodInfo) -> int:
        """Return the most that a pod has used of any of its cards."""
        charges = self._ledger.states[pod.node].charges_of(pod.uid)
        return max((max(each.peak_mib or 0, each.used_mib or 0) for _, each in charges), default=0)

    def shun(self, pod: PodInfo, node: str) -> None:
        """Make no room for a pod on a node that kube-scheduler would refuse it."""
        self._rooms.shun(pod, node)

    def abandon(self, plan: Plan) -> None:
        """Give up the room of a committed plan whose first eviction has failed."""
        if plan.pod:
            self._rooms.abandon(self.scene(), plan.pod)

    def _for_neighbours(self, scene: Scene, node: str) -> list[Plan]:
        """Return the evictions on a node that are for no waiting pod."""
        rules, state = self._ledger.settings.evictions, self._ledger.states.get(node)
        plans = plan_over_size(scene, node) if rules.over_size else []
        for card in state.cards if rules.unhealthy and state and not state.stale else ():
            if self._failed_since.get((node, card.uuid), math.inf) + _FAILED_SECONDS <= scene.now:
                pods = (c.pod for c in card.charges if not scene.is_going(c.pod) and scene.may_evict(c.pod))
                plans += [Plan(Purpose.UNHEALTHY, node, (card.uuid,), (pod,)) for pod in pods]
        return plans

    def _node_changed(self, node: str) -> None:
        """Update what is known of a node at once, since the preempt verb can't wait for a review."""
        ledger, before = self._ledger, self._failed_since
        self._changed.add(node)
        self._failed_since = {key: since for key, since in before.items() if key[0] != node}
        self._lowest.pop(node, None)
        self._short.discard(node)
        if pods := ledger.pods(node):
            self._lowest[node] = min(pod.priority for pod in pods)
            for card in ledger.states[node].cards:
                if card.free < 0:
                    self._short.add(node)
                if not card.healthy:
                    self._failed_since[node, card.uuid] = before.get((node, card.uuid), ledger.now())

    def _search_for_those_due(self, scene: Scene) -> Steps[Plan | None]:
        """Search for the few pods that have gone longest without, up to the first eviction.

        Like pods share a search that fails, so a long queue of them costs as much as one.
        """
        ledger, now = self._ledger, scene.now
        lowest = min(self._lowest.values(), default=math.inf)
        for_any_priority = any(goal in (Idle, Defragment) for goal in self._evictions.values())
        old = now - ledger.settings.placement.keep_among_equals_seconds
        due = [
            (searched, place_in_line(pod), uid, pod)
            for uid, pod in ledger.pending.items()
            if pod.unschedulable
            and not pod.request.borrows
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
            room = ledger.kept.rooms.get(pod.uid)
            if not self._rooms.waits(pod) or (room and room.eviction):
                continue
            waits, evictions = self._goals(scene, pod, lowest)
            has_a_way = waits or evictions or lowest == BORROWERS_PRIORITY
            if not has_a_way or (kind := self._kind(pod, [*waits, *evictions])) in failed:
                continue
            searches += 1
            if plan := (yield from self._search(scene, pod, waits, evictions)):
                return plan
            if pod.uid not in ledger.kept.rooms:
                failed.add(kind)
        return None

    def _goals(self, scene: Scene, pod: PodInfo, lowest: float) -> tuple[list[Goal], list[Goal]]:
        """Return the ways in which a pod may now get room by waiting, and those by evicting ordinary pods."""
        pace, outranks_some = self.pace, pod.priority > lowest
        waits = [goal for goal in self._rooms.goals(scene, pod) if outranks_some or type(goal) is not Wait]
        if not pod.traits.may_preempt or pace.was_served(pod) or pace.is_exhausted:
            return waits, []
        # An evicted pod's replacement may still preempt: priorities only fall along such a chain, so it ends.
        return waits, [
            goal(scene, pod)
            for goal in self._evictions.values()
            if goal is not Reclaim and (outranks_some if goal is Preempt else not pace.is_cooling_down(pod))
        ]

    def _kind(self, pod: PodInfo, goals: list[Goal]) -> Hashable:
        """Return a key that is equal for pods whose searches would end alike."""
        if pod.traits.opaque or self._rooms.shunned(pod):
            return pod.uid
        where = pod.namespace, pod.scopes, pod.traits.constraints
        return pod.request, pod.alike, pod.priority, where, *map(type, goals)

    def _search(
        self, scene: Scene, pod: PodInfo, waits: list[Goal], evictions: list[Goal]
    ) -> Steps[Plan | None]:
        """Keep room for a pod if there is any to wait for, and return an eviction that would make some."""
        shunned = self._rooms.shunned(pod)
        if (yield from fits_now(scene, pod, shunned)):
            return None
        if reclaim := (yield from self._reclaim_for(scene, pod)):
            return reclaim if reclaim.victims else None
        if self._awaits_borrower(pod):
            return None
        yield from self._rooms.keep_best(waits)
        if not evictions or (yield from search(Goal(scene, pod), shunned)):  # terminating pods leave enough
            return None
        for goal in evictions:
            if (plan := (yield from search(goal, shunned))) and plan.victims:
                return None if plan.node in nodes_of_arriving_borrowers(self._ledger) else plan
        return None
