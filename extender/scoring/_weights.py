"""What free GPUs are worth to a given mix of pods. Pure, and too slow for a request: it runs beside them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from cluster import names
from cluster.policy import Policy
from cluster.request import GpuRequest
from extender.ledger._pod import PodRequest
from extender.scoring._features import PLENTY, WHOLE, Kind
from extender.scoring._gap_value import STEPS, Floats, gap_worth
from extender.scoring._table import Ints

# Weights are in cards. They were tuned together, on seeds 1 to 6 of the traces in docs/performance.md.
_SCARCITY = 0.4  # for a card that pods need because few others would do
_ROOM = 0.05  # for room that a multi-GPU pod could take now
_DRAINING = 0.2  # for being on the way to such room
_DRAINING_IN_CHURN = 1.3  # more, if pods leave as fast as they come

# A mix says little about a few pods or a few cards, where plain best fit does better.
_HALF_TRUSTED_AT = 32
_MOST_TRUST = 0.95  # the rest is best fit, which breaks the mix's ties
_MOST_PREMIUM = 4
_MOST_GANGS = 12
_APPETITES = 16
_LARGER = 1.5  # a card is large if it has this many times another's memory
_SLOT_USE = 0.8  # of the mean size

# Best fit: a gap's worth grows faster than its size, and an empty card is worth more again.
_SHARES = np.arange(WHOLE + 1) / WHOLE
BEST_FIT = np.where(_SHARES < 1, _SHARES * (0.7 + 0.2 * _SHARES), 1.0)


class Take(NamedTuple):
    """What a pod would take, by the number of the kind."""

    share: Ints  # thousandths of each card; 0 if it can't use that kind
    cards: Ints

    @classmethod
    def of(cls, gpus: GpuRequest, policy: Policy, kinds: Sequence[Kind]) -> "Take":
        each = np.array([_take(gpus, policy, kind) for kind in kinds], dtype=np.int64).reshape(-1, 2)
        return cls(each[:, 0], each[:, 1])


class Appetite(NamedTuple):
    """How much of its GPUs' worth a node can't feed, as a curve over what it has for each card's worth."""

    per_card: Floats
    unfed: Floats


class Gangs(NamedTuple):
    """The multi-GPU pods that matter most. Each field has a row for each of them."""

    cards: Ints
    cpu: Ints
    memory: Ints
    premium: Floats  # by kind: for each one that a node has room for


@dataclass(frozen=True, slots=True, eq=False)
class Prices:
    """Tables by the number of the kind. Their last row is for kinds that have appeared since."""

    trust: float
    worth: Floats  # by thousandths free
    weight: Floats  # of a card of this kind against others
    per_slot: Floats  # the most that one replica is likely to make use of
    draining: Floats  # by the number of empty cards
    gangs: Gangs
    cpu: Appetite
    memory: Appetite


@dataclass(frozen=True, slots=True)
class _Shape:
    request: PodRequest
    pods: int
    take: Take
    cards: float  # what one of them takes in all, on average over the cards that it can use
    max_replicas_per_card: float  # the part of its resource's cards that it can use


