"""Decides which waiting pods have room kept, and which evictions are due. No I/O: see `_evictor.py`.

It works from the ledger, whose kept rooms come from the pods' annotations, so a new leader carries on where
the last one stopped. Its own memory is only of how long things have been.
"""

import heapq
import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from extender.eviction._budgets import Budgets
from extender.eviction._goals import EVICTIONS, Goal, Wait, WaitAmongEquals
from extender.eviction._over_size import plan_over_size
from extender.eviction._pace import Pace
from extender.eviction._plan import Offered, Plan, Purpose, Scene, Steps
from extender.eviction._search import fits_now, plan_on, planner_on, search
from extender.fit._cache import FitCache
from extender.fit._check import Check
from extender.fit._kept import place_in_line
from extender.ledger._kept import KeptRoom
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodInfo, is_checked

_SEARCHES_PER_REVIEW = 4
_AGAIN_SECONDS = 2.0  # between two searches for one pod, or two proofs of its room
_BETTER_ROOM_SECONDS = 30.0  # between two searches for a pod that has room kept
_SETTLE_SECONDS = 10.0  # how long an eviction's room may seem too small, while the agent catches up
_UNUSED_SECONDS = 60.0  # how long a pod may fit its room and not be bound, before it loses that node


@dataclass(slots=True)
class _Notes:
    """When things last happened for one waiting pod."""

    searched: float = -math.inf
    searched_for_room: float = -math.inf
    proved: float = -math.inf
    fits_since: float = math.inf
    short_since: float = math.inf
    shunned: set[str] = field(default_factory=set)  # nodes that it fitted, and was not bound to


