"""The one answer to "may this pod go on this node?". Filter, bind, retry, preempt and `explain` all ask here.

A pod must pass two sets of rules, in this order:

1. the node rules of `node_rules.py`, which see one node and are cached;
2. `CLUSTER_RULES` below, which see the whole ledger and are run each time.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, is_checked
from extender.ledger.what_if import NO_CHANGE, WhatIf
from extender.placement.reasons import Reason
from extender.placement.rules.cache import FitCache
from extender.placement.rules.dra import dra_verdict
from extender.placement.rules.kept import leaves_kept_room, outside_kept_room
from extender.placement.rules.limits import Verdict
from extender.placement.rules.nominees import leaves_room_for_nominees
from extender.placement.rules.question import ClusterRule, NodeTest, Question
from extender.placement.rules.quota import stays_within_quota


def _is_no_placeholder(question: Question) -> NodeTest | None:
    return (lambda node: Reason.PLACEHOLDER) if question.pod.is_placeholder else None


CLUSTER_RULES: tuple[ClusterRule, ...] = (
    _is_no_placeholder,
    stays_within_quota,
    leaves_room_for_nominees,
    leaves_kept_room,
)


class Check:
    """One pod against the ledger at the time `now`. Make a new one once the ledger has changed.

    With `what_if`, it answers for the cluster as that would leave it. A `cache` only makes it quicker.
    `last_resort` overrides the ledger's word on whether the pod has found no node before.
    With `scheduler_passed`, the nodes asked about have passed kube-scheduler's own filters: see `dra.py`.
    """

    def __init__(
        self,
        ledger: Ledger,
        pod: PodInfo,
        now: float,
        *,
        what_if: WhatIf = NO_CHANGE,
        cache: FitCache | None = None,
        last_resort: bool | None = None,
        scheduler_passed: bool = False,
    ) -> None:
        ledger.refresh(now)
        self.request = ledger.request_with_peaks(pod)
        if last_resort is not None and last_resort != self.request.last_resort:
            self.request = replace(self.request, last_resort=last_resort)
        self._scheduler_passed = scheduler_passed
        self._question = question = Question(ledger, pod, self.request, now, what_if)
        self._cache = None if what_if else cache
        rules = CLUSTER_RULES if is_checked(self.request) else (stays_within_quota,)  # none may opt out
        self._tests = [test for rule in rules if (test := rule(question)) is not None]

    def verdict(self, node: str) -> Verdict:
        """Return the ways to place the pod on a node, or the reason why there is none."""
        verdict = self._question.by_node_rules(node)
        if verdict is Reason.NO_GPU and self._scheduler_passed:
            verdict = dra_verdict(self.request, self._question.ledger.states[node])
        if isinstance(verdict, Reason):
            return verdict
        return self._by_cluster_rules(node) or outside_kept_room(self._question, node, verdict)

    def passes(self, node: str) -> bool:
        return next(self.passing([node]), None) is not None

    def passing(self, nodes: Iterable[str]) -> Iterator[str]:
        """Yield the nodes that the pod may go on, taking no more of `nodes` than the caller consumes."""
        if self._cache is None:
            return (node for node in nodes if not isinstance(self.verdict(node), Reason))
        return (node for node in self._cache.fitting(self.request, nodes) if not self._by_cluster_rules(node))

    def refusals(self, nodes: Sequence[str]) -> dict[str, Reason]:
        """Return the reason for each of the nodes that the pod may not go on."""
        if self._cache is None:
            return {node: verdict for node in nodes if isinstance(verdict := self.verdict(node), Reason)}
        refused = self._cache.refusals(self.request, nodes)
        if self._tests:
            fitting = [node for node in nodes if node not in refused]
            refused |= {node: reason for node in fitting if (reason := self._by_cluster_rules(node))}
        if self._scheduler_passed and Reason.NO_GPU in refused.values():
            again = {node: self.verdict(node) for node, reason in refused.items() if reason is Reason.NO_GPU}
            refused = {node: why for node, why in (refused | again).items() if isinstance(why, Reason)}
        return refused

    def _by_cluster_rules(self, node: str) -> Reason | None:
        for test in self._tests:
            if (reason := test(node)) is not None:
                return reason
        return None
