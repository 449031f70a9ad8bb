"""Chooses among nodes, by `fit` and `score` over the ledger's states. No I/O.

The score is cheap for all nodes at once, and `fit` is dear for each. So the score sets the order, and `fit`
has the last word on only as many nodes as the caller takes.
"""

import heapq
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice, repeat

import numpy as np

from cluster.policy import Policy
from cluster.request import GpuRequest
from extender.fit._cache import FitCache
from extender.fit._room import Option
from extender.ledger._expected import Expected, Why
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodRequest, is_checked
from extender.ledger._state import NodeState
from extender.scoring._cost import BLIND, CROWDED, Hardware, costs
from extender.scoring._demand import WINDOW, Mix
from extender.scoring._features import Lot, lots
from extender.scoring._gap_value import Floats
from extender.scoring._table import Ints, Stock
from extender.scoring._weights import Prices, Take, price

_GROWTH = 1.25  # the mix is priced again once it, or the cluster, has changed by this factor
_LEADERS = (10, 9, 8, 7, 6)  # one node to a score, since the scheduler would break a tie at random
_FIELD = ((11, 5), (48, 4), (192, 3), (768, 2), (None, 1))  # then so many nodes get each score


NodeFilter = Callable[[Iterable[str]], Iterator[str]]  # such as `Check.passing`


