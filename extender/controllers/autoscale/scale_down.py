"""Tells whether a node's GPU pods would fit on other nodes. Pure.

An autoscaler counts replicas, so it takes a card that one large pod fills for nearly idle.
"""

from dataclasses import replace
from itertools import islice

from extender.ledger.what_if import NO_CHANGE
from extender.placement.answers import Assignment
from extender.placement.engine import Engine

_MOST_NODES = 16  # that get the whole check, for one pod


def is_needed(engine: Engine, node: str) -> bool:
    """Return whether some of a node's GPU pods would find no place if the node were removed."""
    ledger = engine.ledger
    largest_first = sorted(ledger.usage_on(node), key=lambda each: -each[1].reserved_mib)
    pods = [
        pod for pod, _ in largest_first if not (pod.leaving or pod.traits.tied_to_node or pod.request.borrows)
    ]
    what_if, others = (
        NO_CHANGE.without(pod.key for pod in pods),
        [name for name in ledger.states if name != node],
    )
    for running in pods:
        # Its namespace's budget is no matter for the autoscaler: the pod counts as much wherever it is.
        pod = replace(running.successor(ledger.now()), namespace="")
        likely = islice(engine.fitting(pod, others), _MOST_NODES + len(what_if.added))
        answers = (engine.assign(pod, other, what_if) for other in likely)
        if (found := next((each for each in answers if isinstance(each, Assignment)), None)) is None:
            return True
        what_if = what_if.with_pods(found.pods)
    return False
