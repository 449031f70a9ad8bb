"""What a placement costs. Pure. Lower is better, and nothing here ever rules a node out.

To pack is to lose the least worth. A node is worth the gaps on its cards (see `worth`), less the part that
its free CPU and memory couldn't feed, plus a premium for room that multi-GPU pods need. Costs are in cards,
and each function takes columns of lots, so that one call prices the whole cluster.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.ledger._pod import PodRequest
from extender.scoring._features import CLAIMS, PINNED, PLENTY, WHOLE, Kind, Lot
from extender.scoring._gap_value import Floats
from extender.scoring._table import Ints
from extender.scoring._weights import BEST_FIT, Appetite, Gangs, Prices, Take

Lots = Lot[Ints]
Mask = NDArray[np.bool_]

# Each of these outweighs all that comes after it.
BLIND = 1e7  # the node's readings are old or missing
CROWDED = 1e6  # the pod may fit now, but not after those that are on their way
_DOUBLED = 1e5  # a container's replicas would not all be different cards
_WRONG_SORT = 1e4  # a sized pod would take a card to itself, or an unsized one would have to share

_STRANDING = 0.4  # for each card's worth that is left without CPU or memory
_ROOMINESS = 4  # for each card's memory, to a pod whose use is a guess
_LITTER = 10  # for each card's memory that others hold, to a pod that expects all of it
_OVERLOAD = 2  # for each card's utilization beyond 100%
_COMPANY = 0.05  # short of that, the quieter card is the better one
_BREAKING_IN = 0.02  # for each empty card that is left on the node
_ELBOW_ROOM = 0.05  # for a node of empty cards, to a pod that spreads
_TIE = 1e-4  # between equally roomy cards, for each card's worth that is free on the node
_SHORT_OF_ROOM = 0.25  # of the places for multi-GPU pods that the empty cards would make side by side
_DEAREST_ROOM = 0.02  # for each card of the last such places
_USUAL_COMPUTE = 30  # percent, for a pod that doesn't say


class Hardware(NamedTuple):
    """The kinds as columns."""

    shared: Mask
    whole: Mask  # a card that is neither shared nor a slice
    size: Floats  # against the largest
    cards: Ints

    @classmethod
    def of(cls, kinds: Sequence[Kind]) -> "Hardware":
        rows = [(kind.replicas > 1, kind.sharing == "none", kind.mib, kind.cards) for kind in kinds]
        shared, whole, mib, cards = np.array(rows, dtype=np.int64).reshape(-1, 4).T
        return cls(shared > 0, whole > 0, np.where(mib, mib / mib.max(initial=1), 1), cards)


def costs(
    request: PodRequest, take: Take, table: Ints, hardware: Hardware, prices: Prices
) -> tuple[Ints, Floats]:
    """The lots of `table` that have room for the pod, and what it would cost on each."""
    every = Lot(*table)
    prices = _as_room_runs_out(prices, every)
    places = np.flatnonzero(_has_room(request, take, every, hardware))
    lots, worth = Lot(*table.take(places, axis=1)), _worth(every, prices)
    node_worth = np.bincount(every.node, worth)[lots.node]
    if not request.gpus:
        return places, _side_effects(request, lots, prices, node_worth, node_worth, lots.empty)

    shared, size = hardware.shared[lots.kind], hardware.size[lots.kind]
    if request.policy.strategy == "spread":
        around = _ELBOW_ROOM * lots.empty + _TIE * node_worth
        cost = -(lots.free / WHOLE + around / hardware.cards[lots.kind])
    else:
        bulk = size / size.min(initial=1) if request.policy.sized else 1
        cost = _packing(request, take, lots, prices, worth[places], node_worth, bulk)

    if not request.gpus.pinned:
        cost += _LITTER * ~shared * (1 - lots.free / WHOLE)
        if request.policy.sized:
            cost += _WRONG_SORT * hardware.whole[lots.kind]
        else:  # pack what is declared, and give room to what is guessed
            room = _ROOMINESS * lots.free / WHOLE * size + _TIE * (lots.empty + node_worth)
            cost = np.where(shared, _WRONG_SORT - room, cost)
        if (widest := max(each.widest for each in request.gpus.resources)) > 1:
            cost += _DOUBLED * (lots.peers + 1 < min(widest, WHOLE))
    return places, cost + _contention(request, lots.load / 100, shared | request.gpus.pinned)


def _as_room_runs_out(prices: Prices, lots: Lots) -> Prices:
    """The more scattered the empty cards are, the more a place that is left for a multi-GPU pod is worth."""
    if not (gangs := prices.gangs).cards.size:
        return prices
    empty = lots.untouched * lots.empty  # so that each node's are counted once
    at = np.flatnonzero(empty >= gangs.cards.min())
    suits = gangs.premium[:, _row(lots, prices)[at]] > 0
    left = (suits * _places(gangs, empty[at], lots.cpu[at], lots.memory[at])).sum(axis=1, keepdims=True)
    dearer = gangs.premium * _SHORT_OF_ROOM * empty.sum() / gangs.cards / np.maximum(left, 1)
    premium = np.maximum(gangs.premium, np.minimum(dearer, _DEAREST_ROOM * gangs.cards))
    return replace(prices, gangs=gangs._replace(premium=premium))


def _places(gangs: Gangs, empty: Ints, cpu: Ints, memory: Ints) -> Floats:
    """How many of each multi-GPU pod these nodes have room for."""
    return np.floor(np.minimum(empty / gangs.cards, np.minimum(cpu / gangs.cpu, memory / gangs.memory)))


def _has_room(request: PodRequest, take: Take, lots: Lots, hardware: Hardware) -> Mask:
    room: Mask = (lots.cpu >= min(request.cpu, PLENTY)) & (lots.memory >= min(request.ram_mib, PLENTY))
    if not request.gpus:
        return room & (lots.free > 0)
    share = take.share[lots.kind]
    if request.gpus.pinned:
        enough = (lots.takes & PINNED > 0) & (lots.free >= share)
    else:
        replicas = lots.free >= (share if request.policy.sized else 1)
        unshared = lots.peers + 1 >= take.cards[lots.kind]
        enough = (lots.takes & CLAIMS > 0) & np.where(hardware.shared[lots.kind], replicas, unshared)
    room &= enough & (share > 0)
    return room


def _packing(
    request: PodRequest,
    take: Take,
    lots: Lots,
    prices: Prices,
    worth: Floats,
    node_worth: Floats,
    bulk: Floats | int,
) -> Floats:
    """`bulk` is each card's memory against that of the smallest that would do."""
    share: Ints = take.share[lots.kind]
    cards: Ints = np.minimum(take.cards[lots.kind], lots.peers + 1)
    empty = lots.empty - cards * lots.untouched
    lost = worth - _worth_after(lots, prices, share, cards)
    priced = lost * prices.weight[_row(lots, prices)]

    # With little to go on, do as people expect: the smallest and tightest card, on the fullest node.
    gap, gap_after = BEST_FIT[lots.free], BEST_FIT[np.maximum(lots.free - share, 0)]
    plain = bulk * cards * (gap - gap_after) + _BREAKING_IN * empty
    doubt = (1 - prices.trust) ** 2
    cost: Floats = priced + doubt * (plain - priced)
    return cost + _side_effects(request, lots, prices, node_worth, node_worth - lost, empty)


