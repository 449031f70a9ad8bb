"""Remembers the node rules' limits, by pod shape and node, until the node changes. It holds no rule."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodRequest
from extender.placement.reasons import Reason
from extender.placement.rules.limits import Limit, Limits, Shape, size_of
from extender.placement.rules.node_rules import fit_on

_MOST_ENTRIES = 300_000
_MOST_SHAPES = 256
_REFILLED_SHAPES = 4
_UNKNOWN_NODE = Limits.of([Limit(Reason.UNKNOWN_NODE)])


class _LimitsByNode(dict[str, Limits]):
    def __init__(self, ledger: Ledger, shape: Shape) -> None:
        self.refills_left = 0
        self._ledger, self._shape = ledger, shape

    def __missing__(self, node: str) -> Limits:
        if not self._ledger.has_host(node):
            return _UNKNOWN_NODE
        self[node] = limits = fit_on(self._ledger.states[node], self._shape, self._ledger.settings).limits
        return limits


class FitCache:
    """Answers for the node rules alone. `Check` gives the whole answer."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._by_shape: dict[Shape, _LimitsByNode] = {}  # the most recently used comes last
        ledger.observers.append(self._forget)

    def refusals(self, request: PodRequest, nodes: Sequence[str]) -> dict[str, Reason]:
        """Return the reason for each of the nodes that the request doesn't fit."""
        limits, size = self._limits(Shape.of(request)), size_of(request)
        limits.refills_left = max(limits.refills_left, len(nodes))
        return {
            node: reason
            for node in nodes
            if size >= (own := limits[node]).too_large and (reason := own.refusal(size)) is not None
        }

    def fitting(self, request: PodRequest, nodes: Iterable[str]) -> Iterator[str]:
        """Yield the nodes that the request fits, taking no more of `nodes` than the caller consumes."""
        limits, size = self._limits(Shape.of(request)), size_of(request)
        return (node for node in nodes if size < limits[node].too_large)

    def too_large(self, shape: Shape, node: str) -> float:
        """Return the smallest size that a node refuses for pods of a shape."""
        return self._limits(shape)[node].too_large

    def refill(self, nodes: Collection[str]) -> None:
        """Run the rules on these changed nodes for the latest shapes, so that the next call needn't.

        A shape gets as many runs as `refusals` was given nodes for it, so the work ends when its pods do.
        """
        for limits in islice(reversed(self._by_shape.values()), _REFILLED_SHAPES):
            for node in islice(nodes, limits.refills_left):
                limits.refills_left -= 1
                limits[node]

    def _forget(self, node: str) -> None:
        for limits in self._by_shape.values():
            limits.pop(node, None)

    def _limits(self, shape: Shape) -> _LimitsByNode:
        self._ledger.refresh()
        limits = self._by_shape.pop(shape, None) or _LimitsByNode(self._ledger, shape)
        most = min(_MOST_SHAPES, max(_MOST_ENTRIES // (len(self._ledger.states) + 1), 2))
        while len(self._by_shape) >= most:
            del self._by_shape[next(iter(self._by_shape))]
        self._by_shape[shape] = limits
        return limits
