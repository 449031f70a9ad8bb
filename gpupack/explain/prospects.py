"""A waiting pod against every GPU node: kube-scheduler's own tests, and then the extender's. Pure."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple, get_args

from cluster import names
from cluster.matching import CORDON, is_condition, taint_text, unselected, untolerated
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.state import NodeState
from extender.placement.reasons import Reason
from extender.placement.rules.check import Check
from extender.placement.rules.dra import dra_verdict
from extender.placement.rules.kept import kept_from
from extender.placement.rules.limits import Verdict
from extender.placement.rules.nominees import must_leave_room_for, nominees
from extender.placement.rules.quota import QuotaCheck, Shortfall
from gpupack.explain import figures
from gpupack.explain.advice import ADVICE
from gpupack.explain.in_line import kept_for
from gpupack.explain.resources import other_requests, shortages
from gpupack.explain.result import Cause, Obstacle, Prospect
from gpupack.survey.objects import Node, Pod
from gpupack.survey.survey import CardView, Survey
from gpupack.survey.words import some

_GIVE_A_SIZE = (
    "It starts by itself once memory comes free. It has no size, so its need is a guess: if it uses less, "
    f"say so in {names.PREFIX}memory."
)
_DISTRIBUTE = (
    "The allocation policy distributed, in the plugin and in gpupack, would use the other cards too."
)
_NEAREST_FIRST = get_args(Cause)


class _Candidate(NamedTuple):
    """A waiting pod, with what is worked out once for all nodes."""

    pod: Pod
    check: Check
    quota: QuotaCheck
    ahead: Mapping[str, list[PodInfo]]  # the nominated pods that it must leave room for, by node
    other_requests: dict[str, int]


def prospects(pod: Pod, survey: Survey, *, with_cards: bool = True) -> list[Prospect]:
    """Return what stands between a pod and each GPU node, the node nearest to taking it first."""
    found = each_prospect(pod, survey, with_cards=with_cards)
    # A node that lacks the resource altogether says the least about what the pod should change.
    return sorted(found, key=lambda p: (_NEAREST_FIRST.index(p.cause), p.verdict is Reason.NO_GPU))


def each_prospect(pod: Pod, survey: Survey, *, with_cards: bool) -> Iterator[Prospect]:
    """Yield a pod's prospects in the order of the nodes' names, for a caller that may stop early."""
    info = PodInfo.of(pod, survey.settings)
    if not info.request.gpus:
        return
    candidate = _Candidate(
        pod,
        Check(survey.ledger, info, survey.now),
        QuotaCheck(survey.ledger, info, survey.now),
        must_leave_room_for(info, nominees(survey.ledger)),
        other_requests(pod, survey),
    )
    for node in survey.gpu_nodes:
        yield _prospect(candidate, node, survey, with_cards)


def equivalence_key(pod: Pod, survey: Survey) -> Hashable:
    """Return a key shared by waiting pods that have the same prospects, such as a Deployment's replicas."""
    info = PodInfo.of(pod, survey.settings)
    has_own_room = info.nominated_node or info.kept_room
    return (
        survey.ledger.request_with_peaks(info),
        info.traits.constraints,
        tuple(other_requests(pod, survey).items()),
        info.priority,
        tuple(first.uid for ahead in kept_from(info, survey.ledger).values() for first, _ in ahead),
        (info.namespace, info.scopes) if survey.ledger.budgets.of(info.namespace) else None,
        info.uid if has_own_room else "",
    )


