"""`fit` for many nodes at once: the same answers, mostly from memory. No I/O.

Sizes are many and some are rare, so what is remembered for one is soon out of date. But a node's verdict on
a pod of 1 MiB tells its verdict on most other sizes, and on pods with none, so that one serves them all.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import NamedTuple

from cluster import names
from extender.fit._node_rules import Verdict, fit, not_full
from extender.fit._reasons import Reason
from extender.ledger._account import replica_loads
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodRequest, is_checked
from extender.ledger._state import Pool

_MOST_ANSWERS = 300_000
_MOST_SHEETS = 256
_TOO_LARGE = math.inf  # the need of a pod whose size exceeds a whole card
_WHATEVER_THE_SIZE = (Reason.MAINTENANCE, Reason.NO_GPU, Reason.WRONG_MODEL, Reason.WRONG_SHARING)
_SHORT = (Reason.NO_MEMORY_ON_SOME, Reason.NO_MEMORY, Reason.TOO_SMALL)
_FULL = (Reason.NO_REPLICA, Reason.NO_REPLICA, Reason.TOO_SMALL)


class _Make(NamedTuple):
    """All that a pod's need of a card depends on."""

    model: str
    memory: int
    replicas: int


class _Limits(NamedTuple):
    """A node's answers by the MiB that a pod needs. Where they say nothing, `fit` must."""

    makes: frozenset[_Make] = frozenset()
    room: int = -1  # up to this it fits
    roomiest: int = 0  # the most that is free on a card
    reasons: tuple[Reason, ...] = ()  # why not: up to `roomiest`, beyond it, and beyond a whole card


@dataclass(slots=True)
class _Sheet:
    """By node, until that changes. Only the sheets of 1 MiB have limits."""

    answers: dict[str, Reason | None] = field(default_factory=dict)
    limits: dict[str, _Limits] = field(default_factory=dict)
    makes: set[frozenset[_Make]] = field(default_factory=set)  # of all the limits that it has had


class FitCache:
    """Every ask must come from `Ledger.informed`, and the ledger must have been refreshed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._sheets: dict[PodRequest, _Sheet] = {}  # the last used comes last
        ledger.observers.append(self._forget)

    def verdict(self, request: PodRequest, node: str) -> Verdict:
        if not self._ledger.has_host(node):
            return Reason.UNKNOWN_NODE
        return fit(request, self._ledger.states[node], self._ledger.settings)

    def refusals(self, request: PodRequest, nodes: Sequence[str]) -> dict[str, Reason]:
        """Why the pod doesn't fit, for each node that it doesn't."""
        sheet, unknown = self._sheet(_least(request)), _Limits()
        known, most = sheet.limits, max((_need(request, makes) for makes in sheet.makes), default=0)
        in_doubt = [node for node in nodes if known.get(node, unknown).room < most]
        return {node: why for node, why in self._answers(request, in_doubt) if why is not None}

    def fitting(self, request: PodRequest, nodes: Iterable[str]) -> Iterator[str]:
        """Those that the pod fits. It takes no more of `nodes` than it must."""
        return (node for node, why in self._answers(request, nodes) if why is None)

    def _answers(self, request: PodRequest, nodes: Iterable[str]) -> Iterator[tuple[str, Reason | None]]:
        least = _least(request)
        answers, sheet = self._sheet(replace(request, cpu=0, ram_mib=0)).answers, self._sheet(least)
        need_of = cache(partial(_need, request))
        for node in nodes:
            if (limits := sheet.limits.get(node)) is None:
                if not self._ledger.has_host(node):
                    yield node, Reason.UNKNOWN_NODE
                    continue
                limits = sheet.limits[node] = self._limits(least, node)
                sheet.makes.add(limits.makes)
            makes, room, roomiest, reasons = limits
            if (need := need_of(makes)) <= room:
                yield node, None
            elif need and reasons:
                yield node, reasons[(need > roomiest) + (need == _TOO_LARGE)]
            else:
                if node not in answers:
                    verdict = self.verdict(request, node)
                    answers[node] = verdict if isinstance(verdict, Reason) else None
                yield node, answers[node]

    def _limits(self, least: PodRequest, node: str) -> _Limits:
        resources = [wanted.resource for wanted in least.gpus.resources] + [names.GPU] * least.gpus.pinned
        if len(resources) != 1 or not is_checked(least):
            return _Limits()
        verdict = self.verdict(least, node)
        if isinstance(verdict, Reason) and verdict in _WHATEVER_THE_SIZE:
            return _Limits(reasons=(verdict,) * 3)
        if (pool := self._ledger.states[node].pools.get(resources[0])) is None:
            return _Limits()
        makes = _makes(*{(card.model, card.memory or 0, card.replicas) for card in pool.cards})
        room = -1 if isinstance(verdict, Reason) else 1 + max(option.spare for option in verdict)
        if len(makes) == 1 and _is_plain(least, pool):
            if verdict is Reason.NO_REPLICA:
                return _Limits(makes, reasons=_FULL)
            if room > 0 or verdict in _SHORT[:2]:
                return _Limits(makes, room, max(card.free for card in not_full(pool)), _SHORT)
        caps = [(card.memory or 0) // card.replicas for card in pool.cards if card.sharing == "mps"]
        return _Limits(makes, min([room - 1, *caps]))  # less one, as shares of a card may round up

    def _forget(self, node: str) -> None:
        for sheet in self._sheets.values():
            sheet.answers.pop(node, None)
            sheet.limits.pop(node, None)

    def _sheet(self, request: PodRequest) -> _Sheet:
        sheet = self._sheets.pop(request, None) or _Sheet()
        most = min(_MOST_SHEETS, max(_MOST_ANSWERS // (len(self._ledger.states) + 1), 2))
        while len(self._sheets) >= most:
            del self._sheets[next(iter(self._sheets))]
        self._sheets[request] = sheet
        return sheet


def _least(request: PodRequest) -> PodRequest:
    """The same pod at 1 MiB, without what only matters to the score."""
    policy = replace(request.policy, memory=1, fraction=None, compute=None, strategy=None, container=None)
    return PodRequest(request.gpus, policy, malformed=request.malformed)


@lru_cache(maxsize=1024)
def _makes(*cards: tuple[str, int, int]) -> frozenset[_Make]:
    """Like nodes share one set, which is then quick to look up."""
    return frozenset(_Make(*card) for card in cards)


def _need(request: PodRequest, makes: frozenset[_Make]) -> float:
    """The most MiB that the pod could take of one such card."""

    def on(model: str, memory: int, replicas: int) -> float:
        if (request.policy.memory or 0) > memory:
            return _TOO_LARGE
        if request.gpus.pinned:
            return request.policy.size_on(memory) or memory
        if replicas == 1:
            return request.policy.size_on(memory) or 0
        return int(
            sum(replica_loads(request, request.gpus.resources[0].count, model, memory, replicas)) + 1e-6
        )

    return max((on(*make) for make in makes), default=1)


def _is_plain(request: PodRequest, pool: Pool) -> bool:
    """One time-sliced replica, and nobody else's on the way: then only each card's free memory matters."""
    return (
        [wanted.count for wanted in request.gpus.resources] == [1]
        and not (pool.unreported or pool.uncertain)
        and all(card.sharing == "time-slicing" and card.replicas > 1 and card.memory for card in pool.cards)
    )
