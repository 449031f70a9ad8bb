"""Kubernetes Events, sent in the background so that nothing waits for one or fails with it."""

import asyncio
import logging
import time
from typing import NoReturn

from cluster.api import Api, ApiError
from cluster.objects import Json, timestamp
from cluster.text import plain

log = logging.getLogger(__name__)

_BACKLOG = 4096
_LONGEST_MESSAGE = 1024
_LULL_SECONDS = 0.1


class Recorder:
    def __init__(self, api: Api, component: str) -> None:
        self._api, self._component = api, component
        self._queue: asyncio.Queue[Json] = asyncio.Queue(_BACKLOG)
        self._last_recorded = 0.0

    def pod(
        self, namespace: str, name: str, uid: str, reason: str, message: str, *, warning: bool = False
    ) -> None:
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid}
        self._record(subject, reason, message, warning)

    def node(self, name: str, reason: str, message: str, *, warning: bool = False) -> None:
        # `kubectl describe node` looks for the name in place of the UID, as the kubelet writes it.
        self._record(
            {"apiVersion": "v1", "kind": "Node", "name": name, "uid": name}, reason, message, warning
        )

    async def run(self) -> NoReturn:
        while True:
            event = await self._queue.get()
            try:
                await self._api.create(f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event)
            except ApiError as error:
                log.warning("dropped the Event %s: %s", event["reason"], error)
            if self._in_a_burst():
                await asyncio.sleep(_LULL_SECONDS)

    def _in_a_burst(self) -> bool:
        """Return whether Events come fast and the queue has room. They then wait, so that binds go first."""
        recent = time.monotonic() - self._last_recorded < _LULL_SECONDS
        return recent and 0 < self._queue.qsize() < _BACKLOG // 2

    def _record(self, subject: Json, reason: str, message: str, warning: bool) -> None:
        self._last_recorded = time.monotonic()
        now = timestamp(time.time())
        event = {
            "metadata": {
                "name": f"{subject['name'][:230].rstrip('.-')}.{time.time_ns():x}",
                "namespace": subject.get("namespace", "default"),
            },
            "involvedObject": subject,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": plain(message)[:_LONGEST_MESSAGE],
            "source": {"component": self._component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._queue.put_nowait(event)
        except asyncio.QueueFull:
            log.warning("dropped the Event %s: too many are waiting", reason)
