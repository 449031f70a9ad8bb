"""Ranks the ledger's nodes for a pod, and keeps the score's table and weights up to date. No I/O.

The cost is quick for all nodes at once, and the fit check is slow for each. So the cost sets the order, and
only as many nodes are checked as the caller takes.

A pod is "assumed" from when its node is chosen until it is bound, as in kube-scheduler. It counts in ranks.
"""

import heapq
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice, repeat

import numpy as np

from cluster.arrays import Floats, Ints
from cluster.policy import Policy
from cluster.request import GpuRequest
from extender.ledger.expected import Expected, Why
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodRequest, is_checked
from extender.ledger.state import NodeState
from extender.placement.rules.cache import FitCache
from extender.placement.rules.limits import Option
from extender.placement.score.cost import NO_ROOM_PENALTY, STALE_PENALTY, ClassColumns, costs
from extender.placement.score.demand import WINDOW, RecentRequests
from extender.placement.score.features import CardGroup, card_groups, group_key
from extender.placement.score.table import FeatureTable
from extender.placement.score.weights import Footprint, Weights, learn_weights

_RELEARN_FACTOR = 1.25  # weights are learned again once demand or the cluster has changed by this factor
_TOP_SCORES = (10, 9, 8, 7, 6)  # one node to a score, since the scheduler would break a tie at random
_OTHER_SCORES = ((11, 5), (48, 4), (192, 3), (768, 2), (None, 1))  # (nodes, score), by rank

NodeFilter = Callable[[Iterable[str]], Iterator[str]]  # such as `Check.passing`


