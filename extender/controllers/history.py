"""Stores each workload's daily peaks in its GpuHistory, and deletes those that have expired."""

import logging
from datetime import date
from http import HTTPStatus

from cluster.api import APPLY_PATCH, ApiError
from cluster.gpunode import API_VERSION
from cluster.history import GpuHistory, Peak, day_of, history_name, recent_peaks
from cluster.serve import together
from cluster.watch import Store
from extender import metrics
from extender.controllers.base import Context, Controller
from extender.ledger.daily_peaks import DailyPeaks

log = logging.getLogger(__name__)


class HistoryWriter(Controller):
    seconds, seconds_after_error = 1, 30

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stored = Store(context.api, GpuHistory)
        self.peaks = DailyPeaks(self.ledger, self._recent)
        self._expired_on: date | None = None
        context.mirror.success_observers.append(self.peaks.completed)

    async def run(self) -> None:
        await together(super().run(), self._stored.run())

    def stand_by(self) -> None:
        self.peaks.stand_by()

    async def review(self) -> None:
        if not self._stored.synced.is_set():
            return
        with self.planning():
            due = self.peaks.due()
        for key in due:
            await self._write(key, peaks := self.peaks.merged(key))
            self.peaks.written(key, peaks)
        if not due and self._expired_on != (today := day_of(self.ledger.now())):
            expired = (
                each.metadata for each in self._stored.items.values() if not each.recent(self.ledger.now())
            )
            if meta := next(expired, None):
                await self.context.write("DELETE", GpuHistory.path(meta.name, namespace=meta.namespace))
            else:
                self._expired_on = today

    def _recent(self, key: tuple[str, str]) -> list[Peak]:
        return recent_peaks(self._stored.items, *key, self.ledger.now())

    async def _write(self, key: tuple[str, str], peaks: list[Peak]) -> None:
        namespace, workload = key
        name = history_name(workload)
        history = {
            "apiVersion": API_VERSION,
            "kind": "GpuHistory",
            "metadata": {"name": name},
            "workload": workload,
            "peaks": [peak.model_dump(mode="json", by_alias=True) for peak in peaks],
        }
        apply = {"content_type": APPLY_PATCH, "params": {"fieldManager": "gpupack", "force": "true"}}
        try:
            await self.context.write("PATCH", GpuHistory.path(name, namespace=namespace), history, **apply)
        except ApiError as error:  # one namespace, which may be terminating, must not hold up the others
            if error.status not in (
                HTTPStatus.FORBIDDEN,
                HTTPStatus.NOT_FOUND,
                HTTPStatus.UNPROCESSABLE_ENTITY,
            ):
                raise
            log.warning("can't store the history of %s in %s: %s", workload, namespace, error)
        metrics.HISTORY_WRITES.inc()
