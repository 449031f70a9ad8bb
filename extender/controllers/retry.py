"""Sends waiting pods back to the scheduler when room appears.

The scheduler retries a pod on events that it watches, or else after five minutes, and it doesn't watch
readings. Changing an annotation on the pod has it retried, before 1.33 once its back-off has ended.
`waiters.py` chooses the pods.
"""

import asyncio
import logging
import time
from http import HTTPStatus
from typing import NoReturn

from cluster import names
from cluster.api import Api, ApiError
from cluster.objects import Pod
from extender import metrics
from extender.interfaces import Clock
from extender.ledger.ledger import Ledger
from extender.placement.score.placer import Placer
from extender.queue.waiters import Waiter, Waiters
from extender.watches.leadership import Leadership
from extender.watches.mirror import Mirror

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25


class Retrier:
    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        placer: Placer,
        mirror: Mirror,
        leadership: Leadership,
        clock: Clock = time.time,
    ) -> None:
        self.waiters = waiters = Waiters(ledger, placer.fit_cache)
        self._api, self._mirror, self._leadership, self._clock = api, mirror, leadership, clock
        metrics.WAITING_PODS.set_function(lambda: len(waiters))

    async def run(self) -> NoReturn:
        await self._mirror.synced.wait()
        was_active = False
        while True:
            if (active := self._leadership.active) and not was_active:
                self.waiters.adopt(self._clock())
            if was_active := active:
                await self._round()
            await asyncio.sleep(_ROUND_SECONDS)

    async def _round(self) -> None:
        for node, chosen in self.waiters.round(self._clock()):
            for waiter in chosen:
                if not (self._leadership.active and await self._send(waiter)):
                    self.waiters.put_back(waiter, node)
            await asyncio.sleep(0)

    async def _send(self, waiter: Waiter) -> bool:
        """Change the pod's retry annotation. Return False if that should be tried again."""
        pod = waiter.pod
        patch = {"metadata": {"uid": pod.uid, "annotations": {names.RETRY: f"{self._clock():.3f}"}}}
        try:
            await self._api.patch(Pod.path(pod.name, namespace=pod.namespace), patch)
        except ApiError as error:
            log.warning("can't have %s/%s retried: %s", pod.namespace, pod.name, error)
            return error.refused and error.status != HTTPStatus.TOO_MANY_REQUESTS
        metrics.RETRIES.inc()
        return True
