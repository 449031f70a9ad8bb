"""Tells a team of its budget: an Event on each pod that waits for it, and its use in the quota."""

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import NoReturn

from cluster.api import Api, ApiError
from cluster.events import Recorder
from cluster.quantity import format_mib, to_mib
from cluster.quota import ResourceQuota
from extender.interfaces import Clock, Leader
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.tally import used
from extender.placement.reasons import Reason
from extender.placement.rules.quota import QuotaCheck
from extender.watches.mirror import Mirror

log = logging.getLogger(__name__)

# The API server writes the same status as it admits each pod, and gives up after three conflicts.
_STATUS_SECONDS = 2
_AFTER_REFUSAL_SECONDS = 60
_REPEAT_EVENT_SECONDS = 1800  # Events are kept for an hour


class QuotaReports:
    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        mirror: Mirror,
        leadership: Leader,
        events: Recorder,
        clock: Clock = time.time,
    ) -> None:
        self._api, self._ledger, self._mirror = api, ledger, mirror
        self._leadership, self._events, self._clock = leadership, events, clock
        self._told: dict[str, tuple[float, int]] = {}  # by UID: the time of its Event, and the limit in it
        self._paused: dict[str, float] = {}  # by quota: until when, after a write that was refused

    def refused(self, pod: PodInfo, reasons: Mapping[str, Reason]) -> None:
        """Write an Event with the figures if quota is among the reasons why a pod fitted no node."""
        now = self._clock()
        if not (check := QuotaCheck(self._ledger, pod, now)):
            return
        node = next((node for node, reason in reasons.items() if reason is Reason.OVER_QUOTA), None)
        if not (short := check.shortfall_everywhere() or (node and check.shortfall_on(node))):
            return
        when, hard = self._told.get(pod.uid, (0.0, 0))
        if hard != short.budget.hard or now - when >= _REPEAT_EVENT_SECONDS:
            self._told[pod.uid] = now, short.budget.hard
            until = "the quota is raised" if short.permanent else "pods end or the quota is raised"
            message = f"The pod waits until {until}: {short.describe()}."
            self._events.pod(pod.namespace, pod.name, pod.uid, "GpuQuotaExceeded", message, warning=True)

    async def run(self) -> NoReturn:
        await self._mirror.synced.wait()
        while True:
            await asyncio.sleep(_STATUS_SECONDS)
            now = self._clock()
            self._told = {
                uid: told for uid, told in self._told.items() if now - told[0] < _REPEAT_EVENT_SECONDS
            }
            self._paused = {key: until for key, until in self._paused.items() if now < until}
            for quota in list(self._mirror.quotas.values()):
                if self._leadership.active and quota.metadata.key not in self._paused:
                    await self._write_status(quota)

    async def _write_status(self, quota: ResourceQuota) -> None:
        meta = quota.metadata
        budgets = self._ledger.budgets.of(meta.namespace)
        changed = {}
        for budget in (each for each in budgets if each.quota == meta.name and each.is_memory):
            mib = used(self._ledger.quota_tally(meta.namespace, self._clock()), budget)
            if mib != to_mib(quota.status.used.get(budget.key, "-1Mi")):
                changed[budget.key] = format_mib(mib)
        if not changed:
            return
        try:
            path = f"{ResourceQuota.path(meta.name, namespace=meta.namespace)}/status"
            await self._api.patch(path, {"status": {"used": changed}})
        except ApiError as error:
            log.warning("can't show the use of ResourceQuota %s in its status: %s", meta.key, error)
            if error.refused:
                self._paused[meta.key] = self._clock() + _AFTER_REFUSAL_SECONDS
