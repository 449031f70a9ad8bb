"""Which waiting pods their namespace's budget lets be retried. No I/O.

A budget comes free when a pod ends on any node, or when the quota is raised, and so without a change to the
nodes that have room for the pod.
"""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from cluster.quota import Scopes
from extender.ledger.expected import Why
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.engine import Engine
from extender.placement.rules.limits import Shape
from extender.placement.rules.quota import QuotaCheck

_Left = dict[tuple[str, str], int]  # `QuotaCheck.left`
_Kind = tuple[str, Scopes, Shape]  # pods of one kind need the more of the same budgets, the larger they are


class Turn(Enum):
    HELD = auto()  # it is over a budget on every node, or other pods have been promised what is left
    RELEASED = auto()  # a budget has more left than before, and some node has room for it
    UNCHANGED = auto()


@dataclass(slots=True)
class QuotaMemo:
    """What one waiting pod's budgets had left when they were last looked at."""

    left: _Left = field(default_factory=dict)
    held: bool = False

    @classmethod
    def of(cls, ledger: Ledger, pod: PodInfo) -> "QuotaMemo":
        return cls(QuotaCheck(ledger, pod).left)


class QuotaRound:
    """One pass over the waiting pods, in the order in which they should be served."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._ledger = engine, engine.ledger
        self._too_large: dict[tuple[Shape, frozenset[str]], float] = {}  # for every one of those nodes
        self._promised = Counter(entry.pod.namespace for entry in self._ledger.expected.of(Why.RETRIED))
        self._answers: dict[tuple[_Kind, float], tuple[_Left, float]] = {}  # by kind and size
        self._smallest_held: dict[_Kind, float] = {}

    def standing(self, namespace: str) -> Hashable:
        """Return a value that changes with whatever could change the turns of a namespace's pods."""
        tally = frozenset(self._ledger.quota_tally(namespace).items())
        return self._ledger.budgets.of(namespace), tally, self._promised[namespace], self._layouts

    @cached_property
    def _layouts(self) -> frozenset[str]:
        return frozenset(self._ledger.tallies.layouts.values())

    def turn(self, pod: PodInfo, shape: Shape, size: float, nodes: frozenset[str], memo: QuotaMemo) -> Turn:
        """Return what to do in this round with a pod that these nodes refused, and update its memo."""
        if not (memo.left or memo.held) and pod.namespace not in self._ledger.budgets.by_namespace:
            return Turn.UNCHANGED
        kind = pod.namespace, pod.scopes, shape
        smallest_held = self._smallest_held.get(kind, math.inf)
        if memo.held and size >= smallest_held:
            return Turn.HELD
        if (key := (kind, size)) not in self._answers:
            check = QuotaCheck(self._ledger, pod)
            self._answers[key] = check.left, check.pods_allowed()
        left, allowed = self._answers[key]
        eased = memo.held or any(left.get(name, math.inf) > before for name, before in memo.left.items())
        memo.left = left
        memo.held = not allowed or (eased and self._promised[pod.namespace] >= allowed)
        if memo.held:
            self._smallest_held[kind] = min(size, smallest_held)
            return Turn.HELD
        if not (eased and self._has_room(shape, size, nodes)):
            return Turn.UNCHANGED  # with no room it is promised nothing, so the pods behind it needn't wait
        self._promised[pod.namespace] += 1
        return Turn.RELEASED

    def _has_room(self, shape: Shape, size: float, nodes: frozenset[str]) -> bool:
        if (key := (shape, nodes)) not in self._too_large:
            self._too_large[key] = max((self._engine.too_large(shape, node) for node in nodes), default=0)
        return size < self._too_large[key]
