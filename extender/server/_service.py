"""The extender's parts, put together."""

import asyncio
import gc
import logging
import sys
import time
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
from extender.holders._writer import HolderWriter
from extender.ledger._dump import dump
from extender.ledger._ledger import Ledger
from extender.scoring._placer import Placer
from extender.server._binder import Binder
from extender.server._leadership import Leadership
from extender.server._mirror import Mirror
from extender.server._notices import Notices
from extender.server._preemption import Preemption
from extender.server._retry import Retrier
from extender.server._verbs import Verbs

log = logging.getLogger(__name__)

_SCORING_SECONDS = 0.1
_REST_SECONDS = 1  # between two pricings, which a burst into an empty mix would call for at every turn
_COLLECT_SECONDS = 0.1


class Extender:
    def __init__(self, api: Api, settings: Settings, lease: tuple[str, str] | None = None) -> None:
        self.ledger = ledger = Ledger(settings)
        self.mirror = mirror = Mirror(api, ledger)
        self.placer = placer = Placer(ledger)
        events = Recorder(api, "gpupack-extender")
        self._leadership = leadership = Leadership(api, lease, mirror.catch_up)
        notices = Notices(ledger, events, lambda: leadership.active)
        holders = HolderWriter(api, ledger, mirror, leadership, events)
        binder = Binder(api, ledger, placer, mirror, leadership, holders, notices)
        retrier = Retrier(api, ledger, placer, mirror, leadership)
        self._verbs = Verbs(ledger, placer, mirror, binder, retrier, Preemption(api, ledger, mirror))
        self._loops = (mirror.run, leadership.run, events.run, holders.run, binder.run, retrier.run)
        metrics.LEADER.set_function(lambda: leadership.active)
        metrics.RESERVATIONS.set_function(lambda: sum(1 for _ in ledger.reservations()))

    def application(self) -> Starlette:
        """For the scheduler alone: bind is a privileged call, and the ledger names every tenant's pods."""
        routes = [*self._verbs.routes(), Route("/ledger", self._dump)]
        return serve.application(routes, unready=self.mirror.unready)

    def probes(self) -> Starlette:
        return serve.application(unready=self.mirror.unready)

    async def run(self) -> None:
        await serve.together(*(loop() for loop in self._loops), self._update_scoring(), self._tune_gc())

    async def _dump(self, _: Request) -> Response:
        self.ledger.refresh(time.time())
        return serve.json_response(dump(self.ledger))

    async def _update_scoring(self) -> NoReturn:
        """Keeps the ranking and its prices up to date, so that no request has to."""
        await self.mirror.synced.wait()
        placer, was_active, loop = self.placer, False, asyncio.get_running_loop()
        self.ledger.observers.append(lambda _: loop.call_soon(placer.restock))
        sys.setswitchinterval(0.0005)  # or a request waits 5 ms, again and again, for the thread that prices
        rest_until = 0.0
        while True:
            placer.refresh(time.time())
            if self._leadership.active and not was_active:
                placer.recall()  # the scheduler was showing its pods to another extender
            was_active = self._leadership.active
            if time.monotonic() >= rest_until and (lesson := placer.lesson()):
                try:
                    placer.prices = await asyncio.to_thread(lesson)
                except Exception:  # prices only rank nodes, so old ones are better than no extender
                    log.exception("can't price the mix of pods")
                rest_until = time.monotonic() + _REST_SECONDS
            await asyncio.sleep(_SCORING_SECONDS)

    async def _tune_gc(self) -> NoReturn:
        """Keeps the garbage collector's pauses short, for the scheduler waits through them.

        It counts allocations less frees. The ledger frees as much as it allocates, so young objects would
        pile up until one collection had to walk most of it. A full collection does walk it all, and finds
        nothing there, so those are put off for about an hour at a time.
        """
        young, middle, _ = gc.get_threshold()
        gc.set_threshold(young, middle, int(3600 / _COLLECT_SECONDS))
        while True:
            gc.collect(1)
            await asyncio.sleep(_COLLECT_SECONDS)
