"""Turns a node's state into the score's input: a few card groups, each a place for the next pod. Pure.

The fit check must be right about every card that a pod might get. The score needs only the likely one, so
pods whose card is not yet known are projected onto the card that they will probably get.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from cluster.hardware import AllocationPolicy
from cluster.policy import Sharing
from extender.ledger.host import Host
from extender.ledger.pod import PodRequest
from extender.ledger.state import Card, NodeState, Pool

N = TypeVar("N")

WHOLE_CARD = 1000  # shares of a card's memory are in thousandths
UNLIMITED = 2**40  # stands for an unknown amount, and caps the others so that they stay within 64 bits
ACCEPTS_RESOURCE, ACCEPTS_PINNED = 1, 2  # bits: pods that request a GPU resource, and pinned pods

_NEARLY_EMPTY = (
    950  # an unused, unshared card with this much free counts as empty: a driver may hold a little
)
_MAX_LOAD = 10_000  # percent
_UNKNOWN_LOAD = 50  # percent, where utilization can't be read: not idle, but low enough that pods still pack


class CardClass(NamedTuple):
    """The properties of a card and of its node that no pod changes. A cluster has few classes."""

    resource: str
    sharing: Sharing
    model: str
    gpu_mib: int  # 0 if unknown
    replicas: int
    cards: int  # in its pool
    cpu: int  # the node's allocatable millicores
    ram_mib: int  # the node's allocatable RAM, rounded up to GiB, since like machines differ by a few MiB

    @classmethod
    def of(cls, card: Card, pool: Pool, host: Host) -> "CardClass":
        gpu_mib, cards = _bounded(card.memory or 0), len(pool.cards)
        cpu, ram_mib = host.cpu or UNLIMITED, -(-host.ram_mib // 1024) * 1024 or UNLIMITED
        return cls(pool.resource, card.sharing, card.model, gpu_mib, card.replicas, cards, cpu, ram_mib)


class CardGroup(NamedTuple, Generic[N]):
    """The card that a pod would get, with the cards that follow it in the device plugin's order.

    The fields are integers, or arrays with an element for each group.
    """

    node: N  # its number in the feature table
    card_class: N  # likewise
    accepts: N  # ACCEPTS_RESOURCE, ACCEPTS_PINNED, both or neither
    free: N  # thousandths of the card's memory
    free_replicas: N
    load: N  # percent utilization of the busiest among the card and its peers
    peers: N  # the number of other cards that the plugin is as likely to hand out next
    peers_free: N  # the least `free` among them
    behind: N  # the number of cards that it will hand out only after those
    behind_free: N  # the least `free` among them
    distinct: N  # the number of different cards that the plugin would hand out next
    is_empty: N  # 1 if the card and its peers have no pod
    empty_cards: N  # the number of cards with no pod in the whole pool
    pods_accepted: N  # the `accepts` bits of the pods that are on the pool's cards, if mixing them matters
    free_cpu: N  # the node's, in millicores
    free_ram_mib: N


@dataclass(slots=True)
class _ProjectedCard:
    """A card as it will probably be once the unreported and the assumed pods have arrived."""

    card: Card
    free: int  # thousandths
    in_use: int  # replicas
    load: int  # percent
    holder: str
    pinned: int  # pods, on a shared card. They count against its replicas, but the plugin doesn't see them.

    @classmethod
    def of(cls, card: Card) -> "_ProjectedCard":
        in_use = card.most_in_use if card.replicas > 1 else card.taken
        if card.memory:
            free = WHOLE_CARD * card.free // card.memory
        else:
            free = WHOLE_CARD - WHOLE_CARD * in_use // card.replicas
        load = card.load
        if load is None:
            load = _UNKNOWN_LOAD + sum(charge.pod.request.policy.compute or 0 for charge in card.charges)
        return cls(card, free, in_use, load, card.holder, len(card.pinned) if card.shared else 0)

    @property
    def pods(self) -> int:
        return self.in_use + self.pinned

    def share(self, request: PodRequest) -> int:
        """Return the thousandths that the pod is expected to use, or else one replica's part."""
        mib = self.card.memory
        if mib and (expected := request.expected(self.card.model, mib)) is not None:
            return WHOLE_CARD * expected // mib
        return WHOLE_CARD // self.card.replicas

    def add(self, request: PodRequest) -> None:
        self.free -= self.share(request)
        self.load += request.policy.compute or 0