class Ranker:
    """Ranks nodes. Requests must come from `Ledger.request_of`."""

    def __init__(self, ledger: Ledger, cache: FitCache) -> None:
        self.demand = RecentRequests()
        self.weights = learn_weights([], [], [])
        self._ledger = ledger
        self._cache = cache
        self._table = FeatureTable(ledger.settings.placement.allocation_policy)
        self._class_columns = ClassColumns.of([])
        self._learned_for = 0, 0  # the numbers of classes and of cards
        self._departed, self._turnover = ledger.departures, 0.0  # as of the last learning job
        self._footprint = lru_cache(maxsize=256)(self._footprint_of)
        self._last_order: tuple[object, tuple[Ints, Floats]] | None = None  # prioritize follows filter
        self._changed = set(ledger.states)
        ledger.observers.append(self._changed.add)
        ledger.expected.observers.append(self._expectation_changed)

    def rank(self, request: PodRequest, among: Container[str]) -> Iterator[str]:
        """Yield these nodes, best first. Take what is needed before the ledger next changes."""
        return self._named(self._order(request)[0], among)

    def short_list(self, request: PodRequest, among: Container[str], passing: NodeFilter) -> list[str]:
        """Return the best node that passes and, if it has a PreferNoSchedule taint, the best that hasn't.

        The scheduler knows what the pod tolerates, so it chooses between those two. The list is empty if no
        node will have room once the expected pods have come, although the pod may pass the check on some.
        """
        order, cost = self._order(request)
        with_room = cost[(cost != NO_ROOM_PENALTY) & (cost != NO_ROOM_PENALTY + STALE_PENALTY)]
        candidates = order[: (cost <= with_room.max(initial=-np.inf)).sum()]
        best = list(islice(passing(self._named(candidates, among)), 1))
        if best and self._ledger.states[best[0]].host.prefer_no_schedule:
            states = self._ledger.states
            untainted = {
                node for node, state in states.items() if node in among and not state.host.prefer_no_schedule
            }
            best += islice(passing(self.rank(request, untainted)), 1)
        return best

    def scores(self, request: PodRequest, nodes: Collection[str]) -> dict[str, int]:
        """Return scores from 0 to 10, by rank. Stale nodes get 0, unless there are no others."""
        scores = dict.fromkeys(nodes, 0)
        if not is_checked(request):
            return scores
        order, cost = self._order(request)
        fresh = int((cost < STALE_PENALTY - NO_ROOM_PENALTY).sum())
        for tier in (order[:fresh], order[fresh:]):
            queue = self._named(tier, scores)
            if top := list(islice(self._cache.fitting(request, queue), len(_TOP_SCORES))):
                scores.update(zip(top, _TOP_SCORES, strict=False))
                for count, score in _OTHER_SCORES:
                    scores.update(zip(islice(queue, count), repeat(score)))
                break
        return scores

    def best(self, request: PodRequest, node: NodeState, options: Sequence[Option]) -> Option:
        """Return the cheapest of a node's options: the card that a pinned pod should have."""
        if len(options) == 1:
            return options[0]
        rule = self._ledger.settings.placement.allocation_policy
        found = list(card_groups(node, 0, (), rule, self._table.class_number))
        table = np.array([group for group, _ in found], dtype=np.int64).reshape(-1, len(CardGroup._fields)).T
        # kube-scheduler has already found that the node has the CPU and RAM.
        request = replace(
            request,
            cpu=max(min(request.cpu, node.free_cpu), 0),
            ram_mib=max(min(request.ram_mib, node.free_ram_mib), 0),
        )
        cost = {found[column][1]: each for column, each in zip(*self._costs(request, table), strict=True)}

        def rank(option: Option) -> tuple[float, int]:
            key = group_key(option.cards[0], option.holder) if option.cards else ""
            return cost.get(key, NO_ROOM_PENALTY), option.spare

        return min(options, key=rank)

    def sync_table(self) -> None:
        """Recompute the card groups and cached limits of the nodes that have changed in the ledger."""
        self._ledger.refresh()
        self._ledger.expected.expire()
        if not self._changed:
            return
        assumed: dict[str, list[PodRequest]] = {}
        for entry in self._ledger.expected.of(Why.CHOSEN):
            assumed.setdefault(entry.node, []).append(self._ledger.request_of(entry.pod))
        for node in sorted(self._changed):  # ties go to the lowest number, so number them in a fixed order
            if (state := self._ledger.states.get(node)) is None:
                self._table.drop(node)
            else:
                self._table.put(state, assumed.get(node, ()))
        self._cache.refill(self._changed)
        self._changed.clear()

    def seed_demand(self) -> None:
        """Record the ledger's newest pods as recent demand, as is needed after a restart."""
        pods = (pod for node in self._ledger.states for pod in self._ledger.pods(node))
        for pod in reversed(heapq.nlargest(WINDOW, pods, key=lambda pod: pod.started or 0)):
            self.demand.record(pod)

    def learn(self) -> None:
        """Learn new weights now, if they are due. A server runs `learning_job` in a thread instead."""
        if job := self.learning_job():
            self.weights = job()

    def learning_job(self) -> Callable[[], Weights] | None:
        """Return a function that computes new `weights`, or None if demand and cluster have changed little.

        The function shares no state with the ranker, so it may run in another thread.
        """
        self.sync_table()
        classes, card_counts = list(self._table.classes), self._table.card_counts
        cards, (classes_then, cards_then) = card_counts.total(), self._learned_for
        same_cluster = (
            len(classes) == classes_then and cards / _RELEARN_FACTOR <= cards_then <= cards * _RELEARN_FACTOR
        )
        if same_cluster and self.demand.new_pods <= len(self.demand) * (1 - 1 / _RELEARN_FACTOR):
            return None
        self._learned_for = len(classes), cards
        if self.demand.new_pods:
            self._turnover = min((self._ledger.departures - self._departed) / self.demand.new_pods, 1)
            self._departed = self._ledger.departures
        counts = [card_counts[number] for number in range(len(classes))]
        return partial(learn_weights, self.demand.summary(), classes, counts, self._turnover)

    def _expectation_changed(self, entry: Expected) -> None:
        if entry.why is Why.CHOSEN:  # the ranking counts such pods as if they were there
            self._changed.add(entry.node)

    def _named(self, numbers: Ints, among: Container[str]) -> Iterator[str]:
        # A memoryview yields plain integers one by one, and most callers take only the first.
        return filter(among.__contains__, map(self._table.names.__getitem__, numbers.data))

    def _order(self, request: PodRequest) -> tuple[Ints, Floats]:
        """Return the nodes' numbers, cheapest first, and their costs by number. The last result is cached."""
        self.sync_table()
        table = self._table
        if self._last_order is None or self._last_order[0] != (request, table.version, self.weights):
            self._last_order = (request, table.version, self.weights), self._sort(request)
        return self._last_order[1]

    def _sort(self, request: PodRequest) -> tuple[Ints, Floats]:
        table = self._table
        columns, group_costs = self._costs(request, table.table)
        # A pod with no GPU strands nothing on a node with no free GPU, so such a node wins ties.
        cost = np.full(len(table.names), NO_ROOM_PENALTY if request.gpus else np.inf)
        np.minimum.at(cost, CardGroup(*table.table).node[columns], group_costs)
        cost[np.isinf(cost)] = -1e-6
        cost = np.round(cost + STALE_PENALTY * table.stale, 7)
        return np.argsort(cost, kind="stable"), cost

    def _costs(self, request: PodRequest, table: Ints) -> tuple[Ints, Floats]:
        if len(self._class_columns.cards) < len(self._table.classes):
            self._class_columns = ClassColumns.of(list(self._table.classes))
            self._footprint.cache_clear()
        return costs(
            request, self._footprint(request.gpus, request.policy), table, self._class_columns, self.weights
        )

    def _footprint_of(self, gpus: GpuRequest, policy: Policy) -> Footprint:
        return Footprint.of(gpus, policy, list(self._table.classes))
