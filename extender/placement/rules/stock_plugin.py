"""Which cards the device plugin might choose. Pure.

It hands out replicas one at a time, from the card with the fewest in use (`distributed`) or the most
(`packed`), and breaks ties at random. A plugin with no preference leaves the kubelet to take `any`. Pods that
are bound but unreported may reach the kubelet in any order, so what follows bounds how many of their replicas
a card can get, and never says whose.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from cluster.hardware import AllocationPolicy
from extender.ledger.state import Card


class _Counts(NamedTuple):
    """All that the plugin's choice depends on. Across a cluster, the same few come up again and again."""

    fewest_in_use: int
    most_in_use: int
    replicas: int


def max_replicas_per_card(
    cards: Sequence[Card], rule: AllocationPolicy, wanted: int, uncertain: int
) -> list[int]:
    """Return, for each card, the most that it can get of the next `wanted` replicas.

    `uncertain` more replicas may be in use already, on whichever cards would be the worst for the answer.
    """
    counts = [(c.fewest_in_use, c.most_in_use, c.replicas) if c.offered else None for c in cards]
    return list(_max_replicas(tuple(counts), rule, wanted, uncertain))


@lru_cache(maxsize=4096)
def _max_replicas(
    counts: tuple[tuple[int, int, int] | None, ...], rule: AllocationPolicy, wanted: int, uncertain: int
) -> tuple[int, ...]:
    most = {"distributed": _distributed, "packed": _packed, "any": _any}[rule]
    cards = [each and _Counts(*each) for each in counts]
    got = {
        card: most(card, [other for other in cards if other and other is not card], wanted, uncertain)
        for card in set(cards)
        if card
    }
    return tuple(got[card] if card else 0 for card in cards)


def _distributed(card: _Counts, others: list[_Counts], wanted: int, uncertain: int) -> int:
    """Return the most for one card, which is picked once every other has as many in use, or is full."""
    got = 0
    while got < wanted and (level := card.fewest_in_use + got) < card.replicas:
        ahead = sum(max(min(level, other.replicas) - other.most_in_use, 0) for other in others)
        if ahead - uncertain >= wanted - got:
            break
        got += 1
    return got


def _packed(card: _Counts, others: list[_Counts], wanted: int, uncertain: int) -> int:
    """Return the most for one card, which is picked once every fuller one is full, until it is full too."""
    level = card.most_in_use + uncertain
    ahead = sum(max(other.replicas - other.most_in_use, 0) for other in others if other.fewest_in_use > level)
    return max(min(wanted - max(ahead - uncertain, 0), card.replicas - card.fewest_in_use), 0)


def _any(card: _Counts, others: list[_Counts], wanted: int, uncertain: int) -> int:
    """Return the most for one card, which may be picked for as long as it has a replica free."""
    return max(min(wanted, card.replicas - card.fewest_in_use), 0)
