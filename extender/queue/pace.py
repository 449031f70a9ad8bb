"""Limits how often pods are evicted, so that a wrong setting does little harm and nothing loops."""

from collections import deque

from cluster.settings import Settings
from extender.ledger.pod import PodInfo
from extender.queue.room.plan import Plan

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

    def allows(self, evictions: int) -> bool:
        return len(self._times) + evictions <= self._rules.max_per_minute

    def was_served(self, pod: PodInfo) -> bool:
        return pod.uid in self._served

    def is_cooling_down(self, pod: PodInfo) -> bool:
        """Return whether a pod may be the replacement of one that was evicted a short while ago."""
        since = self._controllers.get(pod.traits.controller)
        return since is not None and (pod.started or 0) >= int(since)  # a pod's times are in whole seconds

    def note_eviction(self, plan: Plan, victim: PodInfo, now: float) -> None:
        self._times.append(now)
        self.evicted[victim.uid] = now
        if victim.traits.controller:
            self._controllers[victim.traits.controller] = now
        if plan.pod:
            self._served[plan.pod.uid] = now
