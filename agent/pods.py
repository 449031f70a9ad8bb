"""Caches the pods on this node, and matches the kubelet's device allocations to them."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import AliasPath, Field

from agent.sources import Allocation
from cluster import names
from cluster.objects import ContainerStatus, Model, Pod, PodStatus
from cluster.pod_marks import booked_cards, own_role
from cluster.policy import Policy
from cluster.quantity import to_count
from cluster.request import amount, gpu_request
from cluster.settings import Settings
from cluster.watch import Ref

HANDOVER = 5.0  # seconds that the kubelet may go on listing a pod that was deleted by force


class ClaimReference(Model):
    resource_claim_name: str = ""


class NodePodStatus(PodStatus):
    container_statuses: list[ContainerStatus] = Field(default_factory=list)
    init_container_statuses: list[ContainerStatus] = Field(default_factory=list)
    ephemeral_container_statuses: list[ContainerStatus] = Field(default_factory=list)
    resource_claim_statuses: list[ClaimReference] = Field(default_factory=list)
    extended_resource_claim_status: ClaimReference | None = None

    @property
    def admitted(self) -> bool:
        """Return whether the kubelet has admitted the pod, and so has allocated its devices."""
        return self.start_time is not None or self.phase != "Pending"


class NodePod(Pod):
    status: NodePodStatus = Field(default_factory=NodePodStatus)
    claims: list[ClaimReference] = Field(
        default_factory=list, validation_alias=AliasPath("spec", "resourceClaims")
    )

    @property
    def claim_names(self) -> set[str]:
        """Return its ResourceClaims' names, also of those made from templates and extended resources."""
        references = (
            *self.claims,
            *self.status.resource_claim_statuses,
            self.status.extended_resource_claim_status,
        )
        return {each.resource_claim_name for each in references if each and each.resource_claim_name}


class GpuContainer(NamedTuple):
    """A container that requests gpupack.io/gpu."""

    name: str
    cards: int  # how many it gets, from the start of its pod's list
    long_running: bool = True  # False for an init container that is no sidecar


def plugin_containers(pod: NodePod) -> tuple[GpuContainer, ...]:
    """Return the containers that request gpupack.io/gpu, in the order in which the kubelet allocates."""
    containers = [(each, each.restart_policy == "Always") for each in pod.spec.init_containers]
    containers += [(each, True) for each in pod.spec.containers]
    return tuple(
        GpuContainer(container.name, count, long_running)
        for container, long_running in containers
        if (count := to_count(amount(container, names.PLUGIN_GPU))) > 0
    )


@dataclass(frozen=True, slots=True)
class LocalPod:
    """The fields that the agent reads from one unfinished pod."""

    namespace: str
    name: str
    uid: str
    node_uid: str
    policy: Policy
    requested: int  # devices, from the plugin
    pinned_to: tuple[str, ...]
    holder: bool
    admitted: bool  # the kubelet has seen it
    containers: Mapping[str, str]  # names by ID
    likely_container: str  # assumed for a process whose container ID isn't known; "" if several fit
    plugin_containers: tuple[GpuContainer, ...] = ()

    @classmethod
    def of(cls, pod: NodePod, settings: Settings) -> "LocalPod":
        meta, spec, status = pod.metadata, pod.spec, pod.status
        request = gpu_request(spec, settings.resource_names)
        served = plugin_containers(pod)
        statuses = (
            *status.container_statuses,
            *status.init_container_statuses,
            *status.ephemeral_container_statuses,
        )
        resources = [names.MARKER, names.PLUGIN_GPU, *(each.resource for each in request.resources)]
        asking = [
            container
            for container in (*spec.init_containers, *spec.containers)
            if any(amount(container, resource) != "0" for resource in resources)
        ] or spec.containers
        return cls(
            meta.namespace,
            meta.name,
            meta.uid,
            node_uid=meta.annotations.get(names.MIRROR, meta.uid),
            policy=Policy.parse(meta.annotations, lenient=True),
            requested=sum(each.count for each in request.resources) or len(pod.claim_names),
            pinned_to=booked_cards(meta.annotations) if request.pinned or served else (),
            holder=own_role(meta.namespace, meta.labels, settings) == "holder",
            admitted=status.admitted,
            containers={
                each.container_id.rpartition("/")[2]: each.name for each in statuses if each.container_id
            },
            likely_container=asking[0].name if len(asking) == 1 else "",
            plugin_containers=served,
        )

    def containers_on(self, position: int) -> list[str]:
        """Return the names of the containers that use the card at this position of `pinned_to`."""
        using = [each.name for each in self.plugin_containers if each.long_running and position < each.cards]
        return using or [self.likely_container]


class PodCache:
    """The node's unfinished pods, kept up to date by a watch."""

    def __init__(self, settings: Settings) -> None:
        self.arrived = asyncio.Event()  # set for a new pod that is about to be given devices
        self._settings = settings
        self._by_name: dict[tuple[str, str], LocalPod] = {}
        self._given: dict[Allocation, tuple[str, float]] = {}  # to which UID, and when it last existed

    def put(self, pod: NodePod) -> None:
        key = pod.metadata.namespace, pod.metadata.name
        if pod.finished:
            self._by_name.pop(key, None)
            return
        info = LocalPod.of(pod, self._settings)
        if info.requested and key not in self._by_name:
            self.arrived.set()
        self._by_name[key] = info

    def drop(self, ref: Ref) -> None:
        self._by_name.pop((ref.namespace, ref.name), None)

    def by_node_uid(self) -> dict[str, LocalPod]:
        return {info.node_uid: info for info in self._by_name.values()}

    def match(self, allocations: Iterable[Allocation], now: float) -> list[tuple[LocalPod, Allocation]]:
        """Return each allocation paired with its pod, leaving out those of pods that are gone.

        The kubelet lists pods by name, so a re-created pod can seem to have its predecessor's devices. It is
        believed to only if it has no others, and the kubelet has admitted it or has had the time to.
        """
        before, self._given = self._given, {}
        matched, doubtful = [], []
        for allocation in allocations:
            info = self._by_name.get((allocation.namespace, allocation.pod))
            earlier = before.get(allocation)
            if info and (earlier is None or earlier[0] == info.uid):
                matched.append((info, allocation))
            elif earlier:
                self._given[allocation] = earlier
                if info and (info.admitted or now - earlier[1] >= HANDOVER):
                    doubtful.append((info, allocation))
        for info, allocation in doubtful:
            if sum(other is info for other, _ in matched) < info.requested:
                matched.append((info, allocation))
        self._given |= {allocation: (info.uid, now) for info, allocation in matched}
        return matched
