"""GPU memory reserved and used, by pod."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cluster import names
from extender.ledger.account import RequestOf, replica_loads
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.state import Card, NodeState


@dataclass(frozen=True, slots=True)
class Usage:
    reserved_mib: int = 0  # kept from other pods: a size, a peak, an estimate or a whole card
    used_mib: int = 0  # as last measured

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.reserved_mib + other.reserved_mib, self.used_mib + other.used_mib)


def usage_by_pod(
    node: NodeState, pods: Iterable[PodInfo], request_of: RequestOf
) -> list[tuple[PodInfo, Usage]]:
    """Return the usage of each of a node's GPU pods but holders, summed over its cards.

    Where a pod's card is not known yet, it counts as being on the one that would reserve the most.
    """
    usage: dict[str, Usage] = defaultdict(Usage)
    located: dict[tuple[str, str], int] = defaultdict(int)  # replicas, by pod key and unrenamed resource
    pinned: dict[str, int] = defaultdict(int)  # cards, by pod key
    for pool in node.pools.values():
        for card in pool.cards:
            for charge in card.charges:
                usage[charge.pod.key] += Usage(card.reserved_mib(charge), charge.used_mib or 0)
                located[charge.pod.key, pool.resource.removesuffix(names.SHARED_SUFFIX)] += charge.replicas
                pinned[charge.pod.key] += not charge.replicas

    def of(pod: PodInfo) -> Usage:
        request, total = request_of(pod), usage.get(pod.key, Usage())
        for wanted in request.gpus.resources:
            resource = wanted.resource.removesuffix(names.SHARED_SUFFIX)
            if (missing := wanted.count - located[pod.key, resource]) > 0:
                pool = node.pools.get(wanted.resource)
                total += Usage(most_reserved(request, missing, pool.cards if pool else ()))
        if (missing := request.gpus.pinned_cards - pinned[pod.key]) > 0:
            total += Usage(most_reserved(request, missing, list(node.cards)))
        return total

    return [(pod, of(pod)) for pod in pods if not pod.is_holder]


def most_reserved(request: PodRequest, replicas: int, cards: Sequence[Card]) -> int:
    """Return the most MiB that this many of a pod's replicas could reserve, if they were on these cards."""
    if not cards:
        return (request.policy.memory or 0) * replicas

    def on(card: Card) -> float:
        if request.gpus.pinned and not card.shared:
            return request.policy.size_on(card.memory or 0) or card.memory or 0
        if card.replicas == 1:
            return card.memory or 0
        return sum(
            replica_loads(
                request,
                request.gpus.containers if request.gpus.pinned else 1,
                card.model,
                card.memory,
                card.replicas,
            )
        )

    # A size counts once on each card, however many of its replicas the pod has.
    return int(max(map(on, cards)) * (min(replicas, len(cards)) if request.policy.sized else replicas))