class Line:
    def __init__(self, ledger: Ledger, cache: FitCache, offered: Offered) -> None:
        self.budgets, self.pace = Budgets(), Pace(ledger.settings)
        self._ledger, self._cache, self._offered = ledger, cache, offered
        self._rules, on = ledger.settings.placement, ledger.settings.evictions
        wanted = {Purpose.IDLE: on.idle, Purpose.DEFRAGMENT: on.defragment, Purpose.PREEMPT: on.preempt}
        self._evictions = {purpose: goal for purpose, goal in EVICTIONS.items() if wanted[purpose]}
        self._notes: dict[str, _Notes] = {}  # by UID
        self._lowest: dict[str, int] = {}  # by node: the lowest priority of its GPU pods
        self._short: set[str] = set()  # nodes with an over-committed card
        self._changed = set(ledger.states)
        ledger.observers.append(self._changed.add)

    def scene(self, now: float) -> Scene:
        pace = self.pace
        pace.expire(now)
        self._ledger.refresh(now)
        return Scene(
            self._ledger,
            now,
            self._cache,
            self.budgets,
            self._offered,
            pace.evicted,
            pace.spared,
            pace.is_cooling_down,
        )

    def review(self, now: float) -> Steps[list[Plan]]:
        """Bring the kept rooms up to date, and return the evictions that are due. `commit` each in turn."""
        scene, ledger = self.scene(now), self._ledger
        changed = self._take_in_changes()
        plans: list[Plan | None] = []
        if ledger.settings.evictions.over_size:
            plans += [plan for node in sorted(self._short) for plan in plan_over_size(scene, node)]
        for pod in sorted((ledger.pending[uid] for uid in ledger.kept.rooms), key=place_in_line):
            room, notes = ledger.kept.rooms.get(pod.uid), self._notes_of(pod)
            if room and (room.node in changed or room.victims or now >= notes.proved + _AGAIN_SECONDS):
                plans.append((yield from self._renew(scene, pod, room)))
        plans += yield from self._search_for_those_due(scene)
        return [plan for plan in plans if plan]

    def commit(self, plan: Plan, now: float) -> Plan | None:
        """Prove a plan again and keep its room. Return it if its victims are to be evicted now, else None."""
        scene = self.scene(now)
        if not self.pace.allows(len(plan.victims)):
            return None
        if plan.pod is None:
            victims = {pod.uid for pod in plan.victims}
            return next(
                (p for p in plan_over_size(scene, plan.node) if {v.uid for v in p.victims} == victims), None
            )
        pod = self._ledger.pending.get(plan.pod.uid)
        planner = (
            pod and self._waits(pod) and planner_on(self._evictions[plan.purpose](scene, pod), plan.node)
        )
        current = [self._ledger.bound(victim.uid) for victim in plan.victims]
        if not (pod and planner and all(current) and (proved := planner.prove([*filter(None, current)]))):
            return None
        before = self._ledger.kept.rooms.get(pod.uid)
        room = KeptRoom(
            node=plan.node,
            cards=proved.cards,
            # The victims' replacements must not take the room back, whatever their priority.
            up_to_priority=max(
                pod.priority,
                before.up_to_priority if before else pod.priority,
                *(v.priority for v in proved.victims),
            ),
            eviction=plan.purpose.value,
            victims=tuple(sorted({*(before.victims if before else ()), *(v.uid for v in proved.victims)})),
        )
        self._keep(pod, room)
        return proved

    def abandon(self, plan: Plan) -> None:
        """Give up the room of a committed plan, unless one of its victims has been evicted."""
        room = self._ledger.kept.rooms.get(plan.pod.uid) if plan.pod else None
        if plan.pod and room and len(self._yet_to_evict(room)) == len(room.victims):
            self._keep(plan.pod, None)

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
        for uid in self._notes.keys() - ledger.pending.keys():
            del self._notes[uid]
        return changed

    def _notes_of(self, pod: PodInfo) -> _Notes:
        return self._notes.setdefault(pod.uid, _Notes())

    def _waits(self, pod: PodInfo) -> bool:
        """Return whether a pending pod still needs room from us."""
        busy = pod.leaving or pod.nominated_node or self._ledger.reserved_on(pod.key)
        return is_checked(pod.request) and not busy

    def _keep(self, pod: PodInfo, room: KeptRoom | None) -> None:
        """Keep a room for a pod. Pods behind it lose any that they had on the same cards."""
        ledger = self._ledger
        if pod.uid not in ledger.pending:
            return
        for uid, other in list(ledger.kept.rooms.items()) if room else ():
            if room and uid != pod.uid and other.node == room.node and set(other.cards) & set(room.cards):
                self._keep(ledger.pending[uid], None)
        ledger.kept.decide(pod.uid, room)
        if room is None:
            self._notes[pod.uid] = _Notes(shunned=self._notes_of(pod).shunned)

    # Pods that have room kept.

    def _renew(self, scene: Scene, pod: PodInfo, room: KeptRoom) -> Steps[Plan | None]:
        """Keep or drop a pod's room. Return a plan if some of its victims have yet to be evicted."""
        ledger, notes, now = self._ledger, self._notes_of(pod), scene.now
        if ledger.reserved_on(pod.key):
            return None
        notes.proved = now
        fits = Check(ledger, pod, now).passes(room.node)
        notes.fits_since = min(notes.fits_since, now) if fits else math.inf
        if now >= notes.fits_since + _UNUSED_SECONDS:  # for a reason of kube-scheduler's that we can't see
            notes.shunned.add(room.node)
        if not self._waits(pod) or room.node in notes.shunned:
            self._keep(pod, None)
            return None
        if not room.eviction:
            for goal in self._waiting_goals(scene, pod):
                if plan := (yield from plan_on(goal, room.node)):
                    self._keep(pod, _room_of(goal, plan))
                    return None
            self._keep(pod, None)
            return None
        return (yield from self._follow_eviction(scene, pod, room))

    def _follow_eviction(self, scene: Scene, pod: PodInfo, room: KeptRoom) -> Steps[Plan | None]:
        ledger, notes = self._ledger, self._notes_of(pod)
        plan = yield from plan_on(Goal(scene, pod), room.node)
        unfinished = self._yet_to_evict(room)
        if (
            plan is None
            and unfinished
            and (goal := {str(p): g for p, g in self._evictions.items()}.get(room.eviction))
        ):
            plan = yield from plan_on(goal(scene, pod), room.node)  # as after a failover in the middle
        notes.short_since = math.inf if plan else min(notes.short_since, scene.now)
        if scene.now >= notes.short_since + _SETTLE_SECONDS:
            self._keep(pod, None)
            return None
        if plan and plan.victims:
            return plan
        held = [uid for uid in room.victims if ledger.bound(uid) or ledger.awaits_release(room.node, [uid])]
        victims = tuple(uid for uid in held if not (plan and uid in unfinished))
        self._keep(
            pod, room.model_copy(update={"victims": victims, "cards": plan.cards if plan else room.cards})
        )
        self._free_held_cards(pod, room)
        return None

    def _yet_to_evict(self, room: KeptRoom) -> list[str]:
        pods = filter(None, map(self._ledger.bound, room.victims))
        return [pod.uid for pod in pods if not (pod.leaving or pod.uid in self.pace.evicted)]

    def _free_held_cards(self, pod: PodInfo, room: KeptRoom) -> None:
        """Have a holder deleted at once if its pinned pods are gone, and this pod needs the whole card."""
        state = self._ledger.states.get(room.node)
        for card in state.cards if state and not pod.request.gpus.pinned else ():
            if card.uuid in room.cards and card.holder and not card.pinned:
                self._ledger.retire(card.holder)

    # Pods that may get room.

    def _search_for_those_due(self, scene: Scene) -> Steps[list[Plan]]:
        """Search for the few pods that have gone longest without. Like pods share a search that fails."""
        lowest, now = min(self._lowest.values(), default=math.inf), scene.now
        any_may_evict = bool(self._evictions.keys() - {Purpose.PREEMPT})
        old = now - self._rules.keep_among_equals_seconds
        due = [
            (notes.searched, place_in_line(pod), pod.uid, pod)
            for pod in self._ledger.pending.values()
            if pod.unschedulable and (any_may_evict or pod.priority > lowest or (pod.started or now) <= old)
            if (notes := self._notes_of(pod)).searched + _AGAIN_SECONDS <= now
        ]
        heapq.heapify(due)
        plans: list[Plan] = []
        failed: set[Hashable] = set()
        searches = 0
        while due and searches < _SEARCHES_PER_REVIEW and not plans:
            pod = heapq.heappop(due)[-1]
            room = self._ledger.kept.rooms.get(pod.uid)
            self._notes_of(pod).searched = now
            if not len(due) % 64:
                yield
            if not self._waits(pod) or (room and room.eviction):
                continue
            evictions, waits = self._eviction_goals(scene, pod, lowest), self._room_goals(scene, pod, lowest)
            if not (evictions or waits) or (kind := self._kind(pod, [*evictions, *waits])) in failed:
                continue
            searches += 1
            plans += filter(None, [(yield from self._search(scene, pod, evictions, waits))])
            if not (room or pod.uid in self._ledger.kept.rooms):
                failed.add(kind)
        return plans

    def _kind(self, pod: PodInfo, goals: list[Goal]) -> Hashable:
        """Return a key that is equal for pods whose searches would end alike."""
        if pod.traits.opaque or self._notes_of(pod).shunned:
            return pod.uid
        return (
            pod.request,
            pod.priority,
            pod.namespace,
            pod.workload,
            pod.traits.constraints,
            *map(type, goals),
        )

    def _search(
        self, scene: Scene, pod: PodInfo, evictions: list[Goal], waits: list[Goal]
    ) -> Steps[Plan | None]:
        """Keep room for a pod if there is any to wait for, and return an eviction that would make some."""
        notes = self._notes_of(pod)
        if (yield from fits_now(scene, pod, notes.shunned)):
            return None
        if waits:
            notes.searched_for_room = scene.now
            yield from self._keep_best(pod, waits)
        if evictions and not (yield from search(Goal(scene, pod), notes.shunned)):
            for goal in evictions:
                if (plan := (yield from search(goal, notes.shunned))) and plan.victims:
                    return plan
        return None

    def _keep_best(self, pod: PodInfo, goals: list[Goal]) -> Steps[None]:
        ledger = self._ledger
        for goal in goals:
            if plan := (yield from search(goal, self._notes_of(pod).shunned)):
                room = ledger.kept.rooms.get(pod.uid)
                current = (yield from plan_on(goal, room.node)) if room else None
                if current is None or goal.cost(plan.victims) < goal.cost(current.victims):
                    self._keep(pod, _room_of(goal, plan))
                for last in self._waiting_with_room()[self._rules.max_kept_rooms :]:
                    self._keep(last, None)
                return

    def _waiting_with_room(self) -> list[PodInfo]:
        """Return the pods that have room kept without an eviction, the first in line first."""
        ledger = self._ledger
        pods = (ledger.pending[uid] for uid, room in ledger.kept.rooms.items() if not room.eviction)
        return sorted(pods, key=place_in_line)

    def _eviction_goals(self, scene: Scene, pod: PodInfo, lowest: float) -> list[Goal]:
        if not pod.traits.may_preempt or self.pace.was_served(pod) or not self.pace.allows(1):
            return []
        # A replacement may still preempt: priorities only fall along such a chain, so it ends.
        return [
            goal(scene, pod)
            for purpose, goal in self._evictions.items()
            if (pod.priority > lowest if purpose is Purpose.PREEMPT else not self.pace.is_cooling_down(pod))
        ]

    def _room_goals(self, scene: Scene, pod: PodInfo, lowest: float) -> list[Goal]:
        """Return the goals to search with, if the pod is far enough ahead and its search is due."""
        if pod.uid in self._ledger.kept.rooms:
            if scene.now < self._notes_of(pod).searched_for_room + _BETTER_ROOM_SECONDS:
                return []
        elif len(self._ahead_of(pod)) >= self._rules.max_kept_rooms:
            return []
        return [
            goal
            for goal in self._waiting_goals(scene, pod)
            if type(goal) is not Wait or pod.priority > lowest
        ]

    def _waiting_goals(self, scene: Scene, pod: PodInfo) -> list[Goal]:
        """Return the ways in which a pod may wait. Only the oldest of a priority holds back its equals."""
        rooms = self._ledger.kept.rooms
        is_old = (pod.started or scene.now) <= scene.now - self._rules.keep_among_equals_seconds
        if is_old and not any(
            rooms[o.uid].up_to_priority == o.priority == pod.priority for o in self._ahead_of(pod)
        ):
            return [WaitAmongEquals(scene, pod), Wait(scene, pod)]
        return [Wait(scene, pod)]

    def _ahead_of(self, pod: PodInfo) -> list[PodInfo]:
        return [other for other in self._waiting_with_room() if place_in_line(other) < place_in_line(pod)]


def _room_of(goal: Goal, plan: Plan) -> KeptRoom:
    up_to = goal.pod.priority if isinstance(goal, WaitAmongEquals) else goal.pod.priority - 1
    return KeptRoom(node=plan.node, cards=plan.cards, up_to_priority=up_to)
