"""Why a pod has no node. Pure."""

import json
import shlex
from typing import get_args

from cluster import names
from cluster.names import DEFAULT_SCHEDULER
from cluster.policy import Policy, PolicyError
from cluster.request import gpu_request
from extender.fit._reasons import Reason
from gpupack.explain.advice import ADVICE
from gpupack.explain.prospects import prospects
from gpupack.explain.result import Answer, Cause, Prospect
from gpupack.survey.admission import Admission, admission
from gpupack.survey.objects import Pod
from gpupack.survey.survey import NODES, PODS, REPORTS, Survey
from gpupack.survey.words import count, sentence, some

UNSEEN: dict[Admission, str] = {
    "missed": "It missed the webhook, which was down or out of reach when the pod was created",
    "older": "It missed the webhook: it is older than gpupack's install",
    "no webhook": "It missed the webhook: there is no sign of one in this cluster",
    "excluded": "The webhook is set to leave this pod's namespace alone",
    "audited": "gpupack is in audit mode, so the webhook left it unchanged",
    "ignored": f"It has {names.PREFIX}ignore, so gpupack leaves it alone",
}

_SUMMARIES: dict[Cause, str] = {
    "no-memory": "It waits for GPU memory: wherever it could go, it might get a card with too little free.",
    "stale-readings": "It waits on stale readings: gpupack can't see that a card has room.",
    "no-replica": "It waits for a free GPU or replica: all that it could use are taken.",
    "no-cpu-or-ram": "It waits for CPU or RAM on a GPU node.",
    "unavailable": "It waits for a node that could take it, but can't just now.",
    "taint": "A taint keeps it off the nodes that could take it.",
    "selector": "Its node selector or affinity rules out the nodes that could take it.",
    "never-fits": "It can never fit: no node here could take it, even if it were empty.",
}
# Any scheduler would stop at these.
_PLAIN_CAUSES = ("taint", "selector", "no-replica", "no-cpu-or-ram")


def why_waiting(pod: Pod, survey: Survey, nodes: list[Prospect] | None = None) -> Answer:
    """`nodes` are the pod's prospects, or the nearest of them, for a caller that has them already."""
    nodes = prospects(pod, survey) if nodes is None else nodes
    among_nodes = _among_nodes(pod, survey, nodes)
    answer = _gated(pod) or _not_ours(pod, survey, among_nodes) or _unanswered(pod, survey) or among_nodes
    answer.nodes = [] if among_nodes.cause == "unknown" else nodes
    if answer.cause == "unknown":
        answer = _from_last_attempt(pod) or answer
    seen = admission(pod, survey)
    if seen == "missed" and answer.cause != "missed-webhook":
        answer.details.append(f"{UNSEEN[seen]}, so it may lack a toleration.")
    if nominated := pod.status.nominated_node_name:
        answer.details.append(
            f"It is nominated for {nominated}, and goes there once its volumes and claims are bound. "
            f"If it has preempted pods on {nominated}, it also waits for them to go."
        )
    return answer


def recreate(pod: Pod) -> tuple[str, str]:
    """The step and the command that get a pod admitted afresh."""
    meta = pod.metadata
    if meta.controller is None:
        return "Delete the pod and create it again.", ""
    step = f"Delete the pod, and its {meta.controller.kind} makes a new one."
    return step, f"kubectl delete pod -n {meta.namespace} {meta.name}"


def _gated(pod: Pod) -> Answer | None:
    if not (gates := [gate.name for gate in pod.spec.scheduling_gates]):
        return None
    meta, patch = pod.metadata, shlex.quote(json.dumps({"spec": {"schedulingGates": None}}))
    return Answer(
        cause="gated",
        summary=f"It is gated: no scheduler looks at it until {some(gates)} is lifted.",
        next_step="Whatever set the gate, such as a job queue, lifts it. To overrule that:",
        command=f"kubectl patch pod -n {meta.namespace} {meta.name} -p {patch}",
    )


def _not_ours(pod: Pod, survey: Survey, among_nodes: Answer) -> Answer | None:
    named, ours, seen = pod.spec.scheduler_name, survey.settings.scheduler_name, admission(pod, survey)
    if named not in (ours, DEFAULT_SCHEDULER):
        return Answer(
            cause="other-scheduler",
            summary=f"It belongs to another scheduler, {named}, and gpupack has no say in where it goes.",
            next_step=f"Ask {named} why, and see that it is running. For gpupack to place the pod, "
            "create it without spec.schedulerName.",
        )
    if named == DEFAULT_SCHEDULER and seen in ("missed", "older", "no webhook"):
        step, command = recreate(pod)
        return Answer(
            cause="missed-webhook",
            summary=f"{UNSEEN[seen]}. So it has none of the tolerations or routing that gpupack adds.",
            next_step=f"See with gpupack doctor that the webhook works. {step}",
            command=command,
            details=[among_nodes.summary] if among_nodes.cause in _PLAIN_CAUSES else [],
        )
    if named == ours or _extender_spoke(pod):
        return None
    why = UNSEEN.get(seen, f"{ours} was not running when it was created")
    if among_nodes.cause in _PLAIN_CAUSES:
        among_nodes.details.append(f"{why}, and it is with {named}.")
        return among_nodes
    step, command = recreate(pod) if seen == "admitted" else (f"See what {named} says of it.", "")
    summary = f"It belongs to another scheduler, {named}. {why}."
    return Answer(cause="other-scheduler", summary=summary, next_step=step, command=command)


