"""What `top` shows, which is also its JSON. Pure. Memory is in MiB, and None where it is unknown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from cluster.gpunode import PodUse, is_enforced
from cluster.objects import Model
from cluster.policy import Sharing
from extender.ledger.pod import PodInfo
from extender.ledger.state import Basis, Charge
from extender.queue.room.over_size import excess_mib, overrun_on
from gpupack.survey.client import Gap
from gpupack.survey.survey import CardView, Survey, key_of
from gpupack.top.groups import Grouping
from gpupack.top.sizing import better_size, idle_seconds, is_idle, peak_mib


@dataclass(frozen=True)
class Scope:
    """What to list. A card's figures are always those of all its pods."""

    namespace: str | None = None  # None for all
    nodes: frozenset[str] = frozenset()  # empty for all
    by: Grouping | None = None  # sums in place of nodes and cards


class PodUsage(Model):
    """One pod on one card."""

    namespace: str
    name: str
    pinned: bool
    replicas: int
    size_mib: int | None = Field(alias="sizeMiB")
    charged_mib: int = Field(alias="chargedMiB")
    charged_by: Basis | Literal["use"]  # the last for a pod that is known only from its processes
    used_mib: int | None = Field(alias="usedMiB")
    peak_mib: int | None = Field(alias="peakMiB")
    utilization: int | None
    idle: bool
    idle_seconds: int | None
    over_size: bool
    suggested_mib: int | None = Field(alias="suggestedMiB")  # a better size, where the present one is poor
    reserved_mib: int = Field(default=0, alias="reservedMiB")  # its charge, or all of a card that it takes
    limit_mib: int | None = Field(default=None, alias="limitMiB")
    limited_by: str | None = None  # what enforces that limit
    size_enforced: bool = False  # the limit is no higher than its size
    cards: int = 1  # how many it is on in all
    workload: str = ""  # Kind/name
    lends: bool = False
    borrows: bool = False
    endangered: bool = False  # a neighbour has taken memory that is reserved for it


class CardUsage(Model):
    name: str
    uuid: str
    model: str
    resource: str
    sharing: Sharing
    healthy: bool
    problem: str
    held: bool  # for pinned pods
    replicas: int
    replicas_taken: int
    memory_mib: int | None = Field(alias="memoryMiB")
    used_mib: int | None = Field(alias="usedMiB")
    asked_mib: int = Field(alias="askedMiB")  # its pods' sizes, and the charges of those without one
    stray_mib: int | None = Field(alias="strayMiB")
    free_mib: int | None = Field(alias="freeMiB")  # what a new pod could get; negative if over-committed
    utilization: int | None
    pods: list[PodUsage]
    pods_in_other_namespaces: int
    reserved_mib: int = Field(default=0, alias="reservedMiB")
    peak_mib: int | None = Field(default=None, alias="peakMiB")  # the sum of its pods' peaks
    stranded_mib: int = Field(default=0, alias="strandedMiB")  # unreserved, but no new pod can get the card
    overbooked: bool = False  # its pods' sizes exceed its memory
    cordoned: bool = False
    xid: int | None = None
    over_mib: int = Field(default=0, alias="overMiB")  # in use beyond its pods' sizes
    lent_mib: int = Field(default=0, alias="lentMiB")
    borrowed_mib: int = Field(default=0, alias="borrowedMiB")


class NodeUsage(Model):
    name: str
    stale: bool
    readings_age_seconds: int | None
    error: str
    cards: list[CardUsage]
    unlocated_pods: list[str]  # bound here, on a card that the agent has yet to name
    closed: str = ""  # why it takes no new pod, such as "cordoned"


class Capacity(Model):
    """The sums of the cards' figures. One that is unknown adds nothing."""

    cards: int = 0
    memory_mib: int = Field(default=0, alias="memoryMiB")
    used_mib: int | None = Field(default=None, alias="usedMiB")  # None if no card has a reading
    peak_mib: int = Field(default=0, alias="peakMiB")
    reserved_mib: int = Field(default=0, alias="reservedMiB")
    stray_mib: int = Field(default=0, alias="strayMiB")
    stranded_mib: int = Field(default=0, alias="strandedMiB")
    free_mib: int = Field(default=0, alias="freeMiB")
    over_mib: int = Field(default=0, alias="overMiB")
    lent_mib: int = Field(default=0, alias="lentMiB")
    borrowed_mib: int = Field(default=0, alias="borrowedMiB")
    unmeasured_cards: int = 0  # they have no reading, so their use is unknown
    measured_mib: int = Field(default=0, alias="measuredMiB")  # the memory of the others
    unknown_mib: int = Field(default=0, alias="unknownMiB")  # reserved on cards that have no reading