def card_groups(
    node: NodeState,
    number: int,
    assumed: Sequence[PodRequest],
    rule: AllocationPolicy,
    number_of: Callable[[CardClass], int],
) -> Iterator[tuple[CardGroup[int], str]]:
    """Yield each of a node's card groups, with its key: see `group_key`.

    `assumed` pods have been sent to this node, but are not yet in the ledger. `rule` holds for plugins that
    have no allocation policy of their own.
    """
    host = node.host
    free_cpu = _bounded(node.free_cpu - sum(request.cpu for request in assumed))
    free_ram_mib = _bounded(node.free_ram_mib - sum(request.ram_mib for request in assumed))
    for pool in node.pools.values():
        policy = pool.plugin.allocation_policy(rule)
        cards = _project(node, pool, assumed, policy)
        empty_cards = [each.pods for each in cards].count(0)
        kinds = 0
        if host.pins and pool.shared and len(cards) > 1:
            kinds = ACCEPTS_RESOURCE * any(each.in_use for each in cards) | ACCEPTS_PINNED * any(
                each.pinned for each in cards
            )
        distinct = _distinct(cards, policy)
        grouped = _grouped_for_pinning if host.pins and pool.shared else _grouped
        for first, accepts, peers, behind in grouped(cards, policy):
            card, free = first.card, _share(first.free)
            shared = card.replicas > 1
            if card.replicas == 1 and not first.in_use and free >= _NEARLY_EMPTY:
                free = WHOLE_CARD
            level = first, *peers
            group = CardGroup(
                node=number,
                card_class=number_of(CardClass.of(card, pool, host)),
                accepts=accepts,
                free=free,
                free_replicas=min(card.replicas - first.pods, WHOLE_CARD) if shared else WHOLE_CARD,
                load=min(max(0, *[each.load for each in level]), _MAX_LOAD),
                peers=len(peers),
                peers_free=_share(peers[0].free) if peers and shared else WHOLE_CARD,
                behind=len(behind),
                behind_free=_share(min(each.free for each in behind)) if behind else WHOLE_CARD,
                distinct=distinct,
                is_empty=int(not any(each.pods for each in level)),
                empty_cards=empty_cards,
                pods_accepted=kinds,
                free_cpu=free_cpu if host.cpu else UNLIMITED,
                free_ram_mib=free_ram_mib if host.ram_mib else UNLIMITED,
            )
            yield group, group_key(card, first.holder)


def group_key(card: Card, holder: str) -> str:
    """Return what tells a node's groups apart: a shared card's UUID, else a holder's name; "" if unused."""
    if card.shared:
        return card.uuid if card.charges or card.stray else ""
    return holder


def _grouped_for_pinning(
    cards: list[_ProjectedCard], rule: AllocationPolicy
) -> Iterator[tuple[_ProjectedCard, int, list[_ProjectedCard], list[_ProjectedCard]]]:
    """Yield groups as `_grouped` does, for shared cards that gpupack chooses among: one for each used card.

    The unused cards are alike, so they make one group. A replica pod goes where the plugin's order starts.
    """
    usable = [each for each in _plugin_order(cards, rule) if each.card.usable]
    unused = [each for each in usable if not (each.pods or each.card.stray)]
    used = [each for each in usable if (each.pods or each.card.stray) and each.pods < each.card.replicas]
    for first, *peers in (*([each] for each in used), *([unused] if unused else [])):
        yield first, ACCEPTS_PINNED | (ACCEPTS_RESOURCE if first is usable[0] else 0), peers, []


