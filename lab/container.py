"""One container of the chart as a local process, probed and restarted as a kubelet would."""

import threading
import time
from collections.abc import Callable, Mapping

from lab import http
from lab.kube import Object
from lab.sandbox import LOOPBACK, Process

_FIRST_BACKOFF, _LONGEST_BACKOFF = 10, 300  # seconds; the restart before these is immediate


class Container:
    def __init__(self, spec: Object, process: Process, ports: Mapping[int | str, int]) -> None:
        """Prepare the container. `ports` maps the chart's port numbers and names to real ports."""
        self.name: str = spec["name"]
        self.process = process
        self.restarts = 0
        self.disturbed = False
        """Whether it has ever stopped running."""
        self.serving = False
        """Whether a Service would send it traffic: its readiness as last probed."""
        self.on_held_down: Callable[[], None] = lambda: None
        """Called before `stop` or `kill` returns."""
        self._spec = spec
        self._ports = ports
        self._lock = threading.RLock()
        self._wanted = True
        self._misses = 0  # readiness probes failed in a row
        self._backoff = 0
        self._restart_at: float | None = None
        self._reset_probes()

    def port(self, port: int | str) -> int:
        return self._ports[port]

    def url(self, path: str = "/metrics", port: int | str = "metrics") -> str:
        return f"http://{LOOPBACK}:{self.port(port)}{path}"

    def metric(self, name: str, /, **labels: str) -> float:
        return http.metric(self.url(), name, **labels)

    def logs(self) -> str:
        return self.process.logs()

    def ready(self) -> bool:
        """Return whether it passes its readiness probe now. Several failures in a row stop traffic."""
        with self._lock:
            running = self.process.running
            ready = running and self._passes("readinessProbe")
            self._misses = 0 if ready else self._misses + 1
            tolerated = running and self._misses < self._threshold("readinessProbe")
            self.serving = ready or (self.serving and tolerated)
            return ready

    def wait_ready(self) -> None:
        self.process.wait_until(self.ready)

    def start(self) -> None:
        """Start it if it is down, and wait until it is ready."""
        with self._lock:
            self._wanted, self._backoff = True, 0
            if not self.process.running:
                self._launch()
        self.wait_ready()

    def stop(self) -> int | None:
        """End it with SIGTERM, until `start`. Returns its exit status."""
        return self._hold_down(self.process.stop)

    def kill(self) -> None:
        """End it with SIGKILL, until `start`."""
        self._hold_down(self.process.kill)

    def restart(self) -> None:
        self.kill()
        self.start()

    def supervise(self) -> None:
        """Probe and restart the container as a kubelet would. Call it several times a second."""
        with self._lock:
            if not self._wanted:
                return
            now = time.monotonic()
            if self.process.running:
                self._probe(now)
            elif self._restart_at is None:
                self.disturbed, self.serving = True, False
                self._restart_at = now + self._backoff
                self._backoff = min(max(self._backoff * 2, _FIRST_BACKOFF), _LONGEST_BACKOFF)
            elif now >= self._restart_at:
                self._launch()

    def _hold_down(self, end: Callable[[], int | None]) -> int | None:
        with self._lock:
            self._wanted, self.disturbed, self.serving = False, True, False
            status = end()
        self.on_held_down()
        return status

    def _launch(self) -> None:
        self.restarts += 1
        self._restart_at = None
        self._reset_probes()
        self.process.start()

    def _reset_probes(self) -> None:
        self._started = False
        self._failures = 0
        self._next_probe = 0.0

    def _probe(self, now: float) -> None:
        self._started = self._started or self._passes("startupProbe")
        if not self._started:
            return
        due = now >= self._next_probe
        if due or not self.serving:
            self.ready()
        if due:
            self._next_probe = now + self._spec.get("livenessProbe", {}).get("periodSeconds", 10)
            self._failures = 0 if self._passes("livenessProbe") else self._failures + 1
            if self._failures >= self._threshold("livenessProbe"):
                self.process.stop()

    def _threshold(self, kind: str) -> int:
        return int(self._spec.get(kind, {}).get("failureThreshold", 3))

    def _passes(self, kind: str) -> bool:
        if kind not in self._spec:
            return True
        probe = self._spec[kind]
        get = probe["httpGet"]
        url = f"{get.get('scheme', 'HTTP').lower()}://{LOOPBACK}:{self.port(get['port'])}{get['path']}"
        return http.probe(url, probe.get("timeoutSeconds", 1))
