"""What a check is asked: one pod, against the ledger at one moment."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from extender.fit._node_rules import room_on
from extender.fit._reasons import Reason
from extender.fit._room import Shape, Verdict
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodInfo, PodRequest
from extender.ledger._what_if import WhatIf


@dataclass(frozen=True, slots=True)
class Question:
    ledger: Ledger
    pod: PodInfo
    request: PodRequest  # the pod's, with its workload's peaks
    now: float
    what_if: WhatIf

    def by_node_rules(self, node: str, beside: Iterable[PodInfo] = ()) -> Verdict:
        """Return the node rules' verdict on the pod, were the pods `beside` on the node too."""
        if not self.ledger.has_host(node):
            return Reason.UNKNOWN_NODE
        state = self.ledger.state_if(self.what_if.with_pods(beside, node), node, self.now)
        return room_on(state, Shape.of(self.request), self.ledger.settings).verdict(self.request)


NodeTest = Callable[[str], Reason | None]

# A rule that looks beyond one node's state, and so can't be cached. Like kube-scheduler's PreFilter and
# Filter, it does its work for the pod once, and returns a test for each node, or None if it has no objection.
ClusterRule = Callable[[Question], NodeTest | None]
