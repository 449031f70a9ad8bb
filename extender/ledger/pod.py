"""A pod, reduced to what placement needs."""

import sys
from dataclasses import dataclass, field, replace
from typing import Self

from cluster import names
from cluster.objects import Pod
from cluster.pod_marks import booked_cards, own_role
from cluster.policy import Policy, PolicyError
from cluster.quota import Scopes, scopes_of
from cluster.request import Delivery, GpuRequest, ResourceCount, gpu_request, host_request
from cluster.settings import Settings
from extender.ledger.kept import KeptRoom
from extender.ledger.traits import NO_TRAITS, PodTraits

_NO_POLICY = Policy()


@dataclass(frozen=True, slots=True)
class PodRequest:
    """What a pod asks for. Pods with equal requests pass the same node rules, and rank nodes alike."""

    gpus: GpuRequest
    policy: Policy = _NO_POLICY
    cpu: int = 0  # millicores
    ram_mib: int = 0
    malformed: bool = False  # part of its policy can't be read, so it can't have passed the webhook
    peaks: tuple[tuple[str, int], ...] = ()  # its workload's peak MiB by model: `Ledger.request_with_peaks`
    last_resort: bool = False  # it has no size and has found no node, so guesses no longer keep it out

    def expected(self, model: str, card_mib: int) -> int | None:
        """Return its size in MiB on such a card, else its workload's known peak there, else None."""
        if (size := self.policy.size_on(card_mib)) is not None:
            return size
        return next((peak for known, peak in self.peaks if known == model), None)


@dataclass(frozen=True, slots=True)
class PodInfo:
    namespace: str
    name: str
    uid: str
    request: PodRequest
    node: str = ""
    workload: str = ""  # shared by unsized pods that can be expected to behave alike
    card: str = ""  # the UUIDs of a pinned pod's cards, joined by commas: see `cards`
    awaited_holder: str = ""  # until those are known, the holders whose cards it will get, likewise
    is_holder: bool = False
    leaving: bool = False  # terminating: it holds its memory, but may let go at any moment
    started: float | None = None  # when the kubelet accepted it or, before that, when it was created
    priority: int = 0
    nominated_node: str = ""  # where it has preempted pods, while it has no node
    unschedulable: bool = False  # gpupack's scheduler has tried it, and found no node
    admitted: bool = False  # the kubelet has accepted it
    traits: PodTraits = NO_TRAITS  # of a GPU pod
    kept_room: KeptRoom | None = field(default=None, compare=False)  # as stored, while it has no node
    scopes: Scopes = ()  # those of a ResourceQuota that it is in
    is_placeholder: bool = False

    @property
    def key(self) -> str:
        """Return its UID or, for a holder, its unique name: a holder is reserved before it has a UID."""
        return self.name if self.is_holder else self.uid

    @property
    def cards(self) -> list[str]:
        return self.card.split(",") if self.card else []

    @property
    def awaited_holders(self) -> list[str]:
        return self.awaited_holder.split(",") if self.awaited_holder else []

    @classmethod
    def of(cls, pod: Pod, settings: Settings) -> Self:
        meta, request = pod.metadata, _request(pod, settings)
        cards = booked_cards(meta.annotations) if request.gpus.pinned and pod.spec.node_name else ()
        started = pod.status.start_time or meta.creation_timestamp
        scheduled = pod.status.condition("PodScheduled")
        placeholder = is_placeholder(pod, settings)
        is_ours_to_place = (
            not (pod.spec.node_name or placeholder) and pod.spec.scheduler_name == settings.scheduler_name
        )
        return cls(
            namespace=sys.intern(meta.namespace),
            name=meta.name,
            uid=meta.uid,
            request=request,
            node=sys.intern(pod.spec.node_name),
            workload=_workload(pod) if request.gpus and not request.policy.sized else "",
            card=",".join(cards),
            is_holder=is_holder(pod, settings),
            is_placeholder=placeholder,
            leaving=meta.deletion_timestamp is not None,
            started=started.timestamp() if started else None,
            admitted=pod.status.start_time is not None,
            priority=pod.spec.priority,
            scopes=scopes_of(pod.spec) if request.gpus else (),
            nominated_node="" if pod.spec.node_name else pod.status.nominated_node_name,
            unschedulable=is_ours_to_place and scheduled is not None and scheduled.reason == "Unschedulable",
            traits=PodTraits.of(pod, settings) if request.gpus else NO_TRAITS,
            kept_room=KeptRoom.parse(meta.annotations.get(names.KEPT_ROOM, "") if is_ours_to_place else ""),
        )

    @classmethod
    def holder(cls, name: str, node: str, settings: Settings) -> Self:
        """Return a holder pod that is about to be created."""
        return cls(
            settings.namespace,
            name,
            "",
            PodRequest(GpuRequest((ResourceCount(names.GPU, 1, 1),))),
            node,
            is_holder=True,
        )


def is_checked(request: PodRequest) -> bool:
    """Return whether gpupack has a say in placing a pod. It has none for CPU pods and ignored ones."""
    return bool(request.gpus) and (request.gpus.pinned or not request.policy.ignore)


def is_placeholder(pod: Pod, settings: Settings) -> bool:
    return own_role(pod.metadata.namespace, pod.metadata.labels, settings) == "placeholder"


def is_holder(pod: Pod, settings: Settings) -> bool:
    return own_role(pod.metadata.namespace, pod.metadata.labels, settings) == "holder"


def refused_by_plugin(pod: Pod) -> bool:
    """Return whether a pod failed because the device plugin answered Allocate with an error of its own.

    The kubelet gives the same reason when devices are missing or the plugin is down. Only the plugin's own
    refusal has the gRPC code Unknown.
    """
    return pod.status.reason == "UnexpectedAdmissionError" and "code = Unknown" in pod.status.message


def _request(pod: Pod, settings: Settings) -> PodRequest:
    gpus = gpu_request(pod.spec, settings.resource_names)
    cpu, ram_mib = host_request(pod.spec)
    if not gpus:
        return PodRequest(gpus, _NO_POLICY, cpu, ram_mib)
    if gpus.delivery is Delivery.AGENT:
        requested = pod.metadata.annotations.get(names.REQUESTED, "")
        gpus = replace(gpus, replaces="" if requested == names.ANY_RESOURCE else requested)
    try:
        return PodRequest(gpus, Policy.parse(pod.metadata.annotations), cpu, ram_mib)
    except PolicyError:
        # It may be running already, and then whatever size can be read must still be charged.
        return PodRequest(
            gpus, Policy.parse(pod.metadata.annotations, lenient=True), cpu, ram_mib, malformed=True
        )


def _workload(pod: Pod) -> str:
    """Return a key shared by pods with the same controller, images and limits; "" with no controller.

    The controller alone is not enough, since one can own pods of several roles.
    """
    if (owner := pod.metadata.controller) is None:
        return ""
    roles = (f"{c.name}={c.image}{sorted(c.resources.limits.items())}" for c in pod.spec.containers)
    return sys.intern(" ".join((owner.uid, *roles)))