def price(
    mix: Sequence[tuple[PodRequest, int]], kinds: Sequence[Kind], supply: Sequence[int], turnover: float = 0
) -> Prices:
    """`mix` has the number of pods that made each ask, and `supply` the number of cards of each kind.

    `turnover`, from 0 to 1, is how many pods have left lately for each that came.
    """
    cards = np.array(supply, dtype=float)
    shapes = _shapes(mix, kinds, cards)
    evidence = min(sum(shape.pods for shape in shapes), cards.sum())
    trust = float(_MOST_TRUST * evidence**2 / (evidence**2 + _HALF_TRUSTED_AT**2))

    worth, per_slot = np.tile(BEST_FIT, (len(kinds) + 1, 1)), np.ones(len(kinds) + 1)
    for number, sizes in enumerate(_sizes(shapes, len(kinds))):
        if sizes and cards[number]:
            learned = gap_worth(tuple(sorted(sizes.items())))[np.arange(WHOLE + 1) * STEPS // WHOLE]
            worth[number] += trust * (learned - BEST_FIT)
            per_slot[number] = _per_slot(sizes, kinds[number], compress(kinds, supply))

    demand = np.array([shape.pods * shape.cards for shape in shapes])
    demand /= demand.sum()
    gangs = _gangs(shapes, demand, kinds, cards)
    return Prices(
        trust=trust,
        worth=worth,
        weight=np.append(_weights(shapes, demand, cards, trust), 1),
        per_slot=per_slot,
        draining=_draining(gangs, kinds) * (_DRAINING + _DRAINING_IN_CHURN * turnover),
        gangs=gangs,
        cpu=_appetite([min(shape.request.cpu, PLENTY) / shape.cards for shape in shapes], demand),
        memory=_appetite([min(shape.request.ram_mib, PLENTY) / shape.cards for shape in shapes], demand),
    )


def _resource(gpus: GpuRequest) -> tuple[str, int]:
    """A pod that asks for several resources is ranked by the one that it wants most of."""
    if gpus.pinned or not gpus.resources:
        return (names.GPU if gpus.pinned else ""), 1
    wanted = max(gpus.resources, key=lambda each: each.count)
    return wanted.resource, min(wanted.count, WHOLE)


def _take(gpus: GpuRequest, policy: Policy, kind: Kind) -> tuple[int, int]:
    resource, count = _resource(gpus)
    size = policy.size_on(kind.mib)
    if (
        resource != kind.resource
        or (gpus.pinned and kind.sharing != "none")
        or not (policy.allows_model(kind.model) and policy.allows_sharing(kind.sharing))
        or (size is not None and (not kind.mib or size > kind.mib))
    ):
        return 0, 0
    if kind.replicas == 1 and not (gpus.pinned and policy.sized):
        return WHOLE, count
    cards = min(count, kind.cards)
    share = WHOLE * count // cards // kind.replicas if size is None else WHOLE * size // kind.mib
    return min(max(share, 1), WHOLE), cards


def _shapes(mix: Sequence[tuple[PodRequest, int]], kinds: Sequence[Kind], cards: Floats) -> list[_Shape]:
    shapes, takes = [], dict[tuple[GpuRequest, Policy], Take]()
    for request, pods in mix:
        if (key := (request.gpus, request.policy)) not in takes:
            takes[key] = Take.of(*key, kinds)
        take, (resource, _) = takes[key], _resource(request.gpus)
        if (usable := cards * (take.share > 0)).any():
            mean = np.average(take.share, weights=usable) * take.cards.max() / WHOLE
            offered = cards @ [kind.resource == resource for kind in kinds]
            shapes.append(_Shape(request, pods, take, float(mean), float(usable.sum() / offered)))
    return shapes


def _sizes(shapes: Sequence[_Shape], kinds: int) -> list[Counter[int]]:
    """For each kind, how often each size in percent is asked of one of its cards."""
    sizes = [Counter[int]() for _ in range(kinds)]
    for shape in shapes:
        asked = shape.pods * int(shape.take.cards.max())
        for counts, share in zip(sizes, shape.take.share.tolist(), strict=True):
            if share:
                counts[-(-share * STEPS // WHOLE)] += asked
    return sizes


def _per_slot(sizes: Counter[int], kind: Kind, others: Iterable[Kind]) -> float:
    """A replica can wait for a large pod. But a large card's replicas tend to run out before its memory, so
    they all cost a little less than a usual pod. Then large pods come here, and small ones go to small cards.
    """
    shares, counts = np.array(list(sizes)) / STEPS, list(sizes.values())
    if any(other.resource == kind.resource and 0 < other.mib * _LARGER < kind.mib for other in others):
        return _SLOT_USE * float(np.average(shares, weights=counts))
    return float(np.quantile(shares, 0.9, weights=counts, method="inverted_cdf"))


def _weights(shapes: Sequence[_Shape], demand: Floats, cards: Floats, trust: float) -> Floats:
    """A card weighs more if it holds more of the same pods, or if some of them have few others to go to."""
    starting_holders, suited, premium = np.zeros((3, len(cards)))
    for shape, part in zip(shapes, demand, strict=True):
        share = shape.take.share
        suits = part * (share > 0)
        starting_holders += suits * np.average(share, weights=cards * suits) / np.maximum(share, 1)
        suited += suits
        premium += suits * (1 / shape.max_replicas_per_card - 1)
    capacity = np.divide(starting_holders, suited, out=np.ones(len(cards)), where=suited > 0)
    weights: Floats = capacity * (1 + trust * np.minimum(_SCARCITY * premium, _MOST_PREMIUM - 1))
    return weights


def _gangs(shapes: Sequence[_Shape], demand: Floats, kinds: Sequence[Kind], cards: Floats) -> Gangs:
    """Room for one is worth more, the more they ask for and the fewer the nodes that could ever hold one."""
    found = []
    for shape, part in zip(shapes, demand, strict=True):
        request, (_, count) = shape.request, _resource(shape.request.gpus)
        if count == 1:
            continue
        could_hold = (shape.take.share > 0) & [
            kind.cards >= count and kind.cpu >= request.cpu and kind.memory >= request.ram_mib
            for kind in kinds
        ]
        if hosts := cards @ could_hold:
            urgency = min(part * cards.sum() / hosts, _MOST_PREMIUM)
            needs = count, min(max(request.cpu, 1), PLENTY), min(max(request.ram_mib, 1), PLENTY)
            found.append((urgency, needs, _ROOM * urgency * count * np.append(could_hold, False)))
    found = sorted(found, key=lambda gang: -gang[0])[:_MOST_GANGS]
    sizes = np.array([needs for _, needs, _ in found], dtype=np.int64).reshape(-1, 3)
    premiums = np.array([premium for _, _, premium in found]).reshape(-1, len(kinds) + 1)
    return Gangs(sizes[:, :1], sizes[:, 1:2], sizes[:, 2:], premiums)


def _draining(gangs: Gangs, kinds: Sequence[Kind]) -> Floats:
    """The nearer a node is to having room for a gang, the more another empty card there is worth.

    So new pods go elsewhere, and the node empties. Not so with replicas: the plugin hands out empty cards
    first, so a node that is passed over for their sake takes no pod at all.
    """
    unshared = [kind.replicas == 1 for kind in kinds]
    whole, part = np.divmod(np.arange(max((kind.cards for kind in kinds), default=0) + 1) / gangs.cards, 1)
    draining: Floats = (gangs.premium * [*unshared, False]).T @ (whole + part**2) / _ROOM
    return draining


def _appetite(per_card: Sequence[float], demand: Floats) -> Appetite:
    if not per_card:
        return Appetite(np.zeros(1), np.zeros(1))
    middles = (np.arange(_APPETITES) + 0.5) / _APPETITES
    needs = np.quantile(per_card, middles, weights=demand, method="inverted_cdf")
    knots, needs = np.unique(np.append(needs, 0)), needs[needs > 0]
    return Appetite(knots, np.maximum(1 - knots[:, None] / needs, 0).sum(axis=1) / _APPETITES)
