"""The policy that a pod inherits from its workload and its namespace.

Workloads are read when a pod is created, not watched: a watch would hold every workload in the cluster for
the sake of a few, and could still be behind the controller that makes the pod.
"""

import asyncio
import logging
import re
from collections import OrderedDict
from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import quote

from cluster import names
from cluster.api import Api, ApiError
from cluster.objects import Metadata, Namespace, Object, OwnerReference
from webhook import metrics
from webhook.context import Layer
from webhook.precedence import ours

log = logging.getLogger(__name__)

_PLURALS = {
    ("apps/v1", "ReplicaSet"): "replicasets",
    ("apps/v1", "Deployment"): "deployments",
    ("apps/v1", "StatefulSet"): "statefulsets",
    ("apps/v1", "DaemonSet"): "daemonsets",
    ("v1", "ReplicationController"): "replicationcontrollers",
    ("batch/v1", "Job"): "jobs",
    ("batch/v1", "CronJob"): "cronjobs",
}
_PARENTS = {"ReplicaSet": "Deployment", "Job": "CronJob"}
_REMEMBERED = 4096


class Owners:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._reading: dict[str, asyncio.Task[Metadata | None]] = {}  # by path; a burst shares one read
        self._last_read: OrderedDict[str, Metadata] = OrderedDict()  # by path; for when a read fails

    async def workload(self, pod: Metadata, namespace: str, deadline: float) -> list[Layer]:
        """Return the layers of a pod's owners, the strongest first. Raises ApiError."""
        layers: list[Layer] = []
        owner = pod.controller
        while owner is not None and owner.name and (owner.api_version, owner.kind) in _PLURALS:
            try:
                found = await self._owner(owner, namespace, deadline)
            except ApiError as error:
                raise ApiError(error.status, f"can't read {owner.kind} {owner.name}: {error}") from None
            if found is None:
                break
            parent = found.controller
            if parent is not None and parent.kind != _PARENTS.get(owner.kind):
                parent = None
            # A ReplicaSet has copies of its Deployment's annotations, and keeps those that were removed.
            if owner.kind != "ReplicaSet" or parent is None:
                layers.append(Layer(f"{owner.kind} {owner.name}", found.annotations))
            owner = parent
        return layers

    async def namespace(self, name: str, deadline: float) -> Mapping[str, str]:
        """Return the annotations of a namespace that the watch hasn't brought yet. Raises ApiError."""
        found = await self._read("Namespace", Namespace.path(quote(name, safe="")), deadline)
        return found.annotations if found else {}

    async def _owner(self, owner: OwnerReference, namespace: str, deadline: float) -> Metadata | None:
        plural = _PLURALS[owner.api_version, owner.kind]
        if not re.fullmatch(names.OBJECT_NAME, owner.name):  # the API server validates the pod only after us
            return None
        root = "apis" if "/" in owner.api_version else "api"
        path = f"/{root}/{owner.api_version}/namespaces/{quote(namespace, safe='')}/{plural}/{owner.name}"
        known = self._last_read.get(path)
        if known is not None and known.uid != owner.uid:
            known = None
        try:
            found = await self._read(owner.kind, path, deadline)
        except ApiError:
            if known is None:
                raise
            return known
        return found if found is not None and found.uid == owner.uid else None

    async def _read(self, kind: str, path: str, deadline: float) -> Metadata | None:
        if path not in self._reading:
            self._reading[path] = asyncio.create_task(self._fetch(path))
            self._reading[path].add_done_callback(lambda task: self._finished(path, task))
        try:
            async with asyncio.timeout_at(deadline):
                return await asyncio.shield(self._reading[path])
        except (TimeoutError, ApiError) as error:
            metrics.LOOKUP_FAILURES.labels(kind).inc()
            if isinstance(error, ApiError):
                raise
            raise ApiError(0, "the API server did not answer in time") from None

    async def _fetch(self, path: str) -> Metadata | None:
        try:
            metadata = Object.model_validate(await self._api.read(path)).metadata
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            self._last_read.pop(path, None)
            return None
        self._last_read[path] = Metadata(
            uid=metadata.uid,
            annotations=ours(metadata.annotations),
            owner_references=metadata.owner_references,
        )
        self._last_read.move_to_end(path)
        if len(self._last_read) > _REMEMBERED:
            self._last_read.popitem(last=False)
        return self._last_read[path]

    def _finished(self, path: str, task: asyncio.Task[Metadata | None]) -> None:
        del self._reading[path]
        if not task.cancelled() and (error := task.exception()):
            log.warning("reading %s: %s", path, error)
