"""Which borrowers must give way now. Pure. Those that go for a waiting pod are chosen in `room/goals.py`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.state import Card
from extender.ledger.tally import in_use, tally_node
from extender.ledger.usage import Usage
from extender.ledger.what_if import NO_CHANGE
from extender.queue.room.over_size import excess_mib


class Reclaimed(NamedTuple):
    pod: PodInfo
    why: str  # a clause
    card: Card | None = None
    owners: tuple[PodInfo, ...] = ()  # the lenders that get the memory back


def on_card(card: Card) -> list[Reclaimed]:
    """Return the borrowers that have outgrown their size, and the youngest that the card has no room for."""
    borrowers = [charge for charge in card.charges if charge.borrows]
    staying = [charge for charge in borrowers if not charge.pod.leaving]
    grown = [charge for charge in staying if excess_mib(charge, card)]
    gone = sum(charge.mib for charge in borrowers if charge in grown or charge.pod.leaving)
    owners = tuple(charge.pod for charge in card.charges if charge.pod.request.policy.lend)
    rest = [(charge.pod, charge.mib) for charge in staying if charge not in grown]
    return [
        *(
            Reclaimed(charge.pod, f"it uses {charge.used_mib} MiB, which is more than its size", card)
            for charge in grown
        ),
        *(
            Reclaimed(pod, "the memory that it had borrowed is needed", card, owners)
            for pod in youngest(rest, -card.free_to_borrow - gone)
        ),
    ]


def over_budget(
    ledger: Ledger, namespace: str, borrowers: Iterable[tuple[PodInfo, Usage]]
) -> Iterator[Reclaimed]:
    """Yield those of a namespace's borrowers that its ordinary pods have pushed over a budget."""
    budgets, pods = ledger.budgets.of(namespace), list(borrowers)
    tally = ledger.quota_tally(namespace, NO_CHANGE.without(pod.key for pod, _ in pods if pod.leaving))
    for budget in budgets:
        counted = [
            (pod, amount)
            for pod, usage in pods
            if not pod.leaving
            if (
                amount := in_use(
                    tally_node(ledger.states[pod.node], [(pod, usage)])[namespace], budget, budgets
                )
            )
        ]
        for pod in youngest(counted, in_use(tally, budget, budgets) - budget.hard):
            yield Reclaimed(pod, f"its namespace is over {budget.key} of ResourceQuota {budget.quota}")


def to_hurry(cards: Iterable[Card], pending: Iterable[PodInfo]) -> list[PodInfo]:
    """Return the borrowers that others have deleted, if their own grace period may keep a pod from memory."""
    leaving = [(c.pod, card) for card in cards for c in card.charges if c.borrows and c.pod.leaving]
    is_wanted = bool(leaving) and any(pod.unschedulable and not pod.request.borrows for pod in pending)
    return [pod for pod, card in leaving if is_wanted or card.free_to_borrow < 0]


def is_shortfall(card: Card) -> bool:
    """Return whether a card's owners already use memory that borrowers still have."""
    wanted = sum(charge.mib if charge.borrows else charge.used_mib or 0 for charge in card.charges)
    return card.borrowed > 0 and wanted + card.stray > (card.memory or 0)


def youngest(amounts: Sequence[tuple[PodInfo, int]], short: int) -> list[PodInfo]:
    """Return the youngest pods whose amounts add up to `short`, less any that an older one makes needless."""
    chosen = []
    for pod, amount in sorted(amounts, key=lambda each: (-(each[0].started or 0), each[0].name)):
        if short > 0:
            chosen.append((pod, amount))
            short -= amount
    needed = []
    for pod, amount in reversed(chosen):
        if short + amount <= 0:
            short += amount
        else:
            needed.append(pod)
    return needed
