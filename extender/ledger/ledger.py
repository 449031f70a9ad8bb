"""The one owner of the extender's state. It does no I/O and never waits, so each call is atomic.

It is mostly a cache: fed the same pods, nodes and GpuNodes in any order, it gives the same states. It adds
three things of its own:

- reservations, which count a pod from the moment that bind accepts it until the watch shows it bound;
- the pods that are expected on a node before that, and the room that is kept for waiting pods;
- what has changed on each node since the agent's last report.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from cluster.gpunode import GpuNodeStatus
from cluster.objects import Node, Pod
from cluster.quota import Budgets
from cluster.settings import Settings
from extender.ledger.account import account, proven_peaks
from extender.ledger.expected import ExpectedPods, Why
from extender.ledger.facts import NodeFacts
from extender.ledger.host import Host
from extender.ledger.kept import KeptRooms
from extender.ledger.outgrown import Outgrown
from extender.ledger.peaks import WorkloadPeaks
from extender.ledger.pod import PodInfo, PodRequest, refused_by_plugin
from extender.ledger.state import NodeState
from extender.ledger.tally import Tallies, Tally, tally_node
from extender.ledger.usage import Usage, usage_by_pod
from extender.ledger.what_if import NO_CHANGE, WhatIf

# After this long one more pod is tried, as nothing shows that the plugin's option has been turned off.
_REFUSAL_SECONDS = 3600


Clock = Callable[[], float]  # returns seconds since the epoch


class Ledger:
    def __init__(self, settings: Settings, now: Clock) -> None:
        self.settings, self.now = settings, now
        self.pending: dict[str, PodInfo] = {}  # pods with no node yet, by UID
        self.expected = ExpectedPods(now)
        self.budgets = Budgets(settings.resource_names)
        self.tallies = Tallies()
        self.kept = KeptRooms()
        self.outgrown = Outgrown(settings.evictions.cool_down_seconds)
        self.observers: list[Callable[[str], object]] = []  # told the name of each node whose state changes
        self.pending_observers: list[Callable[[str], object]] = []  # told the UID, as `pending` changes
        self.peak_observers: list[Callable[[str], object]] = []  # told each workload whose peak changes
        self.departures = 0  # GPU pods that have ended, ever
        self.on_edit: Callable[[], object] = lambda: None  # told when `refresh` comes to have work to do

        self._states: dict[str, NodeState] = {}
        self._refreshing = False
        self._facts: dict[str, NodeFacts] = {}  # also of nodes that only a pod or a report names
        self._hosts: set[str] = set()  # the nodes that exist
        self._bound: dict[str, PodInfo] = {}  # every live pod that has a node, CPU pods too, by key
        # By key, then node. A pod has several only if it is retried while an earlier bind's fate is unknown.
        self._reserved: dict[str, dict[str, PodInfo]] = {}
        self._retired: set[str] = set()  # holders that we have decided to delete
        self._peaks = WorkloadPeaks(lambda workload: _tell(self.peak_observers, workload))

        self._dirty: set[str] = set()  # nodes whose state is out of date
        self._uncounted: set[str] = set()  # nodes whose part of `tallies` is
        self._expiries: dict[str, float] = {}  # by node: when its state changes with no news
        self._next_expiry = math.inf

    @classmethod
    def of(
        cls,
        settings: Settings,
        nodes: Iterable[Node],
        pods: Iterable[Pod],
        reports: dict[str, GpuNodeStatus],
        now: Clock,
        twin: "Ledger | None" = None,
    ) -> "Ledger":
        """Return a ledger built from the cluster's objects alone. A `twin` has read the same pods already."""
        ledger = cls(settings, now)
        for node in nodes:
            ledger.put_host(Host.of(node, settings))
        for pod in pods:
            if not pod.finished:
                ledger.put_pod((twin and twin.bound(pod.metadata.uid)) or PodInfo.of(pod, settings))
            elif refused_by_plugin(pod):
                ledger.note_refusal(PodInfo.of(pod, settings))
        for name, report in reports.items():
            ledger.put_report(name, report)
        ledger.mark_unreported_uncertain()
        return ledger

    # What the cluster says.

    def put_host(self, host: Host) -> None:
        if host.name not in self._hosts or self._facts[host.name].host != host:
            self._edit(host.name).put_host(host)
            self._hosts.add(host.name)

    def drop_host(self, name: str) -> None:
        self._hosts.discard(name)
        facts = self._edit(name)
        facts.host, facts.orphaned = Host(name), True
        if facts.lapsed:  # else the node may come back, and its GpuNode not be sent again
            facts.report = None

    def put_report(self, node: str, report: GpuNodeStatus) -> None:
        facts = self._edit(node)
        if (report.error or report.observed_at is None) and not report.devices:
            self.drop_report(node)
        elif facts.lapsed or facts.report != report:
            facts.put_report(report, self.now())

    def drop_report(self, node: str) -> None:
        """Mark a node's readings as stale. They are kept, being a better guess than an empty card."""
        facts = self._edit(node)
        facts.lapsed = True
        if facts.orphaned or node not in self._hosts:
            facts.report = None

    def put_pod(self, pod: PodInfo) -> None:
        """Add or update a pod that has not finished, whether or not it has a node."""
        if not pod.node:
            self._put_pending(self.outgrown.raised(pod))
        elif self._bound.get(pod.key) != pod:
            earlier = self._take(pod.key)
            self._bound[pod.key] = pod
            if earlier != [pod]:  # usually it is just as it was reserved, and its node's state stands
                for booked in earlier:
                    self._leave(booked, for_good=booked.node != pod.node)
                self._enter(pod)

    def drop_pod(self, key: str) -> None:
        """Remove a pod that has finished or is gone."""
        self._retired.discard(key)
        for booked in self._take(key):
            self._leave(booked, for_good=True)
            self.departures += bool(booked.request.gpus) and not booked.is_holder
            if (facts := self._facts[booked.node]).report_lists(booked):
                facts.ended.add(booked.uid)

    def note_refusal(self, pod: PodInfo) -> None:
        """Learn from a pod that the device plugin has failed that it allows a container only one replica."""
        if pod.node and pod.started and pod.request.gpus.widest > 1:
            facts = self._edit(pod.node)
            facts.refuses_several_until = max(facts.refuses_several_until, pod.started + _REFUSAL_SECONDS)

    # What the extender decides.

    def reserve(self, pod: PodInfo) -> None:
        """Count a pod on `pod.node`, in place of any reservation that it has there."""
        if pod.key in self._bound:
            return
        self.expected.remove(pod.key, Why.CHOSEN)
        reservations = self._reserved.setdefault(pod.key, {})
        if (earlier := reservations.get(pod.node)) is not None:
            self._leave(earlier, for_good=False)
        reservations[pod.node] = pod
        self._enter(pod)

    def release(self, key: str, node: str) -> None:
        """End a reservation, if it still stands."""
        if (pod := self._reserved.get(key, {}).pop(node, None)) is not None:
            self._leave(pod, for_good=True)
            if not self._reserved[key]:
                del self._reserved[key]
                self._retired.discard(key)

    def expect_bind(self, pod: PodInfo, node: str) -> None:
        """Note that the scheduler has chosen a node for a pod, so that the next pods allow for it."""
        if not self._places_of(pod.key):
            self.expected.add(pod, node, Why.CHOSEN)

    def retire(self, holder: str) -> None:
        """Keep new pods off a holder's card from now on, so that the holder can be deleted."""
        self._retired.add(holder)
        self._enter_again(holder)

    def reinstate_holders(self) -> None:
        """Undo every `retire`. Another leader may have given pods to a holder that we failed to delete."""
        while self._retired:
            self._enter_again(self._retired.pop())

    def set_holder_failed(self, node: str, failed: bool) -> None:
        self._edit(node).holder_failed = failed

    def mark_unreported_uncertain(self) -> None:
        """Assume that each pod that the agent has yet to report may be on any card.

        Call this after a relist: we may have missed events that changed the device plugin's choice.
        """
        for name, facts in self._facts.items():
            facts.uncertain = set(facts.pods)
            if name in self._states and any(pool.unreported for pool in self._states[name].pools.values()):
                self._edit(name)

    # Reading.

    @property
    def states(self) -> Mapping[str, NodeState]:
        """Return each node's present state, by name."""
        self.refresh()
        return self._states

    def refresh(self) -> None:
        """Work out the states that are out of date, and tell the observers. Reading `states` does this."""
        now = self.now()
        if self._refreshing or not (self._dirty or now > self._next_expiry):
            return
        if now > self._next_expiry:
            self._dirty.update(name for name, time in self._expiries.items() if now > time)
            self._next_expiry = min((t for t in self._expiries.values() if now <= t), default=math.inf)
        self._refreshing = True  # observers read the ledger too
        try:
            # Peaks come first, as a peak on one node is an estimate on others.
            peaks = {node: proven_peaks(self._facts[node], self.settings.placement) for node in self._dirty}
            self._dirty |= self._peaks.update(peaks)
            while self._dirty:
                self._restate(self._dirty.pop(), now)
        finally:
            self._refreshing = False

    def request_of(self, pod: PodInfo) -> PodRequest:
        """Return a pod's request, with its workload's known peaks filled in."""
        peaks = self._peaks.of(pod.alike)
        return replace(pod.request, peaks=peaks) if peaks else pod.request

    def state_if(self, what_if: WhatIf, node: str) -> NodeState:
        """Return the state that a node would have after a change, free CPU and RAM included."""
        state, facts = self.states[node], self._facts_if(what_if, node)
        return state if facts is None else self._account(facts)

    def nodes_changed_by(self, what_if: WhatIf) -> set[str]:
        removed = (pod for key in what_if.removed for pod in self._places_of(key))
        return {pod.node for pod in (*removed, *what_if.added)}

    def usage_on(self, node: str) -> list[tuple[PodInfo, Usage]]:
        """Return the GPU memory that each of a node's pods reserves and uses."""
        state = self.states.get(node)
        return usage_by_pod(state, self.pods(node), self.request_of) if state else []

    def quota_tally(self, namespace: str, what_if: WhatIf = NO_CHANGE) -> Tally:
        """Return what a namespace's pods count against its quotas, reservations included."""
        self.refresh()
        while self._uncounted:
            node = self._uncounted.pop()
            self.tallies.recount(self.states[node], self.usage_on(node))
        total = self.tallies.total(namespace)
        removed = (pod for key in what_if.removed for pod in self._places_of(key))
        for node in {pod.node for pod in (*removed, *what_if.added) if pod.namespace == namespace}:
            if (facts := self._facts_if(what_if, node)) is not None:
                state = self._account(facts)
                after = tally_node(state, usage_by_pod(state, facts.pods.values(), self.request_of))
                total.update(after.get(namespace))
                total.subtract(self.tallies.on_node(node, namespace))
        return total

    def awaits_release(self, node: str, uids: Iterable[str]) -> bool:
        """Return whether one of these pods has ended, and a fresh report from before that still lists it."""
        state = self.states.get(node)
        return state is not None and not state.stale and not self._facts[node].ended.isdisjoint(uids)

    def time_on(self, node: str) -> float:
        """Return the present by a node's own clock, which dates its readings. It is never ahead of that."""
        facts = self._facts[node]
        observed = facts.report and facts.report.observed_at
        return observed.timestamp() + max(self.now() - facts.received, 0) if observed else -math.inf

    def has_host(self, name: str) -> bool:
        return name in self._hosts

    def bound(self, key: str) -> PodInfo | None:
        return self._bound.get(key)

    def reservation(self, key: str, node: str) -> PodInfo | None:
        return self._reserved.get(key, {}).get(node)

    def reserved_on(self, key: str) -> Collection[str]:
        """Return the nodes where a pod has a reservation."""
        return self._reserved.get(key, {}).keys()

    def reservations(self) -> Iterator[PodInfo]:
        return (pod for by_node in self._reserved.values() for pod in by_node.values())

    def pods(self, node: str) -> Collection[PodInfo]:
        """Return a node's GPU pods, reserved ones included."""
        return self._facts[node].pods.values() if node in self._facts else ()

    def _edit(self, node: str) -> NodeFacts:
        """Return a node's facts for changing, and mark its state as out of date."""
        if not self._dirty:
            self.on_edit()
        self._dirty.add(node)
        if node not in self._facts:
            self._facts[node] = NodeFacts(Host(node))
        return self._facts[node]

    def _account(self, facts: NodeFacts) -> NodeState:
        return account(facts, self.request_of, self.settings, self.now())

    def _facts_if(self, what_if: WhatIf, node: str) -> NodeFacts | None:
        """Return a node's facts after a change, or None if the change doesn't touch the node."""
        if not what_if:
            return None
        removed = {key: pod for key in what_if.removed if (pod := self._place_on(key, node))}
        added = {
            pod.key: pod
            for pod in what_if.added
            if pod.node == node and (pod.key in removed or not self._place_on(pod.key, node))
        }
        return self._facts[node].changed(removed.values(), added.values()) if removed or added else None

    def _places_of(self, key: str) -> list[PodInfo]:
        """Return a pod as it is bound, or else once for each node where it is reserved."""
        bound = self._bound.get(key)
        return [bound] if bound else list(self._reserved.get(key, {}).values())

    def _place_on(self, key: str, node: str) -> PodInfo | None:
        return next((pod for pod in self._places_of(key) if pod.node == node), None)

    def _put_pending(self, pod: PodInfo) -> None:
        self.pending[pod.uid] = pod
        _tell(self.pending_observers, pod.uid)
        self.kept.store(pod.uid, None if pod.leaving else pod.kept_room)
        if pod.nominated_node and pod.request.gpus:
            self.expected.add(pod, pod.nominated_node, Why.NOMINATED)
        else:
            self.expected.remove(pod.key, Why.NOMINATED)

    def _take(self, key: str) -> list[PodInfo]:
        """Remove a pod from every index, and return its places. They still count on their nodes."""
        places = self._places_of(key)
        self._reserved.pop(key, None)
        self._bound.pop(key, None)
        if self.pending.pop(key, None) is not None:
            _tell(self.pending_observers, key)
        self.expected.remove(key)
        self.kept.remove(key)
        return places

    def _enter(self, pod: PodInfo) -> None:
        self._edit(pod.node).add(replace(pod, leaving=True) if pod.key in self._retired else pod)
        self._peaks.add(pod)

    def _enter_again(self, key: str) -> None:
        for pod in self._places_of(key):
            self._leave(pod, for_good=False)
            self._enter(pod)

    def _leave(self, pod: PodInfo, *, for_good: bool) -> None:
        facts = self._edit(pod.node)
        facts.remove(pod)
        self._peaks.remove(pod)
        if for_good and pod.request.gpus.resources:
            # Its replicas came free before or after the plugin placed the unreported pods. We can't tell.
            facts.uncertain = set(facts.pods)

    def _restate(self, node: str, now: float) -> None:
        """Work out a node's state again, and tell the observers if it has changed."""
        facts, rules = self._facts[node], self.settings.placement
        if node in self._hosts or facts.pods:
            self._uncounted.add(node)
            state = self._account(facts)
            self._expiries[node] = min(facts.next_expiry(rules, now), state.changes_at)
            self._next_expiry = min(self._next_expiry, self._expiries[node])
            if state == self._states.get(node):
                return
            self._states[node] = state
        else:
            self._uncounted.discard(node)
            self._expiries.pop(node, None)
            self.tallies.forget(node)
            if facts.report is None and not facts.others and facts.refuses_several_until < now:
                del self._facts[node]
            if self._states.pop(node, None) is None:
                return
        _tell(self.observers, node)


def _tell(observers: Iterable[Callable[[str], object]], name: str) -> None:
    for observer in observers:
        observer(name)
