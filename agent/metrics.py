"""The agent's metrics. Each scrape is made from the latest report, so a dead pod's series go with it."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agent.inventory import APPLICATION_XIDS
from agent.plugin.server import PluginServer
from agent.report import DeviceReport, PodReport, Report
from agent.sources import MIB
from cluster.gpunode import is_enforced

_CARD = ("node", "uuid", "gpu", "model")
_POD = ("node", "uuid", "namespace", "pod")
_CONTAINER = (*_POD, "container")

GAUGES: dict[str, tuple[tuple[str, ...], str]] = {
    "agent_nvml_up": (("node",), "1 if NVML can be read."),
    "agent_hardware_present": (("node",), "0 if the node shows no NVIDIA card at all."),
    "agent_paused": (("node",), "1 while NVML is let go of, for a MIG change or a driver upgrade."),
    "agent_kubelet_up": (("node",), "1 if the kubelet's pod-resources socket answers."),
    "agent_device_plugin_up": (("node",), "1 while it offers gpupack.io/gpu. Only with pinning: plugin."),
    "agent_last_sample_timestamp_seconds": (("node",), "When the agent last took its readings."),
    "gpu_info": ((*_CARD, "driver", "mig"), "One series for each physical card."),
    "gpu_temperature_celsius": (_CARD, "The card's temperature."),
    "gpu_memory_temperature_celsius": (_CARD, "The temperature of its memory."),
    "gpu_power_watts": (_CARD, "Its power draw."),
    "gpu_healthy": (_CARD, "0 if the card or slice is lost, hung or has had a fatal Xid."),
    "gpu_fatal_xid": (_CARD, "The Xid that has made it unhealthy, or 0."),
    "gpu_memory_total_bytes": (_CARD, "Its usable memory: without the driver's reservation."),
    "gpu_memory_used_bytes": (_CARD, "Its memory in use."),
    "gpu_memory_stray_bytes": (_CARD, "Its memory in use that belongs to no pod."),
    "gpu_utilization_ratio": (_CARD, "The share of time in which it ran a kernel, smoothed."),
    "gpu_processes_unmatched": (_CARD, "1 if its processes can't be matched to pods."),
    "gpu_replicas": ((*_CARD, "resource"), "How many replicas of it the device plugin offers."),
    "pod_memory_used_bytes": (_CONTAINER, "A container's own GPU memory."),
    "pod_utilization_ratio": (_CONTAINER, "A container's own utilization, smoothed."),
    "pod_replicas": (_POD, "How many replicas the kubelet gave the pod here. 0 for a pinned pod."),
    "pod_memory_peak_bytes": (_POD, "The most memory that it used within the peak window."),
    "pod_memory_requested_bytes": (_POD, "Its size, if it has one."),
    "pod_memory_over_size_bytes": (_POD, "How far its use is above its size."),
    "pod_memory_limit_bytes": ((*_POD, "by"), "The most that it can allocate: by driver, mps or mig."),
    "pod_memory_size_enforced": (_POD, "1 if it has a size, and a limit that is no higher."),
    "pod_idle_seconds": (_POD, "How long it has held the GPU without work. A holder has none."),
    "pod_idle": (_POD, "1 once that has reached agent.idleAfterSeconds."),
}

_Point = tuple[str, tuple[str, ...], float | None]


class Metrics(Collector):
    def __init__(
        self,
        node: str,
        idle_after: float,
        *,
        report: Callable[[], Report | None],
        xids: Mapping[tuple[str, int], int],
        writes: Mapping[str, int],
        plugin: PluginServer | None = None,
    ) -> None:
        self._node, self._idle_after, self._plugin = node, idle_after, plugin
        self._report, self._xids, self._writes = report, xids, writes

    def collect(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"gpupack_{name}", meaning, labels=labels)
            for name, (labels, meaning) in GAUGES.items()
        }
        if report := self._report():
            for name, labels, value in self._points(report):
                if value is not None:  # unknown is never zero
                    gauges[name].add_metric((self._node, *labels), value)
        yield from gauges.values()

        xids = CounterMetricFamily(
            "gpupack_gpu_xid_errors",
            "Xid errors since the agent started.",
            labels=("node", "uuid", "xid", "fatal"),
        )
        for (uuid, code), count in self._xids.items():
            xids.add_metric((self._node, uuid, str(code), _flag(code not in APPLICATION_XIDS)), count)
        yield xids

        writes = CounterMetricFamily(
            "gpupack_agent_writes",
            "Writes of the GpuNode, by their reason, and failures.",
            labels=("node", "reason"),
        )
        for reason in ("change", "reading", "settled", "heartbeat", "failed"):
            writes.add_metric((self._node, reason), self._writes.get(reason, 0))
        yield writes

        allocations = CounterMetricFamily(
            "gpupack_agent_allocations",
            "The kubelet's Allocate calls for gpupack.io/gpu: served or refused.",
            labels=("node", "result"),
        )
        if self._plugin:
            for result in ("served", "refused"):
                allocations.add_metric((self._node, result), self._plugin.allocations[result])
        yield allocations

    def _points(self, report: Report) -> Iterator[_Point]:
        yield "agent_nvml_up", (), not report.error
        yield "agent_hardware_present", (), report.hardware
        yield "agent_paused", (), report.paused
        yield "agent_kubelet_up", (), not report.kubelet_error
        yield "agent_device_plugin_up", (), self._plugin.offering if self._plugin else None
        yield "agent_last_sample_timestamp_seconds", (), report.at
        for card in report.cards:
            labels = card.uuid, str(card.index), card.model
            yield "gpu_info", (*labels, report.driver, _flag(card.mig_enabled)), 1
            yield "gpu_temperature_celsius", labels, card.temperature
            yield "gpu_memory_temperature_celsius", labels, card.memory_temperature
            yield "gpu_power_watts", labels, card.power_watts
        for device in report.devices:
            yield from _device_points(device)
            for pod in device.pods:
                yield from self._pod_points(device.gpu.uuid, pod, report.at)

    def _pod_points(self, uuid: str, pod: PodReport, now: float) -> Iterator[_Point]:
        labels = uuid, pod.info.namespace, pod.info.name
        for container in pod.containers:
            yield "pod_memory_used_bytes", (*labels, container.name), container.used_bytes
            yield "pod_utilization_ratio", (*labels, container.name), _ratio(container.utilization)
        yield "pod_replicas", labels, pod.replicas
        yield "pod_memory_peak_bytes", labels, None if pod.peak_mib is None else pod.peak_mib * MIB
        if pod.limit:
            yield "pod_memory_limit_bytes", (*labels, pod.limit.by.value), pod.limit.mib * MIB
        if pod.size_mib is not None:
            limit_mib = pod.limit.mib if pod.limit else None
            yield "pod_memory_size_enforced", labels, is_enforced(pod.size_mib, limit_mib)
            yield "pod_memory_requested_bytes", labels, pod.size_mib * MIB
            if pod.used_bytes is not None:
                yield "pod_memory_over_size_bytes", labels, max(0, pod.used_bytes - pod.size_mib * MIB)
        if not pod.info.holder and (pod.idle_since is not None or pod.utilization is not None):
            idle = max(0.0, now - (pod.idle_since or now))
            yield "pod_idle_seconds", labels, idle
            yield "pod_idle", labels, idle >= self._idle_after


def _device_points(device: DeviceReport) -> Iterator[_Point]:
    gpu = device.gpu
    labels = gpu.uuid, str(gpu.index), gpu.model
    yield "gpu_healthy", labels, not device.problem
    yield "gpu_fatal_xid", labels, device.xid or 0
    yield "gpu_memory_total_bytes", labels, gpu.memory_bytes
    yield "gpu_memory_used_bytes", labels, gpu.used_bytes
    yield "gpu_memory_stray_bytes", labels, device.stray_bytes
    yield "gpu_utilization_ratio", labels, _ratio(device.utilization)
    yield "gpu_processes_unmatched", labels, device.unmatched
    if device.offer.resource:
        yield "gpu_replicas", (*labels, device.offer.resource), device.offer.replicas


def _ratio(percent: float | None) -> float | None:
    return None if percent is None else round(percent / 100, 4)


def _flag(value: bool) -> str:
    return str(value).lower()
