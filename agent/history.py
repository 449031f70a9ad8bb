"""Peaks and moving averages of readings. Times are seconds since the epoch, passed in."""

from collections import deque
from dataclasses import dataclass, field

from agent.limits import Limit

SMOOTHING = 15.0  # seconds: about one scrape, so that Prometheus misses no burst
_STEPS = 240  # a peak's window moves on in this many steps, which bounds its memory


class Peak:
    """The highest reading within a sliding window."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._candidates: deque[tuple[float, int]] = deque()  # expiry and value; the values fall

    def add(self, value: int, now: float) -> None:
        candidates = self._candidates
        while candidates and candidates[-1][1] <= value:
            candidates.pop()
        if not candidates or candidates[-1][0] < now + self._window:
            candidates.append((now + self._window + self._window / _STEPS, value))

    def value(self, now: float) -> int | None:
        # The last one stands until there is a newer reading: unknown is not zero.
        while len(self._candidates) > 1 and self._candidates[0][0] <= now:
            self._candidates.popleft()
        return self._candidates[0][1] if self._candidates else None


class Smoothed:
    """The mean of the last SMOOTHING seconds."""

    def __init__(self) -> None:
        self._times: deque[float] = deque()
        self._values: deque[float] = deque()

    def add(self, value: float | None, now: float) -> float | None:
        while self._times and not 0 <= now - self._times[0] < SMOOTHING:
            self._times.popleft()
            self._values.popleft()
        if value is None:
            return None
        self._times.append(now)
        self._values.append(value)
        return sum(self._values) / len(self._values)


@dataclass(slots=True)
class PodHistory:
    """What is remembered between samples about one pod on one device."""

    peak: Peak  # MiB
    first_used_at: float | None = None
    idle_since: float | None = None
    utilization: dict[str, Smoothed] = field(default_factory=dict)  # by container
    limit: Limit | None = None
    limit_inputs: object = None  # what `limit` was worked out from
    limits: dict[str, int | None] = field(default_factory=dict)  # the driver's, in bytes, by container
