"""The extender's parts, put together."""

import asyncio
import logging
import time
from typing import NoReturn

from prometheus_client import generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cluster import serve
from cluster.api import Api
from cluster.events import Recorder
from cluster.settings import Settings
from extender import metrics
from extender.controllers.autoscale.node_marks import NodeMarks
from extender.controllers.autoscale.placeholders import PlaceholderWriter
from extender.controllers.base import Context
from extender.controllers.eviction.evictor import Evictor
from extender.controllers.history import HistoryWriter
from extender.controllers.holders.writer import HolderWriter
from extender.controllers.notices import Notices
from extender.controllers.quota_reports import QuotaReports
from extender.controllers.reclaimer import Reclaimer
from extender.controllers.retry import Retrier
from extender.ledger.dump import dump
from extender.ledger.ledger import Clock, Ledger
from extender.placement.engine import Engine
from extender.queue.queue import Queue
from extender.server.binder import Binder
from extender.server.preemption import Preemption
from extender.server.usage_metrics import usage_metrics
from extender.server.verbs import Verbs
from extender.watches.leadership import Leadership
from extender.watches.mirror import Mirror

log = logging.getLogger(__name__)

_SCORING_SECONDS = 0.1
_REST_SECONDS = 1  # between two learning jobs, which a burst into an empty mix would call for at every turn


class Extender:
    def __init__(
        self, api: Api, settings: Settings, lease: tuple[str, str] | None = None, clock: Clock = time.time
    ) -> None:
        self.ledger = ledger = Ledger(settings, clock)
        self.engine = engine = Engine(ledger)
        self.mirror = mirror = Mirror(api, ledger)
        self._leadership = leadership = Leadership(api, lease, mirror.catch_up, clock)
        queue, events = Queue(engine), Recorder(api, "gpupack-extender")
        context = Context(api, engine, queue, mirror, leadership, events)
        holders, evictor, quotas = HolderWriter(context), Evictor(context), QuotaReports(context)
        binder = Binder(context, holders, Notices(context))
        self._verbs = Verbs(context, binder, Preemption(context, evictor), quotas)
        controllers = (
            holders,
            evictor,
            quotas,
            binder,
            Retrier(context),
            PlaceholderWriter(context),
            NodeMarks(context),
            Reclaimer(context),
            HistoryWriter(context),
        )
        self._loops = [part.run for part in (mirror, leadership, events, *controllers)]
        metrics.WAITING_PODS.set_function(lambda: len(queue.waiters))
        metrics.LEADER.set_function(lambda: leadership.active)
        metrics.RESERVATIONS.set_function(lambda: sum(1 for _ in ledger.reservations()))

    def application(self) -> Starlette:
        """Return the routes for the scheduler alone: bind is privileged, and /ledger names every GPU pod."""
        routes = [*self._verbs.routes(), Route("/ledger", self._dump)]
        return serve.application(routes, unready=self.mirror.unready, exposition=self.metrics)

    async def metrics(self) -> bytes:
        return generate_latest() + await usage_metrics(self.ledger, self.mirror)

    async def run(self) -> None:
        await serve.together(*(loop() for loop in self._loops), self._update_scoring())

    async def _dump(self, _: Request) -> Response:
        return serve.json_response(dump(self.ledger))

    async def _update_scoring(self) -> NoReturn:
        """Keep the score's tables and weights up to date, so that no request has to."""
        await self.mirror.synced.wait()
        ranker, was_active, loop = self.engine.ranker, False, asyncio.get_running_loop()
        self.ledger.observers.append(lambda _: loop.call_soon(ranker.sync_table))
        rest_until = 0.0
        while True:
            ranker.sync_table()
            if self._leadership.active and not was_active:
                ranker.seed_demand()  # the scheduler was showing its pods to another extender
            was_active = self._leadership.active
            if time.monotonic() >= rest_until and (learn := ranker.learning_job()):
                try:
                    ranker.weights = await asyncio.to_thread(learn)
                except Exception:  # weights only rank nodes, so old ones are better than no extender
                    log.exception("can't learn the score's weights from recent pods")
                rest_until = time.monotonic() + _REST_SECONDS
            await asyncio.sleep(_SCORING_SECONDS)
