"""The figures of the resources other than GPUs: CPU, RAM, pod slots, storage and other devices. Pure."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cluster.quantity import to_count, to_mib
from cluster.request import is_gpu_resource, pod_total
from extender.ledger.pod import PodRequest
from extender.ledger.state import NodeState
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey
from webhook.limits import OWN_RESOURCES


class Shortage(NamedTuple):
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


def cpu_ram_and_slots(request: PodRequest, state: NodeState) -> Iterator[Shortage]:
    """Yield those of the three that a node has too little of."""
    host = state.host
    demands = (
        Shortage(request.cpu, state.free_cpu, host.cpu, "m of CPU", "cpu"),
        Shortage(request.ram_mib, state.free_ram_mib, host.ram_mib, "Mi of RAM", "memory"),
        Shortage(1, state.free_pod_slots, host.pod_slots, " pod slot", "pods"),
    )
    return (each for each in demands if each.needed > max(each.free, 0))


def other_resources(pod: Pod, node: str, survey: Survey) -> Iterator[Shortage]:
    """Yield each of the pod's other requests, with what a node has of it."""
    offered, pods = survey.nodes[node].status.allocatable, survey.pods_by_node.get(node, [])
    for name, needed in other_requests(pod, survey).items():
        read = _reader(name)
        allocatable = read(offered.get(name, "0"))
        free = allocatable - sum(pod_total(each.spec, name, read) for each in pods if not each.finished)
        if needed:
            yield Shortage(needed, free, allocatable, f"Mi of {name}" if read is to_mib else f" {name}", name)


def _reader(resource: str) -> Callable[[str], int]:
    return to_mib if resource == "ephemeral-storage" or resource.startswith("hugepages-") else to_count
