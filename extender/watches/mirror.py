"""Feeds the ledger from watches of nodes, GpuNodes, pods and ResourceQuotas."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from cluster.api import Api
from cluster.gpunode import GpuNode
from cluster.objects import Node, Pod
from cluster.quota import ResourceQuota
from cluster.scheduling import SchedulingPod
from cluster.serve import together
from cluster.watch import Ref, Watch
from extender.ledger.host import Host
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, is_holder, refused_by_plugin

_REFRESH_SECONDS = 0.1  # readings go stale without any event


class Mirror:
    def __init__(self, api: Api, ledger: Ledger) -> None:
        self.dead_holders: dict[str, Pod] = {}  # by name: refused or evicted by the kubelet, not yet deleted
        self.quotas: dict[str, ResourceQuota] = {}  # by namespace/name
        self.success_observers: list[Callable[[str], object]] = []  # told the UID of each pod that completes
        self.synced = asyncio.Event()
        self._ledger, self._settings = ledger, ledger.settings
        self._watches: dict[str, Watch[Any]] = {
            "nodes": Watch(api, Node, put=self._put_node, drop=lambda ref: ledger.drop_host(ref.name)),
            "GpuNodes": Watch(
                api, GpuNode, put=self._put_report, drop=lambda ref: ledger.drop_report(ref.name)
            ),
            "pods": Watch(api, SchedulingPod, put=self._put_pod, drop=self._drop_pod),
            "ResourceQuotas": Watch(api, ResourceQuota, put=self._put_quota, drop=self._drop_quota),
        }

    def unready(self) -> str:
        """Return why the ledger can't be used yet, or "" once it can."""
        if self.synced.is_set():
            return ""
        behind = (
            f"{name}: {w.error or 'listing'}" for name, w in self._watches.items() if not w.synced.is_set()
        )
        return f"the ledger is not filled yet ({'; '.join(behind) or 'adding up'})"

    async def run(self) -> None:
        await together(*(watch.run() for watch in self._watches.values()), self._keep_fresh())

    async def catch_up(self) -> None:
        """List everything again, so that the ledger holds all that was stored before this call."""
        await self.synced.wait()
        await asyncio.gather(*(watch.relist() for watch in self._watches.values()))
        self._ledger.mark_unreported_uncertain()
        self._ledger.reinstate_holders()

    async def pods_in_step(self) -> None:
        """Wait while the pod watch is broken: the ledger may lack pods that others have placed meanwhile."""
        await self._watches["pods"].repaired()

    async def _keep_fresh(self) -> NoReturn:
        for watch in self._watches.values():
            await watch.synced.wait()
        self._ledger.mark_unreported_uncertain()
        # The verbs refresh the ledger too. Doing so after each change leaves them nothing to catch up on.
        self._ledger.on_edit = partial(asyncio.get_running_loop().call_soon, self._ledger.refresh)
        while True:
            self._ledger.refresh()
            self.synced.set()
            await asyncio.sleep(_REFRESH_SECONDS)

    def _put_node(self, node: Node) -> None:
        self._ledger.put_host(Host.of(node, self._settings))

    def _put_report(self, report: GpuNode) -> None:
        self._ledger.put_report(report.metadata.name, report.status)

    def _put_quota(self, quota: ResourceQuota) -> None:
        self.quotas[quota.metadata.key] = quota
        self._ledger.budgets.put(quota)

    def _drop_quota(self, ref: Ref) -> None:
        del self.quotas[f"{ref.namespace}/{ref.name}"]
        self._ledger.budgets.drop(ref.namespace, ref.name)

    def _put_pod(self, pod: Pod) -> None:
        info = PodInfo.of(pod, self._settings)
        if pod.finished:
            self._ledger.drop_pod(info.key)
            has_completed = pod.status.phase == "Succeeded" and not info.leaving
            for observer in self.success_observers if has_completed else ():
                observer(info.uid)
            if refused_by_plugin(pod):
                self._ledger.note_refusal(info)
            if is_holder(pod, self._settings):
                self.dead_holders[info.name] = pod
        else:
            self._ledger.put_pod(info)

    def _drop_pod(self, ref: Ref) -> None:
        self._ledger.drop_pod(ref.uid)
        if ref.namespace == self._settings.namespace:
            self._ledger.drop_pod(ref.name)  # it may be a holder
            self.dead_holders.pop(ref.name, None)
