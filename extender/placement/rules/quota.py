"""The rule that keeps a namespace within its ResourceQuotas.

A memory budget is gpupack's alone. A limit on a count, such as requests.nvidia.com/gpu, is Kubernetes' own,
and is checked here only where pinned pods hide part of the count from it.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cluster import names
from cluster.policy import MEMORY
from cluster.quota import Budget, applying
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState
from extender.ledger.tally import counts_any, in_use, models_on, used
from extender.ledger.usage import most_reserved
from extender.ledger.what_if import NO_CHANGE, WhatIf
from extender.placement.reasons import Reason
from extender.placement.rules.nominees import nominated_ahead_of, nominees
from extender.placement.rules.question import NodeTest, Question


class _Needs(NamedTuple):
    """What a pod would count on one node."""

    amounts: dict[str, int]  # by resource. It lacks gpupack.io/memory if a card's memory is unknown
    models: str | None  # as in `Counted`; None if the node is unknown

    def of(self, budget: Budget) -> int:
        counts = not budget.model if self.models is None else counts_any(budget, self.models)
        return self.amounts.get(MEMORY if budget.is_memory else budget.resource, 0) if counts else 0


@dataclass(frozen=True, slots=True)
class Shortfall:
    """A budget that has too little left for a pod."""

    budget: Budget
    used: int
    needed: int

    @property
    def permanent(self) -> bool:
        """Return whether the pod would be over the budget even if it were alone."""
        return self.needed > self.budget.hard

    def describe(self) -> str:
        """Return the figures, as a clause. They are of the pod's own namespace alone."""
        budget = self.budget
        if self.permanent:
            return budget.never_allows(self.needed)
        return (
            f"it needs {budget.format(self.needed)} of {budget.key}, and other pods have "
            f"{budget.format(self.used)} of the {budget.format(budget.hard)} in ResourceQuota {budget.quota}"
        )


