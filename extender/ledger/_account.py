"""Works out what is free on each of a node's cards, from its pods and readings. Pure.

    free = usable memory - the sum of its pods' charges - stray memory

A charge is the MiB counted for one pod on one card: see `_PoolBuilder._charge`. Stray memory is in use by
no pod that we count, such as a host process.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from cluster._device_plugin import DevicePlugin, same_devices
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.request import Delivery
from cluster.settings import Placement
from extender.ledger._facts import NodeFacts
from extender.ledger._guesses import guess_ends
from extender.ledger._host import Offer, inventory, replica_counts_differ
from extender.ledger._pod import PodInfo, PodRequest
from extender.ledger._replica_ids import Held, after_change, as_reported, in_doubt
from extender.ledger._state import Basis, Card, Charge, Free, NodeState, Pool, StartingHolder

RequestWithPeaks = Callable[[PodInfo], PodRequest]  # `Ledger.request_with_peaks`


@dataclass(slots=True)
class _PodOnDevice:
    pod: PodInfo
    held: Held
    use: PodUse | None  # None until the agent lists it


def account(
    facts: NodeFacts, request_with_peaks: RequestWithPeaks, rules: Placement, now: float
) -> NodeState:
    """Return a node's state at the time `now`."""
    stale = now > facts.fresh_until(rules)
    if facts.report_is_of_another_machine(stale=stale):
        facts, stale = replace(facts, report=None), True
    builder = _PoolBuilder(facts, request_with_peaks, rules, stale, now)
    host, offered = facts.host, inventory(facts.host, facts.report, stale=stale)
    if len(offered) < len(host.offers):
        host = replace(host, offers={name: host.offers[name] for name in offered})
    pools = {name: builder.pool(name, devices) for name, devices in offered.items()}

    pods = facts.pods.values()
    held = {card.holder: card.uuid for pool in pools.values() for card in pool.cards if card.holder}
    starting_holders = (
        StartingHolder(holder.name, _in_order([pod for pod in pods if holder.name in pod.awaited_holders]))
        for holder in _in_order([p for p in pods if p.is_holder and not p.leaving and p.name not in held])
    )
    cards = {card.uuid: card for pool in pools.values() for card in pool.cards}
    return NodeState(
        host=host,
        pools=pools,
        free_cpu=facts.host.cpu - facts.requested_cpu,
        free_ram_mib=facts.host.ram_mib - facts.requested_ram_mib,
        stale=stale,
        starting_holders=tuple(starting_holders),
        unheld=_needing_holders(pods, cards).difference(held.values()),
        holder_failed=facts.holder_failed,
        next_guess_ends=builder.next_guess_ends,
        unseen=frozenset(uuid for pod in pods for uuid in pod.cards).difference(cards),
    )


def _needing_holders(pods: Iterable[PodInfo], cards: dict[str, Card]) -> frozenset[str]:
    """Return the UUIDs of the pinned pods' cards, less the shared ones that the agent delivers."""
    all_shared = bool(cards) and all(card.shared for card in cards.values())
    return frozenset(
        uuid
        for pod in pods
        for uuid in pod.cards
        if pod.request.gpus.delivery is Delivery.RUNTIME
        or not (cards[uuid].shared if uuid in cards else all_shared)
    )


