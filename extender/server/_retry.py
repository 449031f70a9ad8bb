"""Sends waiting pods back to the scheduler when room appears.

The scheduler retries a pod on events that it watches, or else after five minutes, and it doesn't watch
readings. Changing an annotation on the pod has it retried at once. A pod gets one such write for each time
that it was refused, and only if it now fits a node that refused it.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from http import HTTPStatus
from typing import NoReturn

from cluster import names
from cluster.api import Api, ApiError
from cluster.objects import Pod
from extender import metrics
from extender.fit._nominees import kept_from
from extender.fit._reasons import Reason
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodInfo, PodRequest
from extender.scoring._placer import Placer
from extender.server._leadership import Leadership
from extender.server._mirror import Mirror

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25
# Room for one pod must not wake a thousand. So only a few are sent towards a node at a time, and the
# next few when those have been tried, or seem not to be coming.
_SENT_AT_ONCE = 2
_COMING_SECONDS = 3.0
_UNSEEN_SECONDS = 60.0  # how far the watch may be behind the scheduler


@dataclass(slots=True)
class _Waiter:
    pod: PodInfo
    request: PodRequest  # as it was refused; a workload's peak can change it
    nodes: frozenset[str]
    since: float
    unseen: bool = False  # a round has passed it over, because the watch didn't show it yet


class Retrier:
    def __init__(
        self, api: Api, ledger: Ledger, placer: Placer, mirror: Mirror, leadership: Leadership
    ) -> None:
        self._api, self._ledger, self._placer = api, ledger, placer
        self._mirror, self._leadership = mirror, leadership
        self._waiters: dict[str, _Waiter] = {}  # by UID
        self._sent: dict[str, tuple[str, float]] = {}  # by UID: towards which node, and when
        self._changed: set[str] = set()
        self._nominated = set[str]()  # nodes, as of the last round
        self._last_nodes = frozenset[str]()
        ledger.observers.append(self._changed.add)
        metrics.WAITING_PODS.set_function(lambda: len(self._waiters.keys() & mirror.pending.keys()))

    def refused(self, pod: PodInfo, nodes: Collection[str]) -> None:
        """The pod fitted none of these nodes."""
        if (given := frozenset(nodes)) != self._last_nodes:  # a queue of like pods shares one set
            self._last_nodes = given
        self._sent.pop(pod.uid, None)
        self._waiters[pod.uid] = _Waiter(
            pod, self._ledger.request_with_peaks(pod), self._last_nodes, time.time()
        )

    def passed(self, pod: PodInfo) -> None:
        self._waiters.pop(pod.uid, None)

    async def run(self) -> NoReturn:
        await self._mirror.synced.wait()
        was_active = False
        while True:
            if (active := self._leadership.active) and not was_active:
                self._adopt()
            if was_active := active:
                await self._round()
            await asyncio.sleep(_ROUND_SECONDS)

    def _adopt(self) -> None:
        """The scheduler may still hold pods that an earlier extender refused, on nodes unknown."""
        for uid, pending in self._mirror.pending.items():
            if pending.turned_away and uid not in self._waiters:
                self.refused(pending.pod, self._ledger.states)
        self._changed.update(self._ledger.states)

    async def _round(self) -> None:
        now, pending = time.time(), self._mirror.pending
        self._ledger.refresh(now)
        self._sent = {
            uid: s for uid, s in self._sent.items() if uid in pending and now - s[1] < _COMING_SECONDS
        }
        nominated = {each.nominated for each in self._mirror.nominees.values()}
        self._changed |= self._nominated - nominated  # room that was kept is free again
        self._nominated = nominated
        for uid, waiter in list(self._waiters.items()):
            if uid not in pending:
                waiter.unseen = True
                if self._ledger.bound(uid) or now - waiter.since > _UNSEEN_SECONDS:
                    del self._waiters[uid]
            elif (request := self._ledger.request_with_peaks(waiter.pod)) != waiter.request or waiter.unseen:
                waiter.request, waiter.unseen = request, False
                self._changed |= waiter.nodes

        # The scheduler's own order: by priority, and then by age.
        queue = sorted(
            (waiter for uid, waiter in self._waiters.items() if uid in pending),
            key=lambda waiter: (-pending[waiter.pod.uid].priority, waiter.pod.started or 0),
        )
        changed = list(self._changed) if queue else []
        self._changed.clear()
        for node in changed:
            for waiter in self._choose(queue, node):
                await self._send(waiter, node)
            await asyncio.sleep(0)

    def _choose(self, queue: list[_Waiter], node: str) -> list[_Waiter]:
        self._ledger.refresh(time.time())
        places = _SENT_AT_ONCE - Counter(towards for towards, _ in self._sent.values())[node]
        chosen: list[_Waiter] = []
        fits: dict[PodRequest, bool] = {}
        for waiter in queue:
            if node not in waiter.nodes or self._waiters.get(waiter.pod.uid) is not waiter:
                continue
            if waiter.request not in fits:
                fits[waiter.request] = not isinstance(self._placer.verdict(waiter.request, node), Reason)
            if fits[waiter.request] and not self._kept(waiter, node):
                if len(chosen) >= places:
                    self._changed.add(node)
                    break
                chosen.append(waiter)
        return chosen

    def _kept(self, waiter: _Waiter, node: str) -> bool:
        nominees = [each for each in self._mirror.nominees.values() if each.nominated == node]
        pod = self._mirror.pending.get(waiter.pod.uid)
        return pod is not None and node in kept_from(pod, nominees, self._ledger, time.time())

    async def _send(self, waiter: _Waiter, node: str) -> None:
        pod = waiter.pod
        if not self._leadership.active or self._waiters.get(pod.uid) is not waiter:
            return
        del self._waiters[pod.uid]
        self._sent[pod.uid] = node, time.time()
        patch = {"metadata": {"uid": pod.uid, "annotations": {names.RETRY: f"{time.time():.3f}"}}}
        try:
            await self._api.patch(Pod.path(pod.name, namespace=pod.namespace), patch)
        except ApiError as error:
            log.warning("can't have %s/%s retried: %s", pod.namespace, pod.name, error)
            if not error.refused or error.status == HTTPStatus.TOO_MANY_REQUESTS:
                self._waiters.setdefault(pod.uid, waiter)
                self._changed.add(node)
        else:
            metrics.RETRIES.inc()
