"""kube-scheduler's check of the resources other than GPUs: CPU, RAM, storage, devices and pod slots. Pure."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cluster.quantity import to_count, to_mib
from cluster.request import is_gpu_resource, pod_total
from extender.ledger.pod import PodRequest
from extender.ledger.state import NodeState
from gpupack.explain.result import Obstacle
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey
from webhook.limits import OWN_RESOURCES


class _Demand(NamedTuple):
    needed: int
    free: int
    allocatable: int
    unit: str  # follows the figure: "m of CPU"
    resource: str


def other_requests(pod: Pod, survey: Survey) -> dict[str, int]:
    """Return a pod's request for each resource but GPUs, CPU and RAM: in MiB, or as a count."""
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    listed = {name for each in containers for name in (*each.resources.limits, *each.resources.requests)}
    return {
        name: pod_total(pod.spec, name, _reader(name))
        for name in sorted(listed - {"cpu", "memory", *OWN_RESOURCES})
        if not is_gpu_resource(name, survey.settings.resource_names)
    }


def shortages(
    request: PodRequest, others: dict[str, int], state: NodeState, survey: Survey
) -> Iterator[Obstacle]:
    """Yield an obstacle for each resource that a node has too little of. `others` is `other_requests`'s."""
    for needed, free, allocatable, unit, resource in _demands(request, others, state, survey):
        if needed <= max(free, 0):
            continue
        detail = f"needs {needed}{unit}; {max(free, 0)} of {allocatable} free"
        lower = f"Lower the pod's request for {resource}"
        if resource == "pods":
            yield "no-cpu-or-ram", detail, "Move other pods off the node, or raise its kubelet's maxPods."
        elif not allocatable:
            step = f"Remove the pod's request for {resource}, or have a GPU node offer it."
            yield "never-fits", f"offers no {resource}", step
        elif needed > allocatable:
            yield "never-fits", detail, f"{lower}, or add a larger node."
        else:
            yield "no-cpu-or-ram", detail, f"{lower}, or make room on the node."


def _demands(
    request: PodRequest, others: dict[str, int], state: NodeState, survey: Survey
) -> Iterator[_Demand]:
    yield _Demand(request.cpu, state.free_cpu, state.host.cpu, "m of CPU", "cpu")
    yield _Demand(request.ram_mib, state.free_ram_mib, state.host.ram_mib, "Mi of RAM", "memory")
    offered, pods = survey.nodes[state.name].status.allocatable, survey.pods_by_node.get(state.name, [])
    for name, needed in others.items():
        read = _reader(name)
        allocatable = read(offered.get(name, "0"))
        used = sum(pod_total(pod.spec, name, read) for pod in pods if not pod.finished)
        unit = f"Mi of {name}" if read is to_mib else f" {name}"
        yield _Demand(needed, allocatable - used, allocatable, unit, name)
    if "pods" in offered and len(pods) >= (slots := to_count(offered["pods"])):
        yield _Demand(1, slots - sum(not pod.finished for pod in pods), slots, " pod slot", "pods")


def _reader(resource: str) -> Callable[[str], int]:
    return to_mib if resource == "ephemeral-storage" or resource.startswith("hugepages-") else to_count
