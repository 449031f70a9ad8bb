"""The extender's parts, put together."""

import asyncio
import logging
import time
from functools import partial
from typing import NoReturn

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cluster import serve
from cluster.api import Api
from cluster.events import Recorder
from cluster.settings import Settings
from extender import metrics
from extender.controllers.autoscale.writer import AutoscaleWriter
from extender.controllers.eviction.evictor import Evictor
from extender.controllers.holders.writer import HolderWriter
from extender.controllers.notices import Notices
from extender.controllers.quota_reports import QuotaReports
from extender.controllers.retry import Retrier
from extender.interfaces import Clock
from extender.ledger.dump import dump
from extender.ledger.ledger import Ledger
from extender.placement.score.placer import Placer
from extender.queue.queue import Line
from extender.server.binder import Binder
from extender.server.preemption import Preemption
from extender.server.usage_metrics import usage_metrics
from extender.server.verbs import Verbs
from extender.watches.leadership import Leadership
from extender.watches.mirror import Mirror

log = logging.getLogger(__name__)

_SCORING_SECONDS = 0.1
_REST_SECONDS = 1  # between two pricings, which a burst into an empty mix would call for at every turn


class Extender:
    def __init__(
        self, api: Api, settings: Settings, lease: tuple[str, str] | None = None, clock: Clock = time.time
    ) -> None:
        self._clock = clock
        self.ledger = ledger = Ledger(settings)
        self.mirror = mirror = Mirror(api, ledger, clock)
        self.placer = placer = Placer(ledger)
        events = Recorder(api, "gpupack-extender")
        self._leadership = leadership = Leadership(api, lease, mirror.catch_up, clock)
        notices = Notices(ledger, events, lambda: leadership.active)
        holders = HolderWriter(api, ledger, mirror, leadership, events, clock)
        binder = Binder(api, ledger, placer, mirror, leadership, holders, notices, clock)
        retrier = Retrier(api, ledger, placer, mirror, leadership, clock)
        line = Line(ledger, placer.fit_cache, retrier.waiters.offered, placer.outgrown)
        evictor = Evictor(api, ledger, line, mirror, leadership, events, clock)
        preemption = Preemption(api, ledger, mirror, clock, evictor)
        autoscale = AutoscaleWriter(
            api, ledger, placer.fit_cache, retrier.waiters.offered, mirror, leadership, events, clock
        )
        quotas = QuotaReports(api, ledger, mirror, leadership, events, clock)
        self._usage_metrics = partial(usage_metrics, ledger, mirror, clock)
        self._verbs = Verbs(ledger, placer, mirror, binder, retrier, preemption, clock, quotas.refused)
        parts = (mirror, leadership, events, holders, binder, retrier, evictor, autoscale, quotas)
        self._loops = [part.run for part in parts]
        metrics.LEADER.set_function(lambda: leadership.active)
        metrics.RESERVATIONS.set_function(lambda: sum(1 for _ in ledger.reservations()))

    def application(self) -> Starlette:
        """Return the routes for the scheduler alone: bind is privileged, and /ledger names every GPU pod."""
        routes = [*self._verbs.routes(), Route("/ledger", self._dump)]
        return serve.application(routes, unready=self.mirror.unready, more_metrics=self._usage_metrics)

    def probes(self) -> Starlette:
        return serve.application(unready=self.mirror.unready, more_metrics=self._usage_metrics)

    async def run(self) -> None:
        await serve.together(*(loop() for loop in self._loops), self._update_scoring())

    async def _dump(self, _: Request) -> Response:
        self.ledger.refresh(self._clock())
        return serve.json_response(dump(self.ledger))

    async def _update_scoring(self) -> NoReturn:
        """Keep the score's tables and weights up to date, so that no request has to."""
        await self.mirror.synced.wait()
        placer, was_active, loop = self.placer, False, asyncio.get_running_loop()
        self.ledger.observers.append(lambda _: loop.call_soon(placer.sync_table))
        rest_until = 0.0
        while True:
            placer.refresh(self._clock())
            if self._leadership.active and not was_active:
                placer.seed_demand()  # the scheduler was showing its pods to another extender
            was_active = self._leadership.active
            if time.monotonic() >= rest_until and (learn := placer.learning_job()):
                try:
                    placer.weights = await asyncio.to_thread(learn)
                except Exception:  # weights only rank nodes, so old ones are better than no extender
                    log.exception("can't learn the score's weights from recent pods")
                rest_until = time.monotonic() + _REST_SECONDS
            await asyncio.sleep(_SCORING_SECONDS)
