"""Writes an Event or a log line for each problem, once, when it starts."""

import logging

from agent.report import DeviceReport, PodReport, Report
from cluster import names
from cluster.events import Recorder
from cluster.gpunode import GpuNodeStatus
from cluster.quantity import format_mib

log = logging.getLogger(__name__)


class Notices:
    def __init__(self, recorder: Recorder, node: str) -> None:
        self._recorder, self._node = recorder, node
        self._peaks: dict[tuple[str, str], int] = {}  # as last reported, by device and pod
        self._problems: dict[str, str] = {}
        self._logged: list[str] = []

    def restore(self, status: GpuNodeStatus) -> None:
        """Load the peaks and problems of the last GpuNode, so that a restart repeats no Event."""
        self._peaks = {(d.uuid, pod.uid): pod.peak_mib or 0 for d in status.devices for pod in d.pods}
        self._problems = {device.uuid: device.problem for device in status.devices}

    def tell(self, report: Report, status: GpuNodeStatus) -> None:
        problems = [*filter(None, [status.error]), *status.warnings]
        for problem in problems:
            if problem not in self._logged:
                log.log(
                    logging.WARNING if report.hardware and not report.paused else logging.INFO, "%s", problem
                )
        if self._logged and not problems:
            log.info("everything can be read again")
        self._logged = problems
        if not report.error:
            self._record_device_events(report)
            self._record_pod_events(report)

    def _record_device_events(self, report: Report) -> None:
        before, self._problems = self._problems, {d.gpu.uuid: d.problem for d in report.devices}
        for device in report.devices:
            uuid, problem = device.gpu.uuid, device.problem
            if problem and not before.get(uuid):
                log.warning("%s is unhealthy: %s", uuid, problem)
                self._recorder.node(self._node, "GpuUnhealthy", f"{uuid}: {problem}", warning=True)
                message = f"Its card, {uuid} (card {device.gpu.index} of {self._node}), has failed: {problem}"
                for pod in device.pods:
                    self._warn(pod, "GpuUnhealthy", message)
            elif before.get(uuid) and not problem:
                self._recorder.node(self._node, "GpuHealthy", f"{uuid} is healthy again")

    def _record_pod_events(self, report: Report) -> None:
        before, self._peaks = self._peaks, {}
        for device in report.devices:
            for pod in device.pods:
                key = device.gpu.uuid, pod.info.uid
                peak = self._peaks[key] = pod.peak_mib or 0
                if pod.size_mib is not None and before.get(key, 0) <= pod.size_mib < peak:
                    message = (
                        f"Uses {format_mib(peak)} of {device.gpu.uuid}, more than its size of "
                        f"{format_mib(pod.size_mib)}. A size is a reservation, not a cap, so pods that share "
                        "the card may run out of memory. Raise the size, or make the pod use less"
                    )
                    self._warn(pod, "GpuMemoryOverSize", message)
                if peak and not before.get(key) and _was_not_given(pod, device):
                    self._warn_of_intruder(pod, device)

    def _warn_of_intruder(self, intruder: PodReport, device: DeviceReport) -> None:
        uuid, uses = device.gpu.uuid, format_mib(intruder.peak_mib or 0)
        cause = f"A privileged container sees every card, and {names.VISIBLE_DEVICES} can name any"
        self._warn(intruder, "GpuNotGiven", f"Uses {uses} of {uuid}, which it was not given. {cause}")
        for pod in (each for each in device.pods if each is not intruder):
            who = (
                intruder.info.name
                if intruder.info.namespace == pod.info.namespace
                else "A pod of another namespace"
            )
            self._warn(pod, "GpuNotGiven", f"{who} uses {uses} of {uuid} without having been given that card")

    def _warn(self, pod: PodReport, reason: str, message: str) -> None:
        if not (info := pod.info).holder:
            self._recorder.pod(info.namespace, info.name, info.uid, reason, message, warning=True)


def _was_not_given(pod: PodReport, device: DeviceReport) -> bool:
    """Return whether a GPU pod uses a card that is none of its own."""
    info = pod.info
    return (
        bool(info.pinned_to or info.requested) and not pod.replicas and device.gpu.uuid not in info.pinned_to
    )
