"""How NVIDIA's device plugin (v0.20) picks cards, as pure functions.

`in_use` gives, for each card or MIG slice of one resource, how many of its `replicas` are not on
offer: allocated or unhealthy. Memory and load play no part. `any` stands for a plugin with no preference,
such as GKE's, where the kubelet takes any free ID.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from random import Random
from typing import Literal, TypeVar

Card = TypeVar("Card", bound=Hashable)
AllocationPolicy = Literal["distributed", "packed", "any"]


def candidates(
    in_use: Mapping[Card, int], replicas: int, policy: AllocationPolicy = "distributed"
) -> list[Card]:
    """Return the cards that the next replica might come from."""
    offered = {card: used for card, used in in_use.items() if used < replicas}
    if policy == "any":
        return list(offered)
    best = (max if policy == "packed" else min)(offered.values(), default=0)
    return [card for card, used in offered.items() if used == best]


def choose(
    in_use: Mapping[Card, int], replicas: int, count: int, policy: AllocationPolicy, rng: Random
) -> list[Card] | None:
    """Return the card of each of `count` replicas, or None if there aren't that many free."""
    chosen: list[Card] = []
    taken: Counter[Card] = Counter()
    for _ in range(count):
        now_in_use = {card: used + taken[card] for card, used in in_use.items()}
        tied = candidates(now_in_use, replicas, policy)
        if not tied:
            return None
        if policy == "any":
            chosen += rng.choices(tied, [replicas - now_in_use[card] for card in tied])
        else:  # a tie goes first to the cards that this request has had least of, then to chance
            least = min(taken[card] for card in tied)
            chosen.append(rng.choice([card for card in tied if taken[card] == least]))
        taken[chosen[-1]] += 1
    return chosen
