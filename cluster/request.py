"""What a pod requests, counted as the scheduler and the kubelet count it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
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


class Delivery(Enum):
    """How a pod's cards reach its containers."""

    STOCK = auto()  # the stock device plugin chooses and delivers them
    RUNTIME = auto()  # gpupack chooses one, and the container runtime delivers it: `pinning: env` or `cdi`
    AGENT = auto()  # gpupack chooses them, and the agent has the stock plugin deliver: `pinning: plugin`


@dataclass(frozen=True, slots=True)
class GpuRequest:
    """A pod's GPU requests. It is falsy if the pod requests no GPU."""

    resources: tuple[ResourceCount, ...] = ()
    pinned: bool = False  # gpupack chooses its cards: it requests the marker, or gpupack.io/gpu
    agent_cards: int = 0  # the most of gpupack.io/gpu that any one container requests
    replaces: str = ""  # the resource that gpupack.io/gpu stands for; "" for any
    agent_containers: int = 1  # the most containers that have those cards at one time

    def __bool__(self) -> bool:
        return self.pinned or bool(self.resources)

    @property
    def delivery(self) -> Delivery:
        if self.agent_cards:
            return Delivery.AGENT
        return Delivery.RUNTIME if self.pinned else Delivery.STOCK

    @property
    def widest(self) -> int:
        """Return the most devices that the stock device plugin is asked to give one container."""
        return max([self.agent_cards, *(each.widest for each in self.resources)])

    @property
    def pinned_cards(self) -> int:
        """Return the number of different cards that gpupack must choose. Its containers share them."""
        return self.agent_cards or int(self.pinned)

    def may_pin_to(self, resource: str) -> bool:
        """Return whether the pod may be pinned to cards that are offered under this resource name."""
        if self.delivery is Delivery.AGENT:
            return self.replaces in ("", resource)
        return self.pinned and resource == names.GPU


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
    resources = [
        ResourceCount(name, count, max(to_count(amount(container, name)) for container in containers))
        for name in sorted(listed)
        if is_gpu_resource(name, patterns) and (count := _effective(spec, name, to_count)) > 0
    ]
    cards = (
        max(to_count(amount(c, names.PLUGIN_GPU)) for c in containers) if names.PLUGIN_GPU in listed else 0
    )
    marked = names.MARKER in listed and _effective(spec, names.MARKER, to_count) > 0
    together = _effective(spec, names.PLUGIN_GPU, lambda text: to_count(text) > 0) if cards > 0 else 1
    return GpuRequest(tuple(resources), marked or cards > 0, max(cards, 0), agent_containers=together)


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
