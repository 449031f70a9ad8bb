"""Stores kept rooms on their pods, and evicts. It is the only caller of the Eviction API."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from cluster import names
from cluster.api import TIMEOUT, ApiError
from cluster.eviction import eviction
from cluster.jobs import Job
from cluster.quantity import format_mib
from cluster.serve import together
from cluster.watch import Watch
from extender import metrics
from extender.controllers.base import Context, Controller
from extender.controllers.eviction import messages
from extender.controllers.eviction.volumes import can_attach
from extender.controllers.reclaimer import stop_borrower
from extender.ledger.kept import KeptRoom
from extender.ledger.pod import PodInfo
from extender.queue.room.disruption_budgets import DisruptionBudget
from extender.queue.room.goals import Preempt
from extender.queue.room.over_size import Overrun, overrun_on
from extender.queue.room.plan import Plan, Purpose, ordinary
from extender.queue.room.search import add_victims

log = logging.getLogger(__name__)


_MEMORY = "evictions"
_STORE_AGAIN_SECONDS = 5
_VERB_SECONDS = 1  # the scheduler places no other pod meanwhile


class Evictor(Controller):
    seconds = 0.1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._queue, self._rules = context.queue, self.settings.evictions
        budgets = context.queue.disruption_budgets
        self._budgets = Watch(
            context.api,
            DisruptionBudget,
            put=budgets.put,
            drop=lambda ref: budgets.drop(ref.namespace, ref.name),
        )
        self._jobs: Watch[Any] = Watch(
            context.api, Job, put=self._put_job, drop=lambda ref: self._queue.retried_jobs.discard(ref.uid)
        )
        self._written: dict[str, tuple[KeptRoom | None, float]] = {}  # by UID, until the watch shows it
        self._told: dict[tuple[str, str], float] = {}  # by Event reason and pod UID: for those that recur
        metrics.KEPT_ROOMS.set_function(lambda: len(self.ledger.kept.rooms))

    async def run(self) -> None:
        watches = [self._budgets] * self._rules.any_on + [self._jobs] * self._rules.defragment
        await together(super().run(), *(watch.run() for watch in watches))

    async def take_over(self) -> None:
        memory, now = await self.context.recall(_MEMORY) or {}, self.ledger.now()
        self._queue.pace.restore(memory, now)
        for key, (mib, at) in memory.get("outgrown", {}).items():
            self.ledger.outgrown.note(key, mib, at)
        for pod in list(self.ledger.pending.values()):
            self.ledger.put_pod(pod)

    async def _remember(self, plan: Plan) -> None:
        """Store the evictions that are about to be made, so that their limits outlast a failover."""
        if victims := ordinary(plan.victims):
            memory = self._queue.pace.memory(victims, self.ledger.now())
            await self.context.store(_MEMORY, memory | {"outgrown": self.ledger.outgrown.peaks})

    def _put_job(self, job: Job) -> None:
        (self._queue.retried_jobs.add if job.outlasts_evictions else self._queue.retried_jobs.discard)(
            job.metadata.uid
        )

    async def add_victims(self, pod: PodInfo, victims: Mapping[str, Collection[str]]) -> Plan | None:
        """Return the pods that kube-scheduler must preempt on one node besides its own victims, or None."""
        pace = self._queue.pace
        if not (self._rules.preempt and self._may_evict()) or self._rules.dry_run or pace.was_served(pod):
            return None
        plan = await self.in_slices(add_victims(Preempt(self._queue.scene(), pod), victims))
        is_due = plan and plan.victims and pace.allows(plan.victims)
        if not (plan and is_due and await self._try(plan, _VERB_SECONDS)):
            return None
        with contextlib.suppress(ApiError):
            await self._remember(plan)
        return plan

    def note_preempted(self, plan: Plan) -> None:
        """Count the victims that `add_victims` returned, which kube-scheduler now deletes."""
        for victim in plan.victims:
            self._queue.pace.note_eviction(plan, victim, self.ledger.now())
        self._report(plan, plan.victims, None)

    def stand_by(self) -> None:
        self.ledger.kept.forget_decisions()

    async def review(self) -> None:
        for plan in await self.in_slices(self._queue.review()):
            if plan.purpose is Purpose.RECLAIM or self._may_evict():
                await self._carry_out(plan)
        await self._store_raised_sizes()
        unstored, now = self.ledger.kept.unstored(), self.ledger.now()
        self._written = {
            uid: (room, when)
            for uid, (room, when) in self._written.items()
            if uid in unstored and unstored[uid] == room and now < when + _STORE_AGAIN_SECONDS
        }
        await asyncio.gather(*(self._store(uid) for uid in unstored.keys() - self._written.keys()))

    async def _store_raised_sizes(self) -> None:
        """Write on each waiting replacement the size that it waits for, so that `explain` can tell."""
        waiting = self.ledger.pending.values() if self.ledger.outgrown.peaks else ()
        for pod in [
            pod for pod in waiting if pod.unraised and pod.unschedulable and self._is_news("raised", pod)
        ]:
            size = format_mib(pod.request.policy.memory or 0)
            self.context.tell(pod, "GpuSizeRaised", messages.to_replacement(size), warning=True)
            await self.context.annotate(pod, {names.RAISED_SIZE: size})

    def _may_evict(self) -> bool:
        return self.context.leadership.active and self._budgets.synced.is_set() and not self._budgets.error

    async def _carry_out(self, plan: Plan) -> None:
        pod, state = plan.pod, self.ledger.states.get(plan.node)
        if (
            pod
            and pod.traits.opaque
            and state
            and not await can_attach(self.context.api, pod, state.host.node)
        ):
            self._queue.shun(pod, plan.node)
            return
        if self._rules.dry_run and plan.purpose is not Purpose.RECLAIM:
            if self._is_news("GpuWouldEvict", plan.pod or plan.victims[0]) and await self._try(plan):
                self._report(plan, plan.victims, self._overrun(plan))
            return
        if not (self._queue.pace.allows(plan.victims) and await self._try(plan)):
            return
        if (committed := self._queue.commit(plan)) is None:
            return
        plan, overrun = committed, self._overrun(committed)
        evicted = []
        await self._remember(plan)
        # The room is stored first, so that a new leader keeps it and evicts the rest.
        if plan.pod is None or await self._store(plan.pod.uid):
            for victim in plan.victims:
                if not await self._evict(plan, victim):
                    break
                self._queue.pace.note_eviction(plan, victim, self.ledger.now())
                evicted.append(victim)
        if evicted:
            self._report(plan, evicted, overrun)
        else:
            self._queue.abandon(plan)

    async def _try(self, plan: Plan, timeout: float = TIMEOUT) -> bool:
        """Return whether the API server would evict each of a plan's victims."""
        tries = (self._evict(plan, pod, timeout, dry_run=True) for pod in ordinary(plan.victims))
        return all(await asyncio.gather(*tries))

    async def _evict(
        self, plan: Plan, pod: PodInfo, timeout: float = TIMEOUT, *, dry_run: bool = False
    ) -> bool:
        # Webhooks on evictions see only the query's dry run, and the API server acts on the body's.
        path, body = eviction(pod.namespace, pod.name, pod.uid, dry_run=dry_run)
        params = {"dryRun": "All"} if dry_run else {}
        try:
            if pod.request.borrows:
                await stop_borrower(self.context, pod)
            else:
                await self.context.write("POST", path, body, timeout=timeout, params=params)
        except ApiError as error:
            log.warning("can't evict %s/%s: %s", pod.namespace, pod.name, error)
            self._queue.pace.spared[pod.uid] = self.ledger.now()
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # else it has just gone
                metrics.EVICTIONS.labels(plan.purpose.value, "refused").inc()
                if self._is_news("GpuEvictionRefused", pod):
                    message = f"Can't be evicted (evictions.{plan.purpose}): {error}"
                    self.context.tell(pod, "GpuEvictionRefused", message, warning=True)
            return False
        return True

    async def _store(self, uid: str) -> bool:
        """Write a pod's room to its annotation. Return whether that worked, and the pod still waits."""
        pod, room = self.ledger.pending.get(uid), self.ledger.kept.rooms.get(uid)
        if pod is None:
            return False
        self._written[uid] = room, self.ledger.now()
        try:
            stored = await self.context.annotate(pod, {names.KEPT_ROOM: room.annotation if room else None})
        except ApiError as error:
            log.warning("can't store the room that is kept for %s/%s: %s", pod.namespace, pod.name, error)
            return False
        if room and not room.eviction and (pod.kept_room is None or pod.kept_room.node != room.node):
            message = (
                f"GPU memory that comes free on {room.node} is kept for this pod, which is first in line."
            )
            self.context.tell(pod, "GpuRoomKept", message)
        return not (stored["spec"].get("nodeName") or stored["metadata"].get("deletionTimestamp"))

    def _overrun(self, plan: Plan) -> Overrun | None:
        scene, state = self._queue.scene(), self.ledger.states.get(plan.node)
        cards = (
            c
            for c in (state.cards if state and plan.purpose is Purpose.OVER_SIZE else ())
            if c.uuid in plan.cards
        )
        return next((overrun_on(card, scene.is_going) for card in cards), None)

    def _report(self, plan: Plan, evicted: Sequence[PodInfo], overrun: Overrun | None) -> None:
        dry_run = self._rules.dry_run and plan.purpose is not Purpose.RECLAIM
        over = {charge.pod.uid for charge in overrun.over} if overrun else set()
        if plan.purpose is Purpose.OVER_SIZE and not over.issuperset(pod.uid for pod in evicted):
            return  # it ended during a dry run
        for victim in evicted:
            message = messages.to_victim(plan, victim, overrun, dry_run=dry_run)
            log.info("%s/%s: %s", victim.namespace, victim.name, message)
            purpose = plan.purpose_for(victim)
            metrics.EVICTIONS.labels(purpose.value, "dry_run" if dry_run else "evicted").inc()
            reason = "GpuReclaimed" if purpose is Purpose.RECLAIM else "GpuEvicted"
            self.context.tell(victim, "GpuWouldEvict" if dry_run else reason, message, warning=True)
        for pod in [charge.pod for charge in overrun.hurt] if overrun else filter(None, [plan.pod]):
            message = messages.to_beneficiary(plan, pod, evicted, dry_run=dry_run)
            self.context.tell(pod, "GpuWouldMakeRoom" if dry_run else "GpuRoomMade", message)

    def _is_news(self, reason: str, pod: PodInfo) -> bool:
        """Return True at most once in a cool-down for each reason and pod."""
        now = self.ledger.now()
        self._told = {key: at for key, at in self._told.items() if now < at + self._rules.cool_down_seconds}
        is_news = (reason, pod.uid) not in self._told
        self._told.setdefault((reason, pod.uid), now)
        return is_news
