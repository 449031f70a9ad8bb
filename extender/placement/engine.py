"""Answers "where would this pod go, on which cards, and if nowhere, why?". No I/O.

The verbs, the queue, evictions, autoscaling, the tools and the benchmarks all ask here. Each question is
about the ledger as it is, or as a `WhatIf` would leave it.

With `passed`, the nodes have passed kube-scheduler's own filters, as in filter and bind. Without it, the
engine applies those that it can: see `rules/stock_scheduler.py`.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from extender.ledger.expected import Why
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, PodRequest, is_checked
from extender.ledger.what_if import NO_CHANGE, WhatIf
from extender.placement.answers import Assignment, Choice, Refusal
from extender.placement.card_choice import assignment, cards_of_holders
from extender.placement.reasons import Reason
from extender.placement.rules.cache import FitCache
from extender.placement.rules.check import Check
from extender.placement.rules.kept import avoiding
from extender.placement.rules.limits import Option, Shape
from extender.placement.rules.question import Question
from extender.placement.rules.stock_scheduler import shortages
from extender.placement.score.ranker import Ranker


class Engine:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._cache = FitCache(ledger)
        self.ranker = Ranker(ledger, self._cache)
        self._found_none: dict[str, bool] = {}  # by UID: whether a pod's last attempt found no node
        ledger.pending_observers.append(self._forget_unless_pending)

    # One node.

    def assign(
        self, pod: PodInfo, node: str, what_if: WhatIf = NO_CHANGE, *, passed: bool = False
    ) -> Assignment | Refusal:
        """Return the pod's place on a node, or why it has none there."""
        return self._assign(self._check(pod, what_if, passed=passed), node)

    def assign_over_borrowers(self, pod: PodInfo, node: str, what_if: WhatIf) -> Assignment | Refusal:
        """Return an ordinary pod's place on a node whose borrowers have given way, or why it has none."""
        borrowers = (each.key for each in self.ledger.pods(node) if each.request.borrows)
        return self.assign(pod, node, what_if.without(borrowers))

    def fits(self, pod: PodInfo, node: str, what_if: WhatIf = NO_CHANGE, *, passed: bool = False) -> bool:
        return not self.reasons(pod, [node], what_if, passed=passed)

    def obstacles(self, pod: PodInfo, node: str, *, through_dra: bool = False) -> list[Refusal]:
        """Return a refusal for each rule that keeps the pod off a node, kube-scheduler's included.

        `through_dra` says that a DeviceClass serves the pod's resource there, which the ledger can't see.
        """
        check = self._check(pod, NO_CHANGE, passed=through_dra)
        return [Refusal(reason, node, check.question) for reason in check.every_reason(node)]

    def assign_outside(
        self, closed: set[str], pod: PodInfo, node: str, what_if: WhatIf
    ) -> Assignment | Reason:
        """Return the pod's place on a node, on none of the `closed` cards. Taints are not checked."""
        check = self._check(pod, what_if, passed=True)
        if isinstance(verdict := check.verdict(node), Reason):
            return verdict
        if next(shortages(pod, check.question.state(node)), None):
            return Reason.NO_CPU_OR_RAM
        options = avoiding(closed, verdict, pod, node, self.ledger)
        return self._best(check.question, node, options) if options else Reason.KEPT_IN_LINE

    def assuming(self, pods: Iterable[PodInfo], node: str, what_if: WhatIf = NO_CHANGE) -> WhatIf:
        """Return a what-if with these pods on a node, which they are on their way to.

        A pinned one gets the cards that bind would give it, if need be once the pods that it has preempted
        have gone. If it won't fit even then, it takes nothing.
        """
        for pod in pods:
            if not pod.request.gpus.pinned:
                what_if = what_if.with_pods([replace(pod, node=node)])
            elif self.ledger.reservation(pod.key, node) is None:
                what_if = what_if.with_pods(self._once_victims_have_gone(pod, node, what_if))
        return what_if

    # Many nodes.

    def fitting(
        self, pod: PodInfo, nodes: Iterable[str], what_if: WhatIf = NO_CHANGE, *, passed: bool = False
    ) -> Iterator[str]:
        """Yield the nodes that take the pod, checking no more of them than the caller consumes."""
        return self._check(pod, what_if, passed=passed).passing(nodes)

    def reasons(
        self, pod: PodInfo, nodes: Sequence[str], what_if: WhatIf = NO_CHANGE, *, passed: bool = False
    ) -> dict[str, Reason]:
        """Return the reason for each of the nodes that refuses the pod."""
        return self._check(pod, what_if, passed=passed).refusals(nodes)

    def too_large(self, shape: Shape, node: str) -> float:
        """Return the smallest size that a node's own rules refuse, for pods of one shape."""
        return self._cache.too_large(shape, node)

    def assignments(
        self, pod: PodInfo, among: Container[str], what_if: WhatIf = NO_CHANGE, *, passed: bool = False
    ) -> Iterator[Assignment]:
        """Yield the pod's place on each node that takes it, best first by the ledger as it is."""
        check = self._check(pod, what_if, passed=passed)
        for node in check.passing(self.ranker.rank(check.request, among)):
            if isinstance(answer := self._assign(check, node), Assignment):
                yield answer

    def choose(self, pod: PodInfo, nodes: Sequence[str], *, only_best: bool = False) -> Choice:
        """Return filter's answer for nodes that kube-scheduler has passed. It changes nothing.

        With `only_best` it may list just the best node or two, and then gives no reasons.
        """
        return self._choose(pod, nodes, only_best=only_best)[0]

    def attempt(self, pod: PodInfo, nodes: Sequence[str], *, only_best: bool = False) -> Choice:
        """Return `choose`'s answer to a real attempt, after which the pod counts as demand."""
        self.ledger.expected.remove(pod.key, Why.CHOSEN)
        choice, found_none = self._choose(pod, nodes, only_best=only_best)
        if found_none or pod.unschedulable or pod.uid in self._found_none:
            self._found_none[pod.uid] = found_none
        if found_none:  # the score counts guesses, so it finds all these nodes full and can't choose
            del choice.nodes[1:]
        self.ranker.demand.record(pod)
        if len(choice.nodes) == 1:  # the scheduler will skip prioritize
            self.ledger.expect_bind(pod, choice.nodes[0])
        return choice

    def scores(self, pod: PodInfo, nodes: Sequence[str], *, is_real: bool = False) -> dict[str, int]:
        """Return prioritize's answer, from 0 to 10. After a real call the pod is on its way to the best."""
        if is_real:
            self.ledger.expected.remove(pod.key, Why.CHOSEN)
        scores = self.ranker.scores(self.request_of(pod), nodes)
        if is_real and any(scores.values()):
            self.ledger.expect_bind(pod, max(scores, key=scores.__getitem__))
        return scores

    def request_of(self, pod: PodInfo) -> PodRequest:
        """Return a pod's request as it is checked: with peaks, and as a last resort if it found no node."""
        request = self.ledger.request_of(pod)
        is_last_resort = not request.policy.sized and self._found_none.get(pod.uid, pod.unschedulable)
        return replace(request, last_resort=True) if is_last_resort else request

    # Deciding.

    def reserve(self, assignment: Assignment) -> None:
        """Count an assignment from now on. The ledger must not have changed since it was made."""
        for pod in assignment.pods:
            self.ledger.reserve(pod)

    def confirm(self, pod: PodInfo) -> PodInfo | Reason | None:
        """Move a reservation from its holders to their cards. Return None while one of those is unknown."""
        if not self.ledger.has_host(pod.node):
            return Reason.UNKNOWN_NODE
        if not isinstance(cards := cards_of_holders(pod, self.ledger.states[pod.node]), tuple):
            return cards
        self.ledger.reserve(pod := replace(pod, cards=cards, awaited_holders=()))
        return pod

    def bind_ended(self, uid: str) -> None:
        self.ledger.expected.remove(uid, Why.CHOSEN)

    def place(self, pod: PodInfo, nodes: Sequence[str]) -> Assignment | None:
        """Learn, filter, rank and assign in one step, as a simulation does that has no kube-scheduler."""
        self.ranker.demand.record(pod)
        self.ranker.learn()
        passed = self.attempt(pod, nodes, only_best=True).nodes
        self.bind_ended(pod.key)
        node = next(self.ranker.rank(self.request_of(pod), set(passed)), None)
        answer = node and self.assign(pod, node, passed=True)
        return answer if isinstance(answer, Assignment) else None

    def _check(
        self, pod: PodInfo, what_if: WhatIf, *, passed: bool, request: PodRequest | None = None
    ) -> Check:
        self.ledger.refresh()
        question = Question(self.ledger, pod, request or self.request_of(pod), what_if, self.assuming)
        return Check(question, self._cache, passed=passed)

    def _choose(self, pod: PodInfo, nodes: Sequence[str], *, only_best: bool) -> tuple[Choice, bool]:
        """Return the choice, and whether no node passed with every guess counted."""
        self.ledger.refresh()
        check = self._check(pod, NO_CHANGE, passed=True, request=self.ledger.request_of(pod))
        shortens = only_best and is_checked(check.request)
        if shortens and (best := self.ranker.short_list(check.request, set(nodes), check.passing)):
            return Choice(best, {}), False
        refused = check.refusals(nodes)
        if len(refused) < len(nodes) or pod.request.policy.sized:
            return Choice([node for node in nodes if node not in refused], refused), len(refused) == len(
                nodes
            )
        check = self._check(pod, NO_CHANGE, passed=True, request=replace(check.request, last_resort=True))
        refused = check.refusals(nodes)
        places = (self._assign(check, node) for node in nodes if node not in refused)
        roomiest = sorted(
            (each for each in places if isinstance(each, Assignment)),
            key=lambda each: (each.before.stale, -each.spare),
        )
        return Choice([each.node for each in roomiest], refused), True

    def _assign(self, check: Check, node: str) -> Assignment | Refusal:
        if isinstance(verdict := check.verdict(node), Reason):
            return Refusal(verdict, node, check.question)
        return self._best(check.question, node, verdict)

    def _best(self, question: Question, node: str, options: Sequence[Option]) -> Assignment:
        return assignment(
            question.pod, question.request, question.state(node), options, self.ranker, self.ledger.settings
        )

    def _once_victims_have_gone(self, pod: PodInfo, node: str, what_if: WhatIf) -> tuple[PodInfo, ...]:
        others = [each for each in self.ledger.pods(node) if not each.is_holder]
        leaving = [each for each in others if each.leaving]
        for gone in ([], leaving, [each for each in others if each.leaving or each.priority < pod.priority]):
            without = what_if.without(each.key for each in gone)
            question = Question(self.ledger, pod, self.request_of(pod), without, self.assuming)
            if not isinstance(verdict := question.by_node_rules(node), Reason):
                return self._best(question, node, verdict).pods
        return ()

    def _forget_unless_pending(self, uid: str) -> None:
        if uid not in self.ledger.pending:
            self._found_none.pop(uid, None)
