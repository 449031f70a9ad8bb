"""The pods that have come lately, which are the best guess at those to come."""

from collections import Counter, OrderedDict

from extender.ledger._pod import PodInfo, PodRequest

WINDOW = 4096
_MOST_SHAPES = 512  # bounds the work of pricing them


class Mix:
    def __init__(self) -> None:
        self.news = 0  # the pods seen since the last `summary`
        self._recent: OrderedDict[str, PodRequest] = (
            OrderedDict()
        )  # by key, so that a pod's retries count once
        self._counts: Counter[PodRequest] = Counter()

    def __len__(self) -> int:
        return len(self._recent)

    def see(self, pod: PodInfo) -> None:
        request = pod.request
        if not request.gpus or request.malformed or pod.is_holder or pod.key in self._recent:
            return
        self.news += 1
        self._recent[pod.key] = request
        self._counts[request] += 1
        if len(self._recent) > WINDOW:
            _, oldest = self._recent.popitem(last=False)
            self._counts[oldest] -= 1
            if not self._counts[oldest]:
                del self._counts[oldest]

    def summary(self) -> list[tuple[PodRequest, int]]:
        """The commonest asks, with how many pods made each."""
        self.news = 0
        return self._counts.most_common(_MOST_SHAPES)