def _prospect(candidate: _Candidate, node: Node, survey: Survey, with_cards: bool) -> Prospect:
    pod, check, quota, ahead, others = candidate
    name, request = node.metadata.name, check.request
    state = survey.ledger.states[name]
    wanted = figures.wanted(request, state)
    views = [view for view in survey.cards_on(name) if view.resource in wanted]
    through_dra = not state.pools and all(survey.dra.serves(name, resource) for resource in wanted)
    verdict = (
        dra_verdict(request, state)
        if through_dra
        else _by_replica_count(request, state) or check.verdict(name)
    )
    if verdict is Reason.KEPT:
        gpus = _kept(ahead.get(name, []))
    elif verdict is Reason.KEPT_IN_LINE:
        cause, next_step = ADVICE[verdict]
        gpus = cause, kept_for(PodInfo.of(pod, survey.settings), name, survey), next_step
    elif verdict is Reason.OVER_QUOTA and (shortfall := quota.shortfall_on(name)):
        gpus = _over_quota(shortfall)
    else:
        gpus = _gpus(verdict, request, state, views, survey)
    obstacles = [gpus, *shortages(request, others, state, survey), *_constraints(pod, node)]
    # The one that is hardest to lift decides: there is no use in tolerating the taint of too small a card.
    cause, detail, next_step = max(obstacles, key=lambda each: _NEAREST_FIRST.index(each[0]))
    return Prospect(
        node=name,
        cause=cause,
        detail=detail,
        next_step=next_step,
        reason=verdict.text if isinstance(verdict, Reason) else "",
        cards=[figures.card_figures(view, figures.needed(request, view)) for view in views if with_cards],
        verdict=verdict if isinstance(verdict, Reason) else None,
    )


def _by_replica_count(request: PodRequest, state: NodeState) -> Reason | None:
    """Return why kube-scheduler's own count of GPUs refuses a node. It counts even a pod that we ignore."""
    resources = request.gpus.resources
    if any(each.resource not in state.pools for each in resources):
        return Reason.MAINTENANCE if state.host.maintenance else Reason.NO_GPU
    if request.policy.ignore and any(state.pools[each.resource].vacant < each.count for each in resources):
        return Reason.NO_REPLICA
    return None


def _kept(ahead: list[PodInfo]) -> Obstacle:
    cause, next_step = ADVICE[Reason.KEPT]
    pods = some(f"{pod.namespace}/{pod.name}" for pod in ahead)
    return cause, f"its room is kept for {pods}, nominated for this node", next_step


def _over_quota(shortfall: Shortfall) -> Obstacle:
    budget = shortfall.budget
    unit = "Mi" if budget.is_memory else ""
    needs = f"needs {shortfall.needed}{unit} of {budget.key}; ResourceQuota {budget.quota}"
    if shortfall.permanent:
        return "never-fits", f"{needs} allows {budget.hard}{unit} in all", "Ask for less, or raise the quota."
    cause, next_step = ADVICE[Reason.OVER_QUOTA]
    return (
        cause,
        f"{needs} has {max(budget.hard - shortfall.used, 0)}{unit} left of {budget.hard}{unit}",
        next_step,
    )


