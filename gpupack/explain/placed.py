"""Where a pod went, why, and how it is doing there. Pure."""

import shlex

from cluster import names
from cluster.gpunode import LimitedBy
from cluster.request import gpu_request
from extender.ledger.state import Basis, Card, Charge
from gpupack.explain.figures import for_json, staleness
from gpupack.explain.in_line import about_overrun
from gpupack.explain.result import Answer
from gpupack.explain.waiting import UNSEEN, recreate
from gpupack.survey.admission import admission
from gpupack.survey.objects import Pod
from gpupack.survey.survey import CardView, Survey
from gpupack.survey.words import duration, sentence, some
from gpupack.top.usage import PodUsage, pod_usage

_BASES: dict[Basis, str] = {
    "size": "its size",
    "peak": "by its peak",
    "workload's peak": "the peak of its workload's other pods",
    "share": "its share of the card, since it has no size",
}
_PREALLOCATED = 0.72  # of a card: JAX takes 0.75 of it at start, vLLM 0.9 and TensorFlow nearly all
_LIMITERS: dict[str, str] = {
    LimitedBy.DRIVER: "the driver",
    LimitedBy.MPS: "MPS",
    LimitedBy.MIG: "its MIG slice",
}


def rejected_by_kubelet(pod: Pod) -> bool:
    reason = pod.status.reason
    return pod.finished and (reason == "UnexpectedAdmissionError" or reason.startswith("OutOf"))


def why_placed(pod: Pod, survey: Survey) -> Answer:
    node, status = pod.spec.node_name, pod.status
    if rejected_by_kubelet(pod):
        return Answer(
            cause="rejected",
            summary=f"The kubelet on {node} rejected it ({status.reason}). {sentence(status.message)}",
            next_step="It will not be tried again. See with gpupack doctor that the node is well, and that "
            "its device plugin allows what the pod asks. Then create the pod again.",
        )
    if not gpu_request(pod.spec, survey.settings.resource_names):
        step, command = recreate(pod)
        why = UNSEEN.get(admission(pod, survey), "The size was added after it was created")
        summary = f"It is on {node} without a GPU, since only the webhook turns a size into a request. {why}."
        return Answer(cause="missed-webhook", summary=summary, next_step=step, command=command)

    answer = Answer(cause="placed", summary=f"It is on {node}.", details=[_who_placed(pod, survey)])
    if pod.finished:
        answer.cause, answer.summary = "ended", f"It has ended, and holds nothing on {node}."
        return answer
    for view in survey.cards_on(node):
        for charge in view.card.charges:
            if charge.pod.uid == pod.metadata.uid:
                _add_card(answer, view, charge, survey)
    if not answer.cards and node in survey.nodes:
        answer.details.append("The agent has not said which card it has.")
    for view in survey.cards_on(node):
        if any(use.uid == pod.metadata.uid for use in view.uncounted_pods):
            answer.at_risk = True
            answer.details.append(
                f"It uses {view.name}, which it wasn't given: a privileged container sees them all."
            )
        elif view.uncounted_pods and any(each.pod.uid == pod.metadata.uid for each in view.card.charges):
            strangers = some(f"{use.namespace}/{use.name}" for use in view.uncounted_pods)
            answer.details.append(f"Its {view.name} is also used by {strangers}, which wasn't given it.")
    if answer.cards and survey.ledger.states[node].stale:
        answer.details.append(f"The node's figures may be wrong: {staleness(node, survey)}.")
    if container := pod.troubled:
        answer.details.append(sentence(f"Its container {container.name} is not running: {container.trouble}"))
    return answer


def _who_placed(pod: Pod, survey: Survey) -> str:
    if placement := pod.metadata.annotations.get(names.PLACEMENT):
        return sentence(placement)
    named, unseen = pod.spec.scheduler_name, UNSEEN.get(admission(pod, survey))
    by = "spec.nodeName" if named == survey.settings.scheduler_name else f"{named}, or spec.nodeName,"
    return (
        f"gpupack didn't place it: {by} did, without regard to GPU memory. {sentence(unseen or '')}".strip()
    )


def _add_card(answer: Answer, view: CardView, charge: Charge, survey: Survey) -> None:
    card, usage = view.card, pod_usage(view, charge, survey)
    answer.cards.append(for_json(view, charge.mib))
    said = [f"Now it has {view.name}" + (f" ({card.uuid})." if card.uuid else ".")]
    if card.memory is not None:
        said.append(f"It has {charge.mib}Mi reserved, {_BASES[charge.basis]}.")
        said.append(f"The card holds {card.memory}Mi and {_fullness(card)}.")
    if usage.used_mib is not None:
        said.append(f"The pod uses {usage.used_mib}Mi, with a peak of {usage.peak_mib}Mi.")
    if limit := _about_limit(usage):
        said.append(limit)
    if charge.lends or charge.borrows:
        said.append(f"{card.lent}Mi of the card is lent, and borrowers have {card.borrowed}Mi.")
    if usage.idle:
        said.append(
            f"It has been idle{f' for {duration(usage.idle_seconds)}' if usage.idle_seconds else ''}."
        )
    if usage.suggested_mib and not usage.over_size:
        said.append(f"A size of {usage.suggested_mib}Mi would do.")
    overrun = about_overrun(view, charge.pod)
    answer.details += filter(None, (" ".join(said), overrun))
    answer.at_risk |= bool(overrun) or usage.over_size or not card.healthy
    if not card.healthy:
        answer.summary += (
            f" Its {view.name} is unhealthy: {sentence(view.device.problem or 'no cause given')}"
        )
        answer.next_step = "Move the card's pods, and then reset or replace it."
        answer.command = shlex.join(("gpupack", "drain", charge.pod.node, "--card", card.uuid))
    elif usage.over_size:
        answer.next_step = _about_excess(usage, charge, card)


def _about_excess(usage: PodUsage, charge: Charge, card: Card) -> str:
    over = f"It has gone over its size of {usage.size_mib}Mi, which is a reservation and not a cap."
    if (peak := usage.peak_mib or 0) >= max(_PREALLOCATED * (card.memory or 0), 1.5 * (usage.size_mib or 0)):
        return (
            f"{over} Its peak of {peak}Mi looks like preallocation. Tell the program its size: "
            "--gpu-memory-utilization=$(GPUPACK_MEMORY_FRACTION) for vLLM, or "
            f"{names.PREFIX}framework for JAX and PyTorch."
        )
    instead = ", in place of its fraction" if charge.pod.request.policy.fraction else ""
    return f"{over} Set {names.PREFIX}memory to {usage.suggested_mib}Mi{instead}."


def _fullness(card: Card) -> str:
    if not card.usable:
        return f"takes no new pod, as it is {'cordoned' if card.healthy else 'unhealthy'}"
    if card.overbooked:
        return f"is overbooked: its pods' sizes add up to {card.declared}Mi"
    return f"has {card.free}Mi free" if card.free >= 0 else f"is over-committed by {-card.free}Mi"


def _about_limit(usage: PodUsage) -> str:
    """Return a sentence on whether a pod's size is enforced, or "" if it has no size and no limit."""
    limit = "the agent has seen no limit on its memory"
    if usage.limit_mib is not None and usage.limited_by:
        limit = f"{_LIMITERS.get(usage.limited_by, usage.limited_by)} limits it to {usage.limit_mib}Mi"
    elif usage.size_mib is None:
        return ""
    if usage.size_mib is None:
        return f"It has no size, but {limit}."
    return f"Its size is {'enforced' if usage.size_enforced else 'not enforced'}: {limit}."
