"""From a node's pods and readings to what is free on each of its cards. Pure.

free = usable memory - the sum of its pods' charges - use that belongs to no pod
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.settings import Placement
from extender.ledger._host import Host, Offer, inventory
from extender.ledger._pod import PodInfo, PodRequest
from extender.ledger._state import Card, Charge, NodeState, Pool, StartingHolder

RequestWithPeaks = Callable[[PodInfo], PodRequest]  # adds the known peaks of a pod's workload to its ask


@dataclass(slots=True)
class NodeFacts:
    """All that is known about one node."""

    host: Host
    report: GpuNodeStatus | None = None
    lapsed: bool = False  # the GpuNode has gone or has no readings, and `report` is the last that had any
    orphaned: bool = False  # the Node has been deleted since `report`, so it may be another machine's
    pods: dict[str, PodInfo] = field(default_factory=dict)  # its GPU pods, bound or being bound, by key
    others: set[str] = field(default_factory=set)  # the UIDs of its other pods, which may yet use a card
    requested_cpu: int = 0  # millicores, by all of its pods
    requested_ram_mib: int = 0
    ended: set[str] = field(default_factory=set)  # the UIDs of pods that have ended since the report
    uncertain: set[str] = field(default_factory=set)  # pods that the plugin may have placed from other counts
    holder_failed: bool = False

    def fresh_until(self, rules: Placement) -> float:
        if self.report is None or self.lapsed or self.report.error or self.report.observed_at is None:
            return -math.inf
        return self.report.observed_at.timestamp() + rules.stale_after_seconds

    def pod(self, use: PodUse) -> PodInfo | None:
        """The live pod behind a line of the report."""
        if (known := self.pods.get(use.uid)) is not None:
            return known
        # The kubelet names pods without their UID, and a holder has none until it is created.
        for pod in self.pods.values():
            if (pod.is_holder or not use.uid) and (pod.name, pod.namespace) == (
                use.name,
                use.namespace,
            ):
                return pod
        return None


@dataclass(slots=True)
class _PodOnDevice:
    """One pod on one device."""

    pod: PodInfo
    replicas: int
    use: PodUse | None  # None until the agent lists it


def account(
    facts: NodeFacts, request_with_peaks: RequestWithPeaks, rules: Placement, now: float
) -> NodeState:
    stale = now > facts.fresh_until(rules)
    books = _PoolBuilder(facts, request_with_peaks, rules, stale)
    offered = inventory(facts.host, facts.report, stale=stale)
    pools = {name: books.pool(name, devices) for name, devices in offered.items()}

    pods = facts.pods.values()
    held = {card.holder: card.uuid for pool in pools.values() for card in pool.cards if card.holder}
    starting_holders = (
        StartingHolder(holder.name, _in_order([pod for pod in pods if pod.awaited_holder == holder.name]))
        for holder in _in_order([t for t in pods if t.is_holder and not t.leaving and t.name not in held])
    )
    return NodeState(
        host=facts.host,
        pools=pools,
        free_cpu=facts.host.cpu - facts.requested_cpu,
        free_ram_mib=facts.host.ram_mib - facts.requested_ram_mib,
        stale=stale,
        starting_holders=tuple(starting_holders),
        unheld=frozenset(pod.card for pod in pods if pod.card).difference(held.values()),
        holder_failed=facts.holder_failed,
    )


def proven_peaks(facts: NodeFacts, rules: Placement) -> dict[tuple[str, str], int]:
    """By workload and model, the highest peak among this node's warmed-up pods on shared cards.

    A pod with a card to itself proves nothing, because many programs take all the memory that they find.
    """
    peaks: dict[tuple[str, str], int] = {}
    if facts.report is None or not any(pod.workload for pod in facts.pods.values()):
        return peaks
    for device in facts.report.devices:
        for use in device.pods if device.replicas > 1 else ():
            pod = facts.pod(use)
            if pod and pod.workload and _warmed_up(pod, use, facts.report, rules):
                key = pod.workload, device.model
                peaks[key] = max(peaks.get(key, 0), _peak(use))
    return peaks


def replica_loads(
    request: PodRequest, count: int, model: str, memory: int | None, replicas: int
) -> list[float]:
    """What each of a pod's `count` replicas would add to such a card. A size counts once on a card."""
    expected = request.expected(model, memory or 0)
    return [(memory or 0) / replicas] * min(count, replicas) if expected is None else [expected]


