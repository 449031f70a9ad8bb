"""What `top --by` shows, which is also its JSON. Pure. Memory is in MiB, and None where it is unknown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from cluster.objects import Model
from cluster.policy import MEMORY
from cluster.quantity import to_mib
from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, Charge
from gpupack.survey.client import Gap
from gpupack.survey.survey import NODES, Survey
from gpupack.top.sizing import is_idle, peak_is_proven, peak_mib, size_for, size_from_history

Grouping = Literal["namespace", "workload"]


class GroupUsage(Model):
    """The GPU pods of one workload, of one namespace, or of all."""

    namespace: str = ""
    workload: str = ""  # Kind/name
    pods: int  # that have a node
    waiting_pods: int
    idle_pods: int
    unmeasured_pods: int  # of `pods`: they have no reading, so they add nothing to used and waste
    reserved_mib: int = Field(alias="reservedMiB")
    used_mib: int | None = Field(alias="usedMiB")
    waste_mib: int | None = Field(alias="wasteMiB")  # reserved and not in use
    reclaimable_mib: int | None = Field(alias="reclaimableMiB")  # by stopping idle pods and resizing the rest
    budget_mib: int | None = Field(default=None, alias="budgetMiB")  # of a namespace that has one
    other_budgets: list[str] = Field(default_factory=list)  # for one scope or model, or for borrowers
    borrowed_mib: int = Field(default=0, alias="borrowedMiB")
    # Of a workload, for one pod on one card. Where its pods differ, the largest.
    size_mib: int | None = Field(default=None, alias="sizeMiB")
    peak_mib: int | None = Field(default=None, alias="peakMiB")
    suggested_mib: int | None = Field(default=None, alias="suggestedMiB")
    resized_mib: int = Field(default=0, exclude=True)  # what that size would free; negative if it is larger


class GroupedUsage(Model):
    by: Grouping
    namespace: str | None  # None for all
    groups: list[GroupUsage]  # the most reserved first
    total: GroupUsage
    unchecked: list[Gap]


@dataclass(frozen=True, slots=True)
class _BoundPod:
    info: PodInfo
    reserved_mib: int
    used_mib: int | None
    idle: bool
    cards: Sequence[tuple[Card, Charge]]


def grouped_usage(survey: Survey, by: Grouping, namespace: str | None) -> GroupedUsage:
    """Return the usage of one namespace or, with None, of all that the user may read."""
    namespace = survey.only_namespace or namespace
    every = by_workload(survey) if by == "workload" else by_namespace(by_workload(survey), survey)
    groups = [each for each in every if namespace in (None, each.namespace)]
    return GroupedUsage(
        by=by, namespace=namespace, groups=groups, total=total(groups), unchecked=survey.gaps.all()
    )


def by_workload(survey: Survey) -> list[GroupUsage]:
    """Return the usage of each workload that has a bound or waiting GPU pod, or a history."""
    bound = {pod.info.uid: pod for node in survey.ledger.states for pod in _bound_pods(node, survey)}
    members: dict[tuple[str, str], tuple[list[_BoundPod], list[PodInfo]]] = defaultdict(lambda: ([], []))
    members |= {key: ([], []) for key in survey.peaks}
    for pod in survey.gpu_pods:
        if pod.waiting:
            members[pod.metadata.namespace, pod.workload][1].append(PodInfo.of(pod, survey.settings))
        elif pod.metadata.uid in bound:
            members[pod.metadata.namespace, pod.workload][0].append(bound[pod.metadata.uid])
    return _largest_first(_workload(*key, *pods, survey) for key, pods in members.items())


def by_namespace(workloads: Iterable[GroupUsage], survey: Survey) -> list[GroupUsage]:
    """Return the usage of each namespace that has one of these workloads, or a budget."""
    budgets = survey.ledger.budgets.by_namespace
    members: dict[str, list[GroupUsage]] = {
        namespace: [] for namespace, own in budgets.items() if any(each.is_memory for each in own)
    }
    for workload in workloads:
        members.setdefault(workload.namespace, []).append(workload)
    # Without the nodes we know only declared sizes. The extender's figure also has whole cards and peaks.
    reported = _reserved_by_quota_status(survey) if NODES in survey.gaps else {}
    groups = {namespace: total(parts) for namespace, parts in members.items()}
    for namespace, group in groups.items():
        group.namespace, group.budget_mib = namespace, survey.budgets.get(namespace)
        group.other_budgets = [
            f"{each.quota}: {each.key} {each.format(each.hard)}"
            for each in budgets.get(namespace, ())
            if each.is_memory and not each.is_general
        ]
        group.reserved_mib = max(group.reserved_mib, reported.get(namespace, 0))
    return _largest_first(groups.values())


def total(groups: Sequence[GroupUsage]) -> GroupUsage:
    measured = [group for group in groups if group.pods]
    return GroupUsage(
        pods=sum(group.pods for group in groups),
        waiting_pods=sum(group.waiting_pods for group in groups),
        idle_pods=sum(group.idle_pods for group in groups),
        unmeasured_pods=sum(group.unmeasured_pods for group in groups),
        reserved_mib=sum(group.reserved_mib for group in groups),
        borrowed_mib=sum(group.borrowed_mib for group in groups),
        used_mib=_sum_of_known([group.used_mib for group in measured]),
        waste_mib=_sum_of_known([group.waste_mib for group in measured]),
        reclaimable_mib=_sum_of_known([group.reclaimable_mib for group in measured]),
    )


def _reserved_by_quota_status(survey: Survey) -> dict[str, int]:
    """Return the MiB that each namespace reserves, as the extender has written it in its ResourceQuotas."""
    reserved: dict[str, int] = defaultdict(int)
    for quota in survey.quotas:
        namespace, used = quota.metadata.namespace, quota.status.used
        totals = (to_mib(used.get(f"{kind}.{MEMORY}", "0")) for kind in ("limits", "requests"))
        reserved[namespace] = max(reserved[namespace], *totals)
    return reserved


def _bound_pods(node: str, survey: Survey) -> Iterator[_BoundPod]:
    cards: dict[str, list[tuple[Card, Charge]]] = defaultdict(list)
    for card in survey.ledger.states[node].cards:
        for charge in card.charges:
            cards[charge.pod.key].append((card, charge))
    for pod, usage in survey.ledger.usage_on(node):
        charges = [charge for _, charge in cards[pod.key]]
        measured = any(charge.used_mib is not None for charge in charges)
        idle = bool(charges) and all(is_idle(charge, survey) for charge in charges)
        yield _BoundPod(pod, usage.reserved_mib, usage.used_mib if measured else None, idle, cards[pod.key])


def _workload(
    namespace: str, name: str, pods: list[_BoundPod], waiting: list[PodInfo], survey: Survey
) -> GroupUsage:
    cards = [each for pod in pods for each in pod.cards]
    sizes = [charge.pod.request.policy.size_on(card.memory or 0) for card, charge in cards]
    sizes += [info.request.policy.memory for info in (*waiting, *(pod.info for pod in pods))]
    size = max(filter(None, sizes), default=None)
    peak = max(filter(None, (peak_mib(charge) for _, charge in cards)), default=None)
    suggested = None
    if peak and (peak > (size or peak) or any(peak_is_proven(charge, survey) for _, charge in cards)):
        filled = any(pod.info.traits.fills_size for pod in pods)
        suggested = size_for(peak, max(card.memory or peak for card, _ in cards), survey, filled=filled)
    if stored := survey.peaks.get((namespace, name)):
        peak = max(peak or 0, *(each.mib for each in stored))
        suggested = size_from_history(stored, (charge for _, charge in cards), survey)
    return GroupUsage(
        namespace=namespace,
        workload=name,
        pods=len(pods),
        waiting_pods=len(waiting),
        idle_pods=sum(pod.idle for pod in pods),
        unmeasured_pods=sum(pod.used_mib is None for pod in pods),
        reserved_mib=sum(pod.reserved_mib for pod in pods),
        borrowed_mib=sum(pod.reserved_mib for pod in pods if pod.info.request.borrows),
        used_mib=_sum_of_known([pod.used_mib for pod in pods]),
        waste_mib=_sum_of_known([None if p.used_mib is None else p.reserved_mib - p.used_mib for p in pods]),
        reclaimable_mib=_sum_of_known([_reclaimable(pod, suggested, survey) for pod in pods]),
        size_mib=size,
        peak_mib=peak,
        suggested_mib=suggested,
        resized_mib=sum(_freed(pod, suggested, survey) or 0 for pod in pods),
    )


def _reclaimable(pod: _BoundPod, suggested_mib: int | None, survey: Survey) -> int | None:
    """Return the MiB that would come free if a pod were stopped, if it is idle, or else given this size."""
    if pod.used_mib is None:
        return None
    if pod.idle:
        return pod.reserved_mib
    return (freed := _freed(pod, suggested_mib, survey)) and max(freed, 0)


def _freed(pod: _BoundPod, size_mib: int | None, survey: Survey) -> int | None:
    """Return the MiB that a size would free of a pod's, or None if that depends on a size that is unknown."""
    if not all(card.shared or _could_share(pod.info, card, survey) for card, _ in pod.cards):
        return 0
    return pod.reserved_mib - size_mib * (len(pod.cards) or pod.info.request.gpus.count) if size_mib else None


def _could_share(pod: PodInfo, card: Card, survey: Survey) -> bool:
    """Return whether a size would give a pod less than the whole of an unshared card, by having it pinned."""
    gpus, can_pin = pod.request.gpus, survey.settings.pinning != "none" and card.sharing != "mig"
    return gpus.pinned or (can_pin and gpus.count == 1 and not pod.request.policy.sized)


def _sum_of_known(figures: Sequence[int | None]) -> int | None:
    """Return the sum of the figures that are known, or None if there are some and none is known."""
    known = [figure for figure in figures if figure is not None]
    return None if figures and not known else sum(known)


def _largest_first(groups: Iterable[GroupUsage]) -> list[GroupUsage]:
    return sorted(groups, key=lambda group: (-group.reserved_mib, group.namespace, group.workload))
