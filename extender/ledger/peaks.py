"""Each workload's highest GPU memory use, which is the estimate for its pods that have no size."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from extender.ledger.pod import PodInfo

NodePeaks = dict[tuple[str, str], int]  # MiB, by workload and GPU model


class WorkloadPeaks:
    def __init__(self, on_change: Callable[[str], object]) -> None:
        self._on_change = on_change  # told the workload
        self._on_node: dict[str, NodePeaks] = {}
        self._pods: dict[str, set[tuple[str, str]]] = defaultdict(set)  # by workload: pod keys and nodes
        self._peaks: dict[str, tuple[tuple[str, int], ...]] = {}  # by workload

    def of(self, workload: str) -> tuple[tuple[str, int], ...]:
        """Return the workload's peak MiB on each GPU model where one is known."""
        return self._peaks.get(workload, ())

    def add(self, pod: PodInfo) -> None:
        if pod.alike:
            self._pods[pod.alike].add((pod.key, pod.node))

    def remove(self, pod: PodInfo) -> None:
        if pod.alike:
            self._pods[pod.alike].remove((pod.key, pod.node))
            if not self._pods[pod.alike]:
                del self._pods[pod.alike]

    def update(self, by_node: Mapping[str, NodePeaks]) -> set[str]:
        """Take in these nodes' peaks, and return the nodes that have a pod whose estimate changed."""
        workloads: set[str] = set()
        for node, peaks in by_node.items():
            before = self._on_node.pop(node, {})
            workloads.update(workload for (workload, _), _ in peaks.items() ^ before.items())
            if peaks:
                self._on_node[node] = peaks

        affected: set[str] = set()
        for workload in workloads:
            nodes = {node for _, node in self._pods.get(workload, ())}
            highest = self._highest(workload, nodes)
            if highest != self._peaks.pop(workload, ()):
                affected |= nodes
                self._on_change(workload)
            if highest:
                self._peaks[workload] = highest
        return affected

    def _highest(self, workload: str, nodes: set[str]) -> tuple[tuple[str, int], ...]:
        by_model: dict[str, int] = {}
        for node in nodes:
            for (owner, model), peak in self._on_node.get(node, {}).items():
                if owner == workload:
                    by_model[model] = max(by_model.get(model, 0), peak)
        return tuple(sorted(by_model.items()))
