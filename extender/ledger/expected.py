"""The pods that are on their way to a node, and are neither reserved nor bound there yet."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto

from extender.ledger.pod import PodInfo

BIND_SECONDS = 5.0  # how long a bind may take to follow the scheduler's choice of a node


class Why(Enum):
    """Why a pod is expected on a node."""

    CHOSEN = auto()  # the scheduler has picked the node, and moves on to the next pod before it binds
    RETRIED = auto()  # room appeared on the node, and we have sent the pod back to the scheduler
    NOMINATED = auto()  # it has preempted pods there, and waits for them to end


_LIFETIME_SECONDS = {Why.CHOSEN: BIND_SECONDS, Why.RETRIED: 3.0}  # other entries last until they are removed


@dataclass(frozen=True, slots=True)
class Expected:
    pod: PodInfo
    node: str
    why: Why
    since: float


class ExpectedPods:
    """A pod has at most one entry for each `Why`."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.observers: list[Callable[[Expected], object]] = []  # told of each entry that comes or goes
        self._entries: dict[Why, dict[str, Expected]] = {why: {} for why in Why}  # by pod key, oldest first

    def of(self, why: Why) -> Collection[Expected]:
        self.expire()
        return self._entries[why].values()

    def add(self, pod: PodInfo, node: str, why: Why) -> None:
        self.remove(pod.key, why)
        self._entries[why][pod.key] = entry = Expected(pod, node, why, self._now())
        self._notify(entry)

    def remove(self, key: str, why: Why | None = None) -> None:
        """Remove a pod's entry for one reason or, by default, for all."""
        for entries in self._entries.values() if why is None else (self._entries[why],):
            if (entry := entries.pop(key, None)) is not None:
                self._notify(entry)

    def expire(self) -> None:
        for why, seconds in _LIFETIME_SECONDS.items():
            entries = self._entries[why]
            while entries and self._now() > (oldest := next(iter(entries.values()))).since + seconds:
                self.remove(oldest.pod.key, why)

    def _notify(self, entry: Expected) -> None:
        for observer in self.observers:
            observer(entry)
