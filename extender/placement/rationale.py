"""A placement in words, for the pod's Event and annotation. Pure."""

from collections.abc import Sequence

from cluster.text import plain
from extender.ledger.pod import PodRequest, is_checked
from extender.ledger.state import Card
from extender.placement.answers import Assignment

_MOST_CARDS_NAMED = 4


def describe(cards: Sequence[Card], joiner: str) -> str:
    """Return cards in words: `GPU-1111 or GPU-2222 (NVIDIA L4, time-slicing)`."""
    uuids = [card.uuid for card in cards if card.uuid]
    named = (
        f" {joiner} ".join(uuids) if 0 < len(uuids) <= _MOST_CARDS_NAMED else f"any of {len(cards)} card(s)"
    )
    sharing = "unshared" if cards[0].sharing == "none" else cards[0].sharing
    return plain(f"{named} ({', '.join(filter(None, (cards[0].model, sharing)))})")


def rationale(assignment: Assignment, uuids: Sequence[str] = ()) -> str:
    """Return why a pod went where it did. `uuids` are a pinned pod's cards."""
    node, request = assignment.before, assignment.request
    cards = assignment.cards_among(uuids)
    if not cards and is_checked(request):
        return f"Placed on {node.name} without a check, as the node serves its GPUs through DRA."
    if not cards:
        return f"Placed on {node.name} without a check, as gpupack.io/ignore asks."
    if uuids:
        known = {card.uuid for card in cards} == set(uuids) and len(uuids) <= _MOST_CARDS_NAMED
        where = f"Pinned to {describe(cards, 'and') if known else ' and '.join(uuids)} on {node.name}."
    elif len(cards) == 1:
        where = f"Placed on {node.name}, on {describe(cards, 'or')}."
    else:
        where = f"Placed on {node.name}, where the device plugin picks {describe(cards, 'or')}."
    doubt = " The node has no fresh readings, so only labels and sizes were checked." if node.stale else ""
    return f"{where} {_why(request, min(cards, key=lambda card: card.free), assignment.spare)}{doubt}"


def _why(request: PodRequest, card: Card, spare: int) -> str:
    if request.last_resort and card.replicas > 1:
        return "It has no size and no node had its full share free, so idle pods' shares were not counted."
    if not request.policy.sized and card.replicas == 1:
        return "It has no size, and doesn't share."
    if card.memory is None:
        return "The card's memory is unknown."
    left = f"which leaves at least {spare} of {card.memory} MiB free"
    expected = request.expected(card.model, card.memory)
    if request.policy.sized:
        return f"Its size is {expected} MiB, {left} (strategy: {request.policy.strategy or 'pack'})."
    guess = "its share of the card" if expected is None else f"its workload's peak of {expected} MiB"
    return f"It has no size, so it is expected to use {guess}, {left}; such pods go where there is most room."