def _gpus(
    verdict: Verdict, request: PodRequest, state: NodeState, views: list[CardView], survey: Survey
) -> Obstacle:
    readings = figures.staleness(state.name, survey)
    if not isinstance(verdict, Reason) and not state.pools:
        return "fits", "serves GPUs through DRA, where kube-scheduler alone knows whether one is free", ""
    if not isinstance(verdict, Reason):
        spare = max(option.spare for option in verdict)
        room = f"has room, with {spare}Mi to spare" if spare else "has room"
        return "fits", f"{room}, but {readings}" if state.stale else room, ""

    cause, next_step = ADVICE[verdict]
    detail = figures.in_figures(verdict, request, state, views)
    if verdict is Reason.NO_REPLICA:
        offers = [
            (state.host.offers[resource], number)
            for resource, number in figures.wanted(request, state).items()
        ]
        if any(offer.capacity < number for offer, number in offers):
            return "never-fits", detail, "A pod's GPUs all come from one node. Ask for fewer."
        if any(offer.allocatable < number for offer, number in offers):
            return "unavailable", detail, "gpupack doctor says why the device plugin has withdrawn them."
        next_step = _without_a_replica(request, views, survey)
    if verdict in (Reason.NO_MEMORY, Reason.NO_MEMORY_ON_SOME) and not request.policy.sized:
        next_step = _GIVE_A_SIZE
    if verdict is Reason.NO_MEMORY_ON_SOME and (choice := figures.plugins_choice(state, views, survey)):
        policy, why = choice
        detail += f"; {why}"
        if policy == "packed":
            next_step += f" {_DISTRIBUTE}"
    if verdict is Reason.NO_AGENT_PLUGIN:
        return _without_agents_plugin(state, survey)
    if verdict is Reason.MEMORY_UNKNOWN and not state.stale:
        if not any(view.card.uuid for view in views):
            return cause, "the agent reports none of the GPUs that it offers", next_step
        return "never-fits", "NVML gives no memory figures for its GPUs", "Remove the pod's size."
    if verdict is Reason.STALE:
        return cause, f"{readings}, and a pinned fraction needs fresh ones", next_step
    if state.stale and cause in ("no-memory", "stale-readings"):
        # With no GpuNode at all, the sizes that were declared are the whole story, and they are current.
        if cause == "no-memory" and state.name not in survey.reports:
            return cause, f"{detail}; {readings}", next_step
        return "stale-readings", f"{readings}; {detail}", ADVICE[Reason.STALE][1]
    return cause, detail, next_step


def _without_a_replica(request: PodRequest, views: list[CardView], survey: Survey) -> str:
    """Return the next step for a pod that finds every GPU or replica of a node taken."""
    step = "It starts by itself once a GPU pod ends."
    if not request.gpus.pinned and any(view.card.holder and not view.card.shared for view in views):
        return (
            "It needs a whole card, and one that is held for pinned fractions comes free only when the last "
            "of them ends. To share such a card, ask for a fraction: a size, and no GPU resource."
        )
    shared = [view for view in views if view.card.shared]
    if any(view.card.free >= (figures.needed(request, view) or 0) for view in shared):
        return f"{step} A card has memory to spare: to use it, raise the device plugin's replica count."
    whole = any(view.card.sharing == "none" for view in views) and not request.gpus.pinned
    if whole and survey.settings.pinning == "none" and request.policy.sharing is None:
        return f"{step} For pods to share a card, give them sizes and set `pinning: plugin`."
    return step


def _without_agents_plugin(state: NodeState, survey: Survey) -> Obstacle:
    lacks = f"offers no {names.PLUGIN_GPU}"
    if (pinning := survey.settings.pinning) != "plugin":
        step = "Create the pod again, or go back to `pinning: plugin`."
        return "never-fits", f"{lacks}: `pinning` is now {pinning}", step
    if {card.sharing for card in state.cards} == {"mig"}:
        return "never-fits", f"{lacks}: it has only MIG slices", ADVICE[Reason.ONLY_SLICES][1]
    cause, next_step = ADVICE[Reason.NO_AGENT_PLUGIN]
    return cause, f"{lacks}: its agent or its device plugin is down, or has yet to start", next_step


def _constraints(pod: Pod, node: Node) -> list[Obstacle]:
    found: list[Obstacle] = []
    taints = untolerated(node, pod.spec.tolerations)
    if lasting := [taint_text(taint) for taint in taints if not is_condition(taint)]:
        step = "Add a toleration to the pod or, for every GPU pod, to gpupack's setting `tolerations`."
        found.append(("taint", f"the pod doesn't tolerate {some(lasting)}", step))
    elif any(taint.key == CORDON for taint in taints):
        found.append(("unavailable", "is cordoned", "Uncordon the node once it is fit for work."))
    elif taints:
        detail = f"has the taint {some(map(taint_text, taints))}"
        found.append(("unavailable", detail, "Kubernetes lifts the taint when the node is well again."))
    if lacking := unselected(node, pod.spec):
        step = "Label a GPU node, or change the pod's nodeSelector or affinity, or the setting `selector`."
        found.append(("selector", f"doesn't match {lacking}", step))
    return found
