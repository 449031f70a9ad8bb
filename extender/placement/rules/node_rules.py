"""The rules that depend only on a pod's request and one node's state. Pure, so their answers are cached."""

from collections.abc import Callable, Iterable, Iterator

from cluster.settings import Settings
from extender.ledger.pod import is_checked
from extender.ledger.state import NodeState
from extender.placement.reasons import Reason
from extender.placement.rules.limits import Fit, Limit, Limits, Place, Shape
from extender.placement.rules.pinned import pinned_fit
from extender.placement.rules.replicas import replica_fit

NodeRule = Callable[[Shape, NodeState, Settings], Iterable[Limit]]


def _policy_is_valid(shape: Shape, node: NodeState, settings: Settings) -> Iterator[Limit]:
    if shape.unsized.malformed:
        yield Limit(Reason.BAD_POLICY)


def _node_is_in_service(shape: Shape, node: NodeState, settings: Settings) -> Iterator[Limit]:
    if node.host.maintenance:
        yield Limit(Reason.MAINTENANCE)


def _lists_no_old_name(shape: Shape, node: NodeState, settings: Settings) -> Iterator[Limit]:
    """The kubelet fails a pod that lists a resource with no healthy device, even at 0."""
    if not node.host.renamed.isdisjoint(shape.gpus.at_zero):
        yield Limit(Reason.RENAMED)


# The rules for every GPU pod. Those for one way of getting a card are in `replicas.py` and `pinned.py`.
NODE_RULES: tuple[NodeRule, ...] = (_policy_is_valid, _node_is_in_service, _lists_no_old_name)


def fit_on(node: NodeState, shape: Shape, settings: Settings) -> Fit:
    """Return the sizes that a node refuses for pods of a shape, and where it would put the rest."""
    if not is_checked(shape.unsized):
        return Fit(Limits.of(()), (Place(),))
    limits = [limit for rule in NODE_RULES for limit in rule(shape, node, settings)]
    rooms = [replica_fit(shape, wanted, node, settings) for wanted in shape.gpus.resources]
    if shape.gpus.pinned:
        rooms.append(pinned_fit(shape, node, settings))
    for room in rooms:
        limits += room.limits.in_order
    places = rooms[-1].places if shape.gpus.pinned or len(rooms) == 1 else (_all_together(rooms),)
    return Fit(Limits.of(limits), places)


def _all_together(rooms: list[Fit]) -> Place:
    """Return one place with the cards of every resource, for a pod that requests several."""
    places = [place for room in rooms for place in room.places]
    cards = tuple(card for place in places for card in place.cards)
    return Place(cards, all(place.distinct for place in places))
