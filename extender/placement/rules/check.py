"""Applies all the rules to one pod. Only the engine uses it.

A pod must pass two sets of rules, in this order:

1. the node rules of `node_rules.py`, which see one node and are cached;
2. `CLUSTER_RULES` below, which see the whole ledger and are run each time.
"""

from collections.abc import Iterable, Iterator, Sequence

from extender.ledger.pod import is_checked
from extender.placement.reasons import Reason
from extender.placement.rules.cache import FitCache
from extender.placement.rules.dra import dra_verdict
from extender.placement.rules.further import further_reasons
from extender.placement.rules.kept import leaves_kept_room, outside_kept_room
from extender.placement.rules.limits import Verdict
from extender.placement.rules.nominees import leaves_room_for_nominees
from extender.placement.rules.question import ClusterRule, NodeTest, Question
from extender.placement.rules.quota import stays_within_quota
from extender.placement.rules.stock_scheduler import passes_stock_scheduler, scheduler_objections


def _is_no_placeholder(question: Question) -> NodeTest | None:
    return (lambda node: Reason.PLACEHOLDER) if question.pod.is_placeholder else None


CLUSTER_RULES: tuple[ClusterRule, ...] = (
    _is_no_placeholder,
    stays_within_quota,
    leaves_room_for_nominees,
    leaves_kept_room,
)


class Check:
    """One question against the ledger. Make a new one once the ledger has changed.

    `passed` says that the nodes asked about have passed kube-scheduler's own filters. Those are then
    skipped, and a node that lacks the pod's resource must be serving it through DRA.
    """

    def __init__(self, question: Question, cache: FitCache, *, passed: bool) -> None:
        self.question, self.request, self._cache, self._passed = question, question.request, cache, passed
        self._changed = question.ledger.nodes_changed_by(question.what_if)  # the cache is wrong about these
        rules = CLUSTER_RULES if is_checked(self.request) else (stays_within_quota,)  # none may opt out
        self._tests = [test for rule in rules if (test := rule(question)) is not None]
        if not passed:
            self._tests.append(passes_stock_scheduler(question))

    def verdict(self, node: str) -> Verdict:
        """Return the ways to place the pod on a node, or the reason why there is none."""
        if isinstance(verdict := self._by_node_rules(node), Reason):
            return verdict
        return self._by_cluster_rules(node) or outside_kept_room(self.question, node, verdict)

    def every_reason(self, node: str) -> list[Reason]:
        """Return the reason of each rule that refuses a node, where `verdict` stops at the first."""
        if (first := self._by_node_rules(node)) is Reason.UNKNOWN_NODE:
            return [Reason.UNKNOWN_NODE]
        state, found = self.question.state(node), list[Reason | None]()
        if isinstance(first, Reason):
            found += [first, *further_reasons(first, self.request, state, self.question.ledger.settings)]
        found += [test(node) for test in self._tests]
        objections = scheduler_objections(self.question.pod, state)
        found += [each for each in objections if not (self._passed and each is Reason.NO_GPU)]
        return list(dict.fromkeys(filter(None, found)))

    def passing(self, nodes: Iterable[str]) -> Iterator[str]:
        """Yield the nodes that the pod may go on, taking no more of `nodes` than the caller consumes."""
        if self._changed:
            return (node for node in nodes if not self.refusals([node]))
        return (node for node in self._cache.fitting(self.request, nodes) if not self._by_cluster_rules(node))

    def refusals(self, nodes: Sequence[str]) -> dict[str, Reason]:
        """Return the reason for each of the nodes that the pod may not go on."""
        refused = self._cache.refusals(self.request, nodes)
        again = self._changed.intersection(nodes) if self._changed else set()
        if self._passed and Reason.NO_GPU in refused.values():
            again |= {node for node, reason in refused.items() if reason is Reason.NO_GPU}
        for node in again:
            if isinstance(verdict := self._by_node_rules(node), Reason):
                refused[node] = verdict
            else:
                refused.pop(node, None)
        if self._tests:
            fitting = [node for node in nodes if node not in refused]
            refused |= {node: reason for node in fitting if (reason := self._by_cluster_rules(node))}
        return refused

    def _by_node_rules(self, node: str) -> Verdict:
        verdict = self.question.by_node_rules(node)
        if verdict is Reason.NO_GPU and self._passed:
            return dra_verdict(self.request, self.question.state(node))
        return verdict

    def _by_cluster_rules(self, node: str) -> Reason | None:
        for test in self._tests:
            if (reason := test(node)) is not None:
                return reason
        return None
