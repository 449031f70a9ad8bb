"""Finds the container that an Allocate call is for, and its cards. Pure.

The call names no pod. But the kubelet admits one pod at a time, and during the call its pod-resources List
shows that pod and no later one. So the call is for the listed pod that still waits for gpupack.io/gpu.

List gives no UID, so a call for a deleted pod looks like one for its successor. It is then answered as if it
were: the deleted pod never runs, and List shows the successor as waiting again when its own call comes.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from agent.pods import GpuContainer, NodePod, plugin_containers
from cluster import names
from cluster.errors import GpupackError
from cluster.pod_marks import booked_cards
from cluster.policy import Policy
from cluster.request import gpu_request

ContainerKey = tuple[str, str]  # the pod's UID and the container's name


class AllocationError(GpupackError):
    """Allocate fails. The kubelet fails the pod, and copies this message into its status."""


class ListedPod(NamedTuple):
    """A pod in the kubelet's List, which gives no UID and leaves out plain init containers."""

    namespace: str
    name: str
    served: frozenset[str] = frozenset()  # its containers that already have gpupack.io/gpu


@dataclass(frozen=True, slots=True)
class BoundPod:
    """What a pod on this node asks of the plugin, by the API server."""

    namespace: str
    name: str
    uid: str
    containers: tuple[GpuContainer, ...]  # those that may still cause a call, in the kubelet's order
    cards: tuple[str, ...] = ()  # the UUIDs that bind wrote
    policy: Policy = Policy()  # noqa: RUF009 - frozen
    together: int = 1  # the most of its containers that have the cards at one time
    admitted: bool = False
    deleted: bool = False  # gone from the API server, which the kubelet may not know yet

    @classmethod
    def of(cls, pod: NodePod) -> Self:
        meta, status = pod.metadata, pod.status
        containers = () if pod.finished else plugin_containers(pod)
        if not containers:
            return cls(meta.namespace, meta.name, meta.uid, ())
        if status.admitted:
            # A kubelet that has lost its checkpoint allocates again, when it restarts a container.
            statuses = (*status.init_container_statuses, *status.container_statuses)
            running = {each.name for each in statuses if each.state.running is not None}
            containers = tuple(each for each in containers if each.long_running and each.name not in running)
        cards, policy = booked_cards(meta.annotations), Policy.parse(meta.annotations, lenient=True)
        together = gpu_request(pod.spec, ()).containers
        return cls(meta.namespace, meta.name, meta.uid, containers, cards, policy, together, status.admitted)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Candidate(NamedTuple):
    """A container that a call may be for."""

    pod: BoundPod
    container: GpuContainer

    @property
    def key(self) -> ContainerKey:
        return self.pod.uid, self.container.name


def find_candidates(
    count: int, listed: Iterable[ListedPod], pods: Iterable[BoundPod], answered: Collection[ContainerKey]
) -> list[Candidate]:
    """Return, for each listed pod that has one, the next container that waits for `count` devices.

    `answered` are the init containers whose calls are over, which List can't show.
    """
    served = defaultdict(list)  # a re-created pod can be listed beside its predecessor
    for entry in listed:
        served[entry.namespace, entry.name].append(entry.served)
    candidates = []
    for pod in pods:
        waiting = (
            container
            for done in served.get((pod.namespace, pod.name), ())
            for container in _after(done, pod.containers)
            if container.cards == count and (pod.uid, container.name) not in answered
        )
        if container := next(waiting, None):
            candidates.append(Candidate(pod, container))
    return candidates


def live(candidates: Iterable[Candidate]) -> list[Candidate]:
    return [each for each in candidates if not each.pod.deleted]


def cards_for(candidates: Sequence[Candidate]) -> tuple[str, ...]:
    """Return the first cards of the only live candidate, or none if all are deleted. Else raise an error."""
    if not candidates:
        raise AllocationError(f"no pod that the kubelet lists is waiting for {names.PLUGIN_GPU}")
    if not (candidates := live(candidates)):
        return ()
    if len(candidates) > 1:
        pods = ", ".join(sorted(str(each.pod) for each in candidates))
        raise AllocationError(
            f"can't tell which of these pods the kubelet is admitting, so gave no card: {pods}"
        )
    [(pod, container)] = candidates
    if not pod.cards:
        raise AllocationError(
            f"pod {pod} requests {names.PLUGIN_GPU}, but gpupack's scheduler gave it no card. "
            f"Request {names.GPU} or set {names.PREFIX}fraction instead"
        )
    if container.cards > len(pod.cards):
        raise AllocationError(
            f"container {container.name} of pod {pod} requests {container.cards} of {names.PLUGIN_GPU}, "
            f"but the pod was given only {len(pod.cards)}"
        )
    return pod.cards[: container.cards]


def _after(served: Collection[str], containers: Sequence[GpuContainer]) -> Sequence[GpuContainer]:
    """Return the containers after the last served one. The kubelet allocates in the order of the spec."""
    last = max((index for index, each in enumerate(containers) if each.name in served), default=-1)
    return containers[last + 1 :]
