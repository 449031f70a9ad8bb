"""Limits how often pods are evicted, so that a wrong setting does little harm and nothing loops."""

from collections import deque
from collections.abc import Iterable, Sequence

from cluster.objects import CLOCK_SKEW_SECONDS, Json
from cluster.settings import Settings
from extender.ledger.pod import PodInfo
from extender.queue.room.plan import Plan, ordinary

_WINDOW_SECONDS = 60
_WATCH_SECONDS = 60  # how far the watch may be behind an eviction
_SPARED_SECONDS = 15


class Pace:
    def __init__(self, settings: Settings) -> None:
        self._rules = settings.evictions
        self._times: deque[float] = deque()  # of the last minute's evictions
        # The time of each entry, by UID:
        self.evicted: dict[str, float] = {}
        self.spared: dict[str, float] = {}  # pods whose eviction was refused
        self._served: dict[str, float] = {}  # waiting pods that others were evicted for
        self._controllers: dict[str, float] = {}  # of evicted pods

    def expire(self, now: float) -> None:
        while self._times and self._times[0] <= now - _WINDOW_SECONDS:
            self._times.popleft()
        for entries, seconds in (
            (self.evicted, _WATCH_SECONDS),
            (self.spared, _SPARED_SECONDS),
            (self._served, self._rules.cool_down_seconds),
            (self._controllers, self._rules.cool_down_seconds),
        ):
            for uid in [uid for uid, since in entries.items() if now >= since + seconds]:
                del entries[uid]

    def allows(self, victims: Iterable[PodInfo]) -> bool:
        counted = len(ordinary(victims))
        return not counted or len(self._times) + counted <= self._rules.max_per_minute

    @property
    def is_exhausted(self) -> bool:
        return len(self._times) >= self._rules.max_per_minute

    def was_served(self, pod: PodInfo) -> bool:
        return pod.uid in self._served

    def is_cooling_down(self, pod: PodInfo) -> bool:
        """Return whether a pod may be the replacement of one that was evicted a short while ago."""
        since = self._controllers.get(pod.traits.controller)
        return since is not None and (pod.started or 0) >= since - CLOCK_SKEW_SECONDS

    def note_eviction(self, plan: Plan, victim: PodInfo, now: float) -> None:
        self.evicted[victim.uid] = now
        if victim.request.borrows:  # no limit may hold one on its card
            return
        self._times.append(now)
        if victim.traits.controller:
            self._controllers[victim.traits.controller] = now
        if plan.pod:
            self._served[plan.pod.uid] = now

    def memory(self, victims: Sequence[PodInfo], now: float) -> Json:
        """Return what the next leader must know, should these pods be evicted too."""
        controllers = self._controllers | {
            pod.traits.controller: now for pod in victims if pod.traits.controller
        }
        return {
            "times": [*self._times, *[now] * len(victims)],
            "served": self._served,
            "controllers": controllers,
        }

    def restore(self, memory: Json, now: float) -> None:
        """Take over from the last leader, whose clock may have been ahead of ours."""
        self._times = deque(min(time, now) for time in memory.get("times", ()))
        for entries, key in ((self._served, "served"), (self._controllers, "controllers")):
            entries.update({uid: min(time, now) for uid, time in memory.get(key, {}).items()})
