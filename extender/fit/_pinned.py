"""The rules for a pod that gpupack pins to an unshared card, which a holder pod keeps from other pods."""

import math
from collections.abc import Iterator, Sequence

from cluster import names
from cluster.settings import Settings
from extender.fit._cards import free_when_vacated, limits_on_any, limits_when_empty, not_full
from extender.fit._reasons import Reason
from extender.fit._room import CardRoom, Limit, Limits, Place, Room, Shape
from extender.ledger._pod import PodInfo
from extender.ledger._state import Card, NodeState, Pool


def pinned_room(shape: Shape, node: NodeState, settings: Settings) -> Room:
    """Return a node's room for a pinned pod: on a held card, with a starting holder, or with a new one."""
    if settings.pinning == "none":
        return Room(Limits.of([Limit(Reason.PINNING_OFF)]))
    pool = node.pools.get(names.GPU)
    if pool is None or any(card.sharing != "none" for card in pool.cards):
        return Room(Limits.of([Limit(Reason.NOT_PINNABLE)]))

    blocked = _against_new_holders(node, pool)
    limits_by_place, places = [], []
    for holder, rooms in _choices(shape, node, pool, may_start_holder=blocked is None):
        limits = Limits.of(limits_on_any(shape, rooms))
        limits_by_place.append(limits.in_order)
        places.append(Place(rooms, holder=holder, too_large=limits.too_large))

    # The pod is refused only if it fits no place, and then the first place gives the reason.
    fits_none = max((place.too_large for place in places), default=-math.inf)
    first = limits_by_place[0] if places and not blocked else (Limit(blocked or Reason.NO_REPLICA),)
    reasons = [Limit(reason, max(too_large, fits_none)) for reason, too_large in first]
    return Room(Limits.of([*limits_when_empty(shape, pool.cards), *reasons]), tuple(places))


def _against_new_holders(node: NodeState, pool: Pool) -> Reason | None:
    if node.stale or not all(card.uuid for card in pool.cards):
        return Reason.STALE  # only the agent can say which card a holder got
    if node.unheld:
        return Reason.HOLDER_LOST
    return Reason.HOLDER_FAILED if node.holder_failed else None


def _choices(
    shape: Shape, node: NodeState, pool: Pool, *, may_start_holder: bool
) -> Iterator[tuple[str, tuple[CardRoom, ...]]]:
    """Yield each holder that the pod could share ("" for a new one), with the cards that it may stand for."""

    def room(card: Card, free: int) -> CardRoom:
        return CardRoom(card, free if shape.unit else free - (card.memory or 0))  # no size: the whole card

    def any_free_card(beside: Sequence[PodInfo]) -> tuple[CardRoom, ...]:
        return tuple(room(card, free_when_vacated(card) - _taken(beside, card)) for card in not_full(pool))

    yield from ((card.holder, (room(card, card.free),)) for card in pool.cards if card.holder)
    if may_start_holder:
        yield from ((starting.holder, any_free_card(starting.pods)) for starting in node.starting_holders)
        if pool.vacant > sum(each.count for each in shape.gpus.resources if each.resource == names.GPU):
            yield "", any_free_card(())


def _taken(pods: Sequence[PodInfo], card: Card) -> int:
    """Return the MiB that these pinned pods would take of a card."""
    return sum(pod.request.policy.size_on(card.memory or 0) or card.memory or 0 for pod in pods)
