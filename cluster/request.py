"""What a pod requests, counted as the scheduler and the kubelet count it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from cluster import names
from cluster.objects import Container, PodSpec
from cluster.quantity import parse_quantity, to_mib, to_milli


@dataclass(frozen=True, slots=True)
class Claim:
    """A pod's request for one resource of the device plugin."""

    resource: str
    count: int  # for the whole pod
    widest: int  # the most that any one container asks for


@dataclass(frozen=True, slots=True)
class GpuRequest:
    """False if the pod asks for no GPU."""

    claims: tuple[Claim, ...] = ()
    pinned: bool = False  # it requests the marker: a share of a card that gpupack chooses

    def __bool__(self) -> bool:
        return self.pinned or bool(self.claims)


@lru_cache(maxsize=1024)
def is_gpu_resource(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether a name is among `resourceNames`, where `*` stands for any text."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def amount(container: Container, resource: str) -> str:
    """A container's request. A limit alone counts as one, as the API server would make it."""
    return container.resources.requests.get(resource) or container.resources.limits.get(resource) or "0"


def gpu_request(spec: PodSpec, patterns: tuple[str, ...]) -> GpuRequest:
    """The GPUs that a pod asks for. Zero is no request; part of one, seen only before admission, is one."""
    containers = (*spec.init_containers, *spec.containers)
    listed = {name for c in containers for name in (*c.resources.limits, *c.resources.requests)}
    claims = [
        Claim(name, count, max(_whole(amount(container, name)) for container in containers))
        for name in sorted(listed)
        if is_gpu_resource(name, patterns) and (count := _effective(spec, name, _whole)) > 0
    ]
    pinned = names.MARKER in listed and _effective(spec, names.MARKER, _whole) > 0
    return GpuRequest(tuple(claims), pinned)


def host_request(spec: PodSpec) -> tuple[int, int]:
    """A pod's request for millicores, and for MiB of the node's own memory."""
    return _effective(spec, "cpu", to_milli), _effective(spec, "memory", to_mib)


def offered(resources: dict[str, str], patterns: tuple[str, ...]) -> dict[str, int]:
    """The GPU resources in a node's capacity or allocatable, without those that stand at zero."""
    counts = {name: _whole(value) for name, value in resources.items() if is_gpu_resource(name, patterns)}
    return {name: count for name, count in counts.items() if count > 0}


@lru_cache(maxsize=1024)
def _whole(quantity: str) -> int:
    return math.ceil(parse_quantity(quantity))


def _effective(spec: PodSpec, resource: str, read: Callable[[str], int]) -> int:
    """Init containers run in turn, each beside the sidecars before it. Then all the rest run together."""

    def total(containers: Iterable[Container]) -> int:
        return sum(read(amount(container, resource)) for container in containers)

    sidecars = peak = 0
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += total([container])
        else:
            peak = max(peak, sidecars + total([container]))
    return max(peak, sidecars + total(spec.containers))
