"""The rule that keeps cards for a pod that is first in line, from the pods behind it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from extender.ledger.kept import KeptRoom
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, PodRequest, is_checked
from extender.ledger.state import Card, NodeState
from extender.placement.reasons import Reason
from extender.placement.rules.limits import Option
from extender.placement.rules.question import NodeTest, Question

Ahead = list[tuple[PodInfo, KeptRoom]]


def place_in_line(pod: PodInfo) -> tuple[int, float, str]:
    """Return a sort key in kube-scheduler's order: by priority, then by age."""
    return -pod.priority, pod.started or 0, pod.name


def kept_from(pod: PodInfo, ledger: Ledger) -> dict[str, Ahead]:
    """Return, by node, the pods whose room this pod may not take."""
    ahead, place = defaultdict(list), place_in_line(pod)
    for uid, room in ledger.kept.rooms.items():
        first = ledger.pending[uid]
        behind = room.eviction or place > place_in_line(first)
        if uid != pod.uid and pod.priority <= room.up_to_priority and behind:
            ahead[room.node].append((first, room))
    return ahead


def leaves_kept_room(question: Question) -> NodeTest | None:
    ledger, request = question.ledger, question.request
    if not ledger.kept.rooms:
        return None
    ahead, own = kept_from(question.pod, ledger), ledger.kept.rooms.get(question.pod.uid)

    def test(node: str) -> Reason | None:
        if own and own.node == node and not question.what_if and ledger.awaits_release(node, own.victims):
            return Reason.BEING_FREED
        if node not in ahead:
            return None
        state = question.state(node)
        closed = _closed_cards(request, state, ahead[node], ledger)
        if own is None and all(card.uuid in closed for card in state.cards):
            return Reason.KEPT_IN_LINE
        verdict = question.by_node_rules(node)
        is_open = isinstance(verdict, Reason) or avoiding(closed, verdict, question.pod, node, ledger)
        return None if is_open else Reason.KEPT_IN_LINE

    return test


def outside_kept_room(question: Question, node: str, options: tuple[Option, ...]) -> tuple[Option, ...]:
    """Return those of a pod's options on a node that take no room that is kept from it."""
    ledger = question.ledger
    if not (is_checked(question.request) and (ahead := kept_from(question.pod, ledger).get(node))):
        return options
    closed = _closed_cards(question.request, question.state(node), ahead, ledger)
    return avoiding(closed, options, question.pod, node, ledger)


def avoiding(
    closed: set[str], options: Sequence[Option], pod: PodInfo, node: str, ledger: Ledger
) -> tuple[Option, ...]:
    """Return the options that use no closed card, if there are enough of them for the pod.

    One that may use a card of the pod's own room is always open. The device plugin picks among free cards
    at random, so two pods with room on one node would otherwise wait for each other.
    """
    room = ledger.kept.rooms.get(pod.uid)
    own = set(room.cards if room and room.node == node else ())

    def is_open(option: Option) -> bool:
        cards = {card.uuid for card in option.cards}
        return closed.isdisjoint(cards) or not own.isdisjoint(cards)

    left = list(filter(is_open, options))
    count = Counter(option.resource for option in left)
    return tuple(option for option in left if count[option.resource] >= pod.request.gpus.pinned_cards)


def _closed_cards(request: PodRequest, state: NodeState, ahead: Ahead, ledger: Ledger) -> set[str]:
    """Return the UUIDs of the cards on which a pod could delay one of the pods ahead of it."""
    closed = set()
    for first, room in ahead:
        wanted = ledger.request_of(first)
        if _takes(request.cpu, wanted.cpu, state.free_cpu) or _takes(
            request.ram_mib, wanted.ram_mib, state.free_ram_mib
        ):
            return {card.uuid for card in state.cards}
        for pool in state.pools.values():
            # Among several cards, one pod more changes which of them the device plugin gives out next.
            card_is_sure = wanted.gpus.pinned or len(pool.cards) == 1
            closed |= {
                card.uuid
                for card in pool.cards
                if card.uuid in room.cards
                and (room.eviction or not (card_is_sure and _backfills(request, wanted, card)))
            }
    return closed


def _takes(requested: int, wanted: int, free: int) -> bool:
    return requested > 0 and wanted > 0 and free - requested < wanted


def _backfills(request: PodRequest, wanted: PodRequest, card: Card) -> bool:
    """Return whether a pod on this card can't delay the one that waits for it, whichever pods end first."""
    mib, needed = (each.policy.size_on(card.memory or 0) for each in (request, wanted))
    if mib is None or needed is None or card.memory is None or card.incoming or card.uncertain:
        return False
    replicas = sum(each.count for r in (request, wanted) for each in r.gpus.resources or ())
    if card.replicas == 1:
        if replicas or not card.holder:
            return False
    elif card.most_in_use + len(card.pinned) + max(replicas, 2) > card.replicas + (needed > card.free):
        return False  # the waiting pod needs a replica too, unless a pod must end for its memory anyway
    beside = card.memory - card.stray - needed
    return beside >= 0 and mib <= beside - _largest_sum(tuple(c.mib for c in card.charges), beside)


@lru_cache(maxsize=256)
def _largest_sum(numbers: tuple[int, ...], limit: int) -> int:
    """Return the largest sum of some of the numbers that is within the limit."""
    sums, within = 1, (2 << limit) - 1  # bit n is set if some of the numbers add up to n
    for number in numbers:
        if number <= limit:
            sums = (sums | sums << number) & within
    return sums.bit_length() - 1
