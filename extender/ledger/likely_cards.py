"""Gives cards to a pinned pod that a what-if adds. With none, it would count nowhere."""

from dataclasses import replace

from cluster.request import Delivery
from cluster.settings import Settings
from extender.ledger.account import replica_loads
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.state import Card, NodeState


def needs_cards(pod: PodInfo) -> bool:
    return pod.request.gpus.pinned and not (pod.card or pod.awaited_holder)


def with_likely_cards(
    pod: PodInfo, request: PodRequest, node: NodeState, settings: Settings
) -> list[PodInfo]:
    """Return the pod on the cards that bind would most likely give it, and any holders that it would need.

    Those are the tightest cards that it fits once their terminating pods have gone, else the roomiest.
    """
    wanted = request.gpus.pinned_cards
    pools = [pool for pool in node.pools.values() if request.gpus.may_pin_to(pool.resource)]
    usable = [
        card
        for pool in pools
        for card in pool.cards
        if card.uuid and card.healthy and request.policy.allows_model(card.model)
        if (request.gpus.delivery is Delivery.AGENT if card.shared else card.holder)
    ]
    spare = {card.uuid: _spare(request, card) for card in usable}
    cards = sorted(usable, key=lambda card: (spare[card.uuid] < 0, abs(spare[card.uuid])))[:wanted]
    if any(pool.shared for pool in pools):
        return [replace(pod, card=",".join(card.uuid for card in cards))]

    held = [card.holder for card in cards if spare[card.uuid] >= 0]
    missing = min(wanted - len(held), sum(len(pool.cards) for pool in pools))
    new = [PodInfo.holder(f"holder-for-{pod.key}-{n}", node.name, settings) for n in range(missing)]
    return [replace(pod, awaited_holder=",".join([*held, *(holder.name for holder in new)])), *new]


def _spare(request: PodRequest, card: Card) -> float:
    """Return the MiB that a card would have left with the pod, and without its terminating pods."""
    staying = sum(max(charge.replicas, 1) for charge in card.charges if not charge.pod.leaving)
    if card.shared and staying >= card.replicas:
        return -float(card.memory or 1)
    freed = sum(charge.mib for charge in card.charges if charge.pod.leaving)
    return card.free + freed - replica_loads(request, 1, card.model, card.memory, card.replicas)[0]
