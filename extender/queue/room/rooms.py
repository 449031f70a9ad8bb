"""Keeps a room for a waiting pod for as long as the pod can still get it. No I/O."""

import math
from dataclasses import dataclass

from extender.ledger.kept import KeptRoom
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, is_checked
from extender.placement.rules.kept import place_in_line
from extender.queue.room.goals import Goal, Wait, WaitAmongEquals, evictions_on
from extender.queue.room.plan import Plan, Scene, Steps
from extender.queue.room.search import plan_on, search

_PROOF_SECONDS = 2.0  # between two proofs of a room whose node hasn't changed
_SEARCH_SECONDS = 30.0  # between two searches for a better room
_SETTLE_SECONDS = 10.0  # how long an eviction's room may seem too small, while the agent catches up
_UNUSED_SECONDS = 60.0  # how long a pod may fit its room and not be bound, before it loses that node


@dataclass(slots=True)
class _Times:
    """When things last happened to one pod's room."""

    searched: float = -math.inf
    proved: float = -math.inf
    fits_since: float = math.inf
    short_since: float = math.inf


class Rooms:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._kept, self._rules = ledger, ledger.kept.rooms, ledger.settings.placement
        self._times: dict[str, _Times] = {}  # by UID
        self._shunned: dict[str, set[str]] = {}  # likewise: nodes that it fitted, and was not bound to

    def waits(self, pod: PodInfo) -> bool:
        """Return whether a pending pod still needs room from us."""
        busy = pod.leaving or pod.nominated_node or self._ledger.reserved_on(pod.key)
        return is_checked(pod.request) and not (busy or pod.is_placeholder)

    def shun(self, pod: PodInfo, node: str) -> None:
        self._shunned.setdefault(pod.uid, set()).add(node)

    def shunned(self, pod: PodInfo) -> set[str]:
        return self._shunned.get(pod.uid, set())

    def goals(self, scene: Scene, pod: PodInfo) -> list[Goal]:
        """Return the goals for `keep_best`; none if the pod is too far behind, or was searched for lately."""
        if pod.uid in self._kept:
            is_due = scene.now >= self._times_of(pod).searched + _SEARCH_SECONDS
        else:
            is_due = len(self._ahead_of(pod)) < self._rules.max_kept_rooms
        return self._ways_to_wait(scene, pod) if is_due else []

    def keep_best(self, goals: list[Goal]) -> Steps[None]:
        """Keep the best room for the first goal that has one, unless the pod's present room is as good."""
        for goal in goals:
            pod = goal.pod
            self._times_of(pod).searched = goal.scene.now
            if plan := (yield from search(goal, self.shunned(pod))):
                room = self._kept.get(pod.uid)
                current = (yield from plan_on(goal, room.node)) if room else None
                if current is None or goal.cost(plan.victims) < goal.cost(current.victims):
                    self._keep(pod, _room_of(goal, plan))
                for last in self._without_evictions()[self._rules.max_kept_rooms :]:
                    self._drop(last)
                return

    def keep_for_eviction(self, pod: PodInfo, plan: Plan) -> None:
        """Keep a plan's room from the pod's equals, and from the victims' replacements of any priority."""
        before = self._kept.get(pod.uid)
        priorities = [each.priority for each in (pod, *plan.victims)]
        room = KeptRoom(
            node=plan.node,
            cards=plan.cards,
            up_to_priority=max([*priorities, before.up_to_priority] if before else priorities),
            eviction=plan.purpose.value,
            victims=tuple(
                sorted({each.uid for each in plan.victims}.union(before.victims if before else ()))
            ),
        )
        self._keep(pod, room)

    def abandon(self, scene: Scene, pod: PodInfo) -> None:
        """Give up a pod's room, unless one of its victims has been evicted."""
        if (room := self._kept.get(pod.uid)) and len(_yet_to_evict(scene, room)) == len(room.victims):
            self._drop(pod)

    def renew(self, scene: Scene, changed: set[str]) -> Steps[list[Plan]]:
        """Keep or drop each room. Return a plan for each whose victims have not all been evicted."""
        pending = self._ledger.pending
        self._times = {uid: times for uid, times in self._times.items() if uid in self._kept}
        self._shunned = {uid: nodes for uid, nodes in self._shunned.items() if uid in pending}
        plans = []
        for pod in sorted((pending[uid] for uid in self._kept), key=place_in_line):
            room, times = self._kept.get(pod.uid), self._times_of(pod)
            if room is None or self._ledger.reserved_on(pod.key):
                continue
            if not (room.node in changed or room.victims or scene.now >= times.proved + _PROOF_SECONDS):
                continue
            times.proved = scene.now
            if not self.waits(pod) or self._goes_unused(scene, pod, room):
                self._drop(pod)
            elif not room.eviction:
                yield from self._prove_again(scene, pod, room)
            elif plan := (yield from self._follow_eviction(scene, pod, room)):
                plans.append(plan)
        return plans

    def _goes_unused(self, scene: Scene, pod: PodInfo, room: KeptRoom) -> bool:
        """Return whether kube-scheduler has long passed a pod's room over, for a reason that we can't see."""
        times, is_freed = self._times_of(pod), not any(map(self._ledger.bound, room.victims))
        fits = is_freed and scene.engine.fits(pod, room.node)
        times.fits_since = min(times.fits_since, scene.now) if fits else math.inf
        if scene.now >= times.fits_since + _UNUSED_SECONDS:
            self._shunned.setdefault(pod.uid, set()).add(room.node)
        return room.node in self.shunned(pod)

    def _prove_again(self, scene: Scene, pod: PodInfo, room: KeptRoom) -> Steps[None]:
        for goal in self._ways_to_wait(scene, pod):
            if plan := (yield from plan_on(goal, room.node)):
                self._keep(pod, _room_of(goal, plan))
                return
        self._drop(pod)

    def _follow_eviction(self, scene: Scene, pod: PodInfo, room: KeptRoom) -> Steps[Plan | None]:
        ledger, times = self._ledger, self._times_of(pod)
        plan = yield from plan_on(Goal(scene, pod), room.node)
        if plan and plan.victims:  # borrowers, which have yet to be stopped
            plan = None
        unfinished = _yet_to_evict(scene, room)
        goal = evictions_on(ledger.settings).get(room.eviction)
        if plan is None and unfinished and goal:  # as after a failover in the middle
            plan = yield from plan_on(goal(scene, pod), room.node)
        if plan is None:
            times.short_since = min(times.short_since, scene.now)
            if scene.now >= times.short_since + _SETTLE_SECONDS:
                self._drop(pod)
            return None
        times.short_since = math.inf
        if plan.victims:
            return plan
        victims = tuple(
            uid
            for uid in room.victims
            if uid not in unfinished and (ledger.bound(uid) or ledger.awaits_release(room.node, [uid]))
        )
        self._keep(pod, room.model_copy(update={"victims": victims, "cards": plan.cards}))
        return None

    def _keep(self, pod: PodInfo, room: KeptRoom) -> None:
        """Keep a room for a pod. Pods behind it lose any that they had on the same cards."""
        if pod.uid in self._ledger.pending:
            for uid, other in list(self._kept.items()):
                if uid != pod.uid and other.node == room.node and set(other.cards) & set(room.cards):
                    self._drop(self._ledger.pending[uid])
            self._ledger.kept.decide(pod.uid, room)

    def _drop(self, pod: PodInfo) -> None:
        self._times.pop(pod.uid, None)
        if pod.uid in self._kept:
            self._ledger.kept.decide(pod.uid, None)

    def _times_of(self, pod: PodInfo) -> _Times:
        return self._times.setdefault(pod.uid, _Times())

    def _ways_to_wait(self, scene: Scene, pod: PodInfo) -> list[Goal]:
        """Return the ways in which a pod may wait. Only the oldest of a priority holds back its equals."""
        is_old = (pod.started or scene.now) <= scene.now - self._rules.keep_among_equals_seconds
        equals = (other for other in self._ahead_of(pod) if other.priority == pod.priority)
        if is_old and all(self._kept[other.uid].up_to_priority < pod.priority for other in equals):
            return [WaitAmongEquals(scene, pod), Wait(scene, pod)]
        return [Wait(scene, pod)]

    def _without_evictions(self) -> list[PodInfo]:
        """Return the pods that have room kept without an eviction, the first in line first."""
        pods = (self._ledger.pending[uid] for uid, room in self._kept.items() if not room.eviction)
        return sorted(pods, key=place_in_line)

    def _ahead_of(self, pod: PodInfo) -> list[PodInfo]:
        return [other for other in self._without_evictions() if place_in_line(other) < place_in_line(pod)]


def _room_of(goal: Goal, plan: Plan) -> KeptRoom:
    up_to = goal.pod.priority if isinstance(goal, WaitAmongEquals) else goal.pod.priority - 1
    return KeptRoom(node=plan.node, cards=plan.cards, up_to_priority=up_to)


def _yet_to_evict(scene: Scene, room: KeptRoom) -> list[str]:
    return [pod.uid for pod in filter(None, map(scene.ledger.bound, room.victims)) if not scene.is_going(pod)]
