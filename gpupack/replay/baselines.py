"""The policies to compare with, as Weng et al. describe them in "Beware of Fragmentation" (ATC 2023)."""

from collections import Counter
from collections.abc import Sequence
from random import Random

import numpy as np

from extender.scoring._gap_value import Floats
from extender.scoring._table import Ints
from gpupack.replay.floor import Choice, Floor, Spot
from gpupack.replay.trace import CARD, Job, Shape

_TYPICAL = 0.95  # FGD looks at the commonest shapes that make up this much of the trace


class Chooser:
    """A policy. It must place every pod that fits somewhere."""

    def __init__(self, floor: Floor, jobs: Sequence[Job], rng: Random) -> None:
        self.floor, self.rng = floor, rng

    def choose(self, number: int, shape: Shape) -> Choice | None:
        nodes = np.flatnonzero(self.floor.fits(shape))
        return self._pick(shape, nodes) if nodes.size else None

    def placed(self, number: int, shape: Shape, spot: Spot) -> None:
        """Told of every pod, whoever chose its node."""

    def left(self, number: int, shape: Shape, spot: Spot) -> None:
        pass

    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        raise NotImplementedError


class AtRandom(Chooser):
    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        node = int(nodes[self.rng.randrange(nodes.size)])
        cards = np.flatnonzero(self.floor.free[node] >= shape.share).tolist()
        return Choice(node, self.rng.choice(cards) if shape.is_fraction else None)


class KubeScheduler(Chooser):
    """For CPU pods: its two default resource scores, LeastAllocated and BalancedAllocation."""

    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        floor = self.floor
        cpu = (floor.cpu[nodes] - shape.cpu) / np.maximum(floor.total_cpu[nodes], 1)
        memory = (floor.memory[nodes] - shape.memory) / np.maximum(floor.total_memory[nodes], 1)
        score = (np.floor(100 * cpu) + np.floor(100 * memory)) // 2 + np.floor(100 - 50 * abs(cpu - memory))
        return Choice(self.rng.choice(nodes[score == score.max()].tolist()))


class BestFit(Chooser):
    """The node left with the least CPU and GPU, scored from 0 to 100, and its tightest card."""

    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        floor = self.floor
        cpu = (floor.cpu[nodes] - shape.cpu) / max(floor.total_cpu.max(), 1)
        gpu = (floor.free[nodes].sum(axis=1) - shape.gpu) / (CARD * floor.cards.max())
        node = int(nodes[np.floor(100 - 50 * (cpu + gpu)).argmax()])
        free = floor.free[node]
        return Choice(
            node, int(np.where(free >= shape.share, free, np.inf).argmin()) if shape.is_fraction else None
        )


class Fgd(Chooser):
    """Fragmentation gradient descent: adds the least to the free GPU that a typical pod couldn't use.

    It is told the whole trace beforehand.
    """

    def __init__(self, floor: Floor, jobs: Sequence[Job], rng: Random) -> None:
        super().__init__(floor, jobs, rng)
        typical, covered = Counter[Shape](), 0
        for shape, count in Counter(job.shape._replace(memory=0) for job in jobs).most_common():
            if covered < _TYPICAL * len(jobs):
                typical[shape], covered = count, covered + count
        self._cpu, self._cards, shares = np.array([(s.cpu, s.cards, s.share) for s in typical]).T
        self._shares, self._share_of = np.unique(shares, return_inverse=True)
        self._odds = np.array(list(typical.values())) / covered
        self._suits = np.array([floor.with_model(s.models) & (s.cards > 0) for s in typical]).T
        self._known: dict[Shape, Ints] = {}  # by node: its changes when scored, its score, and its card

    def _pick(self, shape: Shape, nodes: Ints) -> Choice:
        key = shape._replace(memory=0, models=())
        if key not in self._known:
            self._known[key] = np.full((3, len(self.floor.machines)), -1)
        changes, scores, cards = self._known[key]
        if (stale := nodes[changes[nodes] != self.floor.changes[nodes]]).size:
            by_card = self._scores(shape, stale)
            changes[stale], scores[stale], cards[stale] = (
                self.floor.changes[stale],
                by_card.max(1),
                by_card.argmax(1),
            )
        node = int(nodes[scores[nodes].argmax()])
        return Choice(node, int(cards[node]) if shape.is_fraction else None)

    def _scores(self, shape: Shape, nodes: Ints) -> Floats:
        """By node, then by the card that a fraction would get. Whole cards are all alike."""
        cpu, free = self.floor.cpu[nodes], self.floor.free[nodes]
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
        starting_holders = free[:, :, None] >= self._shares
        usable = (starting_holders * free[:, :, None]).sum(axis=1)[:, self._share_of]
        enough = starting_holders.sum(axis=1)[:, self._share_of] >= self._cards
        runs = self._suits[nodes] & enough & (cpu[:, None] >= self._cpu)
        fragments: Floats = free.sum(axis=1) - (usable * runs) @ self._odds
        return fragments
