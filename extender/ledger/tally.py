"""What each namespace's bound and reserved pods count against its quotas."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cluster import names
from cluster.policy import MEMORY
from cluster.quota import BORROWED, Budget, Scopes, applying
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState
from extender.ledger.usage import Usage


class Counted(NamedTuple):
    """What an amount in a tally is of."""

    scopes: Scopes
    resource: str  # gpupack.io/memory for MiB, else that of a count
    model: str  # of the node's cards, for memory. Several, joined by commas, if the node mixes them
    borrowed: bool


Tally = Counter[Counted]  # one namespace's amounts


def used(tally: Tally, budget: Budget, *, borrowed: bool, resource: str = "") -> int:
    """Return how much the ordinary pods, or the borrowers, that a budget covers have of its resource."""
    wanted = resource or (MEMORY if budget.is_memory else budget.resource)
    return sum(
        amount
        for (scopes, name, models, is_borrowed), amount in tally.items()
        if name == wanted and is_borrowed == borrowed and budget.covers(scopes) and counts_any(budget, models)
    )


def in_use(tally: Tally, budget: Budget, budgets: Iterable[Budget]) -> int:
    """Return all that counts against a namespace's budget: borrowers too, unless they have their own."""
    borrowers = Tally(
        {
            key: n
            for key, n in tally.items()
            if key.borrowed and budget in applying(budgets, key.scopes, borrows=True)
        }
    )
    ordinary = 0 if budget.resource == BORROWED else used(tally, budget, borrowed=False)
    return ordinary + used(borrowers, budget, borrowed=True)


def models_on(node: NodeState) -> str:
    return ",".join(sorted({card.model for card in node.cards}))


def counts_any(budget: Budget, models: str) -> bool:
    return not budget.model or any(map(budget.counts, models.split(",")))


def tally_node(node: NodeState, pods: Iterable[tuple[PodInfo, Usage]]) -> dict[str, Tally]:
    """Return what one node's pods count, by namespace."""
    found: dict[str, Tally] = defaultdict(Counter)
    resource_of = {card.uuid: pool.resource for pool in node.pools.values() for card in pool.cards}
    models = models_on(node)
    for pod, usage in pods:
        gpus = pod.request.gpus
        amounts = [(MEMORY, usage.reserved_mib), *((each.resource, each.count) for each in gpus.resources)]
        if gpus.pinned:  # it no longer requests the resource that the quota names
            resource = (resource_of.get(pod.cards[0]) if pod.cards else None) or gpus.replaces or names.GPU
            amounts += (resource, gpus.pinned_cards), (names.PLUGIN_GPU, gpus.pinned_cards)
        for resource, amount in amounts:
            found[pod.namespace][Counted(pod.scopes, resource, models, pod.request.borrows)] += amount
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