@dataclass(slots=True)
class _PoolBuilder:
    facts: NodeFacts
    request_with_peaks: RequestWithPeaks
    rules: Placement
    stale: bool

    def pool(self, resource: str, devices: list[Device]) -> Pool:
        offer = self.facts.host.offers[resource]
        counts = {
            pod.key: wanted.count
            for pod in self.facts.pods.values()
            for wanted in pod.request.gpus.resources
            if wanted.resource == resource
        }
        placed_pods, unreported = self._locate(devices, counts)

        # The plugin withdraws a whole unhealthy card, but only one replica of a shared one.
        withdrawn = max(sum(device.replicas for device in devices) - offer.allocatable, 0)
        unhealthy = sum(device.replicas for device in devices if not device.healthy)
        out_of_reach = unhealthy if withdrawn >= unhealthy else 0

        # A terminating pod may never take its replicas, so the plugin's rule says nothing certain of it.
        pending = _in_order([self.facts.pods[key] for key in unreported])
        uncertain = [(t, unreported[t.key]) for t in pending if t.leaving or t.key in self.facts.uncertain]
        incoming = [
            (t, unreported[t.key]) for t in pending if not (t.leaving or t.key in self.facts.uncertain)
        ]
        return Pool(
            resource=resource,
            cards=tuple(
                self._card(
                    device, offer, here, incoming, uncertain, offered=device.healthy or not out_of_reach
                )
                for device, here in zip(devices, placed_pods, strict=True)
            ),
            vacant=offer.allocatable - sum(counts.values()),
            unreported=pending,
            incoming=sum(count for _, count in incoming),
            uncertain=sum(count for _, count in uncertain) + withdrawn - out_of_reach,
        )

    def _locate(
        self, devices: list[Device], counts: dict[str, int]
    ) -> tuple[list[list[_PodOnDevice]], dict[str, int]]:
        """Who is on each device, and how many replicas of each pod are not known to be on any."""
        listed: dict[str, dict[int, PodUse]] = defaultdict(dict)
        for index, device in enumerate(devices):
            for use in device.pods:
                if (pod := self.facts.pod(use)) is not None:
                    listed[pod.key][index] = use

        placed_pods: list[list[_PodOnDevice]] = [[] for _ in devices]
        unreported = {}
        index_of = {device.uuid: index for index, device in enumerate(devices) if device.uuid}
        for key, count in counts.items():
            pod, uses = self.facts.pods[key], listed[key]
            where = {index: use.replicas for index, use in uses.items() if use.replicas}
            if not where and len(uses) <= count:  # without the kubelet's word, its processes show where it is
                where = dict.fromkeys(uses, 1)
            if len(devices) == 1 and not pod.is_holder:  # a holder proves nothing until it is reported
                where = {0: count}
            for index, replicas in where.items():
                placed_pods[index].append(_PodOnDevice(pod, replicas, uses.get(index)))
                if pod.is_holder:
                    index_of[pod.name] = index
            if (missing := count - sum(where.values())) > 0:
                unreported[key] = missing

        for key, pod in self.facts.pods.items():
            if (pinned_to := index_of.get(pod.card or pod.awaited_holder)) is not None:
                placed_pods[pinned_to].append(_PodOnDevice(pod, 0, listed[key].get(pinned_to)))
        return [sorted(here, key=lambda placed: placed.pod.key) for here in placed_pods], unreported

    def _card(
        self,
        device: Device,
        offer: Offer,
        placed_pods: list[_PodOnDevice],
        incoming: list[tuple[PodInfo, int]],
        uncertain: list[tuple[PodInfo, int]],
        *,
        offered: bool,
    ) -> Card:
        memory = device.memory_mib or offer.labels.memory_mib
        replicas = max(device.replicas, 1)
        charges = tuple(self._charge(placed, device.model, memory or 0, replicas) for placed in placed_pods)
        unknown_pods = [use for use in device.pods if self.facts.pod(use) is None]
        stray = self._stray(device, placed_pods, charges, unknown_pods)

        def would_add(pods: list[tuple[PodInfo, int]]) -> tuple[float, ...]:
            each = (
                replica_loads(self.request_with_peaks(t), count, device.model, memory, replicas)
                for t, count in pods
            )
            return tuple(sorted((mib for loads in each for mib in loads), reverse=True))

        return Card(
            uuid=device.uuid,
            model=device.model or offer.labels.model,
            sharing="mig" if device.parent else offer.labels.sharing(replicas),
            replicas=replicas,
            healthy=device.healthy,
            offered=offered,
            memory=memory,
            measured=device.used_mib is not None and device.memory_mib is not None,
            load=None
            if device.utilization is None
            else device.utilization + sum(_unseen_compute(placed_pods)),
            charges=charges,
            stray=stray,
            free=(memory or 0) - sum(charge.mib for charge in charges) - stray,
            holder=next((s.pod.name for s in placed_pods if s.pod.is_holder and not s.pod.leaving), ""),
            taken=sum(placed.replicas for placed in placed_pods),
            leaving=sum(placed.replicas for placed in placed_pods if placed.pod.leaving),
            unknown_pods=sum(use.replicas for use in unknown_pods if use.uid not in self.facts.ended),
            incoming=would_add(incoming) if incoming else (),
            uncertain=would_add(uncertain) if uncertain else (),
        )

    def _charge(self, placed: _PodOnDevice, model: str, memory: int, replicas: int) -> Charge:
        pod, use, report = placed.pod, placed.use, self.facts.report
        if pod.is_holder:
            return Charge(pod, placed.replicas, 0, "size")
        peak = _peak(use) if use else 0
        if (size := pod.request.policy.size_on(memory)) is not None:
            return Charge(pod, placed.replicas, max(size, peak), "size" if size >= peak else "peak")
        if replicas == 1:
            return Charge(pod, placed.replicas, memory, "share")
        if use and report and _warmed_up(pod, use, report, self.rules):
            return Charge(pod, placed.replicas, peak + math.ceil(peak * self.rules.peak_margin), "peak")
        known = self.request_with_peaks(pod).expected(model, memory)
        expected = memory * min(placed.replicas, replicas) // replicas if known is None else known
        if peak > expected:
            return Charge(pod, placed.replicas, peak, "peak")
        return Charge(pod, placed.replicas, expected, "share" if known is None else "workload's peak")

    def _stray(
        self,
        device: Device,
        placed_pods: list[_PodOnDevice],
        charges: tuple[Charge, ...],
        unknown_pods: list[PodUse],
    ) -> int:
        """The latest reading, less all that is already paid for or has since been freed."""
        used = sum(use.used_mib or 0 for use in device.pods) if device.used_mib is None else device.used_mib
        explained = 0
        for placed, charge in zip(placed_pods, charges, strict=True):
            if device.unmatched or (placed.use and placed.use.used_mib is None):
                explained += charge.mib  # its part can't be told apart, so only the excess counts
            elif placed.use:
                explained += placed.use.used_mib or 0
        # A fresh report that outlives a pod shows memory that is really still held. An old one doesn't.
        for use in unknown_pods:
            if use.uid in self.facts.ended or (self.stale and use.uid not in self.facts.others):
                explained += use.used_mib or 0
        return max(used - explained - self.rules.stray_allowance_mib, 0)


def _peak(use: PodUse) -> int:
    return max(use.peak_mib or 0, use.used_mib or 0)


def _warmed_up(pod: PodInfo, use: PodUse, report: GpuNodeStatus, rules: Placement) -> bool:
    """Judged at the time of the reading, so that a pod can't warm up while nobody is watching."""
    since = use.first_used_at.timestamp() if use.first_used_at else pod.started
    if since is None or report.observed_at is None or not _peak(use):
        return False
    if report.error:  # its time moves on, but its figures are the last known
        return False
    return report.observed_at.timestamp() - since >= rules.warm_up_seconds


def _unseen_compute(placed_pods: list[_PodOnDevice]) -> Iterator[int]:
    for placed in placed_pods:
        shown = (placed.use.utilization or 0) if placed.use else 0
        yield max((placed.pod.request.policy.compute or 0) - shown, 0)


def _in_order(pods: list[PodInfo]) -> tuple[PodInfo, ...]:
    """So that equal facts give equal states, in whatever order they were learned."""
    return tuple(sorted(pods, key=lambda pod: pod.key))
