"""Writes an Event or a log line for each problem, once, when it starts."""

import logging

from agent.report import Report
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
        for uuid, problem in self._problems.items():
            if problem and not before.get(uuid):
                log.warning("%s is unhealthy: %s", uuid, problem)
                self._recorder.node(self._node, "GpuUnhealthy", f"{uuid}: {problem}", warning=True)
            elif before.get(uuid) and not problem:
                self._recorder.node(self._node, "GpuHealthy", f"{uuid} is healthy again")

    def _record_pod_events(self, report: Report) -> None:
        before, self._peaks = self._peaks, {}
        for device in report.devices:
            for pod in device.pods:
                info, key = pod.info, (device.gpu.uuid, pod.info.uid)
                peak = self._peaks[key] = pod.peak_mib or 0
                if pod.size_mib is not None and before.get(key, 0) <= pod.size_mib < peak:
                    message = (
                        f"Uses {format_mib(peak)} of {device.gpu.uuid}, more than its size of "
                        f"{format_mib(pod.size_mib)}. A size is a reservation, not a cap, so pods that share "
                        "the card may run out of memory. Raise the size, or make the pod use less"
                    )
                    self._recorder.pod(
                        info.namespace, info.name, info.uid, "GpuMemoryOverSize", message, warning=True
                    )
