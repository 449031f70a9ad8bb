"""The rules for a pod whose cards gpupack chooses.

A shared card needs nothing more. An unshared one needs a holder pod, or the device plugin would give it away.
"""

import math
from collections.abc import Iterator, Sequence

from cluster import names
from cluster.settings import Settings
from extender.ledger.account import replica_loads
from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, Free, NodeState, Pool
from extender.placement.reasons import Reason
from extender.placement.rules.cards import (
    free_for,
    free_when_vacated,
    limits_of_mps,
    limits_on_any,
    limits_on_several,
    limits_when_empty,
    not_full,
    waits_for_start,
)
from extender.placement.rules.limits import CardFit, Fit, Limit, Limits, Place, Shape

_Choice = tuple[str, tuple[CardFit, ...]]  # a holder's name or "", and the cards that it may stand for


def pinned_fit(shape: Shape, node: NodeState, settings: Settings) -> Fit:
    """Return a node's room for a pinned pod. Each place is one card, and the pod takes one or more."""
    if shape.gpus.by_variable:
        return _refused(Reason.PINNING_CHANGED)
    if not node.host.pins:
        return _refused(Reason.NO_AGENT_PLUGIN)
    pools = [pool for pool in node.pools.values() if shape.gpus.may_pin_to(pool.resource)]
    rooms = [
        _shared_fit(shape, pool, settings) if pool.shared else _unshared_fit(shape, node, pool)
        for pool in pools
        if pool.shared or _can_be_held(pool)
    ]
    if not rooms:
        return _refused(Reason.ONLY_SLICES if pools else Reason.NO_GPU)
    roomiest = max(rooms, key=lambda room: room.limits.too_large)
    return Fit(roomiest.limits, tuple(place for room in rooms for place in room.places))


def _refused(reason: Reason) -> Fit:
    return Fit(Limits.of([Limit(reason)]))


def _fit_among(shape: Shape, pool: Pool, choices: Sequence[_Choice], if_too_few: Reason | None) -> Fit:
    """Return the room for a pod that must fit as many of these choices as it wants cards."""
    wanted = shape.gpus.pinned_cards
    limits = [Limits.of(limits_on_any(shape, rooms)) for _, rooms in choices]
    sizes = sorted((each.too_large for each in limits), reverse=True)
    too_large = sizes[wanted - 1] if len(sizes) >= wanted else -math.inf

    # The first choice that falls short gives the reason.
    why = next((each.in_order for each in limits if each.too_large <= too_large), ())
    if if_too_few or not why:
        why = (Limit(if_too_few or Reason.NO_REPLICA),)
    always = [*limits_when_empty(shape, pool.cards)]
    if len(pool.cards) < wanted:
        always.append(Limit(Reason.TOO_FEW_CARDS))
    room = Limits.of([*always, *(Limit(reason, max(size, too_large)) for reason, size in why)])
    places = (
        Place(rooms, holder=holder, too_large=min(own.too_large, room.too_large), resource=pool.resource)
        for (holder, rooms), own in zip(choices, limits, strict=True)
    )
    return Fit(room, tuple(places))


def _shared_fit(shape: Shape, pool: Pool, settings: Settings) -> Fit:
    """Return the room on time-sliced or MPS cards, each of which takes as many pods as it has replicas."""
    wanted = shape.gpus.pinned_cards
    accepted = [
        card
        for card in pool.cards
        if card.shared and shape.policy.allows_model(card.model) and shape.policy.allows_sharing(card.sharing)
    ]
    healthy = [card for card in accepted if card.usable and card.offered]
    not_at_limit = (card for card in healthy if card.uuid and pool.takes_one_more(card))
    choices = [("", (_shared_card(shape, card),)) for card in not_at_limit]

    if_too_few = None
    if not all(card.uuid for card in pool.cards):
        if_too_few = Reason.CARDS_UNKNOWN
    elif len(healthy) < wanted:
        unusable = Reason.CORDONED if any(card.cordoned for card in accepted) else Reason.TOO_FEW_HEALTHY
        if_too_few = Reason.TOO_FEW_CARDS if len(accepted) < wanted else unusable
    room = _fit_among(shape, pool, choices, if_too_few)
    several = limits_on_several(wanted, pool, settings) if accepted else ()
    limits = Limits.of([*several, *limits_of_mps(shape, pool, accepted), *room.limits.in_order])
    places = (place._replace(too_large=min(place.too_large, limits.too_large)) for place in room.places)
    return Fit(limits, tuple(places))


