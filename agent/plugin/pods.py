"""The node's pods as the plugin needs them: from the watch, and from the API server where that may lag."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace

from agent.plugin.identify import BoundPod
from agent.pods import NodePod
from cluster.api import Api
from cluster.watch import Ref

Name = tuple[str, str]  # namespace and name

_READ_TIMEOUT = 2.0
_KEEP_DELETED = 60.0  # seconds that a kubelet with a backlog may take to reach a deleted pod


class BoundPods:
    """A cache of `BoundPod`s. A pod deleted before its admission stays a while, as its call may yet come."""

    def __init__(self, api: Api, node: str) -> None:
        self._api, self._node = api, node
        self._live: dict[Name, BoundPod] = {}
        self._deleted: dict[str, tuple[BoundPod, float]] = {}  # by UID, with the time to forget it

    def put(self, pod: NodePod) -> None:
        self._live[pod.metadata.namespace, pod.metadata.name] = BoundPod.of(pod)

    def drop(self, ref: Ref) -> None:
        now = time.monotonic()
        self._deleted = {uid: entry for uid, entry in self._deleted.items() if entry[1] > now}
        pod = self._live.pop((ref.namespace, ref.name), None)
        if pod and pod.containers and not pod.admitted:
            self._deleted[pod.uid] = replace(pod, deleted=True), now + _KEEP_DELETED

    @property
    def has_pinned_pods(self) -> bool:
        return any(pod.cards for pod in self._live.values())

    @property
    def awaits_a_call(self) -> bool:
        """Return whether the kubelet has yet to admit a pinned pod."""
        return any(pod.containers and not pod.admitted for pod in self._live.values())

    def knows(self, name: Name) -> bool:
        return name in self._live

    async def read(self, names: Iterable[Name]) -> dict[Name, BoundPod | None]:
        """Return these pods from the API server, None for one that isn't on this node. Raises `ApiError`."""
        wanted = list(names)
        return dict(zip(wanted, await asyncio.gather(*map(self._read, wanted)), strict=True))

    def overlaid(self, fresh: dict[Name, BoundPod | None]) -> list[BoundPod]:
        """Return every pod, with what `read` returned in place of the cache's version."""
        now = time.monotonic()
        pods = {uid: pod for uid, (pod, until) in self._deleted.items() if until > now}
        for name, pod in self._live.items():
            pods[pod.uid] = replace(pod, deleted=True) if name in fresh else pod
        # A pod's deletion may have reached the watch since it was read.
        pods |= {pod.uid: pod for pod in fresh.values() if pod and pod.uid not in self._deleted}
        return list(pods.values())

    async def _read(self, name: Name) -> BoundPod | None:
        pod = await self._api.get(NodePod, name[1], namespace=name[0], timeout=_READ_TIMEOUT)
        return BoundPod.of(pod) if pod and pod.spec.node_name == self._node else None
