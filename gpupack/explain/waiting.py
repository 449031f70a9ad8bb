"""Why a pod has no node. Pure."""

import json
from typing import get_args

from cluster import names
from cluster.matching import unselected
from cluster.names import DEFAULT_SCHEDULER
from cluster.policy import Policy, PolicyError
from cluster.request import gpu_request
from extender.ledger.pod import PodInfo
from extender.placement.reasons import Reason
from extender.placement.rules.quota import QuotaCheck
from gpupack.explain.advice import ADVICE, next_step
from gpupack.explain.last_attempt import recorded_reasons, refused_despite_room
from gpupack.explain.obstacles import over_budget
from gpupack.explain.prospects import prospects
from gpupack.explain.result import Answer, Cause, Prospect
from gpupack.explain.rollout import stuck_rollout
from gpupack.survey.admission import Admission, admission
from gpupack.survey.objects import Pod
from gpupack.survey.survey import NODES, PODS, REPORTS, Survey
from gpupack.survey.words import count, kubectl, sentence, some

UNSEEN: dict[Admission, str] = {
    "missed": "It missed the webhook, which was down or out of reach when the pod was created",
    "older": "It missed the webhook: it is older than gpupack's install",
    "no webhook": "It missed the webhook: there is no sign of one in this cluster",
    "excluded": "The webhook is set to leave this pod's namespace alone",
    "audited": "gpupack is in audit mode, so the webhook left it unchanged",
    "ignored": f"It has {names.PREFIX}ignore, so gpupack leaves it alone",
}

_SUMMARIES: dict[Cause, str] = {
    "over-quota": "It waits for its namespace's budget: with it, a ResourceQuota would be exceeded.",
    "no-memory": "It waits for GPU memory: wherever it could go, it might get a card with too little free.",
    "stale-readings": "It waits on stale readings: gpupack can't see that a card has room.",
    "no-replica": "It waits for a free GPU or replica: all that it could use are taken.",
    "no-cpu-or-ram": "It waits for CPU, RAM or another resource on a GPU node.",
    "unavailable": "It waits for a node that could take it, but can't just now.",
    "taint": "A taint keeps it off the nodes that could take it.",
    "selector": "Its node selector or affinity rules out the nodes that could take it.",
    "never-fits": "It can never fit: no node here could take it, even if it were empty.",
}
_OVER_THE_WHOLE_BUDGET = (
    "It can never start as things stand: it needs more than its namespace's whole budget."
)
# Any scheduler would stop at these.
_PLAIN_CAUSES = ("taint", "selector", "no-replica", "no-cpu-or-ram")
# A pod that ends may lift these.
_LACK_OF_ROOM = ("no-memory", "no-replica", "no-cpu-or-ram", "over-quota")


def why_waiting(pod: Pod, survey: Survey, nodes: list[Prospect] | None = None) -> Answer:
    """Return why a pod waits. `nodes` are its prospects, or the nearest, if the caller has them already."""
    nodes = prospects(pod, survey) if nodes is None else nodes
    among_nodes = _among_nodes(pod, survey, nodes)
    answer = (
        _gated(pod) or _not_ours(pod, survey, among_nodes) or _scheduler_absent(pod, survey) or among_nodes
    )
    answer.nodes = [] if among_nodes.cause == "unknown" else nodes
    if answer.cause == "scheduler-refused":
        answer.nodes = [_overruled(node) if node.cause == "fits" else node for node in nodes]
    elif answer is among_nodes and (unchecked := pod.spec.other_filters):
        answer.details.append(f"It must also pass kube-scheduler's checks of its {some(unchecked)}.")
    if answer.cause == "unknown":
        answer = _from_last_attempt(pod) or answer
    if names.GATE in pod.spec.gates:
        answer.details.append(
            f"The queue is long, so it waits behind the gate {names.GATE}, which gpupack lifts when it fits."
        )
    seen = admission(pod, survey)
    if seen == "missed" and answer.cause != "missed-webhook":
        answer.details.append(f"{UNSEEN[seen]}, so it may lack a toleration.")
    if nominated := pod.status.nominated_node_name:
        answer.details.append(
            f"It is nominated for {nominated}, and goes there once its volumes and claims are bound. "
            f"If it has preempted pods on {nominated}, it also waits for them to go."
        )
    return answer


def _overruled(node: Prospect) -> Prospect:
    return node.model_copy(update={"cause": "scheduler-refused"})


def recreate(pod: Pod) -> tuple[str, str]:
    """Return the step and the command that get a pod admitted afresh."""
    meta = pod.metadata
    if meta.controller is None:
        return "Delete the pod and create it again.", ""
    step = f"Delete the pod, and its {meta.controller.kind} makes a new one."
    return step, kubectl("delete", "pod", "-n", meta.namespace, meta.name)


