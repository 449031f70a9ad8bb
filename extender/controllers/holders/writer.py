"""Creates and deletes holder pods, which keep the device plugin from giving a pinned card away."""

import asyncio
import logging
import time
from typing import NoReturn

from cluster import names
from cluster.api import Api, ApiError
from cluster.events import Recorder
from cluster.objects import Json, Node, Pod
from cluster.settings import Settings
from extender import metrics
from extender.controllers.holders.planner import HolderPlanner
from extender.controllers.own_pods import chart_owner, own_pod, owned_by
from extender.interfaces import Clock, Leader, Watches
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 0.25
_DELETE_AGAIN_SECONDS = 10


def manifest(holder: PodInfo, owner: Json, settings: Settings) -> Json:
    # It requests nothing but the card, because the scheduler hasn't left room for it.
    limits = {"cpu": "100m", "memory": "64Mi", names.GPU: "1"}
    pod = own_pod(
        holder.name, "holder", {"requests": {"cpu": "0", "memory": "0"}, "limits": limits}, settings
    )
    pod["spec"] |= {
        "nodeName": holder.node,
        "priorityClassName": settings.holder.priority_class_name,
        "tolerations": [{"operator": "Exists"}],
    }
    return owned_by(pod, owner)


class HolderWriter:
    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        mirror: Watches,
        leadership: Leader,
        events: Recorder,
        clock: Clock = time.time,
    ) -> None:
        self._api, self._ledger, self._mirror = api, ledger, mirror
        self._leadership, self._events, self._clock = leadership, events, clock
        self._settings = ledger.settings
        self._planner = HolderPlanner(ledger)
        self._deleted: dict[str, float] = {}  # when each holder that is still there was last deleted

    async def create(self, holder: PodInfo) -> None:
        """Create a holder that the ledger has reserved. Raises ApiError."""
        try:
            await self._post(manifest(holder, await self._owner(holder.node), self._settings))
        except ApiError as error:
            if error.refused:
                self._ledger.release(holder.key, holder.node)
            else:
                self._ledger.retire(holder.name)  # it may exist, or come to
            self._failed(holder.node, f"Can't create a holder pod: {error}")
            raise

    async def run(self) -> NoReturn:
        await self._mirror.synced.wait()
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            if self._leadership.active:
                await self._review(self._clock())

    async def _review(self, now: float) -> None:
        for name, pod in self._mirror.dead_holders.items():
            if name not in self._deleted:
                self._failed(
                    pod.spec.node_name, f"Holder pod {name} failed: {pod.status.reason} {pod.status.message}"
                )
        plan = self._planner.review(now)
        unwanted = {*self._mirror.dead_holders, *(holder.name for holder in plan.delete)}
        self._deleted = {name: self._deleted[name] for name in unwanted & self._deleted.keys()}
        due = [name for name in unwanted if now - self._deleted.get(name, 0) >= _DELETE_AGAIN_SECONDS]
        self._deleted |= dict.fromkeys(due, now)

        writes = [*map(self.create, plan.start), *map(self._delete, due)]
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(outcome, ApiError):
                log.warning("creating or deleting a holder pod: %s", outcome)
            elif outcome is not None:
                raise outcome

    async def _post(self, pod: Json) -> None:
        if not self._leadership.active:
            raise ApiError(409, "this extender has lost the Lease")
        try:
            await self._api.create(Pod.path(namespace=self._settings.namespace), pod)
        except ApiError as error:
            # The API server gives a missing class no cause of its own, so only its message tells.
            if "no PriorityClass" not in str(error) or not pod["spec"].pop("priorityClassName", None):
                raise
            log.warning("creating a holder that other schedulers can preempt: %s", error)
            await self._post(pod)

    async def _delete(self, name: str) -> None:
        await self._api.delete(Pod.path(name, namespace=self._settings.namespace))

    async def _owner(self, node: str) -> Json:
        """Return a holder's owner: the chart's ConfigMap, which an uninstall deletes, or else the node."""
        if owner := await chart_owner(self._api, self._settings):
            return owner
        if host := await self._api.get(Node, node):
            return {"kind": "Node", "name": node, "uid": host.metadata.uid}
        raise ApiError(404, f"node {node} is gone")

    def _failed(self, node: str, message: str) -> None:
        metrics.HOLDER_FAILURES.inc()
        self._planner.failed(node, self._clock())
        if self._leadership.active:
            self._events.node(node, "HolderFailed", message.strip(), warning=True)
