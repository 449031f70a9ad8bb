"""Tells whether a node's GPU pods would fit on other nodes. Pure.

An autoscaler counts replicas, so it takes a card that one large pod fills for nearly idle.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.what_if import NO_CHANGE
from extender.placement.answers import Assignment
from extender.placement.engine import Engine

_MOST_NODES = 16  # that get the whole check, for one pod


def is_needed(engine: Engine, node: str) -> bool:
    """Return whether some of a node's GPU pods would find no place if the node were removed."""
    ledger = engine.ledger
    largest_first = sorted(ledger.usage_on(node), key=lambda each: -each[1].reserved_mib)
    pods = [
        (pod, usage.reserved_mib // max(pod.request.gpus.count, 1))
        for pod, usage in largest_first
        if not (pod.leaving or pod.traits.tied_to_node or pod.request.borrows)
    ]
    others = [name for name in ledger.states if name != node]
    what_if = NO_CHANGE.without(pod.key for pod, _ in pods)
    for running, mib in pods:
        # Its namespace's budget is no matter for the autoscaler: the pod counts as much wherever it is.
        pod = replace(running.successor(ledger.now()), namespace="")
        likely = chain(engine.fitting(pod, others), _held_by_borrowers(ledger, others, pod, mib))
        tried = islice(likely, _MOST_NODES + len(what_if.added))
        answers = (engine.assign_over_borrowers(pod, other, what_if) for other in tried)
        if (found := next((each for each in answers if isinstance(each, Assignment)), None)) is None:
            return True
        what_if = what_if.with_pods(found.pods)
    return False


def _held_by_borrowers(ledger: Ledger, nodes: Iterable[str], pod: PodInfo, mib: int) -> Iterator[str]:
    """Yield the nodes that a pod may go to, and where borrowers are on a card that has `mib` without them."""
    for state in map(ledger.states.__getitem__, nodes):
        has_room = any(card.borrowed and card.free_without_borrowers >= mib for card in state.cards)
        if has_room and pod.traits.accepts(state.host.node):
            yield state.name