def _gated(pod: Pod) -> Answer | None:
    if not (gates := [gate for gate in pod.spec.gates if gate != names.GATE]):
        return None
    meta, patch = pod.metadata, json.dumps({"spec": {"schedulingGates": None}})
    return Answer(
        cause="gated",
        summary=f"It is gated: no scheduler looks at it until {some(gates)} is lifted.",
        next_step="Whatever set the gate, such as a job queue, lifts it. To overrule that:",
        command=kubectl("patch", "pod", "-n", meta.namespace, meta.name, "-p", patch),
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
    # Without the settings, only its reasons show that the extender serves the cluster's own scheduler.
    if named == ours or recorded_reasons(pod):
        return None
    why = UNSEEN.get(seen, f"It was admitted while {ours} was not running, or had another name")
    if among_nodes.cause in _PLAIN_CAUSES:
        among_nodes.details.append(f"{why}, and it is with {named}.")
        return among_nodes
    step, command = recreate(pod) if seen == "admitted" else (f"See what {named} says of it.", "")
    summary = f"It belongs to another scheduler, {named}. {why}."
    return Answer(cause="other-scheduler", summary=summary, next_step=step, command=command)


def _scheduler_absent(pod: Pod, survey: Survey) -> Answer | None:
    """Return the answer if our scheduler is down. One may run without a Lease, but marks pods it tries."""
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
        return _over_budget(pod, survey) or Answer(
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
    if nearest.cause == "fits":
        return _holder_trouble(pod, survey, nodes) or refused_despite_room(pod, nodes) or _fits(pod, nodes)
    if nearest.cause in _LACK_OF_ROOM and (stuck := stuck_rollout(pod, survey, nearest.cause)):
        return stuck
    summary = _SUMMARIES[nearest.cause]
    if nearest.cause == "never-fits" and nearest.verdict is Reason.OVER_QUOTA:
        summary = _OVER_THE_WHOLE_BUDGET
    pinned = gpu_request(pod.spec, ()).pinned
    if pinned and nearest.cause == "no-memory" and nearest.verdict is Reason.NO_MEMORY:
        summary = "It waits for GPU memory: the cards that it could use have too little free."
    also = [f"Besides that, on {nearest.node}: {each}." for each in nearest.also]
    selected = (each for each in nodes if not unselected(survey.nodes[each.node], pod.spec))
    if nearest.cause == "selector" and (chosen := next(selected, None)):
        also.append(f"It selects {chosen.node}, which can't take it: {chosen.detail}. {chosen.next_step}")
    return Answer(cause=nearest.cause, summary=summary, next_step=nearest.next_step, details=also)


def _over_budget(pod: Pod, survey: Survey) -> Answer | None:
    """Return the answer for a pod that its budget holds back, which its own namespace is enough to show."""
    shortfall = QuotaCheck(survey.ledger, PodInfo.of(pod, survey.settings)).shortfall_everywhere()
    if shortfall is None:
        return None
    detail, advice, _ = over_budget(shortfall)
    summary = _OVER_THE_WHOLE_BUDGET if shortfall.permanent else _SUMMARIES[advice.cause]
    details = [f"It {detail}.", "Your access doesn't show whether a node has room for it besides."]
    return Answer(cause=advice.cause, summary=summary, next_step=advice.remedy, details=details)


def _fits(pod: Pod, nodes: list[Prospect]) -> Answer:
    roomy = count(sum(node.cause == "fits" for node in nodes), "node")
    return Answer(
        cause="fits",
        summary=f"gpupack finds room for it on {roomy}."
        if pod.spec.other_filters
        else f"It fits {roomy} now.",
        next_step="Its scheduler should try it within seconds. If it still waits then, run this again.",
    )


def _from_last_attempt(pod: Pod) -> Answer | None:
    """Return the extender's answer from the pod's condition, for a user who can't read the nodes."""
    recorded = recorded_reasons(pod)
    advice = [ADVICE[reason] for reason in Reason if reason in recorded]
    if not advice:
        return None
    nearest = min(advice, key=lambda each: get_args(Cause).index(each.cause))
    cause, step = nearest.cause, nearest.remedy or next_step([nearest])
    if cause == "never-fits":  # of some nodes: the scheduler may have passed over others for being full
        return Answer(cause="unknown", summary="It waits, and some nodes can never take it.", next_step=step)
    details = ["That is from the scheduler's last attempt. Your access doesn't show each node's figures."]
    return Answer(cause=cause, summary=_SUMMARIES.get(cause, "It waits."), next_step=step, details=details)


def _holder_trouble(pod: Pod, survey: Survey, nodes: list[Prospect]) -> Answer | None:
    """Return the answer for a pinned pod that fits, if its holder has failed or is still starting."""
    if not gpu_request(pod.spec, survey.settings.resource_names).pinned:
        return None
    if Reason.HOLDER_FAILED in recorded_reasons(pod):  # only the extender knows of the failure
        return Answer(
            cause="unavailable",
            summary="It fits, but the holder pod that would take a card for it has failed.",
            next_step=ADVICE[Reason.HOLDER_FAILED].remedy,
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
