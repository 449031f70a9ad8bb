"""Chooses among nodes, by `fit` and `score` over the ledger's states. No I/O.

The score is cheap for all nodes at once, and `fit` is dear for each. So the score sets the order, and `fit`
has the last word on only as many nodes as the caller takes.
"""

import heapq
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from extender.fit import Option, Verdict, fit
from extender.ledger import Ledger
from extender.lots import Lot, lots
from extender.mix import WINDOW, Mix
from extender.prices import Prices, Take, price
from extender.reasons import Reason
from extender.score import BLIND, CROWDED, Hardware, costs
from extender.state import NodeState
from extender.stock import Ints, Stock
from extender.tenant import Ask, Tenant, has_opinion
from extender.worth import Floats

FORESIGHT_SECONDS = 2.0  # how long a bind may take to follow the scheduler's choice

_MOST_VERDICTS = 300_000
_MOST_SHEETS = 256
_GROWTH = 1.25  # the mix is priced again once it, or the cluster, has changed by this factor
_LEADERS = (10, 9, 8, 7, 6)  # one node to a score, since the scheduler would break a tie at random
_FIELD = ((16, 5), (64, 4), (256, 3), (1024, 2))  # the score for those within the first so many


@dataclass(slots=True)
class _Sheet:
    """What is remembered for asks that differ only in CPU and memory."""

    take: Take
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by node, until that changes
    room: dict[str, int] = field(default_factory=dict)  # likewise: see `_in_doubt`


@dataclass(frozen=True, slots=True)
class _Forecast:
    ask: Ask
    node: str
    until: float


def _room(verdict: Verdict, node: NodeState) -> int:
    """A size that is sure to fit, given the verdict on 1 MiB. MPS has limits of its own."""
    if isinstance(verdict, Reason) or any(card.sharing == "mps" for card in node.cards):
        return 0
    return max(min(option.spare, *(card.memory or 0 for card in option.cards)) for option in verdict)


