"""The decisions of filter and prioritize. No I/O."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from extender import metrics
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, is_checked
from extender.placement.reasons import Reason
from extender.placement.rules.check import Check
from extender.placement.score.placer import Placer
from extender.queue.waiters import Waiters


@dataclass(frozen=True, slots=True)
class Attempt:
    """One attempt of the scheduler's to place a GPU pod."""

    pod: PodInfo
    nodes: Sequence[str]  # those that passed the scheduler's own filters
    has_preferences: bool = False  # the pod has some that only the scheduler's own scores honour
    is_real: bool = True  # False for a call made by hand, which gets the whole answer and changes nothing


class NodeChooser:
    def __init__(self, ledger: Ledger, placer: Placer, waiters: Waiters) -> None:
        self._ledger, self._placer, self._waiters = ledger, placer, waiters

    def filter(self, attempt: Attempt, now: float) -> tuple[list[str], dict[str, Reason]]:
        """Return the nodes that pass, and the reasons for those refused. A short list leaves out the rest."""
        pod, nodes = attempt.pod, attempt.nodes
        # A pod whose last bind may yet land must not be kept off that node by its own reservation.
        if reserved := [node for node in self._ledger.reserved_on(pod.key) if node in nodes]:
            return reserved, {}
        self._refresh(attempt, now)
        if attempt.is_real and (preferred := self._placer.outgrown.nodes(pod, nodes, now)) is not nodes:
            attempt, nodes = replace(attempt, nodes=preferred), preferred
        check = self._check(pod, now, last_resort=False)
        refused: dict[str, Reason] = {}
        if not (passed := self._short_list(attempt, check)):
            refused = check.refusals(nodes)
            passed = [node for node in nodes if node not in refused]
        found_none = not passed
        if found_none and not pod.request.policy.sized:
            passed, refused = self._last_resort(attempt, now)
        if attempt.is_real:
            (self._ledger.last_resort.add if found_none else self._ledger.last_resort.discard)(pod.uid)
            self._record(pod, passed, refused, now)
        return passed, refused

    def prioritize(self, attempt: Attempt, now: float) -> dict[str, int]:
        """Return each node's score, from 0 to 10."""
        self._refresh(attempt, now)
        scores = self._placer.scores(self._ledger.request_with_peaks(attempt.pod), attempt.nodes)
        if attempt.is_real and any(scores.values()):
            self._ledger.expect_bind(attempt.pod, max(scores, key=scores.__getitem__), now)
        return scores

    def _check(self, pod: PodInfo, now: float, *, last_resort: bool) -> Check:
        cache = self._placer.fit_cache
        return Check(self._ledger, pod, now, cache=cache, last_resort=last_resort, scheduler_passed=True)

    def _last_resort(self, attempt: Attempt, now: float) -> tuple[list[str], dict[str, Reason]]:
        """Return the node with the most room once old guesses are left out, and the others' refusals.

        The score can't choose among these nodes, because it counts guesses and so finds them all full.
        """
        check = self._check(attempt.pod, now, last_resort=True)
        refused = check.refusals(attempt.nodes)

        def room(node: str) -> tuple[bool, int]:
            verdict = check.verdict(node)
            return not self._ledger.states[node].stale, 0 if isinstance(verdict, Reason) else verdict[0].spare

        passed = sorted((node for node in attempt.nodes if node not in refused), key=room, reverse=True)
        return passed[:1] if attempt.is_real else passed, refused

    def _refresh(self, attempt: Attempt, now: float) -> None:
        self._placer.refresh(now, deciding=attempt.pod.key if attempt.is_real else "")

    def _short_list(self, attempt: Attempt, check: Check) -> list[str]:
        """Return the best node or two if the scheduler needs no others, else nothing.

        Scoring a thousand nodes is most of the scheduler's work, and it skips that for a single one.
        """
        many = 0 < self._ledger.settings.placement.short_list_above < len(attempt.nodes)
        if many and attempt.is_real and is_checked(check.request) and not attempt.has_preferences:
            return self._placer.short_list(check.request, set(attempt.nodes), check.passing)
        return []

    def _record(self, pod: PodInfo, passed: list[str], refused: dict[str, Reason], now: float) -> None:
        self._placer.demand.record(pod)
        if len(passed) == 1:  # the scheduler will skip prioritize
            self._ledger.expect_bind(pod, passed[0], now)
        if passed or not refused:
            self._waiters.remove(pod)
        else:
            self._waiters.add(pod, refused, now)
            metrics.REFUSALS.labels(Counter(refused.values()).most_common(1)[0][0].name.lower()).inc()
