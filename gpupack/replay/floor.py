"""The simulated cluster: what is really free, and what the device plugin does. No policy can change it."""

from collections.abc import Sequence
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np

from cluster.policy import Policy
from extender.scoring._cost import Mask
from extender.scoring._table import Ints
from gpupack.replay.trace import CARD, Machine, Shape
from lab import plugin


class Choice(NamedTuple):
    node: int
    card: int | None = None  # for a fraction; None leaves it to the plugin


class Spot(NamedTuple):
    node: int
    cards: tuple[int, ...]


class Floor:
    """With `replicas`, every card is shared that many ways and the plugin chooses. Else a policy may."""

    def __init__(self, machines: Sequence[Machine], replicas: int | None, rng: Random) -> None:
        self.machines, self.replicas, self._rng = machines, replicas, rng
        self.total_cpu, self.total_memory, self.cards = np.array(
            [(machine.cpu, machine.memory, machine.cards) for machine in machines]
        ).T
        self.cpu, self.memory = self.total_cpu.copy(), self.total_memory.copy()
        self.exists = np.arange(self.cards.max()) < self.cards[:, None]  # by node, then card
        self.free = CARD * self.exists.astype(np.int64)
        self.pods = np.zeros_like(self.free)
        self.changes = np.zeros(len(machines), dtype=np.int64)  # by node
        self.with_model = cache(self._with_model)
        self._empty = self.cards.copy()
        self._largest = CARD * (self.cards > 0)  # the largest fraction that each node could take

    @property
    def capacity(self) -> int:
        return CARD * int(self.cards.sum())

    def has_room(self, shape: Shape) -> Mask:
        """The nodes that kube-scheduler's own filters would pass."""
        room: Mask = (self.cpu >= shape.cpu) & (self.memory >= shape.memory)
        return room

    def fits(self, shape: Shape) -> Mask:
        gpus = self._largest >= shape.share if shape.is_fraction else self._empty >= shape.cards
        fits: Mask = self.has_room(shape) & gpus & self.with_model(shape.models)
        return fits

    def place(self, shape: Shape, choice: Choice) -> Spot:
        node, machine = choice.node, self.machines[choice.node]
        cards: Sequence[int] | None = None if choice.card is None or self.replicas else [choice.card]
        if cards is None:
            cards = plugin.choose(
                self._in_use(node), self.replicas or 1, shape.cards, "distributed", self._rng
            )
        if cards is None or len(set(cards)) < shape.cards or not self.with_model(shape.models)[node]:
            raise AssertionError(f"{machine.name} doesn't have the cards for {shape}")
        spot = Spot(node, tuple(sorted(cards)))
        self._change(shape, spot, 1)
        if min(self.cpu[node], self.memory[node], self.free[node].min()) < 0:
            raise AssertionError(f"{shape} has overbooked {machine.name}")
        return spot

    def remove(self, shape: Shape, spot: Spot) -> None:
        self._change(shape, spot, -1)

    def _change(self, shape: Shape, spot: Spot, pods: int) -> None:
        node = spot.node
        self.cpu[node] -= pods * shape.cpu
        self.memory[node] -= pods * shape.memory
        self.changes[node] += 1
        if not spot.cards:
            return
        for card in spot.cards:
            self.free[node, card] -= pods * shape.share
            self.pods[node, card] += pods
        free: list[int] = self.free[node].tolist()
        self._empty[node] = free.count(CARD)
        if self.replicas:  # a fraction must fit every card that it might get
            tied = plugin.candidates(self._in_use(node), self.replicas)
            self._largest[node] = min((free[card] for card in tied), default=0)
        else:
            self._largest[node] = max(free)

    def _in_use(self, node: int) -> dict[int, int]:
        """Without replicas, a card that has fractions is out of the plugin's hands, like any other in use."""
        pods: Ints = self.pods[node, : self.cards[node]]
        return dict(enumerate(pods.tolist()))

    def _with_model(self, spec: tuple[str, ...]) -> Mask:
        """A name that is some node's model means just that one. Others are matched like gpupack.io/models."""
        models, allowed = {machine.model for machine in self.machines}, set[str]()
        for name in spec:
            allowed |= {name} & models or set(filter(Policy(models=(name,)).allows_model, models))
        return np.array([not spec or machine.model in allowed for machine in self.machines])
