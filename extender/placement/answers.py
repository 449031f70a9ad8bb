"""The engine's answers: where a pod goes, or why it doesn't."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from extender.ledger.account import replica_loads
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.state import Card, NodeState, Pool
from extender.placement.reasons import Reason
from extender.placement.rules.cards import free_for, mps_limit
from extender.placement.rules.kept import kept_from
from extender.placement.rules.nominees import must_leave_room_for, nominees
from extender.placement.rules.question import Question
from extender.placement.rules.quota import QuotaCheck, Shortfall


@dataclass(frozen=True, slots=True)
class Assignment:
    """A pod's place on one node."""

    pod: PodInfo  # with its node and, if it is pinned, its cards or the holders whose cards it will get
    request: PodRequest  # as it was checked
    before: NodeState
    cards: tuple[Card, ...]  # those that it gets or, where the stock plugin chooses, may get
    spare: int  # the least MiB that it could leave free on one of them
    distinct: bool  # each container's replicas are sure to be different cards
    new_holders: tuple[PodInfo, ...] = ()  # for the caller to create

    @property
    def node(self) -> str:
        return self.pod.node

    @property
    def pods(self) -> tuple[PodInfo, ...]:
        """Return all that it adds to the node, for `WhatIf.with_pods`."""
        return *self.new_holders, self.pod

    def cards_among(self, uuids: Sequence[str]) -> Sequence[Card]:
        """Return its cards that have these UUIDs or, if none has, all of them."""
        return [card for card in self.cards if card.uuid in uuids] or self.cards


class Choice(NamedTuple):
    """The nodes that would take a pod, and the reasons of the others."""

    nodes: list[str]
    refused: dict[str, Reason]


class CardNeed(NamedTuple):
    """One card that a refused pod could draw on. The figures are in MiB, and None if unknown."""

    card: Card
    needed: int | None
    free: int | None  # to this pod
    mps_limit: int | None  # of the pod's containers together, under MPS
    takes_one_more: bool  # by its replica count


@dataclass(frozen=True)
class Refusal:
    """Why a node refuses a pod. The figures are worked out on demand: read them before the ledger changes."""

    reason: Reason
    node: str
    _question: Question

    @property
    def request(self) -> PodRequest:
        return self._question.request

    @cached_property
    def state(self) -> NodeState:
        return self._question.state(self.node)

    @cached_property
    def cards(self) -> list[CardNeed]:
        return card_figures(self.request, self.state)

    @cached_property
    def ahead(self) -> list[PodInfo]:
        """Return the pods for which the node's room is kept from this one."""
        pod, ledger = self._question.pod, self._question.ledger
        if self.reason is Reason.KEPT:
            return must_leave_room_for(pod, nominees(ledger))[self.node]
        return [first for first, _ in kept_from(pod, ledger)[self.node]]

    @cached_property
    def shortfalls(self) -> list[Shortfall]:
        """Return the budgets that have too little left for the pod on this node."""
        question = self._question
        return QuotaCheck(question.ledger, question.pod, question.what_if).shortfalls_on(self.node)


def card_figures(request: PodRequest, node: NodeState) -> list[CardNeed]:
    """Return what a pod needs and finds on each of a node's cards that it could draw on."""

    def figures(card: Card, pool: Pool) -> CardNeed:
        if card.memory is None:
            return CardNeed(card, None, None, None, pool.takes_one_more(card))
        free, of_share = free_for(request, card)
        needed = int(replica_loads(request, 1, card.model, card.memory, card.replicas, of_share)[0])
        limit = mps_limit(request.gpus, card, pool) if card.sharing == "mps" else None
        return CardNeed(card, needed, free.mib, limit, pool.takes_one_more(card))

    pools = (pool for name, pool in node.pools.items() if request.gpus.draws_on(name))
    return [figures(card, pool) for pool in pools for card in pool.cards]
