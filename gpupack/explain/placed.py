"""Where a pod went, why, and how it is doing there. Pure."""

from cluster import names
from cluster.gpunode import LimitedBy
from cluster.request import gpu_request
from extender.ledger.state import Basis, Card, Charge
from gpupack.explain.figures import card_figures, staleness
from gpupack.explain.in_line import about_overrun
from gpupack.explain.result import Answer
from gpupack.explain.waiting import UNSEEN, recreate
from gpupack.survey.admission import admission
from gpupack.survey.objects import Pod
from gpupack.survey.survey import CardView, Survey
from gpupack.survey.words import sentence
from gpupack.top.usage import PodUsage, pod_usage

_BASES: dict[Basis, str] = {
    "size": "its size",
    "peak": "by its peak",
    "workload's peak": "the peak of its workload's other pods",
    "share": "its share of the card, since it has no size",
}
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
    answer.cards.append(card_figures(view, charge.mib))
    said = [f"Now it has {view.name}" + (f" ({card.uuid})." if card.uuid else ".")]
    if card.memory is not None:
        said.append(f"It has {charge.mib}Mi reserved, {_BASES[charge.basis]}.")
        said.append(f"The card holds {card.memory}Mi and {_fullness(card)}.")
    if usage.used_mib is not None:
        said.append(f"The pod uses {usage.used_mib}Mi, with a peak of {usage.peak_mib}Mi.")
    if limit := _about_limit(usage):
        said.append(limit)
    answer.details += filter(None, (" ".join(said), about_overrun(view, charge.pod)))
    if usage.over_size and usage.suggested_mib:
        instead = ", in place of its fraction" if charge.pod.request.policy.fraction else ""
        answer.next_step = (
            f"It has gone over its size of {usage.size_mib}Mi, which is a reservation and not a cap. "
            f"Set {names.PREFIX}memory to {usage.suggested_mib}Mi{instead}."
        )


def _fullness(card: Card) -> str:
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
