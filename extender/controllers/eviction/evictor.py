"""Stores kept rooms on their pods, and evicts. It is the only caller of the Eviction API."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from http import HTTPStatus
from typing import NoReturn, TypeVar

from cluster import names
from cluster.api import TIMEOUT, Api, ApiError
from cluster.events import Recorder
from cluster.objects import Json, Pod
from cluster.serve import together
from cluster.watch import Watch
from extender import metrics
from extender.controllers.eviction import messages
from extender.interfaces import Clock, Leader, Watches
from extender.ledger.kept import KeptRoom
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.queue.queue import Line
from extender.queue.room.disruption_budgets import DisruptionBudget
from extender.queue.room.goals import Preempt
from extender.queue.room.over_size import Overrun, overrun_on
from extender.queue.room.plan import Plan, Purpose, Steps
from extender.queue.room.search import add_victims

log = logging.getLogger(__name__)

T = TypeVar("T")

_REVIEW_SECONDS = 0.1
_SLICE_SECONDS = 0.001  # of planning, before the scheduler's calls get a turn
_REST_PER_SECOND = 9  # of planning, so that it takes at most a tenth of a core
_STORE_AGAIN_SECONDS = 5
_VERB_SECONDS = 1  # the scheduler places no other pod meanwhile


class Evictor:
    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        line: Line,
        mirror: Watches,
        leadership: Leader,
        events: Recorder,
        clock: Clock = time.time,
    ) -> None:
        self._api, self._ledger, self._line, self._mirror = api, ledger, line, mirror
        self._leadership, self._events, self._clock = leadership, events, clock
        self._rules = ledger.settings.evictions
        self._budgets = Watch(
            api,
            DisruptionBudget,
            put=line.disruption_budgets.put,
            drop=lambda ref: line.disruption_budgets.drop(ref.namespace, ref.name),
        )
        self._written: dict[str, tuple[KeptRoom | None, float]] = {}  # by UID, until the watch shows it
        self._told: dict[tuple[str, str], float] = {}  # by Event reason and pod UID: for those that recur
        self._planning_seconds = 0.0
        metrics.KEPT_ROOMS.set_function(lambda: len(ledger.kept.rooms))

    async def run(self) -> None:
        await together(self._review_often(), *([self._budgets.run()] if self._rules.any_on else []))

    async def add_victims(self, pod: PodInfo, victims: Mapping[str, Collection[str]]) -> Plan | None:
        """Return the pods that kube-scheduler must preempt on one node besides its own victims, or None."""
        pace = self._line.pace
        if not (self._rules.preempt and self._may_evict()) or self._rules.dry_run or pace.was_served(pod):
            return None
        plan = await self._in_slices(add_victims(Preempt(self._line.scene(self._clock()), pod), victims))
        is_due = plan and plan.victims and pace.allows(len(plan.victims))
        return plan if plan and is_due and await self._try(plan, _VERB_SECONDS) else None

    def note_preempted(self, plan: Plan) -> None:
        """Count the victims that `add_victims` returned, which kube-scheduler now deletes."""
        for victim in plan.victims:
            self._line.pace.note_eviction(plan, victim, self._clock())
        self._report(plan, plan.victims, None)

    async def _review_often(self) -> NoReturn:
        await self._mirror.synced.wait()
        while True:
            self._planning_seconds = 0
            if self._leadership.active:
                try:
                    await self._review()
                except Exception:  # binding matters more than this, and must go on
                    log.exception("can't review the waiting pods")
                    self._planning_seconds = 1
            else:
                self._ledger.kept.forget_decisions()
            await asyncio.sleep(max(_REVIEW_SECONDS, _REST_PER_SECOND * self._planning_seconds))

    async def _review(self) -> None:
        for plan in await self._in_slices(self._line.review(self._clock())):
            if self._may_evict():
                await self._carry_out(plan)
        unstored, now = self._ledger.kept.unstored(), self._clock()
        self._written = {
            uid: (room, when)
            for uid, (room, when) in self._written.items()
            if uid in unstored and unstored[uid] == room and now < when + _STORE_AGAIN_SECONDS
        }
        await asyncio.gather(*(self._store(uid) for uid in unstored.keys() - self._written.keys()))

    async def _in_slices(self, steps: Steps[T]) -> T:
        while True:
            started = time.thread_time()
            try:
                while time.thread_time() - started < _SLICE_SECONDS:
                    next(steps)
            except StopIteration as done:
                result: T = done.value
                return result
            finally:
                self._planning_seconds += time.thread_time() - started
            await asyncio.sleep(_SLICE_SECONDS)  # sleep(0) would run only one step of a call in progress

    def _may_evict(self) -> bool:
        return self._leadership.active and self._budgets.synced.is_set() and not self._budgets.error

    async def _carry_out(self, plan: Plan) -> None:
        if self._rules.dry_run:
            if self._is_news("GpuWouldEvict", plan.pod or plan.victims[0]) and await self._try(plan):
                self._report(plan, plan.victims, self._overrun(plan))
            return
        if not (self._line.pace.allows(len(plan.victims)) and await self._try(plan)):
            return
        if (committed := self._line.commit(plan, self._clock())) is None:
            return
        plan, overrun = committed, self._overrun(committed)
        evicted = []
        # The room is stored first, so that a new leader keeps it and evicts the rest.
        if plan.pod is None or await self._store(plan.pod.uid):
            for victim in plan.victims:
                if not (self._leadership.active and await self._evict(plan, victim)):
                    break
                self._line.pace.note_eviction(plan, victim, self._clock())
                evicted.append(victim)
        if evicted:
            self._report(plan, evicted, overrun)
        else:
            self._line.abandon(plan, self._clock())

    async def _try(self, plan: Plan, timeout: float = TIMEOUT) -> bool:
        """Return whether the API server would evict each of a plan's victims."""
        tries = (self._evict(plan, victim, timeout, dryRun=["All"]) for victim in plan.victims)
        return all(await asyncio.gather(*tries))

    async def _evict(self, plan: Plan, pod: PodInfo, timeout: float = TIMEOUT, **options: object) -> bool:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}, **options},
        }
        path = f"{Pod.path(pod.name, namespace=pod.namespace)}/eviction"
        try:
            await self._api.request("POST", path, eviction, timeout=timeout)
        except ApiError as error:
            log.warning("can't evict %s/%s: %s", pod.namespace, pod.name, error)
            self._line.pace.spared[pod.uid] = self._clock()
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # else it has just gone
                metrics.EVICTIONS.labels(plan.purpose.value, "refused").inc()
                if self._is_news("GpuEvictionRefused", pod):
                    message = f"Can't be evicted (evictions.{plan.purpose}): {error}"
                    self._tell(pod, "GpuEvictionRefused", message, warning=True)
            return False
        return True

    async def _store(self, uid: str) -> bool:
        """Write a pod's room to its annotation. Return whether that worked, and the pod still waits."""
        pod, room = self._ledger.pending.get(uid), self._ledger.kept.rooms.get(uid)
        if pod is None or not self._leadership.active:
            return False
        self._written[uid] = room, self._clock()
        patch = {"metadata": {"uid": uid, "annotations": {names.KEPT_ROOM: room and room.annotation}}}
        try:
            stored: Json = await self._api.patch(Pod.path(pod.name, namespace=pod.namespace), patch)
        except ApiError as error:
            log.warning("can't store the room that is kept for %s/%s: %s", pod.namespace, pod.name, error)
            return False
        if room and not room.eviction and (pod.kept_room is None or pod.kept_room.node != room.node):
            message = (
                f"GPU memory that comes free on {room.node} is kept for this pod, which is first in line."
            )
            self._tell(pod, "GpuRoomKept", message)
        return not (stored["spec"].get("nodeName") or stored["metadata"].get("deletionTimestamp"))

    def _overrun(self, plan: Plan) -> Overrun | None:
        scene, state = self._line.scene(self._clock()), self._ledger.states.get(plan.node)
        cards = (c for c in (state.cards if state and plan.pod is None else ()) if c.uuid in plan.cards)
        return next((overrun_on(card, scene.is_going) for card in cards), None)

    def _report(self, plan: Plan, evicted: Sequence[PodInfo], overrun: Overrun | None) -> None:
        dry_run = self._rules.dry_run
        over = {charge.pod.uid for charge in overrun.over} if overrun else set()
        if plan.purpose is Purpose.OVER_SIZE and not over.issuperset(pod.uid for pod in evicted):
            return  # it ended during a dry run
        for victim in evicted:
            message = messages.to_victim(plan, victim, overrun, dry_run=dry_run)
            log.info("%s/%s: %s", victim.namespace, victim.name, message)
            metrics.EVICTIONS.labels(plan.purpose.value, "dry_run" if dry_run else "evicted").inc()
            self._tell(victim, "GpuWouldEvict" if dry_run else "GpuEvicted", message, warning=True)
        for pod in [charge.pod for charge in overrun.hurt] if overrun else filter(None, [plan.pod]):
            message = messages.to_beneficiary(plan, pod, evicted, dry_run=dry_run)
            self._tell(pod, "GpuWouldMakeRoom" if dry_run else "GpuRoomMade", message)

    def _is_news(self, reason: str, pod: PodInfo) -> bool:
        """Return True at most once in a cool-down for each reason and pod."""
        now = self._clock()
        self._told = {key: at for key, at in self._told.items() if now < at + self._rules.cool_down_seconds}
        is_news = (reason, pod.uid) not in self._told
        self._told.setdefault((reason, pod.uid), now)
        return is_news

    def _tell(self, pod: PodInfo, reason: str, message: str, *, warning: bool = False) -> None:
        self._events.pod(pod.namespace, pod.name, pod.uid, reason, message, warning=warning)
