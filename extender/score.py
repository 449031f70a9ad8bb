"""What a placement costs. Pure. Lower is better, and nothing here ever rules a node out.

To pack is to lose the least worth. A node is worth the gaps on its cards (see `worth`), less the part that
its free CPU and memory couldn't feed, plus a premium for room that multi-GPU pods need. Costs are in cards,
and each function takes columns of lots, so that one call prices the whole cluster.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from extender.lots import CLAIMS, PINNED, PLENTY, WHOLE, Kind, Lot
from extender.prices import Appetite, Prices, Take
from extender.stock import Ints
from extender.tenant import Ask
from extender.worth import Floats

Lots = Lot[Ints]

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
_BREAKING_IN = 0.02  # for each empty card on the node, until the mix can say what they are worth
_USUAL_COMPUTE = 30


class Hardware(NamedTuple):
    """The kinds as columns."""

    shared: Ints
    whole: Ints  # a card that is neither shared nor a slice
    size: Floats  # against the largest
    cards: Ints

    @classmethod
    def of(cls, kinds: Sequence[Kind]) -> "Hardware":
        rows = [(kind.replicas > 1, kind.sharing == "none", kind.mib, kind.cards) for kind in kinds]
        shared, whole, mib, cards = np.array(rows, dtype=np.int64).reshape(-1, 4).T
        return cls(shared, whole, np.where(mib, mib / mib.max(initial=1), 1), cards)


def costs(ask: Ask, take: Take, table: Ints, hardware: Hardware, prices: Prices) -> tuple[Ints, Floats]:
    """The lots of `table` that have room for the pod, and what it would cost on each."""
    every = Lot(*table)
    worth = _worth(every, prices)
    node_worth = np.bincount(every.node, worth)
    cpu, memory = min(ask.cpu, PLENTY), min(ask.memory, PLENTY)

    roomy = (every.cpu >= cpu) & (every.memory >= memory) & (every.free > 0)
    if ask.gpus:
        share = take.share[every.kind]
        roomy &= (share > 0) & (every.takes & (PINNED if ask.gpus.pinned else CLAIMS) > 0)
        if ask.policy.sized:  # it may get an unshared card that has less free than all, but enough
            roomy &= (every.free >= share) | (
                (share == WHOLE) & (every.slots == WHOLE) & (not ask.gpus.pinned)
            )
    places = np.flatnonzero(roomy)
    lots = Lot(*table.take(places, axis=1))
    worth, node_worth = worth[places], node_worth[lots.node]
    if not ask.gpus:
        return places, _side_effects(lots, prices, node_worth, node_worth, lots.empty, cpu, memory)

    shared, wanted = hardware.shared[lots.kind], take.cards[lots.kind]
    cards = np.minimum(wanted, lots.peers + 1)
    if ask.policy.strategy == "spread":
        cost = -lots.free / WHOLE - 0.05 * lots.empty / hardware.cards[lots.kind]
    else:
        lost = worth - _worth_after(lots, prices, take.share[lots.kind], cards)
        empty = lots.empty - cards * lots.untouched
        cost = lost * prices.weight[_row(lots, prices)]
        cost += _side_effects(lots, prices, node_worth, node_worth - lost, empty, cpu, memory)
        cost += _BREAKING_IN * (1 - prices.trust) ** 2 * empty

    if not ask.gpus.pinned:
        cost += _LITTER * (1 - shared) * (1 - lots.free / WHOLE)
        if ask.policy.sized:
            cost += _WRONG_SORT * hardware.whole[lots.kind]
        else:  # pack what is declared, and give room to what is guessed
            room = lots.free / WHOLE * hardware.size[lots.kind]
            cost = np.where(shared, _WRONG_SORT - _ROOMINESS * room - 1e-4 * lots.empty, cost)
        if (widest := max(claim.widest for claim in ask.gpus.claims)) > 1 or wanted.max(initial=0) > 1:
            cost += np.where(
                shared, _DOUBLED * (lots.peers + 1 < min(widest, WHOLE)), CROWDED * (cards < wanted)
            )
    return places, cost + _contention(ask, lots, shared | ask.gpus.pinned)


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
    lots: Lots, prices: Prices, worth: Floats, worth_after: Floats, empty_after: Ints, cpu: int, memory: int
) -> Floats:
    """What the rest of the node loses: GPUs that it can no longer feed, and room for multi-GPU pods."""
    cpu_after, memory_after = lots.cpu - cpu, lots.memory - memory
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

    def room(empty: Ints, cpu: Ints, memory: Ints) -> Floats:
        fed = np.minimum(cpu[at] / gangs.cpu, memory[at] / gangs.memory)
        return np.floor(np.minimum(empty[at] / gangs.cards, fed))

    lost = room(lots.empty, lots.cpu, lots.memory) - room(empty_after, cpu_after, memory_after)
    cost[at] += (lost * gangs.premium[:, row[at]]).sum(axis=0)
    return cost


def _stranded(prices: Prices, worth: Floats, cpu: Ints, memory: Ints) -> Floats:
    def unfed(appetite: Appetite, free: Ints) -> Floats:
        return np.interp(free / (worth + 1e-9), appetite.per_card, appetite.unfed)

    return worth * np.maximum(unfed(prices.cpu, cpu), unfed(prices.memory, memory))


def _contention(ask: Ask, lots: Lots, shares: Ints) -> Floats:
    """Busy pods avoid each other. A pod that does nothing, or that fits in the idle time, still packs."""
    compute = (_USUAL_COMPUTE if ask.policy.compute is None else ask.policy.compute) / 100
    load = lots.load / 100
    cost: Floats = _OVERLOAD * compute * np.maximum(load + compute - 1, 0) / max(compute, 0.3)
    return cost + _COMPANY * compute * load * shares
