"""What a check is asked: one pod, against the ledger at one moment."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.state import NodeState
from extender.ledger.what_if import WhatIf
from extender.placement.reasons import Reason
from extender.placement.rules.limits import Shape, Verdict
from extender.placement.rules.node_rules import fit_on


@dataclass(frozen=True, slots=True)
class Question:
    ledger: Ledger
    pod: PodInfo
    request: PodRequest  # the pod's, with its workload's peaks
    what_if: WhatIf
    assuming: Callable[[Iterable[PodInfo], str, WhatIf], WhatIf]  # `Engine.assuming`

    def state(self, node: str) -> NodeState:
        return self.ledger.state_if(self.what_if, node)

    def by_node_rules(self, node: str, beside: Iterable[PodInfo] = ()) -> Verdict:
        """Return the node rules' verdict on the pod, were the pods `beside` on the node too."""
        if not self.ledger.has_host(node):
            return Reason.UNKNOWN_NODE
        state = self.ledger.state_if(self.assuming(beside, node, self.what_if), node)
        return fit_on(state, Shape.of(self.request), self.ledger.settings).verdict(self.request)


NodeTest = Callable[[str], Reason | None]

# A rule that looks beyond one node's state, and so can't be cached. Like kube-scheduler's PreFilter and
# Filter, it does its work for the pod once, and returns a test for each node, or None if it has no objection.
ClusterRule = Callable[[Question], NodeTest | None]