class UnlocatedPod(Model):
    """A bound pod whose card is not known: the agent has yet to say, or the user may not read GpuNodes."""

    namespace: str
    name: str
    workload: str
    node: str
    gpus: int
    size_mib: int | None = Field(alias="sizeMiB")
    fraction: float | None


class Usage(Model):
    namespace: str | None  # None for all
    nodes: list[NodeUsage]
    waiting_pods: list[str]
    unchecked: list[Gap]
    capacity: Capacity = Field(default_factory=Capacity)
    unlocated_pods: list[UnlocatedPod] = Field(default_factory=list)
    pods_in_other_namespaces: int = 0


def usage(survey: Survey, scope: Scope) -> Usage:
    """Return the nodes, cards and pods in a scope, of those that the user may read."""
    namespace = survey.only_namespace or scope.namespace
    names = (node.metadata.name for node in survey.gpu_nodes)
    nodes = [_node(name, survey, namespace) for name in names if not scope.nodes or name in scope.nodes]
    waiting = (pod.metadata for pod in survey.gpu_pods if pod.waiting)
    return Usage(
        namespace=namespace,
        nodes=nodes,
        waiting_pods=[meta.key for meta in waiting if namespace in (None, meta.namespace)],
        unchecked=survey.gaps.all(),
        capacity=capacity_of([card for node in nodes for card in node.cards]),
        unlocated_pods=[
            _unlocated_pod(pod, survey)
            for node in sorted(scope.nodes or survey.ledger.states)
            for pod in _unlocated(node, survey, namespace)
        ],
        pods_in_other_namespaces=sum(_count_elsewhere(node.name, survey, namespace) for node in nodes),
    )


def pod_usage(view: CardView, charge: Charge, survey: Survey) -> PodUsage:
    """Return one pod's figures on one card."""
    pod, memory, reading = charge.pod, view.card.memory, charge.reading or PodUse()
    size = pod.request.policy.size_on(memory) if memory else pod.request.policy.memory
    peak, idle, idle_for = peak_mib(charge), is_idle(charge, survey), idle_seconds(charge, survey)
    return PodUsage(
        namespace=pod.namespace,
        name=pod.name,
        pinned=pod.request.gpus.pinned,
        replicas=charge.replicas,
        size_mib=size,
        charged_mib=charge.mib,
        charged_by=charge.basis,
        used_mib=reading.used_mib,
        peak_mib=peak,
        utilization=reading.utilization,
        idle=idle,
        idle_seconds=int(idle_for) if idle and idle_for is not None else None,
        over_size=size is not None and (peak or 0) > size,
        suggested_mib=better_size(charge, memory, survey) if memory else None,
        reserved_mib=view.card.reserved_mib(charge),
        limit_mib=reading.limit_mib,
        limited_by=reading.limited_by,
        size_enforced=is_enforced(size, reading.limit_mib),
        workload=survey.workloads.get(pod.uid, ""),
        lends=charge.lends,
        borrows=charge.borrows,
        endangered=bool((overrun := overrun_on(view.card)) and charge in overrun.hurt),
    )


def _node(name: str, survey: Survey, namespace: str | None) -> NodeUsage:
    state, report, age = survey.ledger.states[name], survey.reports.get(name), survey.age_of_readings(name)
    cards = [_card(view, survey, namespace, state.stale) for view in survey.cards_on(name)]
    pods = [pod for card in cards for pod in card.pods]
    cards_of = Counter((pod.namespace, pod.name) for pod in pods)
    for pod in pods if len(cards_of) < len(pods) else ():
        pod.cards = cards_of[pod.namespace, pod.name]
    return NodeUsage(
        name=name,
        stale=state.stale,
        readings_age_seconds=None if age is None else int(age),
        error=report.error if report else "",
        cards=cards,
        unlocated_pods=[key_of(pod) for pod in _unlocated(name, survey, namespace)],
        closed=survey.why_closed(name),
    )


def _count_elsewhere(node: str, survey: Survey, namespace: str | None) -> int:
    """Return how many of a node's GPU pods are in another namespace."""
    return sum(namespace not in (None, p.namespace) and not p.is_holder for p in survey.ledger.pods(node))