def _grouped(
    cards: list[_ProjectedCard], rule: AllocationPolicy
) -> Iterator[tuple[_ProjectedCard, int, list[_ProjectedCard], list[_ProjectedCard]]]:
    """Yield each group's card, its `accepts` bits, its peers (tightest first) and the cards behind them."""
    yield from ((each, ACCEPTS_PINNED, [], []) for each in cards if each.holder and each.free > 0)
    if not (queue := _plugin_order(cards, rule)):
        return
    first, *rest = queue
    if first.card.replicas == 1:
        yield first, ACCEPTS_RESOURCE | ACCEPTS_PINNED, rest, []
    elif rule == "packed":  # the plugin fills one card before it starts the next, so no card has peers
        yield first, ACCEPTS_RESOURCE, [], []
        yield from ((each, 0, [], []) for each in rest)
    else:
        peers = [each for each in rest if rule == "any" or each.in_use == first.in_use]
        yield first, ACCEPTS_RESOURCE, peers, rest[len(peers) :]


def _plugin_order(cards: list[_ProjectedCard], rule: AllocationPolicy) -> list[_ProjectedCard]:
    """Return the cards with a free replica in the device plugin's order, the tightest first among ties."""
    sign = {"distributed": 1, "packed": -1, "any": 0}[rule]
    available = (each for each in cards if each.in_use < each.card.replicas)
    return sorted(available, key=lambda each: (sign * each.in_use, each.free))


def _distinct(cards: list[_ProjectedCard], rule: AllocationPolicy) -> int:
    in_use = [each.in_use for each in cards if each.in_use < each.card.replicas]
    if not in_use or cards[0].card.replicas == 1 or rule == "any":
        return len(in_use)
    return 1 if rule == "packed" else in_use.count(min(in_use))


def _project(
    node: NodeState, pool: Pool, assumed: Sequence[PodRequest], rule: AllocationPolicy
) -> list[_ProjectedCard]:
    """Return the pool's cards, with each unreported and assumed pod added to its likeliest card."""
    cards = [_ProjectedCard.of(card) for card in pool.cards if card.offered]
    if not (pool.unreported or assumed):
        return cards

    def allocate(request: PodRequest) -> None:
        got: set[int] = set()
        count = sum(wanted.count for wanted in request.gpus.resources if wanted.resource == pool.resource)
        while count and (queue := _plugin_order(cards, rule)):
            card, count = queue[0], count - 1
            card.in_use += 1
            if id(card) not in got or not request.policy.sized:  # a size counts once on a card
                card.add(request)
            got.add(id(card))

    def start_holder(holder: str, requests: Sequence[PodRequest]) -> None:
        for card in _plugin_order(cards, rule)[:1]:
            card.in_use, card.holder = 1, holder
            for request in requests:
                card.add(request)

    def pin(request: PodRequest) -> None:
        roomy = [
            card for card in cards if card.pods < card.card.replicas and card.free >= card.share(request)
        ]
        packs = request.policy.sized and request.policy.strategy != "spread"
        roomy.sort(key=lambda card: card.free, reverse=not packs)
        for card in roomy[: request.gpus.pinned_cards]:
            card.pinned += 1
            card.add(request)

    def pin_beside_holders(request: PodRequest) -> None:
        held = [card for card in cards if card.holder and card.free >= card.share(request)]
        held.sort(key=lambda card: card.free)
        for _ in range(min(request.gpus.pinned_cards, len(cards))):
            if held and request.policy.strategy != "spread":
                held.pop(0).add(request)
            else:
                start_holder("a holder to come", [request])

    starting_holders = {each.holder: [pod.request for pod in each.pods] for each in node.starting_holders}
    for pod in pool.unreported:
        if pod.is_holder and pod.name in starting_holders:
            start_holder(pod.name, starting_holders[pod.name])
        else:
            allocate(pod.request)
    for request in assumed:
        allocate(request)
        if request.gpus.may_pin_to(pool.resource):
            (pin if pool.shared else pin_beside_holders)(request)
    return cards


def _share(free: int) -> int:
    return min(max(free, 0), WHOLE_CARD)


def _bounded(amount: int) -> int:
    return min(max(amount, 0), UNLIMITED)
