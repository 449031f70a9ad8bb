"""Writes the GpuNode from a task of its own, so that a slow API server delays no reading."""

import asyncio
import logging
import random
import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from typing import NoReturn

from agent.changes import Reason, reason_to_write
from cluster.api import Api, ApiError
from cluster.gpunode import API_VERSION, GpuNode, GpuNodeStatus
from cluster.objects import Json, Node

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, api: Api, name: str, *, deleted: Callable[[], object]) -> None:
        """Publish the GpuNode `name`. `deleted` is called on finding that someone has deleted it."""
        self.error = "the GpuNode has not been written yet"
        self.written: GpuNodeStatus | None = None
        self.writes: Counter[str] = Counter()  # by reason, and "failed"
        self._api, self._name, self._deleted = api, name, deleted
        self._next: asyncio.Queue[tuple[GpuNodeStatus, Node, float]] = asyncio.Queue(1)
        self._written_at = 0.0
        self._reason: Reason = "change"

    async def previous(self) -> GpuNodeStatus:
        """Return the stored status, retrying until it can be read: writing first would lose its peaks."""
        while True:
            try:
                found = await self._api.get(GpuNode, self._name)
            except ApiError as error:
                await self._failed(error)
            else:
                return found.status if found else GpuNodeStatus()

    def offer(self, status: GpuNodeStatus, node: Node, heartbeat: float) -> None:
        if self._next.full():
            self._next.get_nowait()
        self._next.put_nowait((status, node, heartbeat))

    async def run(self) -> NoReturn:
        while True:
            status, node, heartbeat = await self._next.get()
            reason: Reason | None = "change"
            if self.written is not None and not self.error:  # a failed write may have landed
                age = time.monotonic() - self._written_at
                reason = reason_to_write(
                    self.written, status, age=age, heartbeat=heartbeat, last=self._reason
                )
            if reason is None:
                continue
            try:
                await self._write(status, node)
            except ApiError as error:
                self.writes["failed"] += 1
                await self._failed(error)
            else:
                self.written, self._written_at, self._reason = status, time.monotonic(), reason
                self.writes[reason] += 1
                self.error = ""

    async def _write(self, status: GpuNodeStatus, node: Node) -> None:
        path = f"{GpuNode.path(self._name)}/status"
        # A merge patch keeps a stored key that it leaves out.
        fields = (
            dict.fromkeys(
                ("errorCode", "errorSince", "plugin", "systemUUID", "offering", "hasLimiter", "staticCpus")
            )
            | status.to_json()
        )
        if status.plugin:
            fields["plugin"] = status.plugin.model_dump()
        patch = {"status": fields}
        try:
            await self._api.patch(path, patch)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            await self._api.create(GpuNode.path(), self._manifest(node))
            if self.written is not None:
                self._deleted()
            await self._api.patch(path, patch)

    def _manifest(self, node: Node) -> Json:
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._name, "uid": node.metadata.uid}
        metadata = {"name": self._name, "ownerReferences": [owner] if node.metadata.uid else []}
        return {"apiVersion": API_VERSION, "kind": "GpuNode", "metadata": metadata}

    async def _failed(self, error: ApiError) -> None:
        hint = " Is gpupack's CRD installed?" if error.status == HTTPStatus.NOT_FOUND else ""
        message = f"can't publish the GpuNode {self._name}: {error}.{hint}"
        if message != self.error:
            log.warning("%s", message)
        self.error = message
        await asyncio.sleep(random.uniform(1, 3))  # every node's agent is retrying too
