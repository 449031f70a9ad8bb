"""What each namespace's bound and reserved pods count against its quotas."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from cluster import names
from cluster.policy import MEMORY
from cluster.quota import Budget, Scopes
from cluster.request import Delivery
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState
from extender.ledger.usage import Usage

# One namespace's amounts, by the pods' scopes and the resource: MiB of gpupack.io/memory, else a count.
Tally = Counter[tuple[Scopes, str]]


def used(tally: Tally, budget: Budget, resource: str = "") -> int:
    """Return how much the pods that a budget covers have of its resource, or of another."""
    wanted = resource or budget.resource
    return sum(amount for (scopes, name), amount in tally.items() if name == wanted and budget.covers(scopes))


def tally_node(node: NodeState, pods: Iterable[tuple[PodInfo, Usage]]) -> dict[str, Tally]:
    """Return what one node's pods count, by namespace."""
    found: dict[str, Tally] = defaultdict(Counter)
    resource_of = {card.uuid: pool.resource for pool in node.pools.values() for card in pool.cards}
    for pod, usage in pods:
        tally, gpus = found[pod.namespace], pod.request.gpus
        tally[pod.scopes, MEMORY] += usage.reserved_mib
        for wanted in gpus.resources:
            tally[pod.scopes, wanted.resource] += wanted.count
        if gpus.delivery is Delivery.AGENT:  # it no longer requests the resource that the quota names
            resource = resource_of.get(pod.cards[0]) if pod.cards else None
            tally[pod.scopes, resource or gpus.replaces or names.GPU] += gpus.pinned_cards
            tally[pod.scopes, names.PLUGIN_GPU] += gpus.pinned_cards
    return found


class Tallies:
    """Each namespace's tally, updated one node at a time. Read it through `Ledger.quota_tally`."""

    def __init__(self) -> None:
        self.layouts: dict[str, str] = {}  # by node: equal where any pod would count the same
        self._totals: dict[str, Tally] = {}  # by namespace
        self._on_node: dict[str, Mapping[str, Tally]] = {}

    def total(self, namespace: str) -> Tally:
        return Counter(self._totals.get(namespace))

    def on_node(self, node: str, namespace: str) -> Tally:
        return self._on_node.get(node, {}).get(namespace) or Counter()

    def recount(self, node: NodeState, pods: Iterable[tuple[PodInfo, Usage]]) -> None:
        self.forget(node.name)
        self._on_node[node.name] = counted = tally_node(node, pods)
        for namespace, tally in counted.items():
            self._totals[namespace] = self.total(namespace) + tally
        cards = [
            (pool.resource, c.model, c.memory, c.replicas, c.sharing)
            for pool in node.pools.values()
            for c in pool.cards
        ]
        self.layouts[node.name] = sys.intern(repr(cards))

    def forget(self, node: str) -> None:
        self.layouts.pop(node, None)
        for namespace, tally in self._on_node.pop(node, {}).items():
            if rest := self._totals.pop(namespace, Counter()) - tally:
                self._totals[namespace] = rest
