"""The score's formula: the cost of putting a pod on each card group of the cluster. Pure.

A group (see `features`) is the card that the pod would get, with those that the plugin would hand out next.
The cheapest node wins, and a node costs what its cheapest group does. A cost never rules a node out: only the
fit check does. The unit is one empty card. `weights` learns the terms that are marked *.

    cost = strategy + mismatch + contention

strategy, for `pack`: how much less use the node is to future pods once this one is on it.

    strategy  = (1 - d) * learned + d * best_fit + stranding + multi_gpu,   d = (1 - confidence*)^2
    learned   = class_weight* * (the group's value before - after)
    best_fit  = card_size * cards taken * (BEST_FIT[free before] - BEST_FIT[free after])
                + _EMPTY_CARD_PENALTY * empty cards left on the node
    stranding = _STRANDING_PENALTY * (stranded* value of the node after - before)
    multi_gpu = premium* * places lost for each multi-GPU request + (drain_value* before - after)

    A card's value is the gap_value* of its free memory, capped by replica_value* for each free replica.
    A group's value is the sum over its cards, and a node's is the sum over its groups.
    card_size is the card's memory over that of the smallest with room, or 1 for an unsized pod.
    A pod with no GPU costs only stranding + multi_gpu.

strategy, for `spread`: the card with the largest part of its memory free.

    strategy = -(part free + (_SPREAD_EMPTY_CARD_BONUS * empty cards + _TIE_BREAK * node's value) / its cards)

strategy, for an unsized pod on a shared card, whichever it names: the most MiB free, as its use is a guess.

    strategy = _WRONG_SHARING_PENALTY - _UNSIZED_ROOM_BONUS * free MiB / the largest card's MiB
               - _TIE_BREAK * (empty cards + node's value)

mismatch: the sum of those that apply. Only the second and the last apply to a pinned pod.

    _USED_MEMORY_PENALTY * part in use    the card is unshared, but something outside Kubernetes uses it
    _WRONG_SHARING_PENALTY                a sized pod would take a whole card
    _SAME_CARD_PENALTY                    a container's replicas would not all be on different cards
    _MIXING_PENALTY                       pinned pods and replica pods would meet on a node of several cards

contention, with the card's load and the pod's `compute` as parts of 1:

    contention = _OVERLOAD_PENALTY * (the compute that exceeds the idle time + compute * load above 1)
                 + _SHARED_LOAD_PENALTY * compute * load, if pods share the card

Last, the ranker gives NO_ROOM_PENALTY to a node on which no group has room, and adds STALE_PENALTY.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cluster.arrays import Floats, Ints, Mask
from extender.ledger.pod import PodRequest
from extender.placement.score.features import (
    ACCEPTS_PINNED,
    ACCEPTS_RESOURCE,
    UNLIMITED,
    WHOLE_CARD,
    CardClass,
    CardGroup,
)
from extender.placement.score.weights import BEST_FIT, Footprint, MultiGpuDemand, StrandingCurve, Weights

Groups = CardGroup[Ints]

# Tiers: each of these outweighs everything below it.
STALE_PENALTY = 1e7  # the node's readings are old or missing
NO_ROOM_PENALTY = 1e6  # the pod may fit now, but not once the assumed pods have arrived
_SAME_CARD_PENALTY = 1e5  # a container that requests 2 replicas expects 2 cards
_WRONG_SHARING_PENALTY = 1e4  # sized pods go to shared cards first, and unsized pods to unshared ones

# The plugin takes pinned cards for empty, so one full one closes a node to replica pods.
_MIXING_PENALTY = 100
_USED_MEMORY_PENALTY = 10  # a pod with an unshared card expects all of its memory
_UNSIZED_ROOM_BONUS = 4  # for an unsized pod, a card's free memory counts twice as much as its overload
_OVERLOAD_PENALTY = 2  # two busy pods take a card each rather than pack
_STRANDING_PENALTY = 0.4  # a stranded GPU is not quite lost: pods leave, and some need little CPU or RAM
_SHARED_LOAD_PENALTY = 0.05  # short of overload, the quieter of two like cards wins
_SPREAD_EMPTY_CARD_BONUS = 0.05  # between equally free cards, the emptier node wins
_EMPTY_CARD_PENALTY = 0.02  # between equally tight cards, the fuller node wins
_TIE_BREAK = 1e-4  # keeps nodes level once each of their cards has a pod
_DEFAULT_COMPUTE = 30  # percent, for a pod with no `compute`

# The premium for multi-GPU room rises once the places left are under this part of those that the cluster's
# empty cards would make if they were on the same nodes. It rises to at most this much per GPU of the pod.
_SCARCE_ROOM_THRESHOLD = 0.25
_SCARCE_ROOM_MAX_PREMIUM = 0.02


class ClassColumns(NamedTuple):
    """The properties of the card classes, as arrays by class number."""

    shared: Mask
    whole: Mask  # neither shared nor a MIG slice
    relative_size: Floats  # GPU memory over that of the largest class; 1 if unknown
    cards: Ints  # in the node's pool

    @classmethod
    def of(cls, classes: Sequence[CardClass]) -> "ClassColumns":
        rows = [(each.replicas > 1, each.sharing == "none", each.gpu_mib, each.cards) for each in classes]
        shared, whole, gpu_mib, cards = np.array(rows, dtype=np.int64).reshape(-1, 4).T
        return cls(shared > 0, whole > 0, np.where(gpu_mib, gpu_mib / gpu_mib.max(initial=1), 1), cards)


def costs(
    request: PodRequest, footprint: Footprint, table: Ints, classes: ClassColumns, weights: Weights
) -> tuple[Ints, Floats]:
    """Return the columns of `table` whose card groups have room for the pod, and its cost on each."""
    every = CardGroup(*table)
    weights = _with_scarce_room(weights, every)
    columns = np.flatnonzero(_has_room(request, footprint, every, classes))
    groups, value = CardGroup(*table.take(columns, axis=1)), _value(every, weights)
    node_value = np.bincount(every.node, value)[groups.node]
    if not request.gpus:
        return columns, _node_cost(request, groups, weights, node_value, node_value, groups.empty_cards)

    shared, size = classes.shared[groups.card_class], classes.relative_size[groups.card_class]
    if request.policy.strategy == "spread":
        node_bonus = _SPREAD_EMPTY_CARD_BONUS * groups.empty_cards + _TIE_BREAK * node_value
        cost = -(groups.free / WHOLE_CARD + node_bonus / classes.cards[groups.card_class])
    else:
        card_size = size / size.min(initial=1) if request.policy.sized else 1
        cost = _pack_cost(request, footprint, groups, weights, value[columns], node_value, card_size)

    if not request.gpus.pinned:
        cost += _USED_MEMORY_PENALTY * ~shared * (1 - groups.free / WHOLE_CARD)
    if request.policy.sized:
        cost += _WRONG_SHARING_PENALTY * classes.whole[groups.card_class]
    else:
        room = _UNSIZED_ROOM_BONUS * groups.free / WHOLE_CARD * size
        room += _TIE_BREAK * (groups.empty_cards + node_value)
        cost = np.where(shared, _WRONG_SHARING_PENALTY - room, cost)
    other_kind = ACCEPTS_RESOURCE if request.gpus.pinned else ACCEPTS_PINNED
    cost += _MIXING_PENALTY * (groups.pods_accepted & other_kind > 0)
    if not request.gpus.pinned and (widest := max(each.widest for each in request.gpus.resources)) > 1:
        cost += _SAME_CARD_PENALTY * (groups.distinct < min(widest, WHOLE_CARD))
    return columns, cost + _contention(request, groups.load / 100, shared | request.gpus.pinned)


def _with_scarce_room(weights: Weights, groups: Groups) -> Weights:
    """Return the weights with higher premiums for multi-GPU room, if the empty cards are scattered."""
    if not (demand := weights.multi_gpu).cards.size:
        return weights
    empty = groups.is_empty * groups.empty_cards  # only one group of a pool is empty, so each counts once
    at = np.flatnonzero(empty >= demand.cards.min())
    suits = demand.premium[:, _class_row(groups, weights)[at]] > 0
    places = _multi_gpu_places(demand, empty[at], groups.free_cpu[at], groups.free_ram_mib[at])
    left = (suits * places).sum(axis=1, keepdims=True)
    raised = demand.premium * _SCARCE_ROOM_THRESHOLD * empty.sum() / demand.cards / np.maximum(left, 1)
    premium = np.maximum(demand.premium, np.minimum(raised, _SCARCE_ROOM_MAX_PREMIUM * demand.cards))
    return replace(weights, multi_gpu=demand._replace(premium=premium))


def _multi_gpu_places(demand: MultiGpuDemand, empty_cards: Ints, cpu: Ints, ram_mib: Ints) -> Floats:
    """Return how many pods of each multi-GPU request (rows) fit on each node (columns)."""
    by_cpu_and_ram = np.minimum(cpu / demand.cpu, ram_mib / demand.ram_mib)
    return np.floor(np.minimum(empty_cards / demand.cards, by_cpu_and_ram))


def _has_room(request: PodRequest, footprint: Footprint, groups: Groups, classes: ClassColumns) -> Mask:
    """Return which groups have the GPU memory, cards, CPU and RAM that the pod needs."""
    room: Mask = groups.free_cpu >= min(request.cpu, UNLIMITED)
    room &= groups.free_ram_mib >= min(request.ram_mib, UNLIMITED)
    if not request.gpus:
        return room & (groups.free > 0)
    share = footprint.share[groups.card_class]
    if request.gpus.pinned:
        needed = share if request.policy.sized else np.where(classes.shared[groups.card_class], 1, share)
        enough = (groups.accepts & ACCEPTS_PINNED > 0) & (groups.free >= needed)
    else:
        if_shared = groups.free >= (share if request.policy.sized else 1)
        if_unshared = groups.peers + 1 >= footprint.cards[groups.card_class]
        enough = np.where(classes.shared[groups.card_class], if_shared, if_unshared)
        enough &= groups.accepts & ACCEPTS_RESOURCE > 0
    room &= enough & (share > 0)
    return room


def _pack_cost(
    request: PodRequest,
    footprint: Footprint,
    groups: Groups,
    weights: Weights,
    value: Floats,
    node_value: Floats,
    card_size: Floats | int,
) -> Floats:
    """Return the formula's `strategy` term for `pack`."""
    share: Ints = footprint.share[groups.card_class]
    cards: Ints = np.minimum(footprint.cards[groups.card_class], groups.peers + 1)
    empty_after = groups.empty_cards - cards * groups.is_empty
    lost = value - _value_after(groups, weights, share, cards)
    learned = lost * weights.class_weight[_class_row(groups, weights)]

    gap, gap_after = BEST_FIT[groups.free], BEST_FIT[np.maximum(groups.free - share, 0)]
    best_fit = card_size * cards * (gap - gap_after) + _EMPTY_CARD_PENALTY * empty_after
    doubt = (1 - weights.confidence) ** 2
    cost: Floats = learned + doubt * (best_fit - learned)
    return cost + _node_cost(request, groups, weights, node_value, node_value - lost, empty_after)


