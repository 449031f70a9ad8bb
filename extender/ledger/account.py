"""Works out what is free on each of a node's cards, from its pods and readings. Pure.

    free = usable memory - the sum of its pods' charges - stray memory

Borrowers' charges count only as far as they exceed what is lent: see `lending.py`.

A charge is the MiB counted for one pod on one card: see `_PoolBuilder._charge`. Stray memory is in use by
no pod that we count, such as a host process.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from cluster.device_plugin import DevicePlugin
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.settings import Placement, Settings
from extender.ledger.facts import NodeFacts
from extender.ledger.guesses import guess_ends
from extender.ledger.host import NodeResource, inventory
from extender.ledger.lending import lends, lent_mib
from extender.ledger.locate import PodOnDevice, locate
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.state import Basis, Card, Charge, Free, NodeState, Pool, StartingHolder

RequestOf = Callable[[PodInfo], PodRequest]  # `Ledger.request_of`

_NO_CARDS = frozenset[str]()
# Seconds for which a pod that isn't ready holds up one that starts alone, unless it names a time.
_START_SECONDS = 120


class _Unreported(NamedTuple):
    """The pods of a pool whose cards are not known, each with its number of replicas."""

    incoming: list[tuple[PodInfo, int]]  # they follow the plugin's rule from today's counts
    uncertain: list[tuple[PodInfo, int]]  # they could be on any card
    older: list[tuple[PodInfo, int]]  # of the uncertain, those from before the plugin was reconfigured


def account(facts: NodeFacts, request_of: RequestOf, settings: Settings, now: float) -> NodeState:
    """Return a node's state at the time `now`."""
    rules = settings.placement
    stale = now > facts.fresh_until(rules)
    if facts.report_is_of_another_machine(stale=stale):
        facts, stale = replace(facts, report=None), True
    if facts.report and facts.report.through_dra and not facts.host.offers:
        facts = replace(facts, host=facts.host.with_dra_cards(facts.report))
    lends_if_used_by = -math.inf if stale else _reading_time(facts.report) - settings.lending.after_seconds
    builder = _PoolBuilder(
        facts, request_of, rules, stale, now, _warm_if_used_by(facts.report, rules), lends_if_used_by
    )
    host, offered = facts.host, inventory(facts.host, facts.report, stale=stale)
    if len(offered) < len(host.offers):
        host = replace(host, offers={name: host.offers[name] for name in offered})
    if host.pins and facts.report and facts.report.offering is False:
        host = replace(host, pins=False)
    pools = {name: builder.pool(name, devices) for name, devices in offered.items()}

    pods = facts.pods.values()
    starting_holders: tuple[StartingHolder, ...] = ()
    unheld = unseen = _NO_CARDS
    if any(pod.cards or pod.is_holder for pod in pods):
        cards = {card.uuid: card for pool in pools.values() for card in pool.cards}
        held = {card.holder: card.uuid for pool in pools.values() for card in pool.cards if card.holder}
        starting_holders = tuple(
            StartingHolder(holder.name, _in_order([p for p in pods if holder.name in p.awaited_holders]))
            for holder in _in_order([p for p in pods if p.is_holder and not p.leaving and p.name not in held])
        )
        unseen = frozenset(uuid for pod in pods for uuid in pod.cards).difference(cards)
        # A card that fresh readings lack has been replaced, and the plugin can't give it away.
        replaced = unseen if cards and not stale and all(cards) else _NO_CARDS
        unheld = _needing_holders(pods, cards).difference(held.values(), replaced)
    return NodeState(
        host=host,
        pools=pools,
        free_cpu=facts.host.cpu - facts.requested_cpu,
        free_ram_mib=facts.host.ram_mib - facts.requested_ram_mib,
        free_pod_slots=facts.host.pod_slots - len(facts.pods) - len(facts.others),
        stale=stale,
        starting_holders=starting_holders,
        unheld=unheld,
        holder_failed=facts.holder_failed,
        changes_at=builder.changes_at,
        unseen=unseen,
        has_limiter=bool(facts.report and facts.report.has_limiter),
    )


