"""Turns each round of readings into a report. It does no I/O, and the clock is passed in."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from agent.history import Peak, PodHistory, Smoothed
from agent.inventory import Inventory
from agent.limits import Limit, limit_in_force
from agent.offers import DeviceIds, Offering, Outdated, find_offers, find_outdated, find_plugin
from agent.pods import PodCache
from agent.report import ContainerReport, DeviceReport, PodReport, Report, used_mib
from agent.sources import MIB, Gpu, Owner, PodResources, Sample
from agent.usage import DeviceUse, Use, attribute
from cluster.device_plugin import DevicePlugin
from cluster.gpunode import GpuNodeStatus, PluginReport
from cluster.hardware import labelled
from cluster.objects import Node
from cluster.settings import Settings


class Observer:
    def __init__(self, pods: PodCache, settings: Settings) -> None:
        self.inventory = Inventory()
        self._cache = pods
        self._patterns = settings.resource_names
        self._window = settings.agent.peak_window_seconds
        self._pods: dict[tuple[str, str], PodHistory] = {}  # by the device's UUID and the pod's UID
        self._listed: set[tuple[str, str]] = set()  # those of them in the last report
        self._utilization: dict[str, Smoothed] = defaultdict(Smoothed)
        self._offers: dict[str, Offering] = {}
        self._outdated: dict[tuple[str, str, str], Outdated] = {}
        self._plugin: PluginReport | None = None
        self._offers_from: object = None

    def restore(self, status: GpuNodeStatus, *, now: float, booted_at: float) -> None:
        """Load faults and pod histories from the last GpuNode. Its peaks date from when it was written."""
        written = min(_seconds(status.observed_at) or now, now)
        self.inventory.restore(status.devices, same_boot=written > booted_at)
        for device in status.devices:
            for pod in device.pods:
                self._listed.add((device.uuid, pod.uid))
                history = self._history(device.uuid, pod.uid)
                history.first_used_at = _seconds(pod.first_used_at)
                history.idle_since = _seconds(pod.idle_since)
                if pod.peak_mib is not None:
                    history.peak.add(pod.peak_mib, written)

    def observe(
        self, sample: Sample, kubelet: PodResources, owners: Mapping[int, Owner], node: Node, now: float
    ) -> Report:
        allocations = None if kubelet.error else self._cache.match(kubelet.allocations, now)
        if sample.error:
            return Report(now, error=sample.error, hardware=sample.hardware, kubelet_error=kubelet.error)

        gpus = self.inventory.update(sample, _offered(sample, kubelet))
        devices = [gpu for gpu in gpus if not gpu.mig_enabled]
        self._update_offers(devices, kubelet, node)
        self.inventory.judge_xids(None if kubelet.offered is None else self._offers)
        problems = self.inventory.problems(devices, self._offers)

        problems |= (
            {uuid: problems.get(uuid) or why for uuid, why in kubelet.dra.taints.items()}
            if kubelet.dra
            else {}
        )
        pods = self._cache.by_node_uid()
        uses = attribute(devices, owners, pods, allocations, self._listed)
        self._listed = {(use.gpu.uuid, uid) for use in uses for uid in use.pods}
        reports = tuple(self._device(use, problems[use.gpu.uuid], node, now) for use in uses)
        # Kept while the pod lives, so that a container that crashes and comes back has its peak still.
        living = {info.uid for info in pods.values()}
        self._pods = {key: history for key, history in self._pods.items() if key[1] in living}
        cards = tuple(gpu for gpu in gpus if not gpu.parent)
        return Report(now, cards, reports, sample.driver, kubelet_error=kubelet.error, plugin=self._plugin)

    def _update_offers(self, devices: Sequence[Gpu], kubelet: PodResources, node: Node) -> None:
        # With hundreds of replicas a card, this would be most of each round's work.
        inputs = ([(gpu.uuid, gpu.fault, gpu.exclusive) for gpu in devices], kubelet, node)
        if inputs != self._offers_from:
            self._offers, self._offers_from = find_offers(devices, kubelet, node, self._patterns), inputs
            self._outdated = find_outdated(devices, kubelet, self._offers)
            self._plugin = find_plugin(devices, kubelet, self._offers)
            if kubelet.offered is not None:
                self.inventory.note_offers(self._offers)

    def _device(self, device: DeviceUse, problem: str, node: Node, now: float) -> DeviceReport:
        gpu, offer = device.gpu, self._offers[device.gpu.uuid]
        plugin = DevicePlugin.of(labelled(node.metadata.labels, offer.resource), self._plugin)
        mps_replicas = offer.replicas if plugin.mps else 0
        uses = sorted(device.pods.values(), key=lambda use: (use.info.namespace, use.info.name))
        pods = [self._pod(device, use, mps_replicas, now) for use in uses]
        # With no pod there and no process listed, whatever is in use is plainly nobody's.
        empty = not pods and gpu.processes == ()
        unmatched = (device.processes_unknown and not empty) or any(pod.used_bytes is None for pod in pods)
        utilization = self._utilization[gpu.uuid].add(gpu.utilization, now)
        xid = self.inventory.fatal_xid(gpu.uuid)
        return DeviceReport(gpu, offer, problem, utilization, unmatched, pods, xid, mps=mps_replicas > 1)

    def _pod(self, device: DeviceUse, use: Use, mps_replicas: int, now: float) -> PodReport:
        gpu, info, processes = device.gpu, use.info, use.processes
        history = self._history(gpu.uuid, info.uid)
        used = device.used_bytes(processes)
        if (mib := used_mib(used)) is not None:
            history.peak.add(mib, now)
        if used and history.first_used_at is None:
            history.first_used_at = now

        idle = device.utilization(processes) == 0 or not (processes or device.may_have_unlisted_pod)
        history.idle_since = (history.idle_since or now) if idle and not info.holder else None

        inputs = gpu.limits, gpu.memory_bytes, mps_replicas, use.replicas, [*use.containers], len(processes)
        if inputs != history.limit_inputs:
            history.limit, history.limit_inputs = _limit(gpu, use, history, mps_replicas), inputs

        if history.utilization.keys() != use.containers.keys():
            history.utilization = {
                name: history.utilization.get(name) or Smoothed() for name in use.containers
            }
        containers = [
            ContainerReport(
                name, device.used_bytes(own), history.utilization[name].add(device.utilization(own), now)
            )
            for name, own in use.containers.items()
        ]
        rates = [container.utilization for container in containers if container.utilization is not None]
        return PodReport(
            info,
            use.replicas,
            containers,
            used,
            utilization=min(100.0, sum(rates)) if len(rates) == len(containers) else None,
            peak_mib=history.peak.value(now),
            size_mib=info.policy.size_on((gpu.memory_bytes or 0) // MIB) or None,
            first_used_at=history.first_used_at,
            idle_since=history.idle_since,
            limit=history.limit,
            outdated=self._outdated.get((gpu.uuid, info.namespace, info.name)),
        )

    def _history(self, uuid: str, uid: str) -> PodHistory:
        if (history := self._pods.get((uuid, uid))) is None:
            history = self._pods[uuid, uid] = PodHistory(Peak(self._window))
        return history


def _limit(gpu: Gpu, use: Use, history: PodHistory, mps_replicas: int) -> Limit | None:
    """Return what limits a pod's memory. A container with no process keeps the limit that was last read."""
    by_pid = dict(gpu.limits or ())
    for name, processes in use.containers.items():
        if processes:
            found = [by_pid[process.pid] for process in processes if process.pid in by_pid]
            history.limits[name] = max(found) if len(found) == len(processes) else None
    through_plugin = use.replicas or use.info.plugin_containers  # only its reply has the MPS pipe
    return limit_in_force(
        gpu,
        [history.limits.get(name) for name in use.containers],
        mps_replicas=mps_replicas if through_plugin else 0,
        processes=len(use.processes),
    )


def _offered(sample: Sample, kubelet: PodResources) -> Iterator[str]:
    ids = DeviceIds(sample.gpus)
    for listed in (kubelet.offered or {}).values():
        yield from (ids.split(each)[0] for each in sorted(listed))


def _seconds(time: datetime | None) -> float | None:
    return None if time is None else time.timestamp()
