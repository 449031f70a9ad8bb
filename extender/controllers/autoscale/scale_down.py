"""Tells whether a node's GPU pods would fit on other nodes. Pure.

An autoscaler counts replicas, so it takes a card that one large pod fills for nearly idle.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import islice

from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.what_if import NO_CHANGE
from extender.placement.rules.cache import FitCache
from extender.placement.rules.check import Check

_MOST_NODES = 16  # that get the whole check, for one pod


def is_needed(ledger: Ledger, cache: FitCache, node: str, now: float) -> bool:
    """Return whether some of a node's GPU pods would find no place if the node were removed."""
    ledger.refresh(now)
    largest_first = sorted(ledger.usage_on(node), key=lambda each: -each[1].reserved_mib)
    pods = [pod for pod, _ in largest_first if not (pod.leaving or pod.traits.tied_to_node)]
    emptied = NO_CHANGE.without(pod.key for pod in pods)
    moved: dict[str, list[PodInfo]] = defaultdict(list)  # by their new node

    def takes(other: str, pod: PodInfo) -> bool:
        what_if = emptied.with_pods(moved[other], other)
        has_room = ledger.state_if(what_if, other, now).has_cpu_and_ram(pod.request)
        return has_room and Check(ledger, pod, now, what_if=what_if, last_resort=False).passes(other)

    for running in pods:
        # Its namespace's budget is no matter for the autoscaler: the pod counts as much wherever it is.
        pod = replace(running, namespace="", node="", card="", awaited_holder="", started=now)
        likely = (
            other
            for other in cache.fitting(ledger.request_with_peaks(pod), list(ledger.states))
            if other != node
            and ledger.states[other].has_cpu_and_ram(pod.request)
            and pod.traits.accepts(ledger.states[other].host.node)
        )
        nodes = islice(likely, _MOST_NODES + len(moved))
        if (found := next((other for other in nodes if takes(other, pod)), None)) is None:
            return True
        moved[found].append(pod)
    return False
