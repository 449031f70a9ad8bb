"""What a pod requests, counted as the scheduler and the kubelet count it."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from cluster import names
from cluster.objects import Container, PodSpec
from cluster.quantity import to_count, to_mib, to_millicores


@dataclass(frozen=True, slots=True)
class ResourceCount:
    """A pod's request for one resource of the device plugin."""

    resource: str
    count: int  # for the whole pod
    widest: int  # the most that any one container asks for


@dataclass(frozen=True, slots=True)
class GpuRequest:
    """A pod's GPU requests. It is falsy if the pod requests no GPU."""

    resources: tuple[ResourceCount, ...] = ()  # of the stock device plugin, which chooses their cards
    pinned_cards: int = 0  # the different cards that gpupack must choose. Its containers share them
    replaces: str = ""  # the resource that gpupack.io/gpu stands for; "" for any
    containers: int = 1  # the most containers that have a GPU at one time
    by_variable: bool = False  # 0.1.0 pinned it with `env` or `cdi`. It may run on, but can't be placed
    at_zero: tuple[
        str, ...
    ] = ()  # resources that it lists at 0, as a pinned pod does the one that it asked for

    def __bool__(self) -> bool:
        return bool(self.pinned_cards or self.resources)

    @property
    def pinned(self) -> bool:
        return self.pinned_cards > 0

    @property
    def count(self) -> int:
        """Return the number of cards or replicas that the pod has at one time."""
        return self.pinned_cards or sum(each.count for each in self.resources)

    @property
    def widest(self) -> int:
        """Return the most devices that the stock device plugin is asked to give one container."""
        return max([self.pinned_cards, *(each.widest for each in self.resources)])

    def may_pin_to(self, resource: str) -> bool:
        """Return whether the pod may be pinned to cards that are offered under this resource name."""
        return self.pinned and self.replaces in ("", resource)

    def draws_on(self, resource: str) -> bool:
        """Return whether the pod may get cards that are offered under this resource name."""
        return self.may_pin_to(resource) or any(each.resource == resource for each in self.resources)


@lru_cache(maxsize=1024)
def is_gpu_resource(name: str, patterns: tuple[str, ...]) -> bool:
    """Return whether a name is among `resourceNames`, where `*` stands for any text."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def amount(container: Container, resource: str) -> str:
    """Return a container's request for a resource or, as the API server defaults it, its limit."""
    return container.resources.requests.get(resource) or container.resources.limits.get(resource) or "0"


def gpu_request(spec: PodSpec, patterns: tuple[str, ...]) -> GpuRequest:
    """Return the GPUs that a pod requests. A fraction, seen only before admission, counts as one."""
    containers = (*spec.init_containers, *spec.containers)
    listed = {name for c in containers for name in (*c.resources.limits, *c.resources.requests)}
    counts = {
        name: _effective(spec, name, to_count) for name in sorted(listed) if is_gpu_resource(name, patterns)
    }
    resources = [
        ResourceCount(name, count, max(to_count(amount(container, name)) for container in containers))
        for name, count in counts.items()
        if count > 0
    ]
    if names.MARKER in listed and _effective(spec, names.MARKER, to_count):
        return GpuRequest(tuple(resources), 1, names.GPU, by_variable=True)
    cards = 0
    if names.PLUGIN_GPU in listed:
        cards = max(to_count(amount(container, names.PLUGIN_GPU)) for container in containers)
    at_zero = tuple(name for name, count in counts.items() if count <= 0 and (cards or resources))
    if len(containers) == 1:
        return GpuRequest(tuple(resources), cards, at_zero=at_zero)
    used = [names.PLUGIN_GPU] if cards else [each.resource for each in resources]
    together = sum(_effective(spec, name, lambda text: to_count(text) > 0) for name in used)
    return GpuRequest(tuple(resources), cards, containers=together or 1, at_zero=at_zero)


def host_request(spec: PodSpec) -> tuple[int, int]:
    """Return a pod's request for CPU in millicores, and for RAM in MiB."""
    return pod_total(spec, "cpu", to_millicores), pod_total(spec, "memory", to_mib)


def offered(resources: dict[str, str], patterns: tuple[str, ...]) -> dict[str, int]:
    """Return the count of each GPU resource in a node's capacity or allocatable, leaving out zeros."""
    counts = {name: to_count(value) for name, value in resources.items() if is_gpu_resource(name, patterns)}
    return {name: count for name, count in counts.items() if count > 0}


def pod_total(spec: PodSpec, resource: str, read: Callable[[str], int]) -> int:
    """Return a pod's request for a resource: the pod-level one, else its containers', plus overhead."""
    total = _effective(spec, resource, read)
    if spec.resources and (request := spec.resources.requests.get(resource)):
        total = read(request)
    elif spec.resources and not total:  # before it is stored, a limit stands for a missing request
        total = read(spec.resources.limits.get(resource, "0"))
    return total + (read(spec.overhead.get(resource, "0")) if spec.overhead else 0)


def _effective(spec: PodSpec, resource: str, read: Callable[[str], int]) -> int:
    """Return the most of a resource that a pod's containers request at any one time.

    Init containers run in turn, each beside the sidecars before it. Then all the rest run together.
    """
    running = peak = 0
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += read(amount(container, resource))
        else:
            peak = max(peak, running + read(amount(container, resource)))
    for container in spec.containers:
        running += read(amount(container, resource))
    return max(peak, running)
