"""Learns the weights of the formula in `cost` from recent pods' requests and the cluster's cards.

Pure, but too slow for a scheduler's call, so the extender runs it in a thread. The constants here and in
`cost` were tuned together, on seeds 1 to 6 of the traces in docs/performance.md.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from cluster.arrays import Floats, Ints
from cluster.policy import Policy
from cluster.request import GpuRequest
from extender.ledger.pod import PodRequest
from extender.placement.score.features import UNLIMITED, WHOLE_CARD, CardClass
from extender.placement.score.gap_value import STEPS, gap_values

# confidence = _MAX_CONFIDENCE * n^2 / (n^2 + _HALF_CONFIDENCE_AT^2), where n is the number of recent pods or
# of cards, whichever is smaller. With few of either, plain best fit does better than what is learned.
_HALF_CONFIDENCE_AT = 32
_MAX_CONFIDENCE = 0.95  # the rest stays best fit, which breaks ties

_SCARCITY_WEIGHT = 0.4  # a class's extra weight if all pods need it, and it has half of its resource's cards
_MAX_PREMIUM = 4  # caps the factor for a scarce class, and the urgency of a multi-GPU request

# Values for multi-GPU pods, in cards, for each GPU of the pod at an urgency of 1.
_MULTI_GPU_ROOM_VALUE = 0.05  # of room that such a pod could take now
_DRAIN_VALUE = 0.2  # of the empty cards that make up such room, or would once more pods have left
_DRAIN_VALUE_IN_CHURN = 1.3  # is added to that in full when pods leave as fast as they come
_MAX_MULTI_GPU_REQUESTS = 12  # only the most urgent are kept, to bound the work for each pod

_STRANDING_QUANTILES = 16  # the number of samples that stand for recent pods' CPU or RAM per card

_REPLICA_QUANTILE = 0.9  # of recent pod sizes: the most memory that one free replica is expected to use
_LARGE_CARD_RATIO = 1.5  # a card is large if it has over this many times the memory of another
_LARGE_CARD_REPLICA_USE = 0.8  # of the mean pod size: replaces the quantile on a large card

# The value of each gap, by thousandths free, before anything is learned. It grows faster than the gap, so the
# tightest card loses the least. It jumps from 0.9 to 1 at an empty card, so a used card is filled first.
_SHARES = np.arange(WHOLE_CARD + 1) / WHOLE_CARD
BEST_FIT = np.where(_SHARES < 1, _SHARES * (0.7 + 0.2 * _SHARES), 1.0)


class Footprint(NamedTuple):
    """What a pod would take on cards of each class. The arrays are indexed by class number."""

    share: Ints  # thousandths of each card; 0 if the pod can't use the class
    cards: Ints

    @classmethod
    def of(cls, gpus: GpuRequest, policy: Policy, classes: Sequence[CardClass]) -> "Footprint":
        rows = np.array([_footprint(gpus, policy, each) for each in classes], dtype=np.int64).reshape(-1, 2)
        return cls(rows[:, 0], rows[:, 1])


class StrandingCurve(NamedTuple):
    """A curve from a node's free CPU (or RAM) per free GPU to the part of those GPUs that it strands.

    A GPU is stranded if recent pods could not use it, for lack of that CPU or RAM.
    """

    per_card: Floats  # millicores or MiB, ascending
    stranded: Floats  # from 1 down to 0


class MultiGpuDemand(NamedTuple):
    """The most urgent requests for several GPUs in one pod. Each array has a row for each request."""

    cards: Ints
    cpu: Ints  # millicores
    ram_mib: Ints
    premium: Floats  # by class number: the value, in cards, of room for one such pod


@dataclass(frozen=True, slots=True, eq=False)
class Weights:
    """The learned parts of the cost. Arrays are by class number, plus a last row for any newer class."""

    confidence: float  # from 0 to _MAX_CONFIDENCE
    gap_value: Floats  # of one card, then by thousandths free
    class_weight: Floats  # of a card of this class against other cards
    replica_value: Floats  # the share of a card that one free replica is expected to use
    drain_value: Floats  # of a node, then by its number of empty cards
    multi_gpu: MultiGpuDemand
    cpu_stranding: StrandingCurve
    ram_stranding: StrandingCurve


@dataclass(frozen=True, slots=True)
class _Shape:
    """One distinct request among the recent ones."""

    request: PodRequest
    pods: int
    footprint: Footprint
    cards: float  # the total that one such pod takes, on average over the cards that it can use
    usable_part: float  # the part of its resource's cards that it can use


def learn_weights(
    requests: Sequence[tuple[PodRequest, int]],
    classes: Sequence[CardClass],
    card_counts: Sequence[int],
    turnover: float = 0,
) -> Weights:
    """Return the weights for these (request, number of pods) pairs, and this many cards of each class.

    `turnover`, from 0 to 1, is the number of pods that have left lately for each one that came.
    """
    cards = np.array(card_counts, dtype=float)
    shapes = _shapes(requests, classes, cards)
    evidence = min(sum(shape.pods for shape in shapes), cards.sum())
    confidence = float(_MAX_CONFIDENCE * evidence**2 / (evidence**2 + _HALF_CONFIDENCE_AT**2))

    gap_value, replica_value = np.tile(BEST_FIT, (len(classes) + 1, 1)), np.ones(len(classes) + 1)
    for number, sizes in enumerate(_sizes(shapes, len(classes))):
        if sizes and cards[number]:
            by_percent = gap_values(tuple(sorted(sizes.items())))
            learned = by_percent[np.arange(WHOLE_CARD + 1) * STEPS // WHOLE_CARD]
            gap_value[number] += confidence * (learned - BEST_FIT)
            replica_value[number] = _replica_value(sizes, classes[number], compress(classes, card_counts))

    demand = np.array([shape.pods * shape.cards for shape in shapes])
    demand /= demand.sum()  # each shape's part of all the GPU that was requested
    multi_gpu = _multi_gpu_demand(shapes, demand, classes, cards)
    return Weights(
        confidence=confidence,
        gap_value=gap_value,
        class_weight=np.append(_class_weights(shapes, demand, cards, confidence), 1),
        replica_value=replica_value,
        drain_value=_drain_values(multi_gpu, classes) * (_DRAIN_VALUE + _DRAIN_VALUE_IN_CHURN * turnover),
        multi_gpu=multi_gpu,
        cpu_stranding=_stranding([min(s.request.cpu, UNLIMITED) / s.cards for s in shapes], demand),
        ram_stranding=_stranding([min(s.request.ram_mib, UNLIMITED) / s.cards for s in shapes], demand),
    )


def _main_resource(gpus: GpuRequest) -> tuple[str, int]:
    """Return the resource that a pod is ranked by, and its count: the one that it requests most of."""
    if gpus.pinned or not gpus.resources:
        return "", min(gpus.pinned_cards, WHOLE_CARD) or 1
    wanted = max(gpus.resources, key=lambda each: each.count)
    return wanted.resource, min(wanted.count, WHOLE_CARD)


def _is_ranked_on(gpus: GpuRequest, card_class: CardClass) -> bool:
    """Return whether a class has the resource that a pod is ranked by."""
    if gpus.pinned:
        return gpus.may_pin_to(card_class.resource)
    return _main_resource(gpus)[0] == card_class.resource


def _footprint(gpus: GpuRequest, policy: Policy, card_class: CardClass) -> tuple[int, int]:
    """Return the thousandths of each card and the number of cards that a pod takes, or zeros if it can't."""
    _, count = _main_resource(gpus)
    gpu_mib, replicas = card_class.gpu_mib, card_class.replicas
    size = policy.size_on(gpu_mib)
    if (
        not _is_ranked_on(gpus, card_class)
        or (gpus.pinned and card_class.sharing == "mig")
        or not (policy.allows_model(card_class.model) and policy.allows_sharing(card_class.sharing))
        or (size is not None and (not gpu_mib or size > gpu_mib))
    ):
        return 0, 0
    if replicas == 1 and not (gpus.pinned and policy.sized):
        return WHOLE_CARD, count
    cards = min(count, card_class.cards)
    share = WHOLE_CARD * count // cards // replicas if size is None else WHOLE_CARD * size // gpu_mib
    return min(max(share, 1), WHOLE_CARD), cards


