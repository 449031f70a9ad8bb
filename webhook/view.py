"""The webhook's view of the cluster, kept by watches. Admission doesn't wait for missing parts."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import Any, TypeVar

from cluster.api import Api, ApiError
from cluster.gpunode import GpuNode
from cluster.objects import ConfigMap, Lease, Metadata, Namespace, Node
from cluster.quota import Budgets, ResourceQuota
from cluster.serve import together
from cluster.settings import Settings
from cluster.watch import Store, Watch
from webhook.context import Context, Layer, SchedulerState
from webhook.inventory import Inventory, NodeFacts, Offer, measured_offers
from webhook.owners import Owners
from webhook.precedence import ours
from webhook.steering import scheduler_state

V = TypeVar("V")

_KARPENTER_POLL_SECONDS = 30
_AUTOSCALER_STATUS = "metadata.name=cluster-autoscaler-status"


class ClusterView:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._owners = Owners(api)
        # All three by name. They hold only what admission needs, so most events change nothing.
        self._nodes: dict[str, NodeFacts] = {}
        self._measured: dict[str, frozenset[Offer]] = {}
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._inventory: Inventory | None = None  # None after a change
        self._autoscaled = False
        self._karpenter: bool | None = None  # None until it has been looked for

        self._node_watch = Watch(
            api,
            Node,
            put=lambda node: self._note(
                self._nodes, node.metadata.name, NodeFacts.of(node, settings.resource_names)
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
        self._lease = Store(
            api, Lease, namespace=settings.namespace, fields=f"metadata.name={settings.scheduler_name}"
        )
        # Two watches, since a role written by hand may cover kube-system alone.
        self._autoscaler_status = Store(api, ConfigMap, namespace="kube-system", fields=_AUTOSCALER_STATUS)
        self._autoscaler_elsewhere = Store(api, ConfigMap, fields=_AUTOSCALER_STATUS)
        self._budgets = budgets = Budgets(settings.resource_names)
        self._quota_watch = Watch(
            api, ResourceQuota, put=budgets.put, drop=lambda ref: budgets.drop(ref.namespace, ref.name)
        )
        self._needed: list[Watch[Any]] = [self._node_watch, self._namespace_watch, self._lease]
        self._optional: list[Watch[Any]] = [
            self._report_watch,
            self._quota_watch,
            self._autoscaler_status,
            self._autoscaler_elsewhere,
        ]

    async def run(self) -> None:
        await together(self._look_for_karpenter(), *(watch.run() for watch in self._needed + self._optional))

    def unready(self) -> str:
        """Return why the view isn't ready, or "". It stays ready through an outage of the API server."""
        waiting = [watch for watch in self._needed if not watch.synced.is_set()]
        waiting += [watch for watch in self._optional if not (watch.synced.is_set() or watch.error)]
        if waiting or self._karpenter is None:
            return next((watch.error for watch in waiting if watch.error), "still reading the cluster")
        return ""

    def scheduler(self) -> SchedulerState:
        return scheduler_state(next(iter(self._lease.items.values()), None), time.time())

    async def context(self, namespace: str, pod: Metadata, patience: float) -> Context:
        """Return a pod's context, waiting at most `patience` seconds for the API server. Never fails."""
        deadline = asyncio.get_running_loop().time() + patience
        layers, warnings = await self._owners.workload(pod, namespace, deadline)
        annotations = self._namespaces.get(namespace)
        if annotations is None and namespace and self._namespace_watch.synced.is_set():
            try:
                annotations = await self._owners.namespace(namespace, deadline)
            except ApiError as error:
                warnings.append(f"can't read the namespace, so its policy is left out: {error}")
        if annotations:
            layers.append(Layer(f"namespace {namespace}", annotations))
        return Context(
            self._settings,
            namespace,
            tuple(layers),
            self._snapshot(),
            self.scheduler(),
            tuple(warnings),
            self._budgets.of(namespace),
        )

    def _snapshot(self) -> Inventory:
        if not self._node_watch.synced.is_set():  # a label that half of the nodes have proves nothing
            return Inventory()
        # Not knowing counts as an autoscaler: a selector too few harms nobody.
        status = self._autoscaler_status
        found = bool(status.items or self._autoscaler_elsewhere.items)
        autoscaled = self._karpenter is not False or found or not status.synced.is_set()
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

    async def _look_for_karpenter(self) -> None:
        """Poll for Karpenter's API group, which exists even while it has no nodes and needs no RBAC."""
        while True:
            try:
                await self._api.read("/apis/karpenter.sh")
                self._karpenter = True
            except ApiError as error:
                if error.refused:
                    self._karpenter = error.status != HTTPStatus.NOT_FOUND
            await asyncio.sleep(1 if self._karpenter is None else _KARPENTER_POLL_SECONDS)


class NoCluster:
    """The view used without credentials: pods get what the settings alone say."""

    def __init__(self, settings: Settings, why: str) -> None:
        self._context, self._why = Context(settings), why

    async def run(self) -> None:
        pass

    def unready(self) -> str:
        return self._why

    def scheduler(self) -> SchedulerState:
        return "absent"

    async def context(self, namespace: str, pod: Metadata, patience: float) -> Context:
        return replace(self._context, namespace=namespace)