def _unreported_loads(card: Card, free: Free) -> list[float]:
    """Return the MiB of each unreported replica that the card may get, largest first.

    The plugin's choice is not predicted here: a pod that ends meanwhile changes it.
    """
    return sorted((*free.incoming, *free.uncertain), reverse=True)[: card.replicas - card.fewest_in_use]


def _shared_card(shape: Shape, card: Card) -> CardFit:
    if card.memory is None:
        return CardFit(card, 0)
    free, of_share = free_for(shape.unsized, card)
    shares = 0 if shape.unit else shape.gpus.containers  # with no size, one for each container
    own = replica_loads(shape.unsized, shares, card.model, card.memory, card.replicas, of_share)
    return CardFit(card, free.mib - int(sum([*own, *_unreported_loads(card, free)]) + 1e-6))


def _can_be_held(pool: Pool) -> bool:
    return pool.resource == names.GPU and all(card.sharing == "none" for card in pool.cards)


def _unshared_fit(shape: Shape, node: NodeState, pool: Pool) -> Fit:
    """Return the room on held cards, with starting holders, and with new ones."""
    blocked = _against_new_holders(node, pool)
    choices = list(_holders(shape, node, pool, may_start=blocked is None))
    held, new = [each for each in choices if each[0]], [each for each in choices if not each[0]]
    if (slots := max(node.free_pod_slots - 1, 0)) < min(
        len(new), shape.gpus.pinned_cards
    ):  # one is the pod's
        return _fit_among(shape, pool, [*held, *new[:slots]], Reason.NO_SLOT_FOR_HOLDER)
    return _fit_among(shape, pool, choices, blocked)


def _against_new_holders(node: NodeState, pool: Pool) -> Reason | None:
    if node.stale or not all(card.uuid for card in pool.cards):
        return Reason.STALE  # only the agent can say which card a holder got
    if node.unheld:
        return Reason.HOLDER_LOST
    return Reason.HOLDER_FAILED if node.holder_failed else None


def _holders(shape: Shape, node: NodeState, pool: Pool, *, may_start: bool) -> Iterator[_Choice]:
    """Yield each holder that the pod could share ("" for a new one), with the cards that it may stand for."""

    def room(card: Card, free: int) -> CardFit:
        return CardFit(card, free if shape.unit else free - (card.memory or 0))  # no size: the whole card

    def any_free_card(beside: Sequence[PodInfo]) -> tuple[CardFit, ...]:
        return tuple(room(card, free_when_vacated(card) - _taken(beside, card)) for card in not_full(pool))

    held = (card for card in pool.cards if card.holder and pool.takes_one_more(card))
    yield from ((card.holder, (room(card, free_for(shape.unsized, card)[0].mib),)) for card in held)
    if may_start and node.host.dra:  # a new holder claims the card that we choose
        yield from (("", (room(card, card.free),)) for card in not_full(pool) if not card.taken)
    elif may_start:
        alone = any(card.exclusive for card in not_full(pool))
        for starting in node.starting_holders:
            if not (starting.pods and (alone or waits_for_start(shape, starting.pods))):
                yield starting.holder, any_free_card(starting.pods)
        vacant = pool.vacant - sum(each.count for each in shape.gpus.resources if each.resource == names.GPU)
        yield from [("", any_free_card(()))] * min(vacant, shape.gpus.pinned_cards)


def _taken(pods: Sequence[PodInfo], card: Card) -> int:
    """Return the MiB that these pinned pods would take of a card."""
    return sum(pod.request.policy.size_on(card.memory or 0) or card.memory or 0 for pod in pods)
