"""The webhook's view of the cluster, kept by watches. Admission doesn't wait for missing parts."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from cluster import names
from cluster.api import Api, ApiError
from cluster.gpunode import GpuNode
from cluster.history import GpuHistory, Peak, recent_peaks
from cluster.objects import ConfigMap, Json, Metadata, Namespace, Node, Pod
from cluster.quota import Budgets, ResourceQuota, unread_keys
from cluster.serve import together
from cluster.settings import Settings
from cluster.unpinned import Unpinned
from cluster.watch import Ref, Store, Watch
from webhook import steering
from webhook.context import Context, Layer
from webhook.inventory import AUTOSCALER_STATUS, KARPENTER_API, Inventory, NodeOffers, Offer, measured_offers
from webhook.name_readers import ClusterResourceQuota, LimitRange, by_namespace
from webhook.owners import Owners
from webhook.precedence import ours
from webhook.shapes import Template, read

V = TypeVar("V")

_POLL_SECONDS = 30


class ClusterView:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._owners = Owners(api)
        # All three by name. They hold only what admission needs, so most events change nothing.
        self._nodes: dict[str, NodeOffers] = {}
        self._measured: dict[str, frozenset[Offer]] = {}
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._inventory: Inventory | None = None  # None after a change
        self._autoscaled = False
        self._karpenter: bool | None = None  # None until it has been looked for

        self._node_watch = Watch(
            api,
            Node,
            put=lambda node: self._note(
                self._nodes, node.metadata.name, NodeOffers.of(node, settings.resource_names)
            ),
            drop=lambda ref: self._note(self._nodes, ref.name, None),
        )
        self._report_watch = Watch(
            api,
            GpuNode,
            put=lambda report: self._note(self._measured, report.metadata.name, measured_offers(report)),
            drop=lambda ref: self._note(self._measured, ref.name, None),
        )
        self._namespace_watch = Watch(
            api,
            Namespace,
            put=lambda each: self._namespaces.update({each.metadata.name: ours(each.metadata.annotations)}),
            drop=lambda ref: self._namespaces.pop(ref.name, None),
        )
        self._limit_ranges, self._histories = (
            Store(api, LimitRange, changed=self._limits_changed),
            Store(api, GpuHistory),
        )
        self._autoscaler_status = Store(api, ConfigMap, fields=f"metadata.name={AUTOSCALER_STATUS}")
        self._queue = Store(
            api, ConfigMap, namespace=settings.namespace, fields=f"metadata.name={names.QUEUE}"
        )
        self._cluster_quotas: list[ClusterResourceQuota] = []
        self._name_readers: dict[str, Unpinned] | None = None  # by namespace; None after a change
        self._budgets = Budgets(settings.resource_names)
        self._unread_keys: dict[str, dict[str, list[str]]] = {}  # warnings, by namespace and quota
        self._quota_watch = Watch(api, ResourceQuota, put=self._put_quota, drop=self._drop_quota)
        self._needed: list[Watch[Any]] = [self._node_watch, self._namespace_watch, self._limit_ranges]
        self._optional: list[Watch[Any]] = [
            self._report_watch,
            self._quota_watch,
            self._autoscaler_status,
            self._histories,
            self._queue,
        ]

    async def run(self) -> None:
        await together(self._poll(), *(watch.run() for watch in self._needed + self._optional))

    def unready(self) -> str:
        """Return why the view isn't ready, or "". It stays ready through an outage of the API server."""
        waiting = [watch for watch in self._needed if not watch.synced.is_set()]
        waiting += [watch for watch in self._optional if not (watch.synced.is_set() or watch.error)]
        if waiting or self._karpenter is None:
            return next((watch.error for watch in waiting if watch.error), "still reading the cluster")
        return ""

    async def context(self, namespace: str, raw: Json, metadata: Metadata, patience: float) -> Context:
        """Return an object's context, waiting at most `patience` seconds for the API server. Never fails."""
        deadline, budgets = asyncio.get_running_loop().time() + patience, self._budgets.of(namespace)
        layers: list[Layer] = []
        neighbours: list[Pod] = []
        unread = ""
        try:
            layers += await self._owners.workload(metadata, namespace, deadline)
            annotations = self._namespaces.get(namespace)
            if annotations is None and namespace and self._namespace_watch.synced.is_set():
                annotations = await self._owners.namespace(namespace, deadline)
            layers += [Layer(f"namespace {namespace}", annotations)] if annotations else []
            if any(not each.is_memory for each in budgets) and self._may_go_unchecked(raw, metadata, layers):
                async with asyncio.timeout_at(deadline):
                    neighbours = await self._api.list(Pod, namespace=namespace)
        except (ApiError, TimeoutError) as error:
            unread = str(error) or "the API server did not list the namespace's pods in time"
        return Context(
            self._settings,
            namespace,
            tuple(layers),
            self._snapshot(),
            unread,
            budgets,
            self._reads_stock_name(namespace),
            neighbours,
            tuple(text for texts in self._unread_keys.get(namespace, {}).values() for text in texts),
            any(each.data.get("long") == "true" for each in self._queue.items.values()),
            partial(self._history_of, namespace),
        )

    def _may_go_unchecked(self, raw: Json, metadata: Metadata, layers: list[Layer]) -> bool:
        if raw.get("kind", "Pod") != "Pod":
            return False
        said = (metadata.annotations, *(layer.annotations for layer in layers))
        ignored = any(f"{names.PREFIX}ignore" in each for each in said) or "ignore" in self._settings.defaults
        return ignored or bool(steering.bypass(read(Template, raw).spec, self._settings))

    def _history_of(self, namespace: str, workload: str) -> list[Peak]:
        return recent_peaks(self._histories.items, namespace, workload, time.time())

    def _put_quota(self, quota: ResourceQuota) -> None:
        self._budgets.put(quota)
        warnings = list(unread_keys(quota, self._settings))
        self._unread_keys.setdefault(quota.metadata.namespace, {})[quota.metadata.name] = warnings

    def _drop_quota(self, ref: Ref) -> None:
        self._budgets.drop(ref.namespace, ref.name)
        del self._unread_keys[ref.namespace][ref.name]
        if not self._unread_keys[ref.namespace]:
            del self._unread_keys[ref.namespace]

    def _limits_changed(self) -> None:
        self._name_readers = None

    def _reads_stock_name(self, namespace: str) -> Unpinned | None:
        if self._name_readers is None:
            ranges = self._limit_ranges.items.values()
            self._name_readers = by_namespace(ranges, self._cluster_quotas, self._settings)
        return self._name_readers.get(namespace)

    def _snapshot(self) -> Inventory:
        if not self._node_watch.synced.is_set():  # a label that half of the nodes have proves nothing
            return Inventory()
        # Not knowing counts as an autoscaler: a selector too few harms nobody.
        status = self._autoscaler_status
        autoscaled = self._karpenter is not False or bool(status.items) or not status.synced.is_set()
        if self._inventory is None or autoscaled != self._autoscaled:
            nodes = ((facts, self._measured.get(name, frozenset())) for name, facts in self._nodes.items())
            self._inventory = Inventory(nodes, autoscaled=autoscaled, complete=True)
            self._autoscaled = autoscaled
        return self._inventory

    def _note(self, table: dict[str, V], name: str, value: V | None) -> None:
        if table.get(name) == value:
            return
        self._inventory = None
        if value is None:
            del table[name]
        else:
            table[name] = value

    async def _poll(self) -> None:
        """Poll for the APIs that few clusters have. Karpenter's exists even while it has no nodes."""
        while True:
            with contextlib.suppress(ApiError):
                self._cluster_quotas = await self._api.list(ClusterResourceQuota)
                self._limits_changed()
            try:
                await self._api.read(KARPENTER_API)
                self._karpenter = True
            except ApiError as error:
                if error.refused:
                    self._karpenter = error.status != HTTPStatus.NOT_FOUND
            await asyncio.sleep(1 if self._karpenter is None else _POLL_SECONDS)


class NoCluster:
    """The view used without credentials: pods get what the settings alone say."""

    def __init__(self, settings: Settings, why: str) -> None:
        self._context, self._why = Context(settings), why

    async def run(self) -> None:
        pass

    def unready(self) -> str:
        return self._why

    async def context(self, namespace: str, raw: Json, metadata: Metadata, patience: float) -> Context:
        return replace(self._context, namespace=namespace)
