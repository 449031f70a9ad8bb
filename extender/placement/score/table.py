"""Keeps every node's card groups in one array, so that one NumPy call scores a pod on the whole cluster."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cluster.arrays import Ints
from cluster.hardware import AllocationPolicy
from extender.ledger.pod import PodRequest
from extender.ledger.state import NodeState
from extender.placement.score.features import CardClass, CardGroup, card_groups


class _Entry(NamedTuple):
    """What one node adds to the table."""

    groups: list[CardGroup[int]]
    card_counts: list[tuple[int, int]]  # class number, cards
    stale: bool


class FeatureTable:
    """The card groups of all nodes. A removed node's number and columns are used again."""

    def __init__(self, rule: AllocationPolicy) -> None:
        self.version = 0  # goes up with every change
        self.classes: dict[CardClass, int] = {}  # numbered in order of appearance, and never forgotten
        self.card_counts: Counter[int] = Counter()  # by class number
        self.names: list[str] = []  # by node number; "" if the number is not in use
        self.stale = np.zeros(0, dtype=bool)  # by node number: its readings are old or missing

        self._rule = rule
        self._table = np.zeros((len(CardGroup._fields), 0), dtype=np.int64)  # an unused column is all zeros
        self._size = 0
        self._numbers: dict[str, int] = {}
        self._entries: dict[str, _Entry] = {}
        self._columns: dict[str, list[int]] = {}  # by node name
        self._spare_numbers: list[int] = []
        self._spare_columns: list[int] = []

    @property
    def table(self) -> Ints:
        """The array, with a row for each field of `CardGroup` and a column for each group."""
        return self._table[:, : self._size]

    def put(self, node: NodeState, assumed: Sequence[PodRequest] = ()) -> None:
        """Add or replace a node's groups, computed as if the `assumed` pods were on it."""
        number, pools, number_of = self._number(node.name), node.pools.values(), self.class_number
        entry = _Entry(
            groups=[group for group, _ in card_groups(node, number, assumed, self._rule, number_of)],
            card_counts=[(number_of(CardClass.of(p.cards[0], p, node.host)), len(p.cards)) for p in pools],
            stale=bool(pools) and (node.stale or not all(card.measured for card in node.cards)),
        )
        if entry == self._entries.get(node.name):
            return
        self._clear(node.name)
        self._entries[node.name], self.stale[number] = entry, entry.stale
        self._columns[node.name] = [self._add(group) for group in entry.groups]
        for card_class, cards in entry.card_counts:
            self.card_counts[card_class] += cards

    def drop(self, name: str) -> None:
        if (number := self._numbers.pop(name, None)) is not None:
            self._clear(name)
            self.names[number] = ""
            self._spare_numbers.append(number)

    def class_number(self, card_class: CardClass) -> int:
        """Return the number of a class. A new class gets the next one."""
        return self.classes.setdefault(card_class, len(self.classes))

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            if not self._spare_numbers:
                self._spare_numbers.append(len(self.names))
                self.names.append("")
                self.stale = np.append(self.stale, False)
            self._numbers[name] = number = self._spare_numbers.pop()
            self.names[number] = name
        return self._numbers[name]

    def _clear(self, name: str) -> None:
        self.version += 1
        for card_class, cards in self._entries.pop(name).card_counts if name in self._entries else ():
            self.card_counts[card_class] -= cards
        for column in reversed(self._columns.pop(name, ())):
            self._table[:, column] = 0
            self._spare_columns.append(column)

    def _add(self, group: CardGroup[int]) -> int:
        """Store a group, and return its column."""
        if self._spare_columns:
            column = self._spare_columns.pop()
        else:
            column, self._size = self._size, self._size + 1
            if column == self._table.shape[1]:
                self._table = np.pad(self._table, ((0, 0), (0, column + 8)))
        self._table[:, column] = group
        return column
