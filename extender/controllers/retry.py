"""Sends waiting pods back to the scheduler when room appears.

The scheduler retries a pod on events that it watches, or else after five minutes, and it doesn't watch
readings. Changing an annotation on the pod has it retried, before 1.33 once its back-off has ended.
`queue/waiters.py` chooses the pods, and `queue/gates.py` has the gates that a long queue waits behind.
"""

import asyncio
import logging
from http import HTTPStatus

from cluster import names
from cluster.api import STRATEGIC_PATCH, ApiError
from cluster.objects import Pod
from extender import metrics
from extender.controllers.base import Context, Controller
from extender.ledger.pod import PodInfo
from extender.queue import gates

log = logging.getLogger(__name__)

_LIFTED_AT_ONCE = 25


class Retrier(Controller):
    seconds = 0.25

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._waiters = context.queue.waiters
        self._is_long: bool | None = None  # as the webhook has been told
        self._pods_changed = True
        self._new_gated: dict[str, PodInfo] = {}  # by UID
        self.ledger.pending_observers.append(self._pod_changed)

    async def take_over(self) -> None:
        self._waiters.adopt()
        self._is_long, self._pods_changed = None, True

    def _pod_changed(self, uid: str) -> None:
        self._pods_changed = True
        self._new_gated.pop(uid, None)
        if (pod := self.ledger.pending.get(uid)) and pod.gated and pod.unschedulable:
            self._new_gated[uid] = pod

    async def review(self) -> None:
        gated, self._new_gated = self._new_gated, {}
        for pod, reason in list(self._waiters.add_gated(gated.values())):
            if reason:
                why = reason.text.replace("node(s)", "Most nodes")
                self.context.tell(
                    pod, "GpuQueued", f"{why}. It waits behind the gate {names.GATE} until it fits."
                )
        for node, chosen in self._waiters.round():
            for waiter in chosen:
                if not await self._send(waiter.pod):
                    self._waiters.put_back(waiter, node)
            await asyncio.sleep(0)
        if self._pods_changed:
            await self._tend_gates()

    async def _tend_gates(self) -> None:
        pending = self.ledger.pending.values()
        long = gates.is_long(pending, len(self._waiters), was_long=bool(self._is_long))
        if long != self._is_long:
            await self.context.store("long", long)
            self._is_long = long
        due, self._pods_changed = gates.due(pending, long=long), False
        if not all(await asyncio.gather(*map(self._send, due[:_LIFTED_AT_ONCE]))):
            self._pods_changed = True

    async def _send(self, pod: PodInfo) -> bool:
        """Lift the pod's gate, or else change its retry annotation. Return False if that failed for now."""
        try:
            if pod.gated:
                lift = {
                    "metadata": {"uid": pod.uid},
                    "spec": {"schedulingGates": [{"name": names.GATE, "$patch": "delete"}]},
                }
                await self.context.write(
                    "PATCH", Pod.path(pod.name, namespace=pod.namespace), lift, content_type=STRATEGIC_PATCH
                )
            else:
                await self.context.annotate(pod, {names.RETRY: f"{self.ledger.now():.3f}"})
        except ApiError as error:
            log.warning("can't have %s/%s retried: %s", pod.namespace, pod.name, error)
            is_gone = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
            is_final = error.refused and error.status not in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.LOCKED)
            return is_gone or (is_final and not pod.gated)  # kube-scheduler never tries a gated pod by itself
        metrics.RETRIES.inc()
        return True