def proven_peaks(facts: NodeFacts, rules: Placement) -> dict[tuple[str, str], int]:
    """Return the highest peak MiB of this node's warmed-up pods on shared cards, by workload and model.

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
    request: PodRequest, count: int, model: str, memory: int | None, replicas: int, of_share: float = 1
) -> list[float]:
    """Return the MiB that each of a pod's `count` replicas would add to a card. A size counts only once.

    A pod with no size and no known peak is guessed to use `of_share` of each replica's share.
    """
    expected = request.expected(model, memory or 0)
    return [of_share * (memory or 0) / replicas] * min(count, replicas) if expected is None else [expected]


@dataclass(slots=True)
class _PoolBuilder:
    facts: NodeFacts
    request_with_peaks: RequestWithPeaks
    rules: Placement
    stale: bool
    now: float
    next_guess_ends: float = math.inf

    def pool(self, resource: str, devices: list[Device]) -> Pool:
        offer = self.facts.host.offers[resource]
        counts: dict[str, int] = defaultdict(int)
        renamed = set()  # pods that got these devices under a name that the node no longer offers
        for pod in self.facts.pods.values():
            for wanted in pod.request.gpus.resources:
                if wanted.resource == resource:
                    counts[pod.key] += wanted.count
                elif wanted.resource not in self.facts.host.offers and same_devices(
                    wanted.resource, resource
                ):
                    counts[pod.key] += wanted.count
                    renamed.add(pod.key)
        placed_pods, unreported = self._locate(resource, devices, counts, renamed)
        plugin = DevicePlugin.of(
            offer.labels,
            self.facts.report.plugin if self.facts.report else None,
            refused_several=self.now <= self.facts.refuses_several_until,
        )

        # The plugin withdraws a whole unhealthy card, but only one replica of a shared one.
        withdrawn = max(sum(device.replicas for device in devices) - offer.allocatable, 0)
        unhealthy = sum(device.replicas for device in devices if not device.healthy)
        withdrawn_whole = unhealthy if withdrawn >= unhealthy else 0

        # A terminating pod may never take its replicas, so the plugin's rule says nothing certain of it.
        pending = _in_order([self.facts.pods[key] for key in unreported])
        uncertain: list[tuple[PodInfo, int]] = []
        incoming: list[tuple[PodInfo, int]] = []
        for pod in pending:
            on_any_card = pod.leaving or pod.key in self.facts.uncertain or pod.key in renamed
            (uncertain if on_any_card else incoming).append((pod, unreported[pod.key]))
        return Pool(
            resource=resource,
            cards=tuple(
                self._card(
                    device,
                    offer,
                    plugin,
                    here,
                    incoming,
                    uncertain,
                    offered=device.healthy or not withdrawn_whole,
                )
                for device, here in zip(devices, placed_pods, strict=True)
            ),
            vacant=offer.allocatable - sum(count for key, count in counts.items() if key not in renamed),
            unreported=pending,
            incoming=sum(count for _, count in incoming),
            uncertain=sum(count for _, count in uncertain) + withdrawn - withdrawn_whole,
            plugin=plugin,
        )

    def _locate(
        self, resource: str, devices: list[Device], counts: dict[str, int], renamed: set[str]
    ) -> tuple[list[list[_PodOnDevice]], dict[str, int]]:
        """Return the pods on each device, and for each pod the replicas that are not known to be on any."""
        listed: dict[str, dict[int, PodUse]] = defaultdict(dict)
        for index, device in enumerate(devices):
            for use in device.pods:
                if (pod := self.facts.pod(use)) is not None:
                    listed[pod.key][index] = use

        report = self.facts.report
        changing = report is not None and replica_counts_differ(self.facts.host, report, resource)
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
                held = self._held(replicas, uses.get(index), devices[index], changing=changing)
                if key in renamed:
                    held = held._replace(outdated=replicas, unsure=0)
                placed_pods[index].append(_PodOnDevice(pod, held, uses.get(index)))
                if pod.is_holder:
                    index_of[pod.name] = index
            if (missing := count - sum(where.values())) > 0:
                unreported[key] = missing

        for key, pod in self.facts.pods.items():
            for index in {index_of[name] for name in pod.cards or pod.awaited_holders if name in index_of}:
                placed_pods[index].append(_PodOnDevice(pod, Held(0), listed[key].get(index)))
        return [sorted(here, key=lambda placed: placed.pod.key) for here in placed_pods], unreported

    def _held(self, replicas: int, use: PodUse | None, device: Device, *, changing: bool) -> Held:
        """Return a pod's replicas on a device. `changing` says that Node and agent differ on their number."""
        if use is None or self.facts.report is None:
            return Held(replicas)
        held, agent_knows = as_reported(replicas, use), self.facts.report.plugin is not None
        if agent_knows and not changing:
            return held
        held = after_change(
            held, self.facts.replicas_when_listed.get(use.uid, device.replicas), device.replicas
        )
        if changing and not self.stale:  # either may be the one that is behind
            return in_doubt(held._replace(outdated=0))
        more_than_exist = sum(each.replicas for each in device.pods) > device.replicas
        return in_doubt(held) if more_than_exist else held

    def _card(
        self,
        device: Device,
        offer: Offer,
        plugin: DevicePlugin,
        placed_pods: list[_PodOnDevice],
        incoming: list[tuple[PodInfo, int]],
        uncertain: list[tuple[PodInfo, int]],
        *,
        offered: bool,
    ) -> Card:
        memory = device.memory_mib or offer.labels.memory_mib
        replicas = max(device.replicas, 1)
        # Pods from before sharing was turned off go on sharing the card.
        shares = replicas if replicas > 1 else max(sum(placed.held.outdated for placed in placed_pods), 2)
        charges = tuple(
            self._charge(placed, device.model, memory or 0, replicas, shares) for placed in placed_pods
        )
        unknown_pods = [use for use in device.pods if self.facts.pod(use) is None]

        def loads_of(pods: list[tuple[PodInfo, int]], *, guessing: bool = True) -> tuple[float, ...]:
            each = (
                replica_loads(
                    self.request_with_peaks(pod),
                    count,
                    device.model,
                    memory,
                    replicas,
                    int(guessing or self._guess_holds(pod, None)),
                )
                for pod, count in pods
            )
            return tuple(sorted((mib for loads in each for mib in loads), reverse=True))

        amounts = [charge.mib for charge in charges]
        stray = self._stray(device, placed_pods, amounts, unknown_pods)
        without_guesses = None
        pods = (*(placed.pod for placed in placed_pods), *(pod for pod, _ in (*incoming, *uncertain)))
        in_company = replicas > 1 or any(charge.outdated for charge in charges)
        if in_company and not all(pod.request.policy.sized for pod in pods):
            firm = [self._without_old_guess(charge) for charge in charges]
            without_guesses = Free(
                (memory or 0) - sum(firm) - self._stray(device, placed_pods, firm, unknown_pods),
                loads_of(incoming, guessing=False),
                loads_of(uncertain, guessing=False),
            )

        busy = device.utilization
        return Card(
            uuid=device.uuid,
            model=device.model or offer.labels.model,
            sharing=plugin.sharing(replicas, mig=bool(device.parent) or offer.labels.mig),
            replicas=replicas,
            healthy=device.healthy,
            offered=offered,
            memory=memory,
            measured=device.used_mib is not None and device.memory_mib is not None,
            load=None if busy is None else busy + sum(_unseen_compute(placed_pods)),
            charges=charges,
            stray=stray,
            free=(memory or 0) - sum(amounts) - stray,
            holder=next((s.pod.name for s in placed_pods if s.pod.is_holder and not s.pod.leaving), ""),
            taken=sum(charge.replicas - charge.outdated for charge in charges),
            leaving=sum(charge.replicas - charge.outdated for charge in charges if charge.pod.leaving),
            unknown_pods=sum(use.replicas for use in unknown_pods if use.uid not in self.facts.ended),
            incoming=loads_of(incoming) if incoming else (),
            uncertain=loads_of(uncertain) if uncertain else (),
            unsure=sum(charge.unsure for charge in charges if not charge.pod.leaving),
            without_guesses=without_guesses,
        )

    def _charge(self, placed: _PodOnDevice, model: str, memory: int, replicas: int, shares: int) -> Charge:
        """Return the MiB to count for a pod on a card, with its readings there."""
        pod, held, use, report = placed.pod, placed.held, placed.use, self.facts.report
        peak = _peak(use) if use else 0
        warmed_up = bool(use and report and _warmed_up(pod, use, report, self.rules))
        basis: Basis
        if pod.is_holder:
            mib, basis = 0, "size"
        elif (size := pod.request.policy.size_on(memory)) is not None:
            mib, basis = max(size, peak), "size" if size >= peak else "peak"
        elif held.whole_card or (replicas == 1 and not held.outdated):
            mib, basis = memory, "share"
        elif warmed_up:
            mib, basis = peak + math.ceil(peak * self.rules.peak_margin), "peak"
        else:
            known = self.request_with_peaks(pod).expected(model, memory)
            mib = memory * min(held.replicas or 1, shares) // shares if known is None else known
            basis = "share" if known is None else "workload's peak"
            if peak > mib:
                mib, basis = peak, "peak"
        return Charge(pod, held.replicas, mib, basis, use, warmed_up, held.outdated, held.unsure)

    def _without_old_guess(self, charge: Charge) -> int:
        """Return a charge's MiB, or just the pod's peak if it is a guess that has run out."""
        known = charge.pod.request.policy.sized or charge.basis == "workload's peak"
        if known or self._guess_holds(charge.pod, charge.reading):
            return charge.mib
        return _peak(charge.reading) if charge.reading else 0

    def _guess_holds(self, pod: PodInfo, use: PodUse | None) -> bool:
        if holds := self.now <= (ends := guess_ends(pod, use, self.rules)):
            self.next_guess_ends = min(self.next_guess_ends, ends)
        return holds

    def _stray(
        self,
        device: Device,
        placed_pods: list[_PodOnDevice],
        amounts: list[int],
        unknown_pods: list[PodUse],
    ) -> int:
        """Return the MiB in use beyond the pods' `amounts`, less what ended pods freed and the allowance."""
        used = sum(use.used_mib or 0 for use in device.pods) if device.used_mib is None else device.used_mib
        explained = 0
        for placed, mib in zip(placed_pods, amounts, strict=True):
            if device.unmatched or (placed.use and placed.use.used_mib is None):
                explained += mib  # its part can't be told apart, so only the excess counts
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
    """Return whether a pod has used the card for long enough that its peak can be trusted.

    That is judged at the time of the reading, so that a pod can't warm up while the agent is down.
    """
    since = use.first_used_at.timestamp() if use.first_used_at else pod.started
    if since is None or report.observed_at is None or not _peak(use):
        return False
    if report.error:  # its time moves on, but its figures are the last known
        return False
    return report.observed_at.timestamp() - since >= rules.warm_up_seconds


def _unseen_compute(placed_pods: list[_PodOnDevice]) -> Iterator[int]:
    """Yield, for each pod, the percent of its declared `compute` that its utilization doesn't show yet."""
    for placed in placed_pods:
        shown = (placed.use.utilization or 0) if placed.use else 0
        yield max((placed.pod.request.policy.compute or 0) - shown, 0)


def _in_order(pods: list[PodInfo]) -> tuple[PodInfo, ...]:
    """Sort pods by key, so that equal facts give equal states in whatever order they were learned."""
    return tuple(sorted(pods, key=lambda pod: pod.key))
