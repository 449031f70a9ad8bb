"""A waiting pod against every GPU node, as the engine answers. Pure."""

from collections.abc import Hashable, Iterator
from typing import get_args

from extender.ledger.pod import PodInfo
from extender.placement.answers import Refusal, card_figures
from extender.placement.reasons import Reason
from extender.placement.rules.kept import kept_from
from gpupack.explain import figures
from gpupack.explain.advice import Advice, next_step
from gpupack.explain.obstacles import Obstacle, in_words, other_shortages
from gpupack.explain.resources import other_requests
from gpupack.explain.result import Cause, Prospect
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey


def prospects(pod: Pod, survey: Survey, *, with_cards: bool = True) -> list[Prospect]:
    """Return what stands between a pod and each GPU node, the node nearest to taking it first."""
    found, order = each_prospect(pod, survey, with_cards=with_cards), get_args(Cause)
    # A node that lacks the resource altogether says the least about what the pod should change, and one
    # that only a budget closes says the most.
    return sorted(
        found,
        key=lambda p: (order.index(p.cause), not p.only_budgets, p.verdict is Reason.NO_GPU, len(p.also)),
    )


def each_prospect(pod: Pod, survey: Survey, *, with_cards: bool) -> Iterator[Prospect]:
    """Yield a pod's prospects in the order of the nodes' names, for a caller that may stop early."""
    info = PodInfo.of(pod, survey.settings)
    for node in survey.gpu_nodes if info.request.gpus else ():
        yield _prospect(pod, info, node.metadata.name, survey, with_cards)


def equivalence_key(pod: Pod, survey: Survey) -> Hashable:
    """Return a key shared by waiting pods that have the same prospects, such as a Deployment's replicas."""
    info = PodInfo.of(pod, survey.settings)
    has_own_room = info.nominated_node or info.kept_room
    return (
        survey.engine.request_of(info),
        info.traits.constraints,
        tuple(other_requests(pod, survey).items()),
        info.priority,
        tuple(first.uid for ahead in kept_from(info, survey.ledger).values() for first, _ in ahead),
        (info.namespace, info.scopes) if survey.ledger.budgets.of(info.namespace) else None,
        info.uid if has_own_room else "",
    )


def _prospect(pod: Pod, info: PodInfo, node: str, survey: Survey, with_cards: bool) -> Prospect:
    state, engine = survey.ledger.states[node], survey.engine
    through_dra = (
        not info.request.gpus.pinned
        and (state.host.dra or not state.pools)
        and all(survey.dra.serves(node, name) for name in figures.wanted(info.request))
    )
    refusals = engine.obstacles(info, node, through_dra=through_dra)
    said = dict.fromkeys(each for refusal in refusals for each in in_words(refusal, pod, survey))
    # The one that is hardest to lift decides: there is no use in tolerating the taint of too small a card.
    found = sorted([*said, *other_shortages(pod, node, survey)], key=lambda each: -each.hardness)
    hardest, *others = found or [Obstacle(_room(info, node, survey), Advice("fits", ""))]
    reason = next((each.reason for each in found if each.reason), None)
    cards = card_figures(engine.request_of(info), state) if with_cards else ()
    return Prospect(
        node=node,
        cause=hardest.advice.cause,
        detail=hardest.detail,
        also=[each.detail for each in others],
        next_step=next_step([each.advice for each in found]),
        reason=reason.text if reason else "",
        cards=[figures.for_json(survey.view_of(node, each.card), each.needed) for each in cards],
        verdict=reason,
        only_budgets=bool(found) and all(each.reason is Reason.OVER_QUOTA for each in found),
    )


def _room(pod: PodInfo, node: str, survey: Survey) -> str:
    found = survey.engine.assign(pod, node)
    if isinstance(found, Refusal):
        return "serves GPUs through DRA, where kube-scheduler alone knows whether one is free"
    room = f"has room, with {found.spare}Mi to spare" if found.spare else "has room"
    return f"{room}, but {figures.staleness(node, survey)}" if found.before.stale else room