def _class_row(groups: Groups, weights: Weights) -> Ints:
    """Return each group's row in the weights. Classes that appeared after learning share the last row."""
    return np.minimum(groups.card_class, len(weights.class_weight) - 1)


def _value(groups: Groups, weights: Weights) -> Floats:
    """Return each group's value, the sum over its cards.

    A pod must fit every card that the plugin might give it, so a card counts as no more free than the
    tightest one that is level with it or ahead of it in the plugin's order.
    """
    free = np.minimum(groups.free, groups.peers_free)
    value = (groups.peers + 1) * _card_value(groups, weights, free, groups.free_replicas)
    if groups.behind.any():
        free_behind = np.minimum(free, groups.behind_free)
        value += groups.behind * _card_value(groups, weights, free_behind, groups.free_replicas - 1)
    return value


def _value_after(groups: Groups, weights: Weights, share: Ints, cards: Ints) -> Floats:
    """Return each group's value after placing the pod.

    The pod's cards now have one more replica in use, so the plugin hands them out last.
    """
    left = np.minimum(np.maximum(groups.free - share, 0), np.minimum(groups.peers_free, groups.behind_free))
    ahead = (groups.peers + 1 - cards) * _card_value(groups, weights, groups.peers_free, groups.free_replicas)
    return ahead + (groups.behind + cards) * _card_value(groups, weights, left, groups.free_replicas - 1)