def _extender_spoke(pod: Pod) -> bool:
    """Without the settings, this is the only sign that the extender serves the cluster's own scheduler."""
    tried = pod.status.condition("PodScheduled")
    return tried is not None and any(reason.text in tried.message for reason in Reason)


def _unanswered(pod: Pod, survey: Survey) -> Answer | None:
    """A scheduler can run without a Lease, but it can't try a pod without leaving a condition on it."""
    settings, scheduler = survey.settings, survey.install.scheduler
    tried = pod.status.condition("PodScheduled") is not None
    if scheduler == "stopped":
        sign = "is not running: its Lease has run out"
    elif scheduler == "absent" and not tried:
        sign = "is absent: it has no Lease, and has never tried the pod"
    elif scheduler == "unknown" and not tried:
        sign = "seems to be absent: it has never tried the pod"
    else:
        return None
    return Answer(
        cause="scheduler-absent",
        summary=f"Its scheduler, {settings.scheduler_name}, {sign}.",
        next_step="Bring the scheduler back, and the pod is placed at once. gpupack doctor says what it can.",
        command=f"kubectl get pods -n {settings.namespace}",
    )


def _among_nodes(pod: Pod, survey: Survey, nodes: list[Prospect]) -> Answer:
    try:
        Policy.parse(pod.metadata.annotations)
    except PolicyError as error:
        summary = f"One of its annotations is invalid. {sentence(str(error))}"
        return Answer(cause="bad-policy", summary=summary, next_step="Correct it, and create the pod again.")

    if not gpu_request(pod.spec, survey.settings.resource_names):
        return Answer(
            cause="no-gpu-request",
            summary=f"It has a size, but asks for none of {some(survey.settings.resource_names)}.",
            next_step="If its GPUs have another name, list that in the setting `resourceNames`, and give "
            "this command the services' settings with --config.",
        )
    unread = [what for what in (NODES, PODS, REPORTS) if what in survey.gaps]
    # What is taken and what is free can't be known from a part of the cluster.
    if unread and (not nodes or nodes[0].cause not in (*_PLAIN_CAUSES, "never-fits")):
        return Answer(
            cause="unknown",
            summary=f"It waits. To say why, gpupack needs to read {some(unread)}.",
            next_step="Go by what the scheduler says, or ask someone with wider access to run this command.",
        )
    if nodes and not survey.dra.nodes and not any(state.pools for state in survey.ledger.states.values()):
        return Answer(
            cause="unavailable",
            summary="It waits because the GPU nodes offer no GPU at all.",
            next_step="Their device plugin is most likely failing.",
            command="gpupack doctor",
        )
    if not nodes:
        return Answer(
            cause="never-fits",
            summary="It can never fit as things stand: no node offers it a GPU.",
            next_step="Add a GPU node, or wait for an autoscaler to. gpupack doctor shows what is on offer.",
        )
    nearest = nodes[0]
    if nearest.cause == "fits" and (holding_up := _holder_trouble(pod, survey, nodes)):
        return holding_up
    if nearest.cause == "fits":
        return Answer(
            cause="fits",
            summary=f"It fits {count(sum(node.cause == 'fits' for node in nodes), 'node')} now.",
            next_step="It should be placed within seconds. If not, the cause is one that gpupack doesn't "
            "judge, such as a volume, a host port or pod affinity: go by what the scheduler says.",
        )
    summary = _SUMMARIES[nearest.cause]
    if (
        nearest.reason == Reason.NO_MEMORY.text
        and nearest.cause == "no-memory"
        and gpu_request(pod.spec, ()).pinned
    ):
        summary = "It waits for GPU memory: the cards that it could use have too little free."
    return Answer(cause=nearest.cause, summary=summary, next_step=nearest.next_step)


def _from_last_attempt(pod: Pod) -> Answer | None:
    """Return the extender's answer from the pod's condition, for a user who can't read the nodes."""
    tried = pod.status.condition("PodScheduled")
    advice = [ADVICE[reason] for reason in Reason if tried and reason.text in tried.message]
    if not advice:
        return None
    cause, next_step = min(advice, key=lambda each: get_args(Cause).index(each[0]))
    if cause == "never-fits":  # of some nodes: the scheduler may have passed over others for being full
        return Answer(
            cause="unknown", summary="It waits, and some nodes can never take it.", next_step=next_step
        )
    details = ["That is from the scheduler's last attempt. Your access doesn't show each node's figures."]
    return Answer(
        cause=cause, summary=_SUMMARIES.get(cause, "It waits."), next_step=next_step, details=details
    )


def _holder_trouble(pod: Pod, survey: Survey, nodes: list[Prospect]) -> Answer | None:
    """A pinned pod that fits needs a holder too. Only the extender knows that the last one failed."""
    if not gpu_request(pod.spec, survey.settings.resource_names).pinned:
        return None
    tried = pod.status.condition("PodScheduled")
    if tried is not None and "holder pod" in tried.message:
        return Answer(
            cause="unavailable",
            summary="It fits, but the holder pod that would take a card for it has failed.",
            next_step=ADVICE[Reason.HOLDER_FAILED][1],
            command="kubectl get events -A --field-selector reason=HolderFailed",
        )
    if starting := [
        n.node for n in nodes if n.cause == "fits" and survey.ledger.states[n.node].starting_holders
    ]:
        return Answer(
            cause="fits",
            summary=f"It fits, and a holder pod is taking a card on {some(starting)}.",
            next_step="It is placed once the agent reports which card. If that takes more than a few "
            "seconds, gpupack doctor says what the agent lacks.",
        )
    return None
