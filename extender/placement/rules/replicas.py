"""The rules for a pod that gets its cards from the device plugin.

We choose the node and the plugin chooses the card, so the pod must fit every card that it might get.
"""

from collections.abc import Sequence

from cluster import names
from cluster.request import ResourceCount
from cluster.settings import Settings
from extender.ledger.account import replica_loads
from extender.ledger.pod import PodRequest
from extender.ledger.state import Card, NodeState, Pool
from extender.placement.reasons import Reason
from extender.placement.rules.cards import (
    free_for,
    free_when_vacated,
    limits_of_mps,
    limits_on_any,
    limits_on_several,
    limits_when_empty,
    not_full,
)
from extender.placement.rules.limits import CardFit, Fit, Limit, Limits, Place, Shape
from extender.placement.rules.stock_plugin import max_replicas_per_card


def replica_fit(shape: Shape, wanted: ResourceCount, node: NodeState, settings: Settings) -> Fit:
    """Return a node's room for a pod's request of one resource."""
    if (pool := node.pools.get(wanted.resource)) is None or node.host.dra:
        return Fit(Limits.of([Limit(Reason.NO_GPU)]))
    limits = [
        *limits_when_empty(shape, pool.cards),
        *limits_on_several(wanted.widest, pool, settings),
        *limits_of_mps(shape, pool, pool.cards),
    ]
    if node.unheld and wanted.resource == names.GPU and any(card.sharing == "none" for card in pool.cards):
        return Fit(Limits.of([*limits, Limit(Reason.HOLDER_LOST)]))
    if node.unseen and pool.shared and not all(card.uuid for card in pool.cards):
        return Fit(Limits.of([*limits, Limit(Reason.CARDS_UNKNOWN)]))  # pinned pods may be on any of them
    if pool.vacant < wanted.count:
        return Fit(Limits.of([*limits, Limit(Reason.NO_REPLICA)]))

    policy = pool.plugin.allocation_policy(settings.placement.allocation_policy)
    most = max_replicas_per_card(pool.cards, policy, wanted.count + pool.incoming, pool.uncertain)
    for index, card in enumerate(pool.cards):
        if beside_pinned := _most_beside_pinned(card, wanted, pool):
            most[index] = beside_pinned
            if pool.most_places_taken(card) + wanted.count > card.replicas:  # the plugin counts no pinned pod
                limits.append(Limit(Reason.PINNED_PODS_FILL))
    rooms = [_room(shape, wanted, card, got) for card, got in zip(pool.cards, most, strict=True) if got]
    limits += limits_on_any(shape, rooms, _passed_over(shape, wanted, pool, rooms))
    distinct = (
        wanted.widest == 1
        or max(max_replicas_per_card(pool.cards, policy, wanted.widest, pool.incoming + pool.uncertain)) <= 1
    )
    return Fit(Limits.of(limits), (Place(tuple(rooms), distinct),))


def _most_beside_pinned(card: Card, wanted: ResourceCount, pool: Pool) -> int:
    """Return the most replicas that a shared card with pinned pods could get, or 0 for any other card.

    The plugin's choice is not predicted for such a card: a pod that ends meanwhile changes it.
    """
    if not (card.pinned and card.shared and card.offered):
        return 0
    return max(min(wanted.count + pool.incoming, card.replicas - card.fewest_in_use), 0)


def _passed_over(shape: Shape, wanted: ResourceCount, pool: Pool, rooms: list[CardFit]) -> list[CardFit]:
    """Return the room for one replica on each card, where the plugin's choice alone may keep the pod out."""
    if pool.unreported or (wanted.count == 1 and len(rooms) == len(pool.cards)) or len(pool.cards) == 1:
        return []
    return [_room(shape, wanted, card, 1) for card in not_full(pool)]


def _room(shape: Shape, wanted: ResourceCount, card: Card, got: int) -> CardFit:
    """Return a card's room if it gets `got` of the replicas still to be handed out: the largest ones."""
    if card.memory is None:
        return CardFit(card, 0)
    if not shape.unit:
        return CardFit(card, _left_by_unsized(shape.unsized, wanted.count, card, got))
    if card.replicas == 1:
        return CardFit(card, free_when_vacated(card) - card.maybe_older)
    slots = card.replicas - card.fewest_in_use
    if not (card.incoming or card.uncertain):
        return CardFit(card, card.free)
    if card.maybe_older:  # pods from before the plugin was reconfigured may take none of today's replicas
        slots += len(card.uncertain)
    # Unreported pods get the card either beside this pod or in its place, and both outcomes must fit.
    beside = card.free - _heaviest(card.incoming, got - 1, card.uncertain, slots - 1)
    instead = card.free - _heaviest(card.incoming, got, card.uncertain, slots)
    return CardFit(card, beside if instead >= 0 else -1, instead)


def _left_by_unsized(request: PodRequest, count: int, card: Card, got: int) -> int:
    """Return the least MiB that stay free on a card if it gets a pod with no size; negative if too few."""
    if card.replicas == 1 and (card.taken or not any(charge.outdated for charge in card.charges)):
        return 0  # it has the card to itself, so it needs nothing
    free, of_share = free_for(request, card)
    own = replica_loads(request, count, card.model, card.memory, card.replicas, of_share)
    slots = card.replicas - card.fewest_in_use
    return free.mib - _heaviest([*own, *free.incoming], got, free.uncertain, slots)


def _heaviest(in_turn: Sequence[float], got: int, uncertain: Sequence[float], slots: int) -> int:
    """Return the most MiB in `slots` replicas: up to `got` of `in_turn`, and any that are `uncertain`."""
    if uncertain or len(in_turn) > min(got, slots):
        in_turn = sorted([*sorted(in_turn, reverse=True)[:got], *uncertain], reverse=True)[:slots]
    return int(sum(in_turn) + 1e-6)  # shares round down, but not for a float's last bit
