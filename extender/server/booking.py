"""Bind's decision: check that the pod still fits and reserve its place, in one step. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from extender.controllers.holders.planner import reserve_holder
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.state import Card, NodeState
from extender.placement.reasons import Reason
from extender.placement.rules.check import Check
from extender.placement.rules.limits import Option
from extender.placement.score.placer import Placer


@dataclass(frozen=True, slots=True)
class Booking:
    pod: PodInfo  # as reserved
    option: Option
    before: NodeState
    new_holder: PodInfo | None  # reserved too; the caller must create it
    more_holders: tuple[PodInfo, ...] = ()  # likewise, for a pod of several unshared cards

    @property
    def new_holders(self) -> tuple[PodInfo, ...]:
        return (self.new_holder, *self.more_holders) if self.new_holder else ()


def book(ledger: Ledger, placer: Placer, pod: PodInfo, node: str, now: float) -> Reason | Booking:
    """Reserve a pod's place on a node if it still passes the check, or return the reason why not."""
    check = Check(ledger, pod, now, scheduler_passed=True)
    request, verdict = check.request, check.verdict(node)
    if isinstance(verdict, Reason):
        return verdict
    before = ledger.states[node]
    pod = replace(pod, node=node, card="", awaited_holder="", nominated_node="", unschedulable=False)
    if not request.gpus.pinned:
        ledger.reserve(pod)
        return Booking(pod, verdict[0], before, None)

    chosen = _choose(placer, request, before, placer.outgrown.options(pod, node, verdict, now))
    cards = {card.uuid: card for option in chosen for card in option.cards}
    new: list[PodInfo] = []
    if chosen[0].needs_holder:
        # Even a held card is booked by its holder's name, so that one path leads from holder to card.
        new = [reserve_holder(ledger, node) for option in chosen if not option.holder]
        holders = [option.holder for option in chosen if option.holder] + [holder.name for holder in new]
        pod = replace(pod, awaited_holder=",".join(holders))
    else:
        pod = replace(pod, card=",".join(cards))
    ledger.reserve(pod)
    together = replace(chosen[0], cards=tuple(cards.values()), spare=min(option.spare for option in chosen))
    return Booking(pod, together, before, new[0] if new else None, tuple(new[1:]))


def _choose(placer: Placer, request: PodRequest, node: NodeState, options: Sequence[Option]) -> list[Option]:
    """Return the best option for each of a pinned pod's cards, all of one resource."""
    chosen: list[Option] = []
    for _ in range(request.gpus.pinned_cards):
        best = placer.best(request, node, _without_needless_holder(options, node))
        chosen.append(best)
        options = [option for option in options if option is not best and option.resource == best.resource]
    return chosen


def _without_needless_holder(options: Sequence[Option], node: NodeState) -> Sequence[Option]:
    """Drop the option of a new holder if one has no pods, or a run of short jobs would hold every card."""
    idle = {card.holder for card in node.cards if card.holder and not card.pinned}
    idle.update(starting.holder for starting in node.starting_holders if not starting.pods)
    if any(option.holder in idle for option in options):
        return [option for option in options if option.holder or not option.needs_holder]
    return options


def pin(ledger: Ledger, pod: PodInfo, now: float) -> Reason | PodInfo | None:
    """Move a reservation from its holders to their cards. Return None while one of those is not known."""
    ledger.refresh(now)
    if not ledger.has_host(pod.node):
        return Reason.UNKNOWN_NODE
    state = ledger.states[pod.node]
    held = {card.holder: card for card in state.cards if card.holder}
    if waiting := set(pod.awaited_holders).difference(held):
        starting = waiting <= {starting.holder for starting in state.starting_holders}
        return None if starting else Reason.HOLDER_FAILED
    cards = [held[holder] for holder in pod.awaited_holders]
    if reason := next(filter(None, (_against(pod, card) for card in cards)), None):
        return reason
    pod = replace(pod, card=",".join(card.uuid for card in cards), awaited_holder="")
    ledger.reserve(pod)
    return pod


def _against(pod: PodInfo, card: Card) -> Reason | None:
    """Return why a pod can't keep the card that its holder got, or None.

    The pod fitted every card that was free when it was booked, but another may have come free since.
    """
    if not card.healthy:
        return Reason.UNHEALTHY
    if not pod.request.policy.allows_model(card.model):
        return Reason.WRONG_MODEL_ON_SOME
    return Reason.NO_MEMORY if card.memory is None or card.free < 0 else None
