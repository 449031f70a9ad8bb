"""From a workload's name to its explanation: why its pods wait, or why they don't exist."""

from pathlib import Path

from pydantic import Field

from cluster.objects import Model
from gpupack.explain.inquiry import explanation, find_named, read_events
from gpupack.explain.result import Answer, Cause, Explanation
from gpupack.explain.summary import WaitingGroup, group_waiting
from gpupack.survey.client import Client, Gap
from gpupack.survey.objects import Event, Pod
from gpupack.survey.read import take_survey
from gpupack.survey.survey import Survey
from gpupack.survey.words import count, kubectl, sentence
from gpupack.survey.workloads import CronJob, Workload


class WorkloadExplanation(Model):
    """What `explain` finds for a workload, which is also its JSON."""

    namespace: str
    workload: str
    wanted_pods: int
    placed_pods: int
    waiting_pods: int
    cause: Cause
    summary: str
    next_step: str
    command: str
    groups: list[WaitingGroup]
    example: Explanation | None  # the pod that has waited longest, or else the newest
    unchecked: list[Gap] = Field(default_factory=list)


async def inquire_workload(
    client: Client, kind: type[Workload], name: str, namespace: str | None, config: Path | None
) -> WorkloadExplanation:
    """Return the explanation of the workload with this name. With no namespace, it looks in all."""
    workload = await find_named(client, kind, name, namespace)
    namespace, owners = workload.metadata.namespace, [workload]
    # Its pods are read before the survey, so that the survey has every one that still exists.
    if kind.child:
        owners += [each for each in await client.list(kind.child, namespace=namespace) if _owns(owners, each)]
    pods = [pod for pod in await client.list(Pod, namespace=namespace) if _owns(owners, pod)]
    survey = await take_survey(client, config, namespace)
    latest = {pod.metadata.uid: pod for pod in survey.pods}
    pods = [latest.get(pod.metadata.uid, pod) for pod in pods]

    failure = ""
    for owner in owners[1:] if kind.child else owners:
        failure = failure or await _creation_failure(client, owner, pods, survey)
    pod = _example(pods, survey)
    example = explanation(pod, survey, await read_events(client, pod, survey)) if pod else None
    wanted = sum(each.wanted_pods for each in owners) if kind is CronJob else workload.wanted_pods
    answer = _answer(workload, wanted, failure, example)
    return WorkloadExplanation(
        namespace=namespace,
        workload=workload.title,
        wanted_pods=wanted,
        placed_pods=sum(bool(pod.spec.node_name) and not pod.finished for pod in pods),
        waiting_pods=sum(pod.waiting for pod in pods),
        **answer.model_dump(include={"cause", "summary", "next_step", "command"}),
        groups=group_waiting(pods, survey),
        example=example,
        unchecked=survey.gaps.all(),
    )


def _owns(owners: list[Workload], owned: Workload | Pod) -> bool:
    controller = owned.metadata.controller
    return controller is not None and any(controller.uid == owner.metadata.uid for owner in owners)


async def _creation_failure(client: Client, owner: Workload, pods: list[Pod], survey: Survey) -> str:
    """Return the error with which a controller's last attempt to create a pod failed, or ""."""
    if sum(_owns([owner], pod) and not pod.finished for pod in pods) >= owner.wanted_pods:
        return ""
    if condition := owner.condition("ReplicaFailure"):  # unlike an Event, it doesn't expire
        return condition.message
    events = await read_events(client, owner, survey)
    attempts = (event for event in events if event.reason in ("FailedCreate", "SuccessfulCreate"))
    last = max(attempts, key=_order, default=None)
    return last.message if last and last.reason == "FailedCreate" else ""


def _order(event: Event) -> tuple[float, bool]:
    """Return an Event's sort key. Times are in whole seconds, and a batch of creates ends at a failure."""
    return event.at, event.reason == "FailedCreate"


def _example(pods: list[Pod], survey: Survey) -> Pod | None:
    if waiting := [pod for pod in pods if pod.waiting]:
        return max(waiting, key=survey.age_of)
    return min(pods, key=lambda pod: (pod.finished, survey.age_of(pod)), default=None)


def _answer(workload: Workload, wanted: int, failure: str, example: Explanation | None) -> Answer:
    named = "-n", workload.metadata.namespace, workload.title.lower()
    if failure:
        return Answer(
            cause="not-created",
            summary=f"Its controller can't create a pod: {sentence(failure)}",
            next_step="Correct what that error names. The controller tries again, but less and less often.",
        )
    if example and (example.cause != "ended" or workload.finished):
        return example
    if workload.spec.suspend:
        return Answer(
            cause="gated",
            summary="It is suspended, so it makes no pods.",
            next_step="Whatever suspended it, such as a job queue, resumes it. To overrule that:",
            command=kubectl("patch", *named, "-p", '{"spec": {"suspend": false}}'),
        )
    if not wanted:
        return Answer(cause="ended", summary="It has no pods, and wants none now.")
    return Answer(
        cause="not-created",
        summary=f"It wants {count(wanted, 'pod')} and has none. Its controller has reported no error.",
        next_step="If that lasts, see whether it is paused, and that kube-controller-manager is running.",
        command=kubectl("describe", *named),
    )
