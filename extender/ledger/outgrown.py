"""Raises the size of the pods that replace one that was evicted as over its size.

Packed by its own size, such a pod would take another neighbour's memory at once. It waits for what its
predecessor really used, and bind stores that figure on it, in `gpupack.io/raised-size`.
"""

import math

from cluster.objects import CLOCK_SKEW_SECONDS
from extender.ledger.pod import PodInfo

_KEPT_SECONDS = 24 * 3600  # a waiting replacement gets the annotation long before


class Outgrown:
    def __init__(self, seconds: float) -> None:
        """Pods count as replacements if they are created within `seconds` of the eviction."""
        self._seconds = seconds
        self.peaks: dict[str, tuple[int, float]] = {}  # by `key_of`: MiB, and the time of the eviction

    @staticmethod
    def key_of(pod: PodInfo) -> str:
        """Return what a pod and its replacements share: the controller, and the size as it is written."""
        declared = pod.declared
        return pod.traits.controller and f"{pod.traits.controller} {declared.memory or declared.fraction}"

    def note(self, key: str, mib: int, at: float) -> None:
        """Remember the MiB that a pod used when it was evicted."""
        self.peaks = {each: entry for each, entry in self.peaks.items() if at < entry[1] + _KEPT_SECONDS}
        if key:
            self.peaks[key] = mib, at

    def raised(self, pod: PodInfo) -> PodInfo:
        """Return a waiting pod with the size that it is to have."""
        if not self.peaks or pod.node or pod.unraised:
            return pod
        mib, at = self.peaks.get(self.key_of(pod), (0, -math.inf))
        return (
            pod.raised_to(mib) if at - CLOCK_SKEW_SECONDS <= (pod.started or 0) <= at + self._seconds else pod
        )
