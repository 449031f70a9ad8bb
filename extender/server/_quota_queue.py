"""Which waiting pods their namespace's budget lets be retried. No I/O.

A budget comes free when a pod ends on any node, or when the quota is raised, and so without a change to the
nodes that have room for the pod.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from cluster._quota import Scopes
from extender.fit._quota import QuotaCheck
from extender.ledger._expected import Why
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodInfo, PodRequest

_Left = dict[tuple[str, str], int]  # `QuotaCheck.left`


class Turn(Enum):
    HELD = auto()  # it is over a budget on every node, or other pods have been promised what is left
    RELEASED = auto()  # a budget has more left than before, so any node may now take it
    UNCHANGED = auto()


@dataclass(slots=True)
class QuotaMemo:
    """What one waiting pod's budgets had left when they were last looked at."""

    left: _Left = field(default_factory=dict)
    held: bool = False

    @classmethod
    def of(cls, ledger: Ledger, pod: PodInfo, now: float) -> "QuotaMemo":
        return cls(QuotaCheck(ledger, pod, now).left)


class QuotaRound:
    """One pass over the waiting pods, in the order in which they should be served."""

    def __init__(self, ledger: Ledger, now: float) -> None:
        self._ledger, self._now = ledger, now
        self._promised = Counter(entry.pod.namespace for entry in ledger.expected.of(Why.RETRIED))
        self._answers: dict[tuple[str, Scopes, PodRequest], tuple[_Left, float]] = {}

    def turn(self, pod: PodInfo, request: PodRequest, memo: QuotaMemo) -> Turn:
        """Return what to do with a pod in this round, and update its memo."""
        if not memo.left and pod.namespace not in self._ledger.budgets.by_namespace:
            return Turn.UNCHANGED
        if (key := (pod.namespace, pod.scopes, request)) not in self._answers:
            check = QuotaCheck(self._ledger, pod, self._now)
            self._answers[key] = check.left, check.pods_allowed()
        left, allowed = self._answers[key]
        eased = memo.held or any(left.get(name, math.inf) > before for name, before in memo.left.items())
        memo.left = left
        memo.held = not allowed or (eased and self._promised[pod.namespace] >= allowed)
        if memo.held:
            return Turn.HELD
        self._promised[pod.namespace] += eased
        return Turn.RELEASED if eased else Turn.UNCHANGED
