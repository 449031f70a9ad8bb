"""The JSON that the page draws. Pure. Every figure comes from `top`'s code, and the page only formats it."""

from cluster.objects import Model
from gpupack.survey.client import Gap
from gpupack.survey.survey import Survey
from gpupack.top.groups import GroupUsage, by_namespace, by_workload, total
from gpupack.top.usage import Capacity, NodeUsage, Scope, UnlocatedPod, usage


class WaitingPod(Model):
    namespace: str
    name: str
    workload: str
    age_seconds: int


class Overview(Model):
    only_namespace: str  # "" if the user may list pods in all namespaces
    capacity: Capacity
    total: GroupUsage
    nodes: list[NodeUsage]
    namespaces: list[GroupUsage]
    workloads: list[GroupUsage]
    waiting: list[WaitingPod]  # oldest first
    unlocated_pods: list[UnlocatedPod]
    unchecked: list[Gap]


def overview(survey: Survey) -> Overview:
    found = usage(survey, Scope())
    workloads = by_workload(survey)
    waiting = [
        WaitingPod(
            namespace=pod.metadata.namespace,
            name=pod.metadata.name,
            workload=pod.workload,
            age_seconds=survey.age_of(pod),
        )
        for pod in survey.gpu_pods
        if pod.waiting
    ]
    namespaces = by_namespace(workloads, survey)
    return Overview(
        only_namespace=survey.only_namespace,
        capacity=found.capacity,
        total=total(namespaces),
        nodes=found.nodes,
        namespaces=namespaces,
        workloads=workloads,
        waiting=sorted(waiting, key=lambda pod: -pod.age_seconds),
        unlocated_pods=found.unlocated_pods,
        unchecked=found.unchecked,
    )