def _row(lots: Lots, prices: Prices) -> Ints:
    return np.minimum(lots.kind, len(prices.weight) - 1)


def _worth(lots: Lots, prices: Prices) -> Floats:
    """A pod must fit every card that it might get, so a card is only as roomy as the tightest before it."""
    free = np.minimum(lots.free, lots.peers_free)
    worth = (lots.peers + 1) * _gap(lots, prices, free, lots.slots)
    if lots.behind.any():
        worth += lots.behind * _gap(lots, prices, np.minimum(free, lots.behind_free), lots.slots - 1)
    return worth


def _worth_after(lots: Lots, prices: Prices, share: Ints, cards: Ints) -> Floats:
    """The cards that the pod gets go to the back of the plugin's queue."""
    left = np.minimum(np.maximum(lots.free - share, 0), np.minimum(lots.peers_free, lots.behind_free))
    passed_over = (lots.peers + 1 - cards) * _gap(lots, prices, lots.peers_free, lots.slots)
    return passed_over + (lots.behind + cards) * _gap(lots, prices, left, lots.slots - 1)


def _gap(lots: Lots, prices: Prices, free: Ints, slots: Ints) -> Floats:
    """One card's worth. Memory is of no use once the replicas have run out."""
    row = _row(lots, prices)
    worth = prices.worth.take(row * (WHOLE + 1) + free)
    return worth - prices.trust * np.maximum(worth - slots * prices.per_slot[row], 0)


def _side_effects(
    request: PodRequest, lots: Lots, prices: Prices, worth: Floats, worth_after: Floats, empty_after: Ints
) -> Floats:
    """What the rest of the node loses: GPUs that it can no longer feed, and room for multi-GPU pods."""
    cpu_after, memory_after = lots.cpu - min(request.cpu, PLENTY), lots.memory - min(request.ram_mib, PLENTY)
    cost = _STRANDING * (
        _stranded(prices, worth_after, cpu_after, memory_after)
        - _stranded(prices, worth, lots.cpu, lots.memory)
    )
    if not (gangs := prices.gangs).cards.size:
        return cost

    row, most = _row(lots, prices), prices.draining.shape[1] - 1
    cost += (
        prices.draining[row, np.minimum(lots.empty, most)]
        - prices.draining[row, np.minimum(empty_after, most)]
    )
    at = np.flatnonzero(lots.empty >= gangs.cards.min())
    before = _places(gangs, lots.empty[at], lots.cpu[at], lots.memory[at])
    lost = before - _places(gangs, empty_after[at], cpu_after[at], memory_after[at])
    cost[at] += (lost * gangs.premium[:, row[at]]).sum(axis=0)
    return cost


def _stranded(prices: Prices, worth: Floats, cpu: Ints, memory: Ints) -> Floats:
    def unfed(appetite: Appetite, free: Ints) -> Floats:
        return np.interp(free / (worth + 1e-9), appetite.per_card, appetite.unfed)

    return worth * np.maximum(unfed(prices.cpu, cpu), unfed(prices.memory, memory))


def _contention(request: PodRequest, load: Floats, has_company: Mask) -> Floats:
    """Busy pods avoid each other. A pod that does nothing, or that fits in the idle time, still packs."""
    compute = (_USUAL_COMPUTE if request.policy.compute is None else request.policy.compute) / 100
    excess = np.clip(load + compute - 1, 0, compute) + compute * np.maximum(load - 1, 0)
    cost: Floats = _OVERLOAD * excess + _COMPANY * compute * load * has_company
    return cost
