"""A pod, reduced to what placement needs."""

import sys
from dataclasses import dataclass, field, replace
from typing import Self

from cluster import names
from cluster.objects import Condition, Pod
from cluster.pod_marks import booked_cards, own_role
from cluster.policy import MEMORY, Policy, PolicyError
from cluster.quota import Scopes, scopes_of
from cluster.request import GpuRequest, ResourceCount, gpu_request, host_request
from cluster.scheduling import SchedulingSpec
from cluster.settings import Settings
from extender.ledger.kept import KeptRoom
from extender.ledger.traits import NO_TRAITS, PodTraits

_NO_POLICY = Policy()
BORROWERS_PRIORITY = -(2**31)  # below every pod's, whatever their PriorityClass says


@dataclass(frozen=True, slots=True)
class PodRequest:
    """What a pod asks for. Pods with equal requests pass the same node rules, and rank nodes alike."""

    gpus: GpuRequest
    policy: Policy = _NO_POLICY
    cpu: int = 0  # millicores
    ram_mib: int = 0
    malformed: bool = False  # part of its policy can't be read, so it can't have passed the webhook
    peaks: tuple[tuple[str, int], ...] = ()  # its workload's peak MiB by model: `Ledger.request_of`
    last_resort: bool = False  # it has no size and has found no node, so guesses no longer keep it out

    @property
    def borrows(self) -> bool:
        """Return whether the pod is a borrower. One that isn't pinned couldn't be, whatever it says."""
        return bool(self.policy.borrow) and self.gpus.pinned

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
    alike: str = ""  # shared by unsized pods that can be expected to behave alike
    cards: tuple[str, ...] = ()  # the UUIDs of a pinned pod's cards
    awaited_holders: tuple[str, ...] = ()  # until those are known, the holders whose cards it will get
    is_holder: bool = False
    claims: str = ""  # the UUID of the card that a holder claims through DRA
    leaving: bool = False  # terminating: it holds its memory, but may let go at any moment
    started: float | None = None  # when the kubelet accepted it or, before that, when it was created
    priority: int = 0
    nominated_node: str = ""  # where it has preempted pods, while it has no node
    # gpupack's scheduler has tried it and found no node, or it waits behind our gate.
    unschedulable: bool = False
    gated: bool = False  # it has our scheduling gate
    admitted: bool = False  # the kubelet has accepted it
    ready: bool | None = None  # None until the kubelet has said
    traits: PodTraits = NO_TRAITS  # of a GPU pod
    kept_room: KeptRoom | None = field(default=None, compare=False)  # as stored, while it has no node
    scopes: Scopes = ()  # those of a ResourceQuota that it is in
    is_placeholder: bool = False
    unraised: Policy | None = None  # its policy as written, if its size has been raised: see `outgrown.py`

    @property
    def key(self) -> str:
        """Return its UID or, for a holder, its unique name: a holder is reserved before it has a UID."""
        return self.name if self.is_holder else self.uid

    @property
    def declared(self) -> Policy:
        return self.unraised or self.request.policy

    def raised_to(self, mib: int) -> Self:
        """Return the pod with this size, if that is more than its own."""
        if mib <= (self.declared.memory or 0):
            return self
        policy = replace(self.declared, memory=mib, fraction=None)
        return replace(self, request=replace(self.request, policy=policy), unraised=self.declared)

    def successor(self, now: float) -> Self:
        """Return the pod that its controller would create in its place. No report is about that one."""
        name = f"{self.uid}-again"
        return replace(self, name=name, uid=name, node="", cards=(), awaited_holders=(), started=now)

    @classmethod
    def of(cls, pod: Pod, settings: Settings) -> Self:
        meta, request = pod.metadata, _request(pod, settings)
        if (holds := meta.annotations.get(names.HOLDS)) and is_holder(pod, settings):
            node, _, card = holds.partition("/")  # it counts there while kube-scheduler has yet to bind it
            holder = cls.holder(meta.name, node, settings, card)
            return replace(holder, uid=meta.uid, leaving=meta.deletion_timestamp is not None, admitted=True)
        cards = booked_cards(meta.annotations) if request.gpus.pinned and pod.spec.node_name else ()
        started = pod.status.start_time or meta.creation_timestamp
        scheduled = pod.status.condition("PodScheduled")
        placeholder = is_placeholder(pod, settings)
        is_ours_to_place = (
            not (pod.spec.node_name or placeholder) and pod.spec.scheduler_name == settings.scheduler_name
        )
        gates = pod.spec.gates if isinstance(pod.spec, SchedulingSpec) else []
        info = cls(
            namespace=sys.intern(meta.namespace),
            name=meta.name,
            uid=meta.uid,
            request=request,
            node=sys.intern(pod.spec.node_name),
            alike=_alike(pod) if request.gpus and not request.policy.sized else "",
            cards=cards,
            is_holder=is_holder(pod, settings),
            is_placeholder=placeholder,
            leaving=meta.deletion_timestamp is not None,
            started=started.timestamp() if started else None,
            admitted=pod.status.start_time is not None,
            ready=ready.status == "True"
            if request.gpus and (ready := pod.status.condition("Ready"))
            else None,
            priority=BORROWERS_PRIORITY if request.borrows else pod.spec.priority,
            scopes=scopes_of(pod.spec) if request.gpus else (),
            nominated_node="" if pod.spec.node_name else pod.status.nominated_node_name,
            unschedulable=is_ours_to_place and (gates == [names.GATE] or _found_no_node(scheduled)),
            gated=names.GATE in gates,
            traits=PodTraits.of(pod, settings) if request.gpus else NO_TRAITS,
            kept_room=KeptRoom.parse(meta.annotations.get(names.KEPT_ROOM, "") if is_ours_to_place else ""),
        )
        raised = request.gpus and meta.annotations.get(names.RAISED_SIZE)
        return info.raised_to(Policy.parse({MEMORY: raised}, lenient=True).memory or 0) if raised else info

    @classmethod
    def holder(cls, name: str, node: str, settings: Settings, claims: str = "") -> Self:
        """Return a holder pod that is about to be created."""
        return cls(
            settings.namespace,
            name,
            "",
            PodRequest(GpuRequest((ResourceCount(names.GPU, 1, 1),))),
            node,
            is_holder=True,
            claims=claims,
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


def _found_no_node(scheduled: Condition | None) -> bool:
    """Return whether kube-scheduler has refused a pod on the nodes, and not for a missing claim."""
    if scheduled is None or scheduled.reason != "Unschedulable":
        return False
    return "persistentvolumeclaim" not in scheduled.message.lower()


def _request(pod: Pod, settings: Settings) -> PodRequest:
    gpus = gpu_request(pod.spec, settings.resource_names)
    cpu, ram_mib = host_request(pod.spec)
    if not gpus:
        return PodRequest(gpus, _NO_POLICY, cpu, ram_mib)
    if gpus.pinned and not gpus.by_variable:
        requested = pod.metadata.annotations.get(names.REQUESTED, "")
        gpus = replace(gpus, replaces="" if requested == names.ANY_RESOURCE else requested)
    try:
        return PodRequest(gpus, Policy.parse(pod.metadata.annotations), cpu, ram_mib)
    except PolicyError:
        # It may be running already, and then whatever size can be read must still be charged.
        return PodRequest(
            gpus, Policy.parse(pod.metadata.annotations, lenient=True), cpu, ram_mib, malformed=True
        )


def _alike(pod: Pod) -> str:
    """Return a key shared by pods with the same controller, images and limits; "" with no controller.

    The controller alone is not enough, since one can own pods of several roles.
    """
    if (owner := pod.metadata.controller) is None:
        return ""
    roles = (f"{c.name}={c.image}{sorted(c.resources.limits.items())}" for c in pod.spec.containers)
    return sys.intern(" ".join((owner.uid, *roles)))
