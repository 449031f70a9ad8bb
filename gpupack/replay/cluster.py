"""The simulated cluster: what is really free, and which cards the device plugin hands out."""

from collections.abc import Sequence
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np

from cluster.arrays import Ints, Mask
from cluster.policy import Policy
from gpupack.replay.trace import CARD, Shape, TraceNode
from lab import plugin


class Choice(NamedTuple):
    """A policy's answer: the index of a node, and perhaps of a card."""

    node: int
    card: int | None = None  # for a fraction; None leaves it to the plugin


class Placement(NamedTuple):
    """The indexes of the node and the cards that a pod got."""

    node: int
    cards: tuple[int, ...]


class SimulatedCluster:
    """The free resources of a trace's nodes, as arrays by node index. It rejects any overbooking.

    With `replicas`, every card is shared that many ways and, unless `pinning` is set, the plugin chooses
    the card. Else a policy may.
    """

    def __init__(
        self, nodes: Sequence[TraceNode], replicas: int | None, rng: Random, pinning: bool = False
    ) -> None:
        self.nodes, self.replicas, self._rng = nodes, replicas, rng
        self.pinning = pinning and bool(replicas)
        self.total_cpu, self.total_ram_mib, self.cards = np.array(
            [(node.cpu, node.ram_mib, node.cards) for node in nodes]
        ).T
        self.free_cpu, self.free_ram_mib = self.total_cpu.copy(), self.total_ram_mib.copy()
        self.exists = np.arange(self.cards.max()) < self.cards[:, None]  # by node, then card
        self.free = CARD * self.exists.astype(np.int64)  # thousandths, by node, then card
        self.usable = self.free.copy()  # likewise, but with `pinning` 0 once a card's replicas have run out
        self.pod_counts = np.zeros_like(self.free)
        self.changes = np.zeros(len(nodes), dtype=np.int64)  # by node: pods placed or removed
        self.with_model = cache(self._with_model)
        self._empty = self.cards.copy()
        self._largest = CARD * (self.cards > 0)  # the largest fraction that each node could take

    @property
    def capacity(self) -> int:
        """Return the cluster's GPUs, in thousandths."""
        return CARD * int(self.cards.sum())

    def has_room(self, shape: Shape) -> Mask:
        """Return which nodes have the CPU and RAM, as kube-scheduler's own filters would."""
        room: Mask = (self.free_cpu >= shape.cpu) & (self.free_ram_mib >= shape.ram_mib)
        return room

    def fits(self, shape: Shape) -> Mask:
        """Return which nodes have the CPU, the RAM and the cards."""
        gpus = self._largest >= shape.share if shape.is_fraction else self._empty >= shape.cards
        fits: Mask = self.has_room(shape) & gpus & self.with_model(shape.models)
        return fits

    def place(self, shape: Shape, choice: Choice) -> Placement:
        """Put a pod on the chosen node, and return the cards that it got."""
        node, name = choice.node, self.nodes[choice.node].name
        plugin_chooses = self.replicas and not self.pinning
        cards: Sequence[int] | None = None if choice.card is None or plugin_chooses else [choice.card]
        if cards is None:
            cards = plugin.choose(
                self._in_use(node), self.replicas or 1, shape.cards, "distributed", self._rng
            )
        if cards is None or len(set(cards)) < shape.cards or not self.with_model(shape.models)[node]:
            raise AssertionError(f"{name} doesn't have the cards for {shape}")
        placement = Placement(node, tuple(sorted(cards)))
        self._change(shape, placement, 1)
        if min(self.free_cpu[node], self.free_ram_mib[node], self.free[node].min()) < 0:
            raise AssertionError(f"{shape} has overbooked {name}")
        if self.replicas and self.pod_counts[node].max() > self.replicas:
            raise AssertionError(f"{shape} has taken more replicas than {name} has")
        return placement

    def remove(self, shape: Shape, placement: Placement) -> None:
        self._change(shape, placement, -1)

    def _change(self, shape: Shape, placement: Placement, pods: int) -> None:
        node = placement.node
        self.free_cpu[node] -= pods * shape.cpu
        self.free_ram_mib[node] -= pods * shape.ram_mib
        self.changes[node] += 1
        if not placement.cards:
            return
        for card in placement.cards:
            self.free[node, card] -= pods * shape.share
            self.pod_counts[node, card] += pods
            is_full = self.pinning and self.pod_counts[node, card] == self.replicas
            self.usable[node, card] = 0 if is_full else self.free[node, card]
        free: list[int] = self.usable[node].tolist()
        self._empty[node] = free.count(CARD)
        if self.replicas and not self.pinning:  # a fraction must fit every card that it might get
            tied = plugin.candidates(self._in_use(node), self.replicas)
            self._largest[node] = min((free[card] for card in tied), default=0)
        else:
            self._largest[node] = max(free)

    def _in_use(self, node: int) -> dict[int, int]:
        """Return the number of pods on each card of a node, which the plugin sees as replicas in use."""
        pods: Ints = self.pod_counts[node, : self.cards[node]]
        return dict(enumerate(pods.tolist()))

    def _with_model(self, spec: tuple[str, ...]) -> Mask:
        """Return which nodes a `gpu_spec` allows.

        A name that is some node's model means just that one. Others are matched like gpupack.io/models.
        """
        models, allowed = {node.model for node in self.nodes}, set[str]()
        for name in spec:
            allowed |= {name} & models or set(filter(Policy(models=(name,)).allows_model, models))
        return np.array([not spec or node.model in allowed for node in self.nodes])