class Placer:
    """Every ask must come from `Ledger.informed`, and the ledger must have been refreshed."""

    def __init__(self, ledger: Ledger) -> None:
        self.mix = Mix()
        self.prices = price([], [], [])
        self._ledger = ledger
        self._stock = Stock(ledger.settings.placement.allocation_policy)
        self._hardware = Hardware.of([])
        self._priced_for = 0, 0  # kinds and cards
        self._departed, self._turnover = ledger.departures, 0.0  # as of the last lesson
        self._sheets: dict[Ask, _Sheet] = {}  # the last used comes last
        self._forecasts: dict[str, _Forecast] = {}  # by the pod's key
        self._last_order: tuple[object, tuple[Ints, Floats]] | None = None  # prioritize follows filter
        self._changed = set(ledger.states)
        ledger.observers.append(self._forget)

    def verdict(self, ask: Ask, node: str) -> Verdict:
        if not self._ledger.has_host(node):
            return Reason.UNKNOWN_NODE
        return fit(ask, self._ledger.states[node], self._ledger.settings)

    def sift(self, ask: Ask, nodes: Sequence[str]) -> tuple[list[str], dict[str, Reason]]:
        """The nodes that the pod fits, and why not for the rest."""
        verdicts = self._verdicts(ask, self._in_doubt(ask, nodes))
        refused = {node: verdict for node, verdict in verdicts if isinstance(verdict, Reason)}
        return [node for node in nodes if node not in refused], refused

    def rank(self, ask: Ask, among: Container[str]) -> Iterator[tuple[str, tuple[Option, ...]]]:
        """Every node that the pod fits, best first. Take what is needed before the ledger next changes."""
        order, _ = self._order(ask)
        nodes = self._named(order, among)
        return ((node, v) for node, v in self._verdicts(ask, nodes) if not isinstance(v, Reason))

    def short_list(self, ask: Ask, among: Container[str]) -> list[str]:
        """The best node. If that has a PreferNoSchedule taint, then also the best one that hasn't.

        The scheduler knows what the pod tolerates, so it chooses between those two.
        """
        ranked = (node for node, _ in self.rank(ask, among))
        best = list(islice(ranked, 1))
        if best and self._ledger.states[best[0]].host.shunned:
            states = self._ledger.states
            welcome = {node for node, state in states.items() if node in among and not state.host.shunned}
            best += islice((node for node, _ in self.rank(ask, welcome)), 1)
        return best

    def scores(self, ask: Ask, nodes: Collection[str]) -> dict[str, int]:
        """From 0 to 10, by rank. Nodes without fresh readings get 0, unless there are no others."""
        scores = dict.fromkeys(nodes, 0)
        if not has_opinion(ask):
            return scores
        order, cost = self._order(ask)
        seen = int((cost < BLIND - CROWDED).sum())
        for tier in (order[:seen], order[seen:]):
            queue = self._named(tier, scores)
            fitting = (node for node, v in self._verdicts(ask, queue) if not isinstance(v, Reason))
            if leaders := list(islice(fitting, len(_LEADERS))):
                scores.update(zip(leaders, _LEADERS, strict=False))
                start = len(_LEADERS)
                for end, score in _FIELD:
                    scores.update(dict.fromkeys(islice(queue, end - start), score))
                    start = end
                scores.update(dict.fromkeys(queue, 1))
                break
        return scores

    def best(self, ask: Ask, node: NodeState, options: Sequence[Option]) -> Option:
        """Which card of this node a pinned pod should have."""
        if len(options) == 1:
            return options[0]
        rule = self._ledger.settings.placement.allocation_policy
        found = list(lots(node, 0, (), rule, self._stock.kind_number))
        table = np.array([lot for lot, _ in found], dtype=np.int64).reshape(-1, len(Lot._fields)).T
        # Whether the node has the CPU and memory is the scheduler's business, and it has said yes.
        ask = replace(ask, cpu=max(min(ask.cpu, node.cpu), 0), memory=max(min(ask.memory, node.memory), 0))
        cost = {found[place][1]: each for place, each in zip(*self._costs(ask, table), strict=True)}
        return min(options, key=lambda option: (cost.get(option.holder, CROWDED), option.spare))

    def foresee(self, tenant: Tenant, node: str, now: float) -> None:
        """The scheduler goes on to the next pod before it binds this one. Rank as if it were there."""
        self._forecasts[tenant.key] = _Forecast(self._ledger.informed(tenant), node, now + FORESIGHT_SECONDS)
        self._changed.add(node)

    def refresh(self, now: float, deciding: str = "") -> None:
        """Brings the ledger and the ranking up to date. A pod that is being decided on is not foreseen."""
        self._ledger.refresh(now)
        for key, forecast in list(self._forecasts.items()):
            if key == deciding or now > forecast.until:
                self._changed.add(self._forecasts.pop(key).node)
        self.restock()

    def restock(self) -> None:
        """Brings the ranking up to date with the ledger's states. Whatever needs that calls it."""
        if not self._changed:
            return
        foreseen: dict[str, list[Ask]] = {}
        for key, forecast in list(self._forecasts.items()):
            if self._ledger.bound(key) or self._ledger.reserved_on(key):
                self._changed.add(self._forecasts.pop(key).node)
            else:
                foreseen.setdefault(forecast.node, []).append(forecast.ask)
        for node in sorted(self._changed):  # ties go to the lowest number, so number them in a fixed order
            if (state := self._ledger.states.get(node)) is None:
                self._stock.drop(node)
            else:
                self._stock.put(state, foreseen.get(node, ()))
        self._changed.clear()

    def recall(self) -> None:
        """Fills the mix from the newest pods in the ledger, as after a restart."""
        tenants = (tenant for node in self._ledger.states for tenant in self._ledger.tenants(node))
        for tenant in reversed(heapq.nlargest(WINDOW, tenants, key=lambda tenant: tenant.started or 0)):
            self.mix.see(tenant)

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

    def _forget(self, node: str) -> None:
        self._changed.add(node)
        for sheet in self._sheets.values():
            if sheet.verdicts.pop(node, None):
                sheet.room.pop(node, None)

    def _in_doubt(self, ask: Ask, nodes: Sequence[str]) -> Sequence[str]:
        """The nodes that the pod may not fit.

        Sizes are many and some are rare, so what is remembered for one is often out of date. But what a pod
        of 1 MiB would leave spare says which others fit, and serves them all.
        """
        if (size := ask.policy.memory) is None or not has_opinion(ask):
            return nodes
        least = replace(ask, policy=replace(ask.policy, memory=1))
        sheet = self._sheet(least)
        for node, verdict in self._verdicts(least, [node for node in nodes if node not in sheet.room]):
            if verdict is not Reason.UNKNOWN_NODE:
                sheet.room[node] = _room(verdict, self._ledger.states[node])
        return [node for node in nodes if sheet.room.get(node, 0) < size]

    def _named(self, numbers: Ints, among: Container[str]) -> Iterator[str]:
        return filter(among.__contains__, map(self._stock.names.__getitem__, numbers.tolist()))

    def _order(self, ask: Ask) -> tuple[Ints, Floats]:
        """The nodes' numbers, best first, and the cost by number."""
        self.restock()
        stock = self._stock
        if self._last_order is None or self._last_order[0] != (ask, stock.version, self.prices):
            self._last_order = (ask, stock.version, self.prices), self._sort(ask)
        return self._last_order[1]

    def _sort(self, ask: Ask) -> tuple[Ints, Floats]:
        stock = self._stock
        places, lot_costs = self._costs(ask, stock.table)
        # A pod with no GPU does no harm on a node with none to spare.
        cost = np.full(len(stock.names), CROWDED if ask.gpus else np.inf)
        np.minimum.at(cost, Lot(*stock.table).node[places], lot_costs)
        cost[np.isinf(cost)] = -1e-6
        cost = np.round(cost + BLIND * stock.blind, 7)
        return np.argsort(cost, kind="stable"), cost

    def _costs(self, ask: Ask, table: Ints) -> tuple[Ints, Floats]:
        sheet, kinds = self._sheet(ask), self._stock.kinds
        if len(sheet.take.share) < len(kinds):
            sheet.take = Take.of(ask.gpus, ask.policy, list(kinds))
        if len(self._hardware.cards) < len(kinds):
            self._hardware = Hardware.of(list(kinds))
        return costs(ask, sheet.take, table, self._hardware, self.prices)

    def _verdicts(self, ask: Ask, nodes: Iterable[str]) -> Iterator[tuple[str, Verdict]]:
        known = self._sheet(ask).verdicts
        for node in nodes:
            if (verdict := known.get(node)) is None:
                verdict = self.verdict(ask, node)
                if verdict is not Reason.UNKNOWN_NODE:
                    known[node] = verdict
            yield node, verdict

    def _sheet(self, ask: Ask) -> _Sheet:
        key = Ask(ask.gpus, ask.policy, malformed=ask.malformed, peaks=ask.peaks)
        if (sheet := self._sheets.pop(key, None)) is None:
            sheet = _Sheet(Take.of(ask.gpus, ask.policy, list(self._stock.kinds)))
            while len(self._sheets) >= min(
                _MOST_SHEETS, max(_MOST_VERDICTS // (len(self._stock.names) + 1), 1)
            ):
                del self._sheets[next(iter(self._sheets))]
        self._sheets[key] = sheet
        return sheet