class QuotaCheck:
    """One pod against the budgets that cover it. It is falsy if there are none.

    The `promised` pods, each with a node, count as if they were reserved there.
    """

    def __init__(
        self,
        ledger: Ledger,
        pod: PodInfo,
        what_if: WhatIf = NO_CHANGE,
        promised: Iterable[tuple[PodInfo, str]] = (),
    ) -> None:
        self._ledger, self._pod = ledger, pod
        self._used = list(_use_of_budgets(ledger, pod, what_if))
        self._reasons: dict[str, Reason | None] = {}  # by layout
        for other, node in promised if self._used else ():
            needs = self._needs_on(ledger.states[node], other)
            self._used = [
                (budget, amount + needs.of(budget) * budget.covers(other.scopes))
                for budget, amount in self._used
            ]

    def __bool__(self) -> bool:
        return bool(self._used)

    @property
    def left(self) -> dict[tuple[str, str], int]:
        """Return the amount left, by the quota's name and key."""
        return {(budget.quota, budget.key): budget.hard - amount for budget, amount in self._used}

    def refusal(self, node: str) -> Reason | None:
        """Return why the pod may not go on a node that the ledger knows, or None."""
        if (layout := self._ledger.tallies.layouts[node]) not in self._reasons:
            needs = self._needs_on(self._ledger.states[node])
            if self._shortfall(needs):
                self._reasons[layout] = Reason.OVER_QUOTA
            else:
                self._reasons[layout] = None if self._can_count(needs) else Reason.QUOTA_UNCOUNTABLE
        return self._reasons[layout]

    def shortfall_on(self, node: str) -> Shortfall | None:
        return self._shortfall(self._needs_on(self._ledger.states[node]))

    def shortfalls_on(self, node: str) -> list[Shortfall]:
        """Return every budget that has too little left for the pod on a node."""
        return list(self._shortfalls(self._needs_on(self._ledger.states[node])))

    def shortfalls_anywhere(self) -> Iterator[Shortfall]:
        """Yield the shortfalls on each kind of node."""
        return (each for needs in self._possible_needs() for each in self._shortfalls(needs))

    def shortfall_everywhere(self) -> Shortfall | None:
        """Return the smallest shortfall, if there is one whatever card of the cluster the pod gets."""
        found = [self._shortfall(needs) for needs in self._possible_needs()] if self else []
        return min(filter(None, found), key=lambda each: each.needed) if found and all(found) else None

    def pods_allowed(self) -> float:
        """Return the most pods like this one that the budgets have room for."""

        def allowed(needs: _Needs) -> float:
            shares = ((b.hard - amount) // n for b, amount in self._used if (n := needs.of(b)))
            return max(min(shares, default=math.inf), 0)

        return max(map(allowed, self._possible_needs())) if self else math.inf

    def _shortfall(self, needs: _Needs) -> Shortfall | None:
        return max(self._shortfalls(needs), key=lambda each: each.permanent, default=None)

    def _shortfalls(self, needs: _Needs) -> Iterator[Shortfall]:
        return (
            Shortfall(budget, amount, needed)
            for budget, amount in self._used
            if (needed := needs.of(budget)) and amount + needed > budget.hard
        )

    def _can_count(self, needs: _Needs) -> bool:
        return MEMORY in needs.amounts or not any(budget.is_memory for budget, _ in self._used)

    def _possible_needs(self) -> list[_Needs]:
        """Return what the pod would count on each kind of node or, with none, the least on any card."""
        examples = {layout: node for node, layout in self._ledger.tallies.layouts.items()}
        found = (self._needs_on(self._ledger.states[node]) for node in examples.values())
        if known := [needs for needs in found if MEMORY in needs.amounts]:
            return known
        gpus, size = self._pod.request.gpus, self._pod.request.policy.memory
        counts = {wanted.resource: wanted.count for wanted in gpus.resources}
        counts |= {gpus.replaces: gpus.pinned_cards} if gpus.replaces else {}
        return [_Needs(counts | {MEMORY: (size or 1) * max(gpus.pinned_cards, 1)}, None)]

    def _needs_on(self, node: NodeState, other: PodInfo | None = None) -> _Needs:
        """Return the most that the pod, or another, could count once it is reserved on a node."""
        request = self._ledger.request_of(other or self._pod)
        gpus, pools = request.gpus, node.pools
        needs = {wanted.resource: wanted.count for wanted in gpus.resources}
        choices = [(count, pools[name].cards if name in pools else ()) for name, count in needs.items()]
        if gpus.pinned:
            usable = [name for name in pools if gpus.may_pin_to(name)]
            choices.append((gpus.pinned_cards, tuple(node.cards) if usable else ()))
            cards = (name for name in usable if not name.startswith(names.MIG_PREFIX))
            needs |= {name: needs.get(name, 0) + gpus.pinned_cards for name in cards}
        if all(cards and all(card.memory for card in cards) for _, cards in choices):
            needs[MEMORY] = sum(most_reserved(request, count, cards) for count, cards in choices)
        return _Needs(needs, models_on(node))


def stays_within_quota(question: Question) -> NodeTest | None:
    check = QuotaCheck(question.ledger, question.pod, question.what_if)
    return check.refusal if check else None


def promised_places(
    ledger: Ledger, pod: PodInfo, just_nominated: Iterable[PodInfo] = ()
) -> Iterator[tuple[PodInfo, str]]:
    """Yield the other pods of a pod's namespace for which pods are being evicted, each with its node.

    They count against no budget until they are bound. Without this, each of a long queue would evict pods
    for the same last share of the budget.
    """
    ahead = nominated_ahead_of(pod, [*nominees(ledger), *just_nominated])
    places = {other.uid: (other, node) for node, others in ahead.items() for other in others}
    rooms = ledger.kept.rooms.items()
    places |= {uid: (ledger.pending[uid], room.node) for uid, room in rooms if room.eviction}
    for other, node in places.values():
        is_rival = other.namespace == pod.namespace and other.uid != pod.uid
        if is_rival and node in ledger.states and not ledger.reserved_on(other.key):
            yield other, node


def _use_of_budgets(ledger: Ledger, pod: PodInfo, what_if: WhatIf) -> Iterator[tuple[Budget, int]]:
    """Yield each budget that gpupack must hold the pod to, with the amount that is in use."""
    every, borrows = ledger.budgets.of(pod.namespace), pod.request.borrows
    if not (every and pod.request.gpus) or pod.is_holder:
        return
    tally = ledger.quota_tally(pod.namespace, what_if)
    for budget in applying(every, pod.scopes, borrows=borrows):
        if (
            budget.is_memory
            or pod.request.gpus.pinned
            or used(tally, budget, borrowed=False, resource=names.PLUGIN_GPU)
        ):
            # Borrowers give way to an ordinary pod here too: see `queue/reclaim.py`.
            yield budget, in_use(tally, budget, every) if borrows else used(tally, budget, borrowed=False)
