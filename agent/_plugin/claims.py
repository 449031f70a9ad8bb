"""The node's pods as the plugin needs them: from the watch, and from the API server where that may lag."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace

from agent._plugin.identify import PodClaim
from agent.pods import NodePod
from cluster.api import Api
from cluster.watch import Ref

Name = tuple[str, str]  # namespace and name

_READ_TIMEOUT = 2.0
_KEEP_DELETED = 60.0  # seconds that a kubelet with a backlog may take to reach a deleted pod


class Claims:
    """A cache of `PodClaim`s. A pod deleted before its admission stays a while, as its call may yet come."""

    def __init__(self, api: Api, node: str) -> None:
        self._api, self._node = api, node
        self._live: dict[Name, PodClaim] = {}
        self._deleted: dict[str, tuple[PodClaim, float]] = {}  # by UID, with the time to forget it

    def put(self, pod: NodePod) -> None:
        self._live[pod.metadata.namespace, pod.metadata.name] = PodClaim.of(pod)

    def drop(self, ref: Ref) -> None:
        now = time.monotonic()
        self._deleted = {uid: entry for uid, entry in self._deleted.items() if entry[1] > now}
        claim = self._live.pop((ref.namespace, ref.name), None)
        if claim and claim.containers and not claim.admitted:
            self._deleted[claim.uid] = replace(claim, deleted=True), now + _KEEP_DELETED

    def knows(self, name: Name) -> bool:
        return name in self._live

    async def read(self, names: Iterable[Name]) -> dict[Name, PodClaim | None]:
        """Return these pods from the API server, None for one that isn't on this node. Raises `ApiError`."""
        wanted = list(names)
        return dict(zip(wanted, await asyncio.gather(*map(self._read, wanted)), strict=True))

    def overlaid(self, fresh: dict[Name, PodClaim | None]) -> list[PodClaim]:
        """Return every pod, with what `read` returned in place of the cache's version."""
        now = time.monotonic()
        pods = {uid: claim for uid, (claim, until) in self._deleted.items() if until > now}
        for name, claim in self._live.items():
            pods[claim.uid] = replace(claim, deleted=True) if name in fresh else claim
        # A pod's deletion may have reached the watch since it was read.
        pods |= {claim.uid: claim for claim in fresh.values() if claim and claim.uid not in self._deleted}
        return list(pods.values())

    async def _read(self, name: Name) -> PodClaim | None:
        pod = await self._api.get(NodePod, name[1], namespace=name[0], timeout=_READ_TIMEOUT)
        return PodClaim.of(pod) if pod and pod.spec.node_name == self._node else None
