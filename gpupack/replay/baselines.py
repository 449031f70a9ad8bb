"""The policies to compare with, as Weng et al. describe them in "Beware of Fragmentation" (ATC 2023)."""

from collections import Counter
from collections.abc import Sequence
from random import Random

import numpy as np

from cluster.arrays import Floats, Ints
from gpupack.replay.cluster import Choice, Placement, SimulatedCluster
from gpupack.replay.trace import CARD, Shape, TracePod

_TYPICAL = 0.95  # FGD looks at the commonest shapes that make up this much of the trace


class PlacementPolicy:
    """Chooses a node for each pod. It must place every pod that fits somewhere."""

    def __init__(self, cluster: SimulatedCluster, pods: Sequence[TracePod], rng: Random) -> None:
        self.cluster, self.rng = cluster, rng

    def choose(self, number: int, shape: Shape) -> Choice | None:
        """Return the place for the pod with this arrival number, or None if it fits nowhere."""
        nodes = np.flatnonzero(self.cluster.fits(shape))
        return self._pick(shape, nodes) if nodes.size else None

    def to_move(self, number: int, shape: Shape) -> list[int]:
        """Return the numbers of the pods to evict for one that fits nowhere. Only gpupack's policies do."""
        return []

    def placed(self, number: int, shape: Shape, placement: Placement) -> None:
        """Take note that a pod was placed, whichever policy chose its node."""

    def left(self, number: int, shape: Shape, placement: Placement) -> None:
        """Take note that a pod has left."""

    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        raise NotImplementedError


class AtRandom(PlacementPolicy):
    """Picks any node and card that fit."""

    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        node = int(nodes[self.rng.randrange(nodes.size)])
        cards = np.flatnonzero(self.cluster.usable[node] >= shape.share).tolist()
        return Choice(node, self.rng.choice(cards) if shape.is_fraction else None)


class KubeScheduler(PlacementPolicy):
    """Places CPU pods by kube-scheduler's default resource scores: LeastAllocated and BalancedAllocation."""

    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        cluster = self.cluster
        cpu = (cluster.free_cpu[nodes] - shape.cpu) / np.maximum(cluster.total_cpu[nodes], 1)
        ram = (cluster.free_ram_mib[nodes] - shape.ram_mib) / np.maximum(cluster.total_ram_mib[nodes], 1)
        score = (np.floor(100 * cpu) + np.floor(100 * ram)) // 2 + np.floor(100 - 50 * abs(cpu - ram))
        return Choice(self.rng.choice(nodes[score == score.max()].tolist()))


class BestFit(PlacementPolicy):
    """Picks the node left with the least CPU and GPU, scored from 0 to 100, and its tightest card."""

    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        cluster = self.cluster
        cpu = (cluster.free_cpu[nodes] - shape.cpu) / max(cluster.total_cpu.max(), 1)
        gpu = (cluster.free[nodes].sum(axis=1) - shape.gpu) / (CARD * cluster.cards.max())
        node = int(nodes[np.floor(100 - 50 * (cpu + gpu)).argmax()])
        free = cluster.usable[node]
        return Choice(
            node, int(np.where(free >= shape.share, free, np.inf).argmin()) if shape.is_fraction else None
        )


class Fgd(PlacementPolicy):
    """Fragmentation gradient descent: picks the place that adds the least fragmentation.

    It is told the whole trace beforehand.
    """

    def __init__(self, cluster: SimulatedCluster, pods: Sequence[TracePod], rng: Random) -> None:
        super().__init__(cluster, pods, rng)
        typical, covered = Counter[Shape](), 0
        for shape, count in Counter(pod.shape._replace(ram_mib=0) for pod in pods).most_common():
            if covered < _TYPICAL * len(pods):
                typical[shape], covered = count, covered + count
        self._cpu, self._cards, shares = np.array([(s.cpu, s.cards, s.share) for s in typical]).T
        self._shares, self._share_of = np.unique(shares, return_inverse=True)
        self._odds = np.array(list(typical.values())) / covered
        self._suits = np.array([cluster.with_model(s.models) & (s.cards > 0) for s in typical]).T
        self._known: dict[Shape, Ints] = {}  # by node: its `changes` when scored, its score, its card

    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        key = shape._replace(ram_mib=0, models=())
        if key not in self._known:
            self._known[key] = np.full((3, len(self.cluster.nodes)), -1)
        changes, scores, cards = self._known[key]
        if (stale := nodes[changes[nodes] != self.cluster.changes[nodes]]).size:
            by_card = self._scores(shape, stale)
            changes[stale], scores[stale], cards[stale] = (
                self.cluster.changes[stale],
                by_card.max(1),
                by_card.argmax(1),
            )
        node = int(nodes[scores[nodes].argmax()])
        return Choice(node, int(cards[node]) if shape.is_fraction else None)

    def _scores(self, shape: Shape, nodes: Ints) -> Floats:
        """Return scores from 0 to 100, by node, then by the card that a fraction would get."""
        cpu, free = self.cluster.free_cpu[nodes], self.cluster.usable[nodes]
        if shape.is_fraction:
            rows, cards = np.nonzero(free >= shape.share)
            taken = np.arange(free.shape[1]) == cards[:, None]
        else:
            rows, cards = np.arange(nodes.size), np.zeros(nodes.size, dtype=np.int64)
            taken = (free == CARD) & ((free == CARD).cumsum(axis=1) <= shape.cards)
        after = self._fragments(nodes[rows], cpu[rows] - shape.cpu, free[rows] - taken * shape.share)
        added = after - self._fragments(nodes, cpu, free)[rows]
        scores = np.full(free.shape, -1.0)
        scores[rows, cards] = np.floor(100 / (1 + np.exp(added / CARD)))
        return scores

    def _fragments(self, nodes: Ints, cpu: Ints, free: Ints) -> Floats:
        """Return each node's free thousandths that a typical pod couldn't use, on average."""
        has_room = free[:, :, None] >= self._shares
        usable = (has_room * free[:, :, None]).sum(axis=1)[:, self._share_of]
        enough = has_room.sum(axis=1)[:, self._share_of] >= self._cards
        runs = self._suits[nodes] & enough & (cpu[:, None] >= self._cpu)
        fragments: Floats = free.sum(axis=1) - (usable * runs) @ self._odds
        return fragments
