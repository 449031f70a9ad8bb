"""From a node's pods and readings to what is free on each of its cards. Pure.

free = usable memory - the sum of its pods' charges - use that belongs to no pod
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.settings import Placement
from extender.host import Host, Offer, inventory
from extender.state import Card, Charge, Hold, NodeState, Pool
from extender.tenant import Ask, Tenant

Informed = Callable[[Tenant], Ask]  # adds the known peaks of a pod's workload to its ask


@dataclass(slots=True)
class Facts:
    """All that is known about one node."""

    host: Host
    report: GpuNodeStatus | None = None
    lapsed: bool = False  # the GpuNode has gone or has no readings, and `report` is the last that had any
    orphaned: bool = False  # the Node has been deleted since `report`, so it may be another machine's
    tenants: dict[str, Tenant] = field(default_factory=dict)  # its GPU pods, bound or being bound, by key
    others: set[str] = field(default_factory=set)  # the UIDs of its other pods, which may yet use a card
    cpu: int = 0  # requested by all of its pods
    memory: int = 0
    ended: set[str] = field(default_factory=set)  # the UIDs of pods that have ended since the report
    adrift: set[str] = field(default_factory=set)  # pods that the plugin may have placed from other counts
    holder_failed: bool = False

    def fresh_until(self, rules: Placement) -> float:
        if self.report is None or self.lapsed or self.report.error or self.report.observed_at is None:
            return -math.inf
        return self.report.observed_at.timestamp() + rules.stale_after_seconds

    def tenant(self, use: PodUse) -> Tenant | None:
        """The live pod behind a line of the report."""
        if (known := self.tenants.get(use.uid)) is not None:
            return known
        # The kubelet names pods without their UID, and a holder has none until it is created.
        for tenant in self.tenants.values():
            if (tenant.is_holder or not use.uid) and (tenant.name, tenant.namespace) == (
                use.name,
                use.namespace,
            ):
                return tenant
        return None


@dataclass(slots=True)
class _Stay:
    """One pod on one device."""

    tenant: Tenant
    replicas: int
    use: PodUse | None  # None until the agent lists it


def account(facts: Facts, informed: Informed, rules: Placement, now: float) -> NodeState:
    stale = now > facts.fresh_until(rules)
    books = _Books(facts, informed, rules, stale)
    offered = inventory(facts.host, facts.report, stale=stale)
    pools = {name: books.pool(name, devices) for name, devices in offered.items()}

    tenants = facts.tenants.values()
    held = {card.holder: card.uuid for pool in pools.values() for card in pool.cards if card.holder}
    holds = (
        Hold(holder.name, _in_order([tenant for tenant in tenants if tenant.awaits == holder.name]))
        for holder in _in_order([t for t in tenants if t.is_holder and not t.leaving and t.name not in held])
    )
    return NodeState(
        host=facts.host,
        pools=pools,
        cpu=facts.host.cpu - facts.cpu,
        memory=facts.host.memory - facts.memory,
        stale=stale,
        holds=tuple(holds),
        unheld=frozenset(tenant.card for tenant in tenants if tenant.card).difference(held.values()),
        holder_failed=facts.holder_failed,
    )


def proven_peaks(facts: Facts, rules: Placement) -> dict[tuple[str, str], int]:
    """By workload and model, the highest peak among this node's warmed-up pods on shared cards.

    A pod with a card to itself proves nothing, because many programs take all the memory that they find.
    """
    peaks: dict[tuple[str, str], int] = {}
    if facts.report is None or not any(tenant.workload for tenant in facts.tenants.values()):
        return peaks
    for device in facts.report.devices:
        for use in device.pods if device.replicas > 1 else ():
            tenant = facts.tenant(use)
            if tenant and tenant.workload and _warmed_up(tenant, use, facts.report, rules):
                key = tenant.workload, device.model
                peaks[key] = max(peaks.get(key, 0), _peak(use))
    return peaks


def demands(ask: Ask, count: int, model: str, memory: int | None, replicas: int) -> list[float]:
    """What each of a pod's `count` replicas would add to such a card. A size counts once on a card."""
    expected = ask.expected(model, memory or 0)
    return [(memory or 0) / replicas] * min(count, replicas) if expected is None else [expected]


