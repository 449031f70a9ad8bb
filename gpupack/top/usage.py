"""What `top` shows, which is also its JSON. Pure. Memory is in MiB, and None where it is unknown."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from cluster.gpunode import PodUse
from cluster.objects import Model
from cluster.policy import Sharing
from extender.ledger._state import Basis, Charge
from gpupack.survey.client import Gap
from gpupack.survey.survey import Seat, Survey, key_of

_SIZE_STEP = 256  # a suggestion is a round figure
_WORTH_GIVING_BACK = 1024


@dataclass(frozen=True)
class Scope:
    """What to list. A card's figures are always those of all its pods."""

    namespace: str | None = None  # None for all
    nodes: frozenset[str] = frozenset()  # empty for all


class PodUsage(Model):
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
    free_mib: int | None = Field(alias="freeMiB")  # negative if over-committed
    utilization: int | None
    pods: list[PodUsage]
    pods_in_other_namespaces: int


class NodeUsage(Model):
    name: str
    stale: bool
    readings_age_seconds: int | None
    error: str
    cards: list[CardUsage]
    unlocated_pods: list[str]  # bound here, on a card that the agent has yet to name


class Usage(Model):
    namespace: str | None  # None for all
    nodes: list[NodeUsage]
    waiting_pods: list[str]
    unchecked: list[Gap]


def usage(survey: Survey, scope: Scope) -> Usage:
    namespace, names = scope.namespace, (node.metadata.name for node in survey.gpu_nodes)
    waiting = (pod.metadata for pod in survey.gpu_pods if pod.waiting)
    return Usage(
        namespace=namespace,
        nodes=[_node(name, survey, namespace) for name in names if not scope.nodes or name in scope.nodes],
        waiting_pods=[meta.key for meta in waiting if namespace in (None, meta.namespace)],
        unchecked=survey.gaps.all(),
    )


def pod_usage(seat: Seat, charge: Charge, survey: Survey) -> PodUsage:
    pod, memory = charge.pod, seat.card.memory
    use = seat.use(pod)
    size = pod.request.policy.size_on(memory) if memory else pod.request.policy.memory
    peak = max((mib for mib in (use.peak_mib, use.used_mib) if mib is not None), default=None)
    idle_for = survey.now - use.idle_since.timestamp() if use.idle_since else None
    if idle_for is None:  # a report that keeps no history still says what the pod is doing now
        idle = use.utilization == 0 and use.first_used_at is None
    else:
        idle = idle_for >= survey.settings.agent.idle_after_seconds
    idle = idle and not survey.ledger.states[pod.node].stale
    return PodUsage(
        namespace=pod.namespace,
        name=pod.name,
        pinned=pod.request.gpus.pinned,
        replicas=charge.replicas,
        size_mib=size,
        charged_mib=charge.mib,
        charged_by=charge.basis,
        used_mib=use.used_mib,
        peak_mib=peak,
        utilization=use.utilization,
        idle=idle,
        idle_seconds=int(idle_for) if idle and idle_for is not None else None,
        over_size=size is not None and (peak or 0) > size,
        suggested_mib=_suggestion(charge, use, size, peak, memory, survey) if peak and memory else None,
    )


def _suggestion(
    charge: Charge, use: PodUse, size: int | None, peak: int, memory: int, survey: Survey
) -> int | None:
    """A pod over its size needs more at once. A smaller size is safe only once the pod has warmed up."""
    rules = survey.settings.placement
    better = min(math.ceil(peak * (1 + rules.peak_margin) / _SIZE_STEP) * _SIZE_STEP, memory)
    if size is not None and peak > size:
        return better
    since = use.first_used_at.timestamp() if use.first_used_at else charge.pod.started
    if since is None or survey.now - since < rules.warm_up_seconds:
        return None
    return better if better <= min(charge.mib // 2, charge.mib - _WORTH_GIVING_BACK) else None


def _node(name: str, survey: Survey, namespace: str | None) -> NodeUsage:
    state, report, age = survey.ledger.states[name], survey.reports.get(name), survey.age_of_readings(name)
    located = {charge.pod.key for card in state.cards for charge in card.charges}
    uncertain = (t for t in survey.ledger.pods(name) if t.key not in located and not t.is_holder)
    return NodeUsage(
        name=name,
        stale=state.stale,
        readings_age_seconds=None if age is None else int(age),
        error=report.error if report else "",
        cards=[_card(seat, survey, namespace, state.stale) for seat in survey.seats(name)],
        unlocated_pods=sorted(key_of(pod) for pod in uncertain if namespace in (None, pod.namespace)),
    )


def _guest(use: PodUse) -> PodUsage:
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


def _card(seat: Seat, survey: Survey, namespace: str | None, stale: bool) -> CardUsage:
    card, device = seat.card, seat.device
    pods = [pod_usage(seat, charge, survey) for charge in card.charges if not charge.pod.is_holder]
    asked = sum(pod.size_mib or pod.charged_mib for pod in pods)
    pods += [] if stale else map(_guest, seat.guests)  # in old readings they are most likely pods that ended
    listed = [pod for pod in pods if namespace in (None, pod.namespace)]
    return CardUsage(
        name=seat.name,
        uuid=card.uuid,
        model=card.model,
        resource=seat.resource,
        sharing=card.sharing,
        healthy=card.healthy,
        problem=device.problem,
        held=bool(card.holder),
        replicas=card.replicas,
        replicas_taken=card.taken,
        memory_mib=card.memory,
        used_mib=device.used_mib,
        asked_mib=asked,
        stray_mib=seat.stray_mib,
        free_mib=None if card.memory is None else card.free,
        utilization=device.utilization,
        pods=sorted(listed, key=lambda pod: (-pod.charged_mib, pod.namespace, pod.name)),
        pods_in_other_namespaces=len(pods) - len(listed),
    )
