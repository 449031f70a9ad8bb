"""A node as the score sees it: a few lots, each a place where the next pod could land. Pure.

`fit` must be right about every card that a pod might get. The score needs only the likely one, so here the
pods that are on their way are put where they will probably end up.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from cluster import names
from cluster.policy import Sharing
from extender.fit._plugin_choice import AllocationPolicy
from extender.ledger._host import Host
from extender.ledger._pod import PodRequest
from extender.ledger._state import Card, NodeState, Pool

N = TypeVar("N")

WHOLE = 1000  # shares of a card are in thousandths
PLENTY = 2**40  # stands for no limit, and keeps whatever a cluster says within 64 bits
CLAIMS, PINNED = 1, 2  # what a lot takes

_AS_GOOD_AS_EMPTY = 950  # a driver or a desktop may hold a little of an unshared card
_MOST_LOAD = 10_000
_UNKNOWN_LOAD = 50  # not idle, but not so busy that nothing would pack where utilization can't be read


class Kind(NamedTuple):
    """A card and the node around it, without anything that pods change. A cluster has few."""

    resource: str
    sharing: Sharing
    model: str
    mib: int  # 0 if unknown
    replicas: int
    cards: int  # in its pool
    cpu: int
    memory: int

    @classmethod
    def of(cls, card: Card, pool: Pool, host: Host) -> "Kind":
        mib, cpu = _bounded(card.memory or 0), host.cpu or PLENTY
        memory = -(-host.ram_mib // 1024) * 1024 or PLENTY  # like machines differ by a few MiB
        return cls(pool.resource, card.sharing, card.model, mib, card.replicas, len(pool.cards), cpu, memory)


class Lot(NamedTuple, Generic[N]):
    """One card, with those that are tied to it. The fields are integers, or columns of them."""

    node: N
    kind: N
    takes: N  # CLAIMS, PINNED, both or neither
    free: N  # thousandths
    slots: N  # replicas left
    load: N
    peers: N  # the other cards that the plugin is as likely to hand out next
    peers_free: N  # the least free on one of them
    behind: N  # the cards that it will hand out only after those
    behind_free: N
    untouched: N  # 1 if this card and its peers have no pod
    empty: N  # the cards with no pod in the whole pool
    cpu: N  # the node's free millicores
    memory: N


@dataclass(slots=True)
class _Seat:
    """A card, while pods are pencilled in."""

    card: Card
    free: int
    in_use: int
    load: int
    holder: str

    @classmethod
    def of(cls, card: Card) -> "_Seat":
        in_use = card.most_in_use if card.replicas > 1 else card.taken
        free = WHOLE * card.free // card.memory if card.memory else WHOLE - WHOLE * in_use // card.replicas
        load = card.load
        if load is None:
            load = _UNKNOWN_LOAD + sum(charge.pod.request.policy.compute or 0 for charge in card.charges)
        return cls(card, free, in_use, load, card.holder)

    def share(self, request: PodRequest) -> int:
        mib = self.card.memory
        expected = request.expected(self.card.model, mib) if mib else None
        return WHOLE * expected // mib if mib and expected is not None else WHOLE // self.card.replicas

    def add(self, request: PodRequest) -> None:
        self.free -= self.share(request)
        self.load += request.policy.compute or 0


def lots(
    node: NodeState,
    number: int,
    foreseen: Sequence[PodRequest],
    rule: AllocationPolicy,
    number_of: Callable[[Kind], int],
) -> Iterator[tuple[Lot[int], str]]:
    """Each lot with the holder of its card, if any. `foreseen` pods are expected here but not yet booked."""
    host = node.host
    cpu = _bounded(node.free_cpu - sum(request.cpu for request in foreseen)) if host.cpu else PLENTY
    memory = (
        _bounded(node.free_ram_mib - sum(request.ram_mib for request in foreseen)) if host.ram_mib else PLENTY
    )
    for pool in node.pools.values():
        seats = _pencil_in(node, pool, foreseen, rule)
        empty = sum(not seat.in_use for seat in seats)
        for seat, takes, peers, behind in _groups(seats, rule):
            card, free = seat.card, _share(seat.free)
            if card.replicas == 1 and not seat.in_use and free >= _AS_GOOD_AS_EMPTY:
                free = WHOLE
            lot = Lot(
                node=number,
                kind=number_of(Kind.of(card, pool, host)),
                takes=takes,
                free=free,
                slots=min(card.replicas - seat.in_use, WHOLE) if card.replicas > 1 else WHOLE,
                load=min(max(0, *(each.load for each in (seat, *peers))), _MOST_LOAD),
                peers=len(peers),
                peers_free=_share(peers[0].free) if peers and card.replicas > 1 else WHOLE,
                behind=len(behind),
                behind_free=_share(min(each.free for each in behind)) if behind else WHOLE,
                untouched=int(not seat.in_use),
                empty=empty,
                cpu=cpu,
                memory=memory,
            )
            yield lot, seat.holder


def _groups(
    seats: list[_Seat], rule: AllocationPolicy
) -> Iterator[tuple[_Seat, int, list[_Seat], list[_Seat]]]:
    """Each lot's card, what it takes, its peers (tightest first) and the cards behind them."""
    yield from ((seat, PINNED, [], []) for seat in seats if seat.holder and seat.free > 0)
    if not (queue := _queue(seats, rule)):
        return
    first, *rest = queue
    if first.card.replicas == 1:
        yield first, CLAIMS | PINNED, rest, []
    elif rule == "packed":  # it stays with one card until that is full, so each stands alone
        yield first, CLAIMS, [], []
        yield from ((seat, 0, [], []) for seat in rest)
    else:
        peers = [seat for seat in rest if seat.in_use == first.in_use]
        yield first, CLAIMS, peers, rest[len(peers) :]


