"""Chooses among nodes, by `fit` and `score` over the ledger's states. No I/O."""

from collections.abc import Sequence

from extender.fit import Option, Verdict, fit
from extender.ledger import Ledger
from extender.reasons import Reason
from extender.score import cost
from extender.state import NodeState
from extender.tenant import Ask


class Placer:
    """Every ask must come from `Ledger.informed`, and the ledger must have been refreshed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def verdict(self, ask: Ask, node: str) -> Verdict:
        if not self._ledger.has_host(node):
            return Reason.UNKNOWN_NODE
        return fit(ask, self._ledger.states[node], self._ledger.settings)

    def sift(self, ask: Ask, nodes: Sequence[str]) -> tuple[list[str], dict[str, Reason]]:
        """The nodes that the pod fits, and why not for the rest."""
        refused = {node: verdict for node in nodes if isinstance(verdict := self.verdict(ask, node), Reason)}
        return [node for node in nodes if node not in refused], refused

    def scores(self, ask: Ask, nodes: Sequence[str]) -> dict[str, int]:
        """From 0 to 10, with 10 for one node alone: the scheduler would break a tie at random."""
        costs = {
            node: min(cost(ask, self._ledger.states[node], option) for option in verdict)
            for node in nodes
            if not isinstance(verdict := self.verdict(ask, node), Reason)
        }
        ranked = sorted(costs, key=lambda node: (costs[node], node))
        return dict.fromkeys(nodes, 0) | {node: max(10 - place, 1) for place, node in enumerate(ranked)}

    def best(self, ask: Ask, node: NodeState, options: Sequence[Option]) -> Option:
        return min(options, key=lambda option: cost(ask, node, option))
