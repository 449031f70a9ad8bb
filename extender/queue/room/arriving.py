"""Borrowers that kube-scheduler has placed, and that are not bound yet. Pure.

No plan can have one as a victim, since it may be on no card. So evictions wait until it is bound, or an
ordinary pod would go in its stead.
"""

from collections.abc import Collection

from extender.ledger.expected import Why
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.what_if import NO_CHANGE
from extender.placement.engine import Engine


def nodes_of_arriving_borrowers(ledger: Ledger) -> set[str]:
    chosen = {entry.node for entry in ledger.expected.of(Why.CHOSEN) if entry.pod.request.borrows}
    return chosen.union(pod.node for pod in ledger.reservations() if pod.request.borrows)


def awaits_borrower(engine: Engine, pod: PodInfo, shunned: Collection[str]) -> bool:
    """Return whether a borrower is arriving on a node that a pod would fit without its borrowers."""
    ledger = engine.ledger

    def fits_without_borrowers(node: str) -> bool:
        borrowers = {each.key for each in ledger.pods(node) if each.request.borrows}
        emptied = NO_CHANGE.without(borrowers)
        if not pod.request.gpus.pinned:
            emptied = emptied.without(ledger.states[node].holders_only_of(borrowers))
        chosen = [entry.pod for entry in ledger.expected.of(Why.CHOSEN) if entry.node == node]
        ordinary = (each for each in chosen if not each.request.borrows and each.uid != pod.uid)
        return engine.fits(pod, node, engine.assuming(ordinary, node, emptied))

    nodes = filter(ledger.has_host, nodes_of_arriving_borrowers(ledger).difference(shunned))
    # For an opaque pod the queue may be unable to stop the borrower, and the wait would be for nothing.
    return not pod.traits.opaque and any(map(fits_without_borrowers, nodes))