def _unlocated(node: str, survey: Survey, namespace: str | None) -> list[PodInfo]:
    located = {charge.pod.key for card in survey.ledger.states[node].cards for charge in card.charges}
    pods = (pod for pod in survey.ledger.pods(node) if pod.key not in located and not pod.is_holder)
    return sorted((pod for pod in pods if namespace in (None, pod.namespace)), key=key_of)


def _unlocated_pod(pod: PodInfo, survey: Survey) -> UnlocatedPod:
    return UnlocatedPod(
        namespace=pod.namespace,
        name=pod.name,
        workload=survey.workloads.get(pod.uid, ""),
        node=pod.node,
        gpus=max(sum(wanted.count for wanted in pod.request.gpus.resources), 1),
        size_mib=pod.request.policy.memory,
        fraction=float(pod.request.policy.fraction or 0) or None,
    )


def _uncounted_pod(use: PodUse) -> PodUsage:
    return PodUsage(
        **use.model_dump(include={"namespace", "name", "replicas", "used_mib", "peak_mib", "utilization"}),
        pinned=False,
        size_mib=None,
        charged_mib=use.used_mib or 0,
        charged_by="use",
        idle=False,
        idle_seconds=None,
        over_size=False,
        suggested_mib=None,
    )


def _card(view: CardView, survey: Survey, namespace: str | None, stale: bool) -> CardUsage:
    card, device, free = view.card, view.device, view.free_mib
    pods = [pod_usage(view, charge, survey) for charge in card.charges if not charge.pod.is_holder]
    assumed = (card.memory or 0) * view.assumed_replicas if card.replicas == 1 else view.assumed_mib
    asked = assumed + sum(pod.size_mib or pod.charged_mib for pod in pods)
    reserved = assumed + sum(pod.reserved_mib for pod in pods) - min(card.lent, card.borrowed)
    if not stale:  # in old readings, these are most likely pods that have ended
        pods += map(_uncounted_pod, view.uncounted_pods)
    listed = [pod for pod in pods if namespace in (None, pod.namespace)]
    return CardUsage(
        name=view.name,
        uuid=card.uuid,
        model=card.model,
        resource=view.resource,
        sharing=card.sharing,
        healthy=card.healthy,
        problem=device.problem,
        held=bool(card.holder),
        replicas=card.replicas,
        replicas_taken=view.replicas_taken,
        memory_mib=card.memory,
        used_mib=device.used_mib,
        asked_mib=asked,
        stray_mib=device.stray_mib,
        free_mib=free,
        utilization=device.utilization,
        pods=sorted(listed, key=lambda pod: (-pod.charged_mib, pod.namespace, pod.name)),
        pods_in_other_namespaces=len(pods) - len(listed),
        reserved_mib=reserved,
        peak_mib=None if device.used_mib is None else sum(pod.peak_mib or 0 for pod in pods),
        stranded_mib=max((card.memory or 0) - reserved - card.stray, 0) if free == 0 else 0,
        overbooked=card.overbooked,
        cordoned=card.cordoned,
        xid=device.xid,
        over_mib=sum(excess_mib(charge, card) for charge in card.charges),
        lent_mib=card.lent,
        borrowed_mib=card.borrowed,
    )


def capacity_of(cards: Sequence[CardUsage]) -> Capacity:
    used = [card.used_mib for card in cards if card.used_mib is not None]
    return Capacity(
        cards=len(cards),
        memory_mib=sum(card.memory_mib or 0 for card in cards),
        used_mib=sum(used) if used else None,
        peak_mib=sum(card.peak_mib or 0 for card in cards),
        reserved_mib=sum(card.reserved_mib for card in cards),
        stray_mib=sum(card.stray_mib or 0 for card in cards),
        stranded_mib=sum(card.stranded_mib for card in cards),
        free_mib=sum(max(card.free_mib or 0, 0) for card in cards),
        over_mib=sum(card.over_mib for card in cards),
        lent_mib=sum(card.lent_mib for card in cards),
        borrowed_mib=sum(card.borrowed_mib for card in cards),
        unmeasured_cards=len(cards) - len(used),
        measured_mib=sum(card.memory_mib or 0 for card in cards if card.used_mib is not None),
        unknown_mib=sum(card.reserved_mib for card in cards if card.used_mib is None),
    )