def _shapes(
    requests: Sequence[tuple[PodRequest, int]], classes: Sequence[CardClass], cards: Floats
) -> list[_Shape]:
    """Return a shape for each request that some card of the cluster could serve."""
    shapes = []
    footprints: dict[tuple[GpuRequest, Policy], Footprint] = {}
    for request, pods in requests:
        if (key := (request.gpus, request.policy)) not in footprints:
            footprints[key] = Footprint.of(*key, classes)
        footprint = footprints[key]
        if (usable := cards * (footprint.share > 0)).any():
            mean = np.average(footprint.share, weights=usable) * footprint.cards.max() / WHOLE_CARD
            offered = cards @ [_is_ranked_on(request.gpus, each) for each in classes]
            shapes.append(_Shape(request, pods, footprint, float(mean), float(usable.sum() / offered)))
    return shapes


def _sizes(shapes: Sequence[_Shape], classes: int) -> list[Counter[int]]:
    """Return, for each class, how often each size was requested, in percent of one of its cards."""
    sizes = [Counter[int]() for _ in range(classes)]
    for shape in shapes:
        requested = shape.pods * int(shape.footprint.cards.max())
        for counts, share in zip(sizes, shape.footprint.share.tolist(), strict=True):
            if share:
                counts[-(-share * STEPS // WHOLE_CARD)] += requested
    return sizes


def _replica_value(sizes: Counter[int], card_class: CardClass, others: Iterable[CardClass]) -> float:
    """Return the share of a card that one free replica is expected to use: a high quantile of pod sizes.

    If the cluster also has much smaller cards, return a little under the mean size. A large card tends to run
    out of replicas before memory, and a flat cost per replica steers small pods to the small cards.
    """
    shares, counts = np.array(list(sizes)) / STEPS, list(sizes.values())
    rivals = (other for other in others if other.resource == card_class.resource)
    if any(0 < other.gpu_mib * _LARGE_CARD_RATIO < card_class.gpu_mib for other in rivals):
        return _LARGE_CARD_REPLICA_USE * float(np.average(shares, weights=counts))
    return float(np.quantile(shares, _REPLICA_QUANTILE, weights=counts, method="inverted_cdf"))


def _class_weights(shapes: Sequence[_Shape], demand: Floats, cards: Floats, confidence: float) -> Floats:
    """Return each class's weight: its capacity times a factor for its scarcity.

    Capacity is how many recent pods one card holds, against the average card that they can use. A class is
    scarce if the pods that can use it have few other cards to go to.
    """
    pods_held, suited, scarcity = np.zeros((3, len(cards)))
    for shape, part in zip(shapes, demand, strict=True):
        share = shape.footprint.share
        suits = part * (share > 0)
        pods_held += suits * np.average(share, weights=cards * suits) / np.maximum(share, 1)
        suited += suits
        scarcity += suits * (1 / shape.usable_part - 1)
    capacity = np.divide(pods_held, suited, out=np.ones(len(cards)), where=suited > 0)
    weights: Floats = capacity * (1 + confidence * np.minimum(_SCARCITY_WEIGHT * scarcity, _MAX_PREMIUM - 1))
    return weights


def _multi_gpu_demand(
    shapes: Sequence[_Shape], demand: Floats, classes: Sequence[CardClass], cards: Floats
) -> MultiGpuDemand:
    """Return the most urgent multi-GPU requests, with the value of room for each.

    Urgency is a request's part of the demand, over the part of the cards that are on nodes big enough for it.
    """
    found = []
    for shape, part in zip(shapes, demand, strict=True):
        request, (_, count) = shape.request, _main_resource(shape.request.gpus)
        if count == 1:
            continue
        big_enough = (shape.footprint.share > 0) & [
            each.cards >= count and each.cpu >= request.cpu and each.ram_mib >= request.ram_mib
            for each in classes
        ]
        if usable_cards := cards @ big_enough:
            urgency = min(part * cards.sum() / usable_cards, _MAX_PREMIUM)
            needs = count, min(max(request.cpu, 1), UNLIMITED), min(max(request.ram_mib, 1), UNLIMITED)
            premium = _MULTI_GPU_ROOM_VALUE * urgency * count * np.append(big_enough, False)
            found.append((urgency, needs, premium))
    found = sorted(found, key=lambda each: -each[0])[:_MAX_MULTI_GPU_REQUESTS]
    sizes = np.array([needs for _, needs, _ in found], dtype=np.int64).reshape(-1, 3)
    premiums = np.array([premium for _, _, premium in found]).reshape(-1, len(classes) + 1)
    return MultiGpuDemand(sizes[:, :1], sizes[:, 1:2], sizes[:, 2:], premiums)


def _drain_values(multi_gpu: MultiGpuDemand, classes: Sequence[CardClass]) -> Floats:
    """Return a node's progress towards room for multi-GPU pods, by class and number of empty cards.

    Part of a pod's room counts as its square, so the emptiest nodes lose the most by a new pod, and drain.
    Shared cards get 0: the plugin hands out their empty cards first, so sparing those would idle the node.
    """
    unshared = [each.replicas == 1 for each in classes]
    empty_cards = np.arange(max((each.cards for each in classes), default=0) + 1)
    whole, part = np.divmod(empty_cards / multi_gpu.cards, 1)
    values: Floats = (multi_gpu.premium * [*unshared, False]).T @ (whole + part**2) / _MULTI_GPU_ROOM_VALUE
    return values


def _stranding(per_card: Sequence[float], demand: Floats) -> StrandingCurve:
    """Return the curve for shapes that need this much CPU (or RAM) per card.

    A node with half of what a shape needs per card strands half of its free GPUs for that shape.
    """
    if not per_card:
        return StrandingCurve(np.zeros(1), np.zeros(1))
    middles = (np.arange(_STRANDING_QUANTILES) + 0.5) / _STRANDING_QUANTILES
    needs = np.quantile(per_card, middles, weights=demand, method="inverted_cdf")
    knots, needs = np.unique(np.append(needs, 0)), needs[needs > 0]
    return StrandingCurve(knots, np.maximum(1 - knots[:, None] / needs, 0).sum(axis=1) / _STRANDING_QUANTILES)
