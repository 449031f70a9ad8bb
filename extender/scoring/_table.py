"""Every node's lots in one table, so that a pod is priced on all of them at once."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.fit._plugin_choice import AllocationPolicy
from extender.ledger._pod import PodRequest
from extender.ledger._state import NodeState
from extender.scoring._features import Kind, Lot, lots

Ints = NDArray[np.int64]


class _Entry(NamedTuple):
    lots: list[Lot[int]]
    supply: list[tuple[int, int]]
    blind: bool


class Stock:
    """Nodes and lots are numbered, and a number is used again once its owner has gone."""

    def __init__(self, rule: AllocationPolicy) -> None:
        self.version = 0  # goes up with every change
        self.kinds: dict[Kind, int] = {}  # numbered in order, and never forgotten
        self.supply: Counter[int] = Counter()  # how many cards there are, by the number of their kind
        self.names: list[str] = []  # by node number; "" if that is not in use
        self.blind = np.zeros(0, dtype=bool)  # by node number: its readings are old or missing

        self._rule = rule
        self._table = np.zeros((len(Lot._fields), 0), dtype=np.int64)  # a lot not in use is all zeros
        self._size = 0
        self._numbers: dict[str, int] = {}
        self._entries: dict[str, _Entry] = {}
        self._places: dict[str, list[int]] = {}  # by node: where its lots are in the table
        self._spare_numbers: list[int] = []
        self._spare_lots: list[int] = []

    @property
    def table(self) -> Ints:
        """A row for each field of `Lot`, and a column for each lot."""
        return self._table[:, : self._size]

    def put(self, node: NodeState, foreseen: Sequence[PodRequest] = ()) -> None:
        number, pools = self._number(node.name), node.pools.values()
        entry = _Entry(
            lots=[lot for lot, _ in lots(node, number, foreseen, self._rule, self.kind_number)],
            supply=[(self.kind_number(Kind.of(p.cards[0], p, node.host)), len(p.cards)) for p in pools],
            blind=bool(pools) and (node.stale or not all(card.measured for card in node.cards)),
        )
        if entry == self._entries.get(node.name):
            return
        self._clear(node.name)
        self._entries[node.name], self.blind[number] = entry, entry.blind
        self._places[node.name] = [self._add(lot) for lot in entry.lots]
        for kind, cards in entry.supply:
            self.supply[kind] += cards

    def drop(self, name: str) -> None:
        if (number := self._numbers.pop(name, None)) is not None:
            self._clear(name)
            self.names[number] = ""
            self._spare_numbers.append(number)

    def kind_number(self, kind: Kind) -> int:
        return self.kinds.setdefault(kind, len(self.kinds))

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            if not self._spare_numbers:
                self._spare_numbers.append(len(self.names))
                self.names.append("")
                self.blind = np.append(self.blind, False)
            self._numbers[name] = number = self._spare_numbers.pop()
            self.names[number] = name
        return self._numbers[name]

    def _clear(self, name: str) -> None:
        self.version += 1
        for kind, cards in self._entries.pop(name).supply if name in self._entries else ():
            self.supply[kind] -= cards
        for place in reversed(self._places.pop(name, ())):
            self._table[:, place] = 0
            self._spare_lots.append(place)

    def _add(self, lot: Lot[int]) -> int:
        if self._spare_lots:
            place = self._spare_lots.pop()
        else:
            place, self._size = self._size, self._size + 1
            if place == self._table.shape[1]:
                self._table = np.pad(self._table, ((0, 0), (0, place + 8)))
        self._table[:, place] = lot
        return place