class Placer:
    """Every ask must come from `Ledger.informed`, and the ledger must have been refreshed."""

    def __init__(self, ledger: Ledger) -> None:
        self.mix = Mix()
        self.prices = price([], [], [])
        self._ledger = ledger
        self.fit_cache = FitCache(ledger)
        self._stock = Stock(ledger.settings.placement.allocation_policy)
        self._hardware = Hardware.of([])
        self._priced_for = 0, 0  # kinds and cards
        self._departed, self._turnover = ledger.departures, 0.0  # as of the last lesson
        self._take = lru_cache(maxsize=256)(self._take_of)
        self._last_order: tuple[object, tuple[Ints, Floats]] | None = None  # prioritize follows filter
        self._changed = set(ledger.states)
        ledger.observers.append(self._changed.add)
        ledger.expected.observers.append(self._expectation_changed)

    def rank(
        self, request: PodRequest, among: Container[str], passing: NodeFilter | None = None
    ) -> Iterator[str]:
        """Yield the nodes that pass, best first. Take what is needed before the ledger next changes.

        By default a node passes if the pod fits it by the node rules alone.
        """
        order, _ = self._order(request)
        return (passing or partial(self.fit_cache.fitting, request))(self._named(order, among))

    def short_list(
        self, request: PodRequest, among: Container[str], passing: NodeFilter | None = None
    ) -> list[str]:
        """Return the best node that passes and, if it has a PreferNoSchedule taint, the best that hasn't.

        The scheduler knows what the pod tolerates, so it chooses between those two. The list is empty if no
        node will have room once the expected pods have come, although the pod may pass the check on some.
        """
        passing = passing or partial(self.fit_cache.fitting, request)
        order, cost = self._order(request)
        roomy = cost[(cost != CROWDED) & (cost != CROWDED + BLIND)]
        hopeful = order[: (cost <= roomy.max(initial=-np.inf)).sum()]
        best = list(islice(passing(self._named(hopeful, among)), 1))
        if best and self._ledger.states[best[0]].host.prefer_no_schedule:
            states = self._ledger.states
            welcome = {
                node for node, state in states.items() if node in among and not state.host.prefer_no_schedule
            }
            best += islice(self.rank(request, welcome, passing), 1)
        return best

    def scores(self, request: PodRequest, nodes: Collection[str]) -> dict[str, int]:
        """From 0 to 10, by rank. Nodes without fresh readings get 0, unless there are no others."""
        scores = dict.fromkeys(nodes, 0)
        if not is_checked(request):
            return scores
        order, cost = self._order(request)
        seen = int((cost < BLIND - CROWDED).sum())
        for tier in (order[:seen], order[seen:]):
            queue = self._named(tier, scores)
            if leaders := list(islice(self.fit_cache.fitting(request, queue), len(_LEADERS))):
                scores.update(zip(leaders, _LEADERS, strict=False))
                for count, score in _FIELD:
                    scores.update(zip(islice(queue, count), repeat(score)))
                break
        return scores

    def best(self, request: PodRequest, node: NodeState, options: Sequence[Option]) -> Option:
        """Which card of this node a pinned pod should have."""
        if len(options) == 1:
            return options[0]
        rule = self._ledger.settings.placement.allocation_policy
        found = list(lots(node, 0, (), rule, self._stock.kind_number))
        table = np.array([lot for lot, _ in found], dtype=np.int64).reshape(-1, len(Lot._fields)).T
        # Whether the node has the CPU and memory is the scheduler's business, and it has said yes.
        request = replace(
            request,
            cpu=max(min(request.cpu, node.free_cpu), 0),
            ram_mib=max(min(request.ram_mib, node.free_ram_mib), 0),
        )
        cost = {found[place][1]: each for place, each in zip(*self._costs(request, table), strict=True)}
        return min(options, key=lambda option: (cost.get(option.holder, CROWDED), option.spare))

    def refresh(self, now: float, deciding: str = "") -> None:
        """Bring the ledger and the ranking up to date, without the pod whose key is `deciding`."""
        self._ledger.expected.remove(deciding, Why.CHOSEN)
        self._ledger.refresh(now)
        self.restock()

    def restock(self) -> None:
        """Brings the ranking up to date with the ledger's states. Whatever needs that calls it."""
        if not self._changed:
            return
        foreseen: dict[str, list[PodRequest]] = {}
        for entry in self._ledger.expected.of(Why.CHOSEN):
            foreseen.setdefault(entry.node, []).append(self._ledger.request_with_peaks(entry.pod))
        for node in sorted(self._changed):  # ties go to the lowest number, so number them in a fixed order
            if (state := self._ledger.states.get(node)) is None:
                self._stock.drop(node)
            else:
                self._stock.put(state, foreseen.get(node, ()))
        self._changed.clear()

    def recall(self) -> None:
        """Fills the mix from the newest pods in the ledger, as after a restart."""
        pods = (pod for node in self._ledger.states for pod in self._ledger.pods(node))
        for pod in reversed(heapq.nlargest(WINDOW, pods, key=lambda pod: pod.started or 0)):
            self.mix.see(pod)

    def lesson(self) -> Callable[[], Prices] | None:
        """If the mix or the cluster has changed enough, a job for any thread that gives new `prices`."""
        self.restock()
        kinds, supply = list(self._stock.kinds), self._stock.supply
        cards, (kinds_then, cards_then) = supply.total(), self._priced_for
        same_cluster = len(kinds) == kinds_then and cards / _GROWTH <= cards_then <= cards * _GROWTH
        if same_cluster and self.mix.news <= len(self.mix) * (1 - 1 / _GROWTH):
            return None
        self._priced_for = len(kinds), cards
        if self.mix.news:
            self._turnover = min((self._ledger.departures - self._departed) / self.mix.news, 1)
            self._departed = self._ledger.departures
        counts = [supply[number] for number in range(len(kinds))]
        return partial(price, self.mix.summary(), kinds, counts, self._turnover)

    def _expectation_changed(self, entry: Expected) -> None:
        if entry.why is Why.CHOSEN:  # the ranking counts such pods as if they were there
            self._changed.add(entry.node)

    def _named(self, numbers: Ints, among: Container[str]) -> Iterator[str]:
        return filter(among.__contains__, map(self._stock.names.__getitem__, numbers.tolist()))

    def _order(self, request: PodRequest) -> tuple[Ints, Floats]:
        """The nodes' numbers, best first, and the cost by number."""
        self.restock()
        stock = self._stock
        if self._last_order is None or self._last_order[0] != (request, stock.version, self.prices):
            self._last_order = (request, stock.version, self.prices), self._sort(request)
        return self._last_order[1]

    def _sort(self, request: PodRequest) -> tuple[Ints, Floats]:
        stock = self._stock
        places, lot_costs = self._costs(request, stock.table)
        # A pod with no GPU does no harm on a node with none to spare.
        cost = np.full(len(stock.names), CROWDED if request.gpus else np.inf)
        np.minimum.at(cost, Lot(*stock.table).node[places], lot_costs)
        cost[np.isinf(cost)] = -1e-6
        cost = np.round(cost + BLIND * stock.blind, 7)
        return np.argsort(cost, kind="stable"), cost

    def _costs(self, request: PodRequest, table: Ints) -> tuple[Ints, Floats]:
        if len(self._hardware.cards) < len(self._stock.kinds):
            self._hardware = Hardware.of(list(self._stock.kinds))
            self._take.cache_clear()
        return costs(request, self._take(request.gpus, request.policy), table, self._hardware, self.prices)

    def _take_of(self, gpus: GpuRequest, policy: Policy) -> Take:
        return Take.of(gpus, policy, list(self._stock.kinds))
