"""Decides when the agent fails its liveness probe, to be given a new container.

The container toolkit adds the driver's libraries and device nodes once, when it creates a container. So after
a driver upgrade, or if the toolkit was not ready, only a new container can read NVML.
"""

from agent.sources import Sample
from cluster.gpunode import GpuNodeStatus

FIRST_WAIT = 5.0  # seconds: time for a second try at NVML, and to publish the error
# Above the 10 minutes after which the kubelet resets its back-off, so the agent stays up between restarts.
LONGEST_WAIT = 900.0


class Liveness:
    """Tracks the age of the NVML error, across containers. Times are seconds since the epoch."""

    def __init__(self) -> None:
        self.failure = ""  # why the container should be restarted
        self.error_since: float | None = None
        self._code = ""
        self._wait = FIRST_WAIT
        self._restart_at: float | None = None

    def restore(self, status: GpuNodeStatus, *, now: float, booted_at: float) -> None:
        """Take over the last container's error. If it persists, wait as long again as it has lasted."""
        if status.error and status.error_since and (since := status.error_since.timestamp()) > booted_at:
            self._code, self.error_since = status.error_code or "", since
            self._wait = min(max(FIRST_WAIT, now - since), LONGEST_WAIT)

    def update(self, sample: Sample, now: float) -> None:
        if sample.error_code != self._code:
            self._code, self._wait = sample.error_code, FIRST_WAIT
            self.error_since = now if sample.error else None
        if not sample.needs_new_container:
            self._restart_at = None
        elif self._restart_at is None:
            self._restart_at = now + self._wait
        due = self._restart_at is not None and now >= self._restart_at
        self.failure = sample.error if due else ""
