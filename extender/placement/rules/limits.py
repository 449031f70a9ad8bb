"""What a node offers to every pod of one shape, as limits on the pod's size.

The node rules never see a pod's size. They get its `Shape`, and say from which size on they refuse it. So one
answer serves pods of all sizes, and a cache of answers can't disagree with the rules.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from cluster.policy import Policy
from cluster.request import GpuRequest
from extender.ledger.pod import PodRequest
from extender.ledger.state import Card
from extender.placement.reasons import Reason


def size_of(request: PodRequest) -> float:
    """Return a pod's size in its shape's unit: MiB, a fraction of a card, or 0 if it has none."""
    return request.policy.memory or float(request.policy.fraction or 0)


@dataclass(frozen=True, slots=True)
class Shape:
    """A pod's request, without its size and without what matters only to the score."""

    unsized: PodRequest
    unit: Literal["MiB", "fraction"] | None  # of its size; None if it has none

    @staticmethod
    def of(request: PodRequest) -> "Shape":
        return _shape(request.gpus, request.policy, request.malformed, request.peaks, request.last_resort)

    @property
    def gpus(self) -> GpuRequest:
        return self.unsized.gpus

    @property
    def policy(self) -> Policy:
        return self.unsized.policy

    def larger_than(self, mib: int, card: Card) -> float:
        """Return the smallest size, in this shape's unit, that takes more than `mib` MiB of a card."""
        if card.memory is None:
            return math.inf
        return (mib + 1) / card.memory if self.unit == "fraction" else mib + 1


@lru_cache(maxsize=4096)
def _shape(
    gpus: GpuRequest, policy: Policy, malformed: bool, peaks: tuple[tuple[str, int], ...], last_resort: bool
) -> Shape:
    filters = Policy(
        models=policy.models,
        exclude_models=policy.exclude_models,
        sharing=policy.sharing,
        ignore=policy.ignore,
        borrow=policy.borrow,
        start_alone=policy.start_alone and 1,
    )
    if not policy.sized:
        return Shape(
            PodRequest(gpus, filters, malformed=malformed, peaks=peaks, last_resort=last_resort), None
        )
    return Shape(PodRequest(gpus, filters, malformed=malformed), "fraction" if policy.fraction else "MiB")


class Limit(NamedTuple):
    """Refuses every pod whose size is `too_large` or more. By default that is every pod."""

    reason: Reason
    too_large: float = -math.inf


class Limits(NamedTuple):
    """Several limits. The first that a pod breaks gives the reason."""

    in_order: tuple[Limit, ...]
    too_large: float  # the smallest size that any of them refuses

    @staticmethod
    def of(limits: Iterable[Limit]) -> "Limits":
        binding, smallest = [], math.inf
        for limit in limits:
            if limit.too_large < smallest:  # else an earlier one refuses all that this one does
                binding.append(limit)
                smallest = limit.too_large
        return Limits(tuple(binding), smallest)

    def refusal(self, size: float) -> Reason | None:
        for reason, too_large in self.in_order:
            if size >= too_large:
                return reason
        return None


class CardFit(NamedTuple):
    card: Card
    mib: int  # the largest size that fits; for a pod with no size, what is left after its expected use
    most_spare: float = math.inf  # MiB that stay free however small the pod is, if other pods are on the way

    def spare(self, request: PodRequest) -> int:
        """Return the least MiB that stay free on the card if it gets this pod."""
        return int(min(self.mib - (request.policy.size_on(self.card.memory or 0) or 0), self.most_spare))


@dataclass(frozen=True, slots=True)
class Option:
    """One way to place a pod on a node. The pod fits every one of `cards`, and chance picks among them."""

    cards: tuple[Card, ...] = ()
    spare: int = 0  # the least MiB that it could leave free on one of them
    distinct: bool = True  # each container's replicas are sure to be different cards
    holder: str = ""  # for a pinned pod, the holder whose card it shares; "" for a new one, or for none
    resource: str = ""  # for a pinned pod, the card's. All of a pod's cards must have the same.

    @property
    def needs_holder(self) -> bool:
        """Return whether a pod that is pinned here needs a holder pod."""
        return not all(card.shared for card in self.cards)


# Only a pinned pod can have more than one option. Each is one card, and it takes as many as it wants cards.
Verdict = Reason | tuple[Option, ...]


class Place(NamedTuple):
    """An `Option` for every pod of the shape that is smaller than `too_large`."""

    cards: tuple[CardFit, ...] = ()
    distinct: bool = True
    holder: str = ""
    too_large: float = math.inf
    resource: str = ""

    def option(self, request: PodRequest) -> Option:
        spare = min((room.spare(request) for room in self.cards), default=0)
        return Option(
            tuple(room.card for room in self.cards), spare, self.distinct, self.holder, self.resource
        )


class Fit(NamedTuple):
    limits: Limits
    places: tuple[Place, ...] = ()

    def verdict(self, request: PodRequest) -> Verdict:
        size = size_of(request)
        return self.limits.refusal(size) or tuple(
            place.option(request) for place in self.places if size < place.too_large
        )
