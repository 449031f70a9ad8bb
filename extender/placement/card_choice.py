"""Chooses a pinned pod's cards among the options that the rules leave it. No I/O."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cluster import names
from cluster.settings import Settings
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.state import Card, NodeState
from extender.placement.answers import Assignment
from extender.placement.reasons import Reason
from extender.placement.rules.limits import Option
from extender.placement.score.ranker import Ranker


def assignment(
    pod: PodInfo,
    request: PodRequest,
    node: NodeState,
    options: Sequence[Option],
    ranker: Ranker,
    settings: Settings,
) -> Assignment:
    """Return the best assignment that these options allow."""
    pod = replace(
        pod, node=node.name, cards=(), awaited_holders=(), nominated_node="", unschedulable=False, gated=False
    )
    if not request.gpus.pinned:
        return Assignment(pod, request, node, options[0].cards, options[0].spare, options[0].distinct)
    chosen = _choose(ranker, request, node, _among_neighbours(options, request.gpus.pinned_cards, node))
    cards = {card.uuid: card for option in chosen for card in option.cards}
    new: tuple[PodInfo, ...] = ()
    if chosen[0].needs_holder:
        # Even a held card is booked by its holder's name, so that one path leads from holder to card.
        unheld = (option.cards[0].uuid if node.host.dra else "" for option in chosen if not option.holder)
        new = tuple(new_holder(node.name, settings, card) for card in unheld)
        holders = [option.holder for option in chosen if option.holder] + [holder.name for holder in new]
        pod = replace(pod, awaited_holders=tuple(holders))
    else:
        pod = replace(pod, cards=tuple(cards))
    spare = min(option.spare for option in chosen)
    return Assignment(pod, request, node, tuple(cards.values()), spare, distinct=True, new_holders=new)


def new_holder(node: str, settings: Settings, claims: str = "") -> PodInfo:
    """Return a holder. Under DRA it `claims` a card by UUID; otherwise the device plugin picks one."""
    return PodInfo.holder(f"gpupack-holder-{secrets.token_hex(6)}", node, settings, claims)


def cards_of_holders(pod: PodInfo, node: NodeState) -> tuple[str, ...] | Reason | None:
    """Return the cards that a pod's holders got, why it can't have them, or None while one is unknown."""
    if not node.host.pins:
        return Reason.NO_AGENT_PLUGIN
    held = {card.holder: card for card in node.cards if card.holder and not card.awaits_holder}
    if waiting := set(pod.awaited_holders).difference(held):
        starting = (
            {card.holder for card in node.cards}
            if node.host.dra
            else {s.holder for s in node.starting_holders}
        )
        return None if waiting <= starting else Reason.HOLDER_FAILED
    cards = [held[holder] for holder in pod.awaited_holders]
    wanted, fitting = pod.request.gpus.pinned_cards, [card for card in cards if not _against(pod, card)]
    if len(fitting) < wanted:
        return next(filter(None, (_against(pod, card) for card in cards)))
    return tuple(card.uuid for card in _neighbours(fitting, wanted)[:wanted])


def with_spare_holders(assignment: Assignment, settings: Settings) -> Assignment:
    """Return the assignment with a holder for every vacant card, if which ones the pod gets matters.

    The device plugin picks each holder's card by itself, with no regard for the pod's other cards. So the pod
    takes neighbours among all of them, and the spare holders go again.
    """
    node, new, pod = assignment.before, assignment.new_holders, assignment.pod
    if (
        not new
        or node.host.dra
        or pod.request.gpus.pinned_cards < 2
        or len({_place_of(card) for card in node.cards}) < 2
    ):
        return assignment
    count = min(node.pools[names.GPU].vacant, node.free_pod_slots - 1) - len(new)
    spare = tuple(new_holder(node.name, settings) for _ in range(count))
    awaited = (*pod.awaited_holders, *(holder.name for holder in spare))
    return replace(assignment, pod=replace(pod, awaited_holders=awaited), new_holders=(*new, *spare))


def _place_of(card: Card) -> tuple[int | None, int | None]:
    return card.device.nvlink_group, card.device.numa_node


def _neighbours(cards: Sequence[Card], wanted: int) -> Sequence[Card]:
    """Return the smallest group that has enough of the cards: of NVLink, else of one NUMA node, else all."""
    for level in (0, 1) if wanted > 1 else ():
        groups = defaultdict(list)
        for card in cards:
            groups[_place_of(card)[level]].append(card)
        if enough := [group for key, group in groups.items() if key is not None and len(group) >= wanted]:
            return min(enough, key=len)
    return cards


def _among_neighbours(options: Sequence[Option], wanted: int, node: NodeState) -> Sequence[Option]:
    """Return the options on neighbouring cards, where each option's card is known already."""
    if wanted < 2 or (
        not node.host.dra and any(option.needs_holder and not option.holder for option in options)
    ):
        return options
    near = {card.uuid for card in _neighbours([option.cards[0] for option in options], wanted)}
    return [option for option in options if option.cards[0].uuid in near]


def _choose(ranker: Ranker, request: PodRequest, node: NodeState, options: Sequence[Option]) -> list[Option]:
    """Return the best option for each of a pinned pod's cards, all of one resource."""
    chosen: list[Option] = []
    for _ in range(request.gpus.pinned_cards):
        best = ranker.best(request, node, _without_needless_holder(options, node))
        chosen.append(best)
        options = [option for option in options if option is not best and option.resource == best.resource]
    return chosen


def _without_needless_holder(options: Sequence[Option], node: NodeState) -> Sequence[Option]:
    """Drop the option of a new holder if one has no pods, or a run of short jobs would hold every card."""
    idle = node.holders_only_of(())
    if any(option.holder in idle for option in options):
        return [option for option in options if option.holder or not option.needs_holder]
    return options


def _against(pod: PodInfo, card: Card) -> Reason | None:
    """Return why a pod can't keep the card that its holder got, or None.

    The pod fitted every card that was free when it was booked, but another may have come free since.
    """
    if not card.healthy:
        return Reason.UNHEALTHY
    if card.cordoned:
        return Reason.CORDONED
    if not pod.request.policy.allows_model(card.model):
        return Reason.WRONG_MODEL_ON_SOME
    return Reason.NO_MEMORY if card.memory is None or card.free < 0 else None
