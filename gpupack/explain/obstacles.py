"""Puts each of the engine's refusals into words, with its figures and what to do. It decides nothing."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, get_args

from cluster import names
from cluster.matching import CORDON, is_condition, taint_text, unselected, untolerated
from cluster.objects import Taint
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState
from extender.placement.answers import Refusal
from extender.placement.reasons import Reason
from extender.placement.rules.quota import Shortfall
from gpupack.explain import figures
from gpupack.explain.advice import ADVICE, Advice
from gpupack.explain.in_line import kept_for
from gpupack.explain.resources import Shortage, cpu_ram_and_slots, other_resources
from gpupack.explain.result import Cause
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey, key_of
from gpupack.survey.words import some

_GIVE_A_SIZE = f"It has no size, so its need is a guess: if it uses less, say so in {names.PREFIX}memory."
_NO_FIGURES = "Label the node nvidia.com/gpu.memory=MIB, with the MiB that its pods may use of one card."
_PIN = "With `pinning: plugin`, gpupack chooses the card of each new sized pod."
_DISTRIBUTE = (
    "The allocation policy distributed, in the plugin and in gpupack, would use the other cards too."
)


class Obstacle(NamedTuple):
    detail: str
    advice: Advice
    reason: Reason | None = None  # the extender's, if it is one of those

    @property
    def hardness(self) -> int:
        return get_args(Cause).index(self.advice.cause)


def in_words(refusal: Refusal, pod: Pod, survey: Survey) -> list[Obstacle]:
    """Return the obstacles that a refusal stands for."""
    reason, node, advice = refusal.reason, survey.nodes[refusal.node], ADVICE[refusal.reason]
    match reason:
        case Reason.NO_CPU_OR_RAM:
            return list(map(_shortage, cpu_ram_and_slots(refusal.request, refusal.state)))
        case Reason.SELECTOR:
            return [Obstacle(f"doesn't match {unselected(node, pod.spec)}", advice)]
        case Reason.TAINT:
            return list(_taints(untolerated(node, pod.spec.tolerations)))
        case Reason.KEPT:
            detail = f"its room is kept for {some(map(key_of, refusal.ahead))}, nominated for this node"
        case Reason.KEPT_IN_LINE:
            detail = kept_for(refusal, PodInfo.of(pod, survey.settings), survey)
        case Reason.OVER_QUOTA if refusal.shortfalls:
            return list(map(over_budget, refusal.shortfalls))
        case Reason.NO_REPLICA if closed := _closed_cards(refusal):
            [first], (detail, advice) = in_words(closed, pod, survey), _about_gpus(refusal, survey)
            if all(each.card.shared for each in refusal.cards):
                return [first, Obstacle(detail, advice, reason)]
            detail, advice = f"{first.detail}; {detail}", first.advice  # closed, it counts as taken
        case _:
            detail, advice = _about_gpus(refusal, survey)
    return [Obstacle(detail, advice, reason)]


def other_shortages(pod: Pod, node: str, survey: Survey) -> Iterator[Obstacle]:
    """Yield the lack of storage or of other devices, of which the engine keeps no account."""
    return (_shortage(each) for each in other_resources(pod, node, survey) if each.needed > each.free)


def over_budget(shortfall: Shortfall) -> Obstacle:
    budget, advice = shortfall.budget, ADVICE[Reason.OVER_QUOTA]
    unit = "Mi" if budget.is_memory else ""
    has = f"has {max(budget.hard - shortfall.used, 0)}{unit} left of {budget.hard}{unit}"
    if shortfall.permanent:
        has, advice = (
            f"allows {budget.hard}{unit} in all",
            Advice("never-fits", "Ask for less, or raise the quota."),
        )
    detail = f"needs {shortfall.needed}{unit} of {budget.key}; ResourceQuota {budget.quota} {has}"
    return Obstacle(detail, advice, Reason.OVER_QUOTA)


def _shortage(demand: Shortage) -> Obstacle:
    needed, free, allocatable, unit, resource = demand
    detail, lower = (
        f"needs {needed}{unit}; {max(free, 0)} of {allocatable} free",
        f"Lower the pod's request for {resource}",
    )
    if resource == "pods":
        return Obstacle(
            detail, Advice("no-cpu-or-ram", "Move other pods off the node, or raise its kubelet's maxPods.")
        )
    if not allocatable:
        step = f"Remove the pod's request for {resource}, or have a GPU node offer it."
        return Obstacle(f"offers no {resource}", Advice("never-fits", step))
    if needed > allocatable:
        return Obstacle(detail, Advice("never-fits", f"{lower}, or add a larger node."))
    return Obstacle(detail, Advice("no-cpu-or-ram", f"{lower}, or make room on the node."))


def _taints(taints: list[Taint]) -> Iterator[Obstacle]:
    if lasting := [taint_text(taint) for taint in taints if not is_condition(taint)]:
        yield Obstacle(f"the pod doesn't tolerate {some(lasting)}", ADVICE[Reason.TAINT])
    if any(taint.key == CORDON for taint in taints):
        yield Obstacle("is cordoned", Advice("unavailable", "Uncordon the node once it is fit for work."))
    if passing := [taint_text(taint) for taint in taints if is_condition(taint) and taint.key != CORDON]:
        step = "Kubernetes lifts the taint when the node is well again."
        yield Obstacle(f"has the taint {some(passing)}", Advice("unavailable", step))


def _about_gpus(refusal: Refusal, survey: Survey) -> tuple[str, Advice]:
    reason, state, advice = refusal.reason, refusal.state, ADVICE[refusal.reason]
    detail, readings = figures.in_figures(refusal, survey), figures.staleness(refusal.node, survey)
    match reason:
        case Reason.NO_REPLICA:
            return detail, _without_a_replica(refusal, survey)
        case Reason.NO_AGENT_PLUGIN:
            return _without_agents_plugin(state, survey)
        case Reason.STALE:
            return f"{readings}, and a pinned fraction needs fresh ones", advice
        case Reason.MEMORY_UNKNOWN if not state.stale:
            if not any(each.card.uuid for each in refusal.cards):
                return "the agent reports none of the GPUs that it offers", advice
            return "NVML gives no memory figures for its GPUs", Advice("never-fits", _NO_FIGURES)
        case Reason.NO_MEMORY | Reason.NO_MEMORY_ON_SOME if not refusal.request.policy.sized:
            advice = ADVICE[Reason.NO_MEMORY]._replace(remedy=_GIVE_A_SIZE)
    if reason is Reason.NO_MEMORY_ON_SOME and (choice := figures.plugins_choice(refusal, survey)):
        policy, why = choice
        detail += f"; {why}"
        more = [_PIN] * (survey.settings.pinning == "none") + [_DISTRIBUTE] * (policy == "packed")
        advice = advice._replace(remedy=" ".join((advice.remedy, *more)))
    if state.stale and advice.cause in ("no-memory", "stale-readings"):
        # With no GpuNode at all, the sizes that were declared are the whole story, and they are current.
        if advice.cause == "no-memory" and state.name not in survey.reports:
            return f"{detail}; {readings}", advice
        return f"{readings}; {detail}", ADVICE[Reason.STALE]
    return detail, advice


def _closed_cards(refusal: Refusal) -> Refusal | None:
    """Return the refusal that would stand once replicas came free, for unhealthy or cordoned cards."""
    cards, gpus = [each.card for each in refusal.cards], refusal.request.gpus
    closed = [card for card in cards if not card.usable]
    might_get_one = not gpus.pinned and any(card.shared for card in closed)
    if not closed or not (might_get_one or len(cards) - len(closed) < gpus.count <= len(cards)):
        return None
    return replace(
        refusal, reason=Reason.CORDONED if all(card.healthy for card in closed) else Reason.UNHEALTHY
    )


def _without_a_replica(refusal: Refusal, survey: Survey) -> Advice:
    """Return the advice for a pod that finds every GPU or replica of a node taken."""
    request, cards = refusal.request, [each.card for each in refusal.cards]
    offers = [
        (refusal.state.host.offers[name], n) for name, n in figures.wanted(request, refusal.state).items()
    ]
    if any(offer.capacity < number for offer, number in offers):
        return Advice("never-fits", "A pod's GPUs all come from one node. Ask for fewer.")
    if any(offer.allocatable < number for offer, number in offers):
        return Advice("unavailable", "gpupack doctor says why the device plugin has withdrawn them.")
    if not request.gpus.pinned and any(card.holder and card.usable and not card.shared for card in cards):
        return Advice(
            "no-replica",
            "It needs a whole card, and one that is held for pinned fractions comes free only when the last "
            "of them ends. To share such a card, ask for a fraction: a size, and no GPU resource.",
        )
    remedy, whole = "", any(card.sharing == "none" for card in cards) and not request.gpus.pinned
    if any(each.card.shared and (each.free or 0) >= (each.needed or 0) for each in refusal.cards):
        remedy = "A card has memory to spare: to use it, raise the device plugin's replica count."
    elif whole and request.policy.sharing is None and survey.settings.pinning == "none":
        remedy = "For pods to share a card, give them sizes and set `pinning: plugin`."
    return ADVICE[Reason.NO_REPLICA]._replace(remedy=remedy)


def _without_agents_plugin(state: NodeState, survey: Survey) -> tuple[str, Advice]:
    lacks = f"offers no {names.PLUGIN_GPU}"
    if survey.settings.pinning == "none":
        step = "Create the pod again, or go back to `pinning: plugin`."
        return f"{lacks}: `pinning` is now none", Advice("never-fits", step)
    if {card.sharing for card in state.cards} == {"mig"}:
        return f"{lacks}: it has only MIG slices", ADVICE[Reason.ONLY_SLICES]
    return f"{lacks}: its agent or its device plugin is down, or has yet to start", ADVICE[
        Reason.NO_AGENT_PLUGIN
    ]