def _card_value(groups: Groups, weights: Weights, free: Ints, free_replicas: Ints) -> Floats:
    """Return the value of one card with `free` thousandths, less what its free replicas could not use."""
    row = _class_row(groups, weights)
    value = weights.gap_value.take(row * (WHOLE_CARD + 1) + free)
    return value - weights.confidence * np.maximum(value - free_replicas * weights.replica_value[row], 0)


def _node_cost(
    request: PodRequest,
    groups: Groups,
    weights: Weights,
    value: Floats,
    value_after: Floats,
    empty_after: Ints,
) -> Floats:
    """Return the formula's `stranding + multi_gpu`, from the node's value before and after."""
    cpu_after = groups.free_cpu - min(request.cpu, UNLIMITED)
    ram_after = groups.free_ram_mib - min(request.ram_mib, UNLIMITED)
    cost = _STRANDING_PENALTY * (
        _stranded(weights, value_after, cpu_after, ram_after)
        - _stranded(weights, value, groups.free_cpu, groups.free_ram_mib)
    )
    if not (demand := weights.multi_gpu).cards.size:
        return cost

    row, most = _class_row(groups, weights), weights.drain_value.shape[1] - 1
    cost += (
        weights.drain_value[row, np.minimum(groups.empty_cards, most)]
        - weights.drain_value[row, np.minimum(empty_after, most)]
    )
    at = np.flatnonzero(groups.empty_cards >= demand.cards.min())
    before = _multi_gpu_places(demand, groups.empty_cards[at], groups.free_cpu[at], groups.free_ram_mib[at])
    lost = before - _multi_gpu_places(demand, empty_after[at], cpu_after[at], ram_after[at])
    cost[at] += (lost * demand.premium[:, row[at]]).sum(axis=0)
    return cost


def _stranded(weights: Weights, value: Floats, cpu: Ints, ram_mib: Ints) -> Floats:
    """Return how much of a node's `value` recent pods could not use, for lack of free CPU or RAM."""

    def part(curve: StrandingCurve, free: Ints) -> Floats:
        return np.interp(free / (value + 1e-9), curve.per_card, curve.stranded)

    return value * np.maximum(part(weights.cpu_stranding, cpu), part(weights.ram_stranding, ram_mib))


def _contention(request: PodRequest, load: Floats, shares_card: Mask) -> Floats:
    """Return the formula's `contention`. Busy pods avoid each other; one that fits the idle time packs."""
    compute = (_DEFAULT_COMPUTE if request.policy.compute is None else request.policy.compute) / 100
    excess = np.clip(load + compute - 1, 0, compute) + compute * np.maximum(load - 1, 0)
    cost: Floats = _OVERLOAD_PENALTY * excess + _SHARED_LOAD_PENALTY * compute * load * shares_card
    return cost
