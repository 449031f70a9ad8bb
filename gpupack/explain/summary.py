"""Many waiting pods at once, grouped by workload and answer. Pure."""

from collections.abc import Hashable, Iterable

from pydantic import Field

from cluster.objects import Model
from gpupack.explain.inquiry import answer_for
from gpupack.explain.prospects import equivalence_key, prospects
from gpupack.explain.result import Cause, Prospect
from gpupack.survey.client import Gap
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey


class WaitingGroup(Model):
    """A workload's pods that wait for the same reason. The rest is of the first, which has waited longest."""

    namespace: str
    workload: str
    pods: list[str]
    age_seconds: int
    cause: Cause
    summary: str
    next_step: str
    command: str
    nearest_node: Prospect | None
    scheduler_message: str


class Summary(Model):
    """What `explain` finds when it is given no name, which is also its JSON."""

    namespace: str | None  # None for all
    waiting_pods: int
    groups: list[WaitingGroup]
    unchecked: list[Gap] = Field(default_factory=list)


def summarize(survey: Survey, namespace: str | None) -> Summary:
    """Return why each waiting GPU pod of a namespace, or of all that the user may read, waits."""
    namespace = namespace or survey.only_namespace or None
    groups = group_waiting((p for p in survey.gpu_pods if namespace in (None, p.metadata.namespace)), survey)
    waiting = sum(len(group.pods) for group in groups)
    return Summary(namespace=namespace, waiting_pods=waiting, groups=groups, unchecked=survey.gaps.all())


def group_waiting(pods: Iterable[Pod], survey: Survey) -> list[WaitingGroup]:
    """Return the pods that wait in groups, the longest wait first."""
    groups: dict[tuple[str, ...], WaitingGroup] = {}
    known: dict[Hashable, list[Prospect]] = {}  # each takes a pass over every node
    for pod in sorted((pod for pod in pods if pod.waiting), key=survey.age_of, reverse=True):
        if (key := equivalence_key(pod, survey)) not in known:
            known[key] = prospects(pod, survey, with_cards=False)
        answer, meta = answer_for(pod, survey, known[key]), pod.metadata
        tried = pod.status.condition("PodScheduled")
        alone = WaitingGroup(
            namespace=meta.namespace,
            workload=pod.workload,
            pods=[],
            age_seconds=survey.age_of(pod),
            cause=answer.cause,
            summary=answer.summary,
            next_step=answer.next_step,
            command=answer.command,
            nearest_node=answer.nodes[0] if answer.nodes else None,
            scheduler_message=tried.message if tried else "",
        )
        groups.setdefault((meta.namespace, pod.workload, answer.summary), alone).pods.append(meta.name)
    return list(groups.values())
