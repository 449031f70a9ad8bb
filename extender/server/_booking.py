"""Bind's decision: check that the pod still fits and reserve its place, in one step. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from extender.fit._check import Check
from extender.fit._reasons import Reason
from extender.fit._room import Option
from extender.holders._planner import reserve_holder
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodInfo
from extender.ledger._state import NodeState
from extender.scoring._placer import Placer


@dataclass(frozen=True, slots=True)
class Booking:
    pod: PodInfo  # as reserved
    option: Option
    before: NodeState
    new_holder: PodInfo | None  # reserved too; the caller must create it


def book(ledger: Ledger, placer: Placer, pod: PodInfo, node: str, now: float) -> Reason | Booking:
    """Reserve a pod's place on a node if it still passes the check, or return the reason why not."""
    check = Check(ledger, pod, now)
    request, verdict = check.request, check.verdict(node)
    if isinstance(verdict, Reason):
        return verdict
    before = ledger.states[node]
    option = placer.best(request, before, _without_needless_holder(verdict, before))

    holder, awaited_holder = None, option.holder
    if request.gpus.pinned and not awaited_holder:
        holder = reserve_holder(ledger, node)
        awaited_holder = holder.name
    # Even a held card is booked by its holder's name, so that one path leads from holder to card.
    pod = replace(
        pod, node=node, card="", awaited_holder=awaited_holder, nominated_node="", unschedulable=False
    )
    ledger.reserve(pod)
    return Booking(pod, option, before, holder)


def _without_needless_holder(options: Sequence[Option], node: NodeState) -> Sequence[Option]:
    """Drop the option of a new holder if one has no pods, or a run of short jobs would hold every card."""
    idle = {card.holder for card in node.cards if card.holder and not card.pinned}
    idle.update(starting.holder for starting in node.starting_holders if not starting.pods)
    if any(option.holder in idle for option in options):
        return [option for option in options if option.holder]
    return options


def pin(ledger: Ledger, pod: PodInfo, now: float) -> Reason | PodInfo | None:
    """Move a reservation from its holder to that holder's card. Return None while the card is not known."""
    ledger.refresh(now)
    if not ledger.has_host(pod.node):
        return Reason.UNKNOWN_NODE
    state = ledger.states[pod.node]
    card = next((card for card in state.cards if card.holder == pod.awaited_holder), None)
    if card is None:
        starting = any(starting.holder == pod.awaited_holder for starting in state.starting_holders)
        return None if starting else Reason.HOLDER_FAILED
    # The pod fitted every card that was free when it was booked, but another may have come free since.
    if not card.healthy:
        return Reason.UNHEALTHY
    if not pod.request.policy.allows_model(card.model):
        return Reason.WRONG_MODEL_ON_SOME
    if card.memory is None or card.free < 0:
        return Reason.NO_MEMORY
    pod = replace(pod, card=card.uuid, awaited_holder="")
    ledger.reserve(pod)
    return pod