def _needing_holders(pods: Iterable[PodInfo], cards: dict[str, Card]) -> frozenset[str]:
    """Return the UUIDs of the pinned pods' cards, less the shared ones."""
    all_shared = bool(cards) and all(card.shared for card in cards.values())
    return frozenset(
        uuid
        for pod in pods
        for uuid in pod.cards
        if not (cards[uuid].shared if uuid in cards else all_shared)
    )


def proven_peaks(facts: NodeFacts, rules: Placement) -> dict[tuple[str, str], int]:
    """Return the highest peak MiB of this node's warmed-up pods on shared cards, by workload and model.

    A pod with a card to itself proves nothing, because many programs take all the memory that they find.
    """
    peaks: dict[tuple[str, str], int] = {}
    if facts.report is None or not any(pod.alike for pod in facts.pods.values()):
        return peaks
    used_by = _warm_if_used_by(facts.report, rules)
    for device in facts.report.devices:
        for use in device.pods if device.replicas > 1 else ():
            pod = facts.pod(use)
            if pod and pod.alike and not use.whole_card and _peak(use) and _first_use(pod, use) <= used_by:
                key = pod.alike, device.model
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
    request_of: RequestOf
    rules: Placement
    stale: bool
    now: float
    warm_if_used_by: float
    lends_if_used_by: float
    changes_at: float = math.inf

    def pool(self, resource: str, devices: list[Device]) -> Pool:
        offer = self.facts.host.offers[resource]
        located = locate(self.facts, resource, devices, stale=self.stale)
        plugin = DevicePlugin.of(
            offer.labels,
            self.facts.report.plugin if self.facts.report else None,
            refused_several=self.now <= self.facts.refuses_several_until,
        )

        # The plugin withdraws a whole unhealthy card, but only one replica of a shared one.
        withdrawn = max(sum(device.replicas for device in devices) - offer.allocatable, 0)
        unhealthy = sum(device.replicas for device in devices if not device.healthy) if withdrawn else 0
        withdrawn_whole = unhealthy if withdrawn >= unhealthy else 0

        # A terminating pod may never take its replicas, so the plugin's rule says nothing certain of it.
        unreported, incoming, uncertain = _Unreported([], [], []), 0, withdrawn - withdrawn_whole
        for key, count in located.unreported.items():
            pod = self.facts.pods[key]
            if older := key in located.renamed or key in self.facts.before_reconfiguration:
                unreported.older.append((pod, count))
            if older or pod.leaving or key in self.facts.uncertain:
                unreported.uncertain.append((pod, count))
                uncertain += count
            else:
                unreported.incoming.append((pod, count))
                incoming += count
        cards = [
            self._card(
                device, offer, plugin, here, unknown, unreported, device.healthy or not withdrawn_whole
            )
            for device, here, unknown in zip(devices, located.on_device, located.unknown, strict=True)
        ]
        return Pool(
            resource=resource,
            cards=tuple(cards),
            vacant=offer.allocatable - located.requested - sum(card.claimed for card in cards),
            unreported=tuple(map(self.facts.pods.__getitem__, located.unreported)),
            incoming=incoming,
            uncertain=uncertain,
            plugin=plugin,
        )

    def _card(
        self,
        device: Device,
        offer: NodeResource,
        plugin: DevicePlugin,
        placed_pods: list[PodOnDevice],
        unknown_pods: list[PodUse],
        unreported: _Unreported,
        offered: bool,
    ) -> Card:
        memory = device.memory_mib or offer.labels.usable_mib
        replicas, (incoming, uncertain, older) = max(device.replicas, 1), unreported
        # Pods from before sharing was turned off go on sharing the card.
        shares = replicas if replicas > 1 else max(sum(placed.held.outdated for placed in placed_pods), 2)

        # One loop does all the sums, because this runs for every card at every reading.
        charges, amounts, holder = [], [], ""
        taken = leaving = unsure = outdated = unsized = unseen_compute = 0
        for placed in placed_pods:
            pod, held, use = placed
            charges.append(charge := self._charge(placed, device.model, memory or 0, replicas, shares))
            amounts.append(charge.mib)
            taken += held.replicas - held.outdated
            outdated += held.outdated
            unsized += not pod.request.policy.sized
            if pod.leaving:
                leaving += held.replicas - held.outdated
            else:
                unsure += held.unsure
                holder = holder or (pod.name if pod.is_holder else "")
            if compute := pod.request.policy.compute:
                unseen_compute += max(compute - ((use and use.utilization) or 0), 0)
        for pod, _ in (*incoming, *uncertain):
            unsized += not pod.request.policy.sized

        stray = self._stray(device, placed_pods, amounts, unknown_pods)
        on_card = device.model, memory, replicas
        without_guesses = None
        if unsized and (replicas > 1 or outdated):
            firm = [self._without_old_guess(charge, memory or 0, replicas) for charge in charges]
            without_guesses = Free(
                (memory or 0) - sum(firm) - self._stray(device, placed_pods, firm, unknown_pods),
                self._loads(incoming, *on_card, old_guesses=False) if incoming else (),
                self._loads(uncertain, *on_card, old_guesses=False) if uncertain else (),
            )

        lent = lent_mib(charges, memory or 0)
        in_lent = min(lent, sum(charge.mib for charge in charges if charge.borrows)) if lent else 0
        if without_guesses:
            without_guesses = without_guesses._replace(mib=without_guesses.mib + in_lent)
        cordoned = self.facts.host.cordoned_cards
        busy, ended = device.utilization, self.facts.ended
        strangers = sum(use.replicas for use in unknown_pods if use.uid not in ended) if unknown_pods else 0
        claimed = bool(strangers) and self.facts.host.dra
        return Card(
            uuid=device.uuid,
            model=device.model or offer.labels.model,
            sharing=plugin.sharing(replicas, mig=bool(device.parent) or offer.labels.mig),
            replicas=replicas,
            healthy=device.healthy,
            offered=offered,
            memory=memory,
            measured=device.used_mib is not None and device.memory_mib is not None,
            load=None if busy is None else busy + unseen_compute,
            charges=tuple(charges),
            stray=stray,
            free=(memory or 0) - sum(amounts) - stray + in_lent,
            holder=holder,
            taken=taken + claimed,
            leaving=leaving,
            unknown_pods=strangers,
            incoming=self._loads(incoming, *on_card) if incoming else (),
            uncertain=self._loads(uncertain, *on_card) if uncertain else (),
            unsure=unsure,
            without_guesses=without_guesses,
            maybe_older=int(sum(self._loads(older, *on_card))) if older else 0,
            cordoned=device.uuid in cordoned or device.parent in cordoned,
            lent=lent,
            starting=tuple([pod for pod, _, _ in placed_pods if not pod.ready and self._is_starting(pod)]),
            device=device,
            exclusive=bool(device.exclusive),
            claimed=claimed,
        )

    def _loads(
        self,
        pods: list[tuple[PodInfo, int]],
        model: str,
        memory: int | None,
        replicas: int,
        *,
        old_guesses: bool = True,
    ) -> tuple[float, ...]:
        """Return the MiB that each replica of these unreported pods would add to a card, largest first."""
        loads: list[float] = []
        for pod, count in pods:
            of_share = int(old_guesses or self._guess_holds(pod, None))
            loads += replica_loads(self.request_of(pod), count, model, memory, replicas, of_share)
        return tuple(sorted(loads, reverse=True))

    def _charge(self, placed: PodOnDevice, model: str, memory: int, replicas: int, shares: int) -> Charge:
        """Return the MiB to count for a pod on a card, with its readings there."""
        pod, held, use = placed
        peak = _peak(use) if use else 0
        warmed_up = bool(use and peak and _first_use(pod, use) <= self.warm_if_used_by)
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
            known = self.request_of(pod).expected(model, memory)
            own_shares = min(held.replicas or pod.request.gpus.containers, shares)
            mib = memory * own_shares // shares if known is None else known
            basis = "share" if known is None else "workload's peak"
            if peak > mib:
                mib, basis = peak, "peak"
        lending = lends(pod, use, self.lends_if_used_by)
        return Charge(pod, held.replicas, mib, basis, use, warmed_up, held.outdated, held.unsure, lending)

    def _is_starting(self, pod: PodInfo) -> bool:
        """Return whether a pod that isn't ready still has time to become so."""
        if pod.is_holder or pod.leaving:
            return False
        if not pod.admitted:
            return True
        ends = (pod.started or 0) + (pod.request.policy.start_alone or _START_SECONDS)
        if starting := self.now <= ends:
            self.changes_at = min(self.changes_at, ends)
        return starting

    def _without_old_guess(self, charge: Charge, memory: int, replicas: int) -> int:
        """Return a charge's MiB, or just the pod's peak if it is a guess that has run out."""
        if charge.pod.request.policy.sized or charge.basis == "workload's peak":
            return charge.mib
        peak = _peak(charge.reading) if charge.reading else 0
        if not self._guess_holds(charge.pod, charge.reading):
            return peak
        if charge.outdated and charge.mib == memory:
            # It had the card to itself. Sharing was turned on to let other pods in, so it keeps one share.
            return max(peak, memory // replicas)
        return charge.mib

    def _guess_holds(self, pod: PodInfo, use: PodUse | None) -> bool:
        if holds := self.now <= (ends := guess_ends(pod, use, self.rules)):
            self.changes_at = min(self.changes_at, ends)
        return holds

    def _stray(
        self,
        device: Device,
        placed_pods: list[PodOnDevice],
        amounts: list[int],
        unknown_pods: list[PodUse],
    ) -> int:
        """Return the MiB in use beyond the pods' `amounts`, less what ended pods freed and the allowance."""
        used = sum(use.used_mib or 0 for use in device.pods) if device.used_mib is None else device.used_mib
        explained = 0
        for (_, _, entry), mib in zip(placed_pods, amounts, strict=True):
            if device.unmatched or (entry and entry.used_mib is None):
                explained += mib  # its part can't be told apart, so only the excess counts
            elif entry:
                explained += entry.used_mib or 0
        # A fresh report that outlives a pod shows memory that is really still held. An old one doesn't.
        for use in unknown_pods:
            if use.uid in self.facts.ended or (self.stale and use.uid not in self.facts.others):
                explained += use.used_mib or 0
        return max(used - explained - self.rules.stray_allowance_mib, 0)


def _peak(use: PodUse) -> int:
    return max(use.peak_mib or 0, use.used_mib or 0)


def _warm_if_used_by(report: GpuNodeStatus | None, rules: Placement) -> float:
    """Return the time by which a pod must have first used its card, for its peak to be trusted.

    That is judged at the time of the reading, so that a pod can't warm up while the agent is down.
    """
    return _reading_time(report) - rules.warm_up_seconds


def _reading_time(report: GpuNodeStatus | None) -> float:
    if report is None or report.observed_at is None or report.error:  # with an error, the figures are old
        return -math.inf
    return report.observed_at.timestamp()


def _first_use(pod: PodInfo, use: PodUse) -> float:
    if use.first_used_at:
        return use.first_used_at.timestamp()
    return math.inf if pod.started is None else pod.started


def _in_order(pods: list[PodInfo]) -> tuple[PodInfo, ...]:
    """Sort pods by key, so that equal facts give equal states in whatever order they were learned."""
    return tuple(sorted(pods, key=lambda pod: pod.key))
