"""Counts the requests of recent GPU pods, as a forecast of the pods to come."""

from collections import Counter, OrderedDict

from extender.ledger.pod import PodInfo, PodRequest

WINDOW = 4096  # the number of pods that are remembered
_MAX_DISTINCT_REQUESTS = 512  # bounds the work of learning weights from them


class RecentRequests:
    def __init__(self) -> None:
        self.new_pods = 0  # recorded since the last `summary`
        self._by_pod: OrderedDict[str, PodRequest] = OrderedDict()  # so that a pod's retries count once
        self._counts: Counter[PodRequest] = Counter()

    def __len__(self) -> int:
        return len(self._by_pod)

    def record(self, pod: PodInfo) -> None:
        """Count a GPU pod's request, and forget the oldest one beyond `WINDOW`."""
        request = pod.request
        if not request.gpus or request.malformed or pod.is_holder or pod.key in self._by_pod:
            return
        self.new_pods += 1
        self._by_pod[pod.key] = request
        self._counts[request] += 1
        if len(self._by_pod) > WINDOW:
            _, oldest = self._by_pod.popitem(last=False)
            self._counts[oldest] -= 1
            if not self._counts[oldest]:
                del self._counts[oldest]

    def summary(self) -> list[tuple[PodRequest, int]]:
        """Return the commonest requests, each with its number of pods, and reset `new_pods`."""
        self.new_pods = 0
        return self._counts.most_common(_MAX_DISTINCT_REQUESTS)