def _queue(seats: list[_Seat], rule: AllocationPolicy) -> list[_Seat]:
    """The cards on offer in the plugin's order, with the tightest first among those that tie."""
    sign = -1 if rule == "packed" else 1
    on_offer = (seat for seat in seats if seat.in_use < seat.card.replicas)
    return sorted(on_offer, key=lambda seat: (sign * seat.in_use, seat.free))


def _pencil_in(
    node: NodeState, pool: Pool, foreseen: Sequence[PodRequest], rule: AllocationPolicy
) -> list[_Seat]:
    seats = [_Seat.of(card) for card in pool.cards if card.offered]

    def hand_out(request: PodRequest) -> None:
        got: set[int] = set()
        count = sum(wanted.count for wanted in request.gpus.resources if wanted.resource == pool.resource)
        while count and (queue := _queue(seats, rule)):
            seat, count = queue[0], count - 1
            seat.in_use += 1
            if id(seat) not in got or not request.policy.sized:  # a size counts once on a card
                seat.add(request)
            got.add(id(seat))

    def starting(holder: str, requests: Sequence[PodRequest]) -> None:
        for seat in _queue(seats, rule)[:1]:
            seat.in_use, seat.holder = 1, holder
            for request in requests:
                seat.add(request)

    starting_holders = {each.holder: [pod.request for pod in each.pods] for each in node.starting_holders}
    for pod in pool.unreported:
        if pod.is_holder and pod.name in starting_holders:
            starting(pod.name, starting_holders[pod.name])
        else:
            hand_out(pod.request)
    for request in foreseen:
        hand_out(request)
        if request.gpus.pinned and pool.resource == names.GPU:
            held = [seat for seat in seats if seat.holder and seat.free >= seat.share(request)]
            if held and request.policy.strategy != "spread":
                min(held, key=lambda seat: seat.free).add(request)
            else:
                starting("a holder to come", [request])
    return seats


def _share(free: int) -> int:
    return min(max(free, 0), WHOLE)


def _bounded(amount: int) -> int:
    return min(max(amount, 0), PLENTY)