@dataclass(slots=True)
class _Books:
    facts: Facts
    informed: Informed
    rules: Placement
    stale: bool

    def pool(self, resource: str, devices: list[Device]) -> Pool:
        offer = self.facts.host.offers[resource]
        counts = {
            tenant.key: claim.count
            for tenant in self.facts.tenants.values()
            for claim in tenant.ask.gpus.claims
            if claim.resource == resource
        }
        stays, unreported = self._locate(devices, counts)

        # The plugin withdraws a whole unhealthy card, but only one replica of a shared one.
        withdrawn = max(sum(device.replicas for device in devices) - offer.allocatable, 0)
        unhealthy = sum(device.replicas for device in devices if not device.healthy)
        out_of_reach = unhealthy if withdrawn >= unhealthy else 0

        # A terminating pod may never take its replicas, so the plugin's rule says nothing certain of it.
        pending = _in_order([self.facts.tenants[key] for key in unreported])
        adrift = [(t, unreported[t.key]) for t in pending if t.leaving or t.key in self.facts.adrift]
        incoming = [(t, unreported[t.key]) for t in pending if not (t.leaving or t.key in self.facts.adrift)]
        return Pool(
            resource=resource,
            cards=tuple(
                self._card(device, offer, here, incoming, adrift, offered=device.healthy or not out_of_reach)
                for device, here in zip(devices, stays, strict=True)
            ),
            vacant=offer.allocatable - sum(counts.values()),
            unreported=pending,
            incoming=sum(count for _, count in incoming),
            adrift=sum(count for _, count in adrift) + withdrawn - out_of_reach,
        )

    def _locate(
        self, devices: list[Device], counts: dict[str, int]
    ) -> tuple[list[list[_Stay]], dict[str, int]]:
        """Who is on each device, and how many replicas of each pod are not known to be on any."""
        listed: dict[str, dict[int, PodUse]] = defaultdict(dict)
        for index, device in enumerate(devices):
            for use in device.pods:
                if (tenant := self.facts.tenant(use)) is not None:
                    listed[tenant.key][index] = use

        stays: list[list[_Stay]] = [[] for _ in devices]
        unreported = {}
        index_of = {device.uuid: index for index, device in enumerate(devices) if device.uuid}
        for key, count in counts.items():
            tenant, uses = self.facts.tenants[key], listed[key]
            where = {index: use.replicas for index, use in uses.items() if use.replicas}
            if not where and len(uses) <= count:  # without the kubelet's word, its processes show where it is
                where = dict.fromkeys(uses, 1)
            if len(devices) == 1 and not tenant.is_holder:  # a holder proves nothing until it is reported
                where = {0: count}
            for index, replicas in where.items():
                stays[index].append(_Stay(tenant, replicas, uses.get(index)))
                if tenant.is_holder:
                    index_of[tenant.name] = index
            if (missing := count - sum(where.values())) > 0:
                unreported[key] = missing

        for key, tenant in self.facts.tenants.items():
            if (pinned_to := index_of.get(tenant.card or tenant.awaits)) is not None:
                stays[pinned_to].append(_Stay(tenant, 0, listed[key].get(pinned_to)))
        return [sorted(here, key=lambda stay: stay.tenant.key) for here in stays], unreported

    def _card(
        self,
        device: Device,
        offer: Offer,
        stays: list[_Stay],
        incoming: list[tuple[Tenant, int]],
        adrift: list[tuple[Tenant, int]],
        *,
        offered: bool,
    ) -> Card:
        memory = device.memory_mib or offer.labels.memory_mib
        replicas = max(device.replicas, 1)
        charges = tuple(self._charge(stay, device.model, memory or 0, replicas) for stay in stays)
        strangers = [use for use in device.pods if self.facts.tenant(use) is None]
        stray = self._stray(device, stays, charges, strangers)

        def would_add(pods: list[tuple[Tenant, int]]) -> tuple[float, ...]:
            each = (demands(self.informed(t), count, device.model, memory, replicas) for t, count in pods)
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
            load=None if device.utilization is None else device.utilization + sum(_unseen_compute(stays)),
            charges=charges,
            stray=stray,
            free=(memory or 0) - sum(charge.mib for charge in charges) - stray,
            holder=next((s.tenant.name for s in stays if s.tenant.is_holder and not s.tenant.leaving), ""),
            taken=sum(stay.replicas for stay in stays),
            leaving=sum(stay.replicas for stay in stays if stay.tenant.leaving),
            strangers=sum(use.replicas for use in strangers if use.uid not in self.facts.ended),
            incoming=would_add(incoming) if incoming else (),
            adrift=would_add(adrift) if adrift else (),
        )

    def _charge(self, stay: _Stay, model: str, memory: int, replicas: int) -> Charge:
        tenant, use, report = stay.tenant, stay.use, self.facts.report
        if tenant.is_holder:
            return Charge(tenant, stay.replicas, 0, "size")
        peak = _peak(use) if use else 0
        if (size := tenant.ask.policy.size_on(memory)) is not None:
            return Charge(tenant, stay.replicas, max(size, peak), "size" if size >= peak else "peak")
        if replicas == 1:
            return Charge(tenant, stay.replicas, memory, "share")
        if use and report and _warmed_up(tenant, use, report, self.rules):
            return Charge(tenant, stay.replicas, peak + math.ceil(peak * self.rules.peak_margin), "peak")
        known = self.informed(tenant).expected(model, memory)
        expected = memory * min(stay.replicas, replicas) // replicas if known is None else known
        if peak > expected:
            return Charge(tenant, stay.replicas, peak, "peak")
        return Charge(tenant, stay.replicas, expected, "share" if known is None else "workload's peak")

    def _stray(
        self, device: Device, stays: list[_Stay], charges: tuple[Charge, ...], strangers: list[PodUse]
    ) -> int:
        """The latest reading, less all that is already paid for or has since been freed."""
        used = sum(use.used_mib or 0 for use in device.pods) if device.used_mib is None else device.used_mib
        explained = 0
        for stay, charge in zip(stays, charges, strict=True):
            if device.unmatched or (stay.use and stay.use.used_mib is None):
                explained += charge.mib  # its part can't be told apart, so only the excess counts
            elif stay.use:
                explained += stay.use.used_mib or 0
        # A fresh report that outlives a pod shows memory that is really still held. An old one doesn't.
        for use in strangers:
            if use.uid in self.facts.ended or (self.stale and use.uid not in self.facts.others):
                explained += use.used_mib or 0
        return max(used - explained - self.rules.stray_allowance_mib, 0)


def _peak(use: PodUse) -> int:
    return max(use.peak_mib or 0, use.used_mib or 0)


def _warmed_up(tenant: Tenant, use: PodUse, report: GpuNodeStatus, rules: Placement) -> bool:
    """Judged at the time of the reading, so that a pod can't warm up while nobody is watching."""
    since = use.first_used_at.timestamp() if use.first_used_at else tenant.started
    if since is None or report.observed_at is None or not _peak(use):
        return False
    if report.error:  # its time moves on, but its figures are the last known
        return False
    return report.observed_at.timestamp() - since >= rules.warm_up_seconds


def _unseen_compute(stays: list[_Stay]) -> Iterator[int]:
    for stay in stays:
        shown = (stay.use.utilization or 0) if stay.use else 0
        yield max((stay.tenant.ask.policy.compute or 0) - shown, 0)


def _in_order(tenants: list[Tenant]) -> tuple[Tenant, ...]:
    """So that equal facts give equal states, in whatever order they were learned."""
    return tuple(sorted(tenants, key=lambda tenant: tenant.key))
