"""The agent's main loop: takes readings every second, and turns them into a GpuNode, metrics and Events."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from prometheus_client import CollectorRegistry

from agent import platforms
from agent.dra.source import DraSource
from agent.liveness import Liveness
from agent.metrics import Metrics
from agent.notices import Notices
from agent.observer import Observer
from agent.plugin.pods import BoundPods
from agent.plugin.server import PluginServer
from agent.pods import NodePod, PodCache
from agent.publisher import Publisher
from agent.report import Report, moment
from agent.sources import GpuSource, KubeletSource, OwnerSource, PodResources, Sample
from cluster.api import Api
from cluster.events import Recorder
from cluster.gpunode import ErrorCode, GpuNodeStatus
from cluster.hardware import maintenance
from cluster.objects import Node
from cluster.serve import together
from cluster.settings import Settings
from cluster.watch import Ref, Store, Watch

_KUBELET_POLL = 0.2  # seconds between looks at the kubelet while a new pod's devices are awaited
_BINDS_IN_FLIGHT, _LONGEST_STOP = 3, 20  # seconds; the pod has 30 to stop
_NO_CARD_HEARTBEATS = 15  # times fewer heartbeats from a node that has no card

_UNMATCHED = (
    "The processes on some cards can't be matched to pods, so those pods' own use is unknown. "
    "Check that the agent runs with hostPID, and privileged if the cards are in MIG mode"
)


class Agent:
    def __init__(
        self,
        api: Api,
        node: str,
        *,
        gpus: GpuSource,
        kubelet: KubeletSource,
        owners: OwnerSource,
        settings: Settings,
        registry: CollectorRegistry | None = None,
        kubelet_root: Path | None = None,
        node_root: Path | None = None,
        cdi_root: Path | None = None,
    ) -> None:
        """Set up an agent. With `kubelet_root` it is a device plugin too. `node_root` is the node's /.

        With `cdi_root`, NVIDIA's DRA driver serves the cards, and its objects take the place of `kubelet`.
        """
        self.registry = registry or CollectorRegistry()
        self.report: Report | None = None
        self._name, self._timing = node, settings.agent
        self._dra = DraSource(api, node, cdi_root, settings) if cdi_root else None
        self._gpus, self._kubelet, self._owners = gpus, self._dra or kubelet, owners

        self._cache = PodCache(settings)
        self._pods = Watch(
            api, NodePod, put=self._put_pod, drop=self._drop_pod, fields=f"spec.nodeName={node}"
        )
        self._bound = BoundPods(api, node)
        self._plugin: PluginServer | None = None
        self._stopping = False
        self._library, self._node_root, self._patterns = (
            settings.limiter_library,
            node_root,
            settings.resource_names,
        )
        if kubelet_root:
            self._plugin = PluginServer(self._bound, self._pods.relist, kubelet_root, settings)
        self._nodes = Store(api, Node, fields=f"metadata.name={node}")
        self._node = Node()  # as last seen
        self._observer = Observer(self._cache, settings)
        self._publisher = Publisher(api, node, deleted=self._observer.inventory.forget_faults)
        self._recorder = Recorder(api, "gpupack-agent")
        self._notices = Notices(self._recorder, node)
        self._status = GpuNodeStatus()
        self._liveness = Liveness()
        self.registry.register(
            Metrics(
                node,
                settings.agent.idle_after_seconds,
                report=lambda: self.report,
                xids=self._observer.inventory.xids,
                writes=self._publisher.writes,
                plugin=self._plugin,
            )
        )

    def unready(self) -> str:
        """Return why the agent isn't ready, or "" once it has written its GpuNode, even with an error."""
        if self._publisher.written is not None:
            return ""
        return self._pods.error or self._nodes.error or self._publisher.error

    def unhealthy(self) -> str:
        """Return why the agent's container should be restarted, or ""."""
        return self._liveness.failure

    async def run(self) -> None:
        """Run the watches, the sampling and the device plugin until cancelled."""
        parts = self._pods, self._nodes, self._recorder, self._publisher, self._plugin, self._dra
        work = asyncio.ensure_future(together(self._sample(), *(part.run() for part in parts if part)))
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            await self._serve_pods_on_their_way()
            raise
        finally:
            work.cancel()
            await asyncio.wait([work])
            await self._gpus.release()

    async def _serve_pods_on_their_way(self) -> None:
        """Tell the extender that we stop, and serve the pods that it has bound meanwhile.

        The kubelet fails a pod whose device plugin is away, and the Node shows that only up to 10 s later.
        """
        self._stopping = True
        if not self._status.offering:
            return
        self._publisher.offer(self._status.model_copy(update={"offering": False}), self._node, 0)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_STOP):
                await _until(lambda: not (self._publisher.written and self._publisher.written.offering))
                await asyncio.sleep(_BINDS_IN_FLIGHT)
                await _until(lambda: not self._bound.awaits_a_call)

    def _put_pod(self, pod: NodePod) -> None:
        self._bound.put(pod)
        self._cache.put(pod)
        if self._dra:
            self._dra.put(pod)

    def _drop_pod(self, ref: Ref) -> None:
        self._bound.drop(ref)
        self._cache.drop(ref)
        if self._dra:
            self._dra.drop(ref)

    async def _sample(self) -> NoReturn:
        self._status = await self._publisher.previous()
        now = time.time()
        uptime = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
        self._observer.restore(self._status, now=now, booted_at=now - uptime)
        self._liveness.restore(self._status, now=now, booted_at=now - uptime)
        self._notices.restore(self._status)
        await self._pods.synced.wait()
        await self._nodes.synced.wait()
        while True:
            started = time.monotonic()
            resources = await self._round()
            await self._wait_for_next_round(
                resources, started + self._timing.sample_seconds - time.monotonic()
            )

    async def _round(self) -> PodResources:
        current = self._nodes.items.get(self._name)
        node = self._node = current or self._node
        if work := maintenance(node.metadata.labels):
            # An open NVML handle makes a MIG change or a driver's unloading fail.
            await self._gpus.release()
            self._observer.inventory.forget_faults()
            sample = Sample(
                error=f"The agent has let go of NVML for a {work}", error_code=ErrorCode.MAINTENANCE
            )
        else:
            sample = await self._gpus.sample()
        owners = self._owners.owners({process.pid for gpu in sample.gpus for process in gpu.processes or ()})
        self._cache.arrived.clear()
        listed = resources = await self._kubelet.pod_resources()

        sample, resources = platforms.adapted(sample, resources, node, self._patterns)
        self._liveness.update(sample, time.time())
        report = self._observer.observe(sample, resources, owners, node, time.time())
        self.report = report = replace(report, paused=bool(work))
        has_library = self._has_library()
        if self._plugin:
            cards_listed = bool(report.devices or self._status.devices)
            self._plugin.update(report, resources, cards_listed=cards_listed, has_library=has_library)
        self._status = self._status_of(report, sample, node, resources, has_library=has_library)
        self._notices.tell(report, self._status)
        if current or not node.metadata.uid:  # a deleted Node's GpuNode goes with it, and must stay gone
            quiet = not report.hardware and not self._status.devices
            self._publisher.offer(
                self._status, node, self._timing.heartbeat_seconds * (_NO_CARD_HEARTBEATS if quiet else 1)
            )
        return listed

    def _has_library(self) -> bool:
        """Return whether the node has the limiter library. An agent that may not look takes that on trust."""
        try:
            return bool(self._library) and (
                not self._node_root or (self._node_root / self._library[1:]).is_file()
            )
        except PermissionError:
            return True

    def _status_of(
        self, report: Report, sample: Sample, node: Node, resources: PodResources, *, has_library: bool
    ) -> GpuNodeStatus:
        unmatched = any(
            device.unmatched and not device.gpu.fault and device.gpu.memory_bytes for device in report.devices
        )
        warnings = [
            report.kubelet_error,
            _UNMATCHED if unmatched else "",
            self._plugin.warning if self._plugin else "",
            f"This node takes no pinned pod: {problem}"
            if (problem := resources.dra and resources.dra.problem)
            else "",
            f"The node has no file {self._library}, so no pod gets that limiter"
            if self._library and not has_library
            else "",
            "" if node.metadata.uid else f"The cluster has no Node named {self._name}: check --node",
        ]
        system_uuid, last = node.status.node_info.system_uuid or None, self._status
        last_known = last.devices if last.system_uuid in (None, system_uuid) else []  # else another machine's
        return GpuNodeStatus(
            observed_at=moment(report.at),
            error=report.error,
            error_code=sample.error_code or None,
            error_since=moment(self._liveness.error_since),
            warnings=list(filter(None, warnings)),
            driver_version=report.driver or self._status.driver_version,
            devices=last_known if report.error else [d.published() for d in report.devices],
            plugin=last.plugin if report.error and last_known else report.plugin,
            system_uuid=system_uuid,
            offering=self._offering(resources),
            has_limiter=has_library or None,
            static_cpus=last.static_cpus if resources.offered is None else resources.static_cpus,
        )

    def _offering(self, resources: PodResources) -> bool | None:
        if resources.dra and resources.dra.problem:
            return False
        return (self._plugin.offering and not self._stopping) if self._plugin else None

    async def _wait_for_next_round(self, resources: PodResources, seconds: float) -> None:
        """Sleep for `seconds`, or until a new pod gets devices: the extender may wait to learn which."""
        with suppress(TimeoutError):
            async with asyncio.timeout(max(seconds, self._timing.sample_seconds / 10)):
                await self._cache.arrived.wait()
                while True:
                    await asyncio.sleep(_KUBELET_POLL)
                    if await self._kubelet.pod_resources() != resources:
                        return


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(_KUBELET_POLL)
