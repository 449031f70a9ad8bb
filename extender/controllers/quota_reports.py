"""Tells a team of its budget: an Event on each pod that waits for it, and its use in the quota."""

import logging
from collections.abc import Mapping

from cluster.api import ApiError
from cluster.quantity import format_mib, to_mib
from cluster.quota import ResourceQuota
from extender.controllers.base import Context, Controller
from extender.ledger.pod import PodInfo
from extender.ledger.tally import in_use
from extender.placement.reasons import Reason
from extender.placement.rules.quota import QuotaCheck

log = logging.getLogger(__name__)

_AFTER_REFUSAL_SECONDS = 60
_REPEAT_EVENT_SECONDS = 1800  # Events are kept for an hour


class QuotaReports(Controller):
    # The API server writes the same status as it admits each pod, and gives up after three conflicts.
    seconds = 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._told: dict[str, tuple[float, int]] = {}  # by UID: the time of its Event, and the limit in it
        self._paused: dict[str, float] = {}  # by quota: until when, after a write that was refused

    def refused(self, pod: PodInfo, reasons: Mapping[str, Reason]) -> None:
        """Write an Event with the figures if quota is among the reasons why a pod fitted no node."""
        now = self.ledger.now()
        if not (check := QuotaCheck(self.ledger, pod)):
            return
        node = next((node for node, reason in reasons.items() if reason is Reason.OVER_QUOTA), None)
        if not (short := check.shortfall_everywhere() or (node and check.shortfall_on(node))):
            return
        when, hard = self._told.get(pod.uid, (0.0, 0))
        if hard != short.budget.hard or now - when >= _REPEAT_EVENT_SECONDS:
            self._told[pod.uid] = now, short.budget.hard
            until = "the quota is raised" if short.permanent else "pods end or the quota is raised"
            message = f"The pod waits until {until}: {short.describe()}."
            self.context.tell(pod, "GpuQuotaExceeded", message, warning=True)

    async def review(self) -> None:
        now = self.ledger.now()
        self._told = {uid: told for uid, told in self._told.items() if now - told[0] < _REPEAT_EVENT_SECONDS}
        self._paused = {key: until for key, until in self._paused.items() if now < until}
        for quota in list(self.context.mirror.quotas.values()):
            if quota.metadata.key not in self._paused:
                await self._write_status(quota)

    async def _write_status(self, quota: ResourceQuota) -> None:
        meta = quota.metadata
        budgets = self.ledger.budgets.of(meta.namespace)
        changed = {}
        for budget in (each for each in budgets if each.quota == meta.name and each.is_memory):
            mib = in_use(self.ledger.quota_tally(meta.namespace), budget, budgets)
            if mib != to_mib(quota.status.used.get(budget.key, "-1Mi")):
                changed[budget.key] = format_mib(mib)
        if not changed:
            return
        try:
            path = f"{ResourceQuota.path(meta.name, namespace=meta.namespace)}/status"
            await self.context.write("PATCH", path, {"status": {"used": changed}})
        except ApiError as error:
            log.warning("can't show the use of ResourceQuota %s in its status: %s", meta.key, error)
            if error.refused:
                self._paused[meta.key] = self.ledger.now() + _AFTER_REFUSAL_SECONDS
