"""The one owner of the extender's state. It does no I/O and never waits, so each call is atomic.

It is only a cache: fed the same pods, nodes and GpuNodes in any order, it gives the same states. Two things
are its own. A reservation books a pod from the moment that bind accepts it until the watch shows it bound.
And it remembers what has changed on a node since the agent's last report.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from cluster.gpunode import GpuNodeStatus
from cluster.objects import Node, Pod
from cluster.settings import Settings
from extender.ledger._account import NodeFacts, account, proven_peaks
from extender.ledger._host import Host
from extender.ledger._pod import PodInfo, PodRequest
from extender.ledger._state import NodeState


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.states: dict[str, NodeState] = {}  # by node, as of the last `refresh`
        self.observers: list[Callable[[str], object]] = []  # told the name of each node whose state changes
        self.departures = 0  # GPU pods that have ended, ever
        self.on_edit: Callable[[], object] = lambda: None  # told when `refresh` comes to have work to do

        self._facts: dict[str, NodeFacts] = {}  # also of nodes that only a pod or a report names
        self._hosts: set[str] = set()  # the nodes that exist
        self._bound: dict[str, PodInfo] = {}  # every live pod that has a node, CPU pods too, by key
        # By key, then node. A pod has several only if it is retried while an earlier bind's fate is unknown.
        self._reserved: dict[str, dict[str, PodInfo]] = {}
        self._retired: set[str] = set()  # holders that we have decided to delete

        self._proven: dict[str, dict[tuple[str, str], int]] = {}  # by node, then workload and model
        self._members: dict[str, dict[str, str]] = defaultdict(dict)  # by workload: each pod's node, by key
        self._peaks: dict[str, tuple[tuple[str, int], ...]] = {}  # by workload

        self._dirty: set[str] = set()
        self._next_to_go_stale = math.inf

    @classmethod
    def of(
        cls, settings: Settings, nodes: Iterable[Node], pods: Iterable[Pod], reports: dict[str, GpuNodeStatus]
    ) -> "Ledger":
        """A ledger built from nothing but the cluster's objects. Call `refresh` before reading it."""
        ledger = cls(settings)
        for node in nodes:
            ledger.put_host(Host.of(node, settings))
        for pod in pods:
            if pod.spec.node_name and not pod.finished:
                ledger.put_pod(PodInfo.of(pod, settings))
        for name, report in reports.items():
            ledger.put_report(name, report)
        ledger.mark_unreported_uncertain()
        return ledger

    # What the cluster says.

    def put_host(self, host: Host) -> None:
        if host.name not in self._hosts or self._facts[host.name].host != host:
            self._hosts.add(host.name)
            self._edit(host.name).host = host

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
            facts.report, facts.lapsed, facts.orphaned = report, False, False
            facts.ended.clear()

    def drop_report(self, node: str) -> None:
        """The last readings stay, as stale ones: they are a better guess than an empty card."""
        facts = self._edit(node)
        facts.lapsed = True
        if facts.orphaned or node not in self._hosts:
            facts.report = None

    def put_pod(self, pod: PodInfo) -> None:
        """A pod that has a node."""
        if self._bound.get(pod.key) == pod:
            return
        earlier = self._take(pod.key)
        self._bound[pod.key] = pod
        if earlier != [pod]:  # usually it is just as it was reserved, and its node's state stands
            for booked in earlier:
                self._leave(booked, for_good=booked.node != pod.node)
            self._enter(pod)

    def drop_pod(self, key: str) -> None:
        """A pod that has finished or is gone."""
        self._retired.discard(key)
        for booked in self._take(key):
            self._leave(booked, for_good=True)
            self.departures += bool(booked.request.gpus) and not booked.is_holder
            if self._lists(booked):
                self._facts[booked.node].ended.add(booked.uid)

    # What the extender decides.

    def reserve(self, pod: PodInfo) -> None:
        """Books a pod on `tenant.node`, in place of any reservation that it has there."""
        if pod.key in self._bound:
            return
        reservations = self._reserved.setdefault(pod.key, {})
        if (earlier := reservations.get(pod.node)) is not None:
            self._leave(earlier, for_good=False)
        reservations[pod.node] = pod
        self._enter(pod)

    def release(self, key: str, node: str) -> None:
        """Ends a reservation, if it still stands."""
        if (pod := self._reserved.get(key, {}).pop(node, None)) is not None:
            self._leave(pod, for_good=True)
            if not self._reserved[key]:
                del self._reserved[key]
                self._retired.discard(key)

    def retire(self, holder: str) -> None:
        """Keeps new pods off a holder's card from now on, so that it can be deleted."""
        self._retired.add(holder)
        self._enter_again(holder)

    def reinstate_holders(self) -> None:
        """For a new term as leader: another may have given pods to a holder that we failed to delete."""
        while self._retired:
            self._enter_again(self._retired.pop())

    def set_holder_failed(self, node: str, failed: bool) -> None:
        self._edit(node).holder_failed = failed

    def mark_unreported_uncertain(self) -> None:
        """For after a list, which doesn't show who came and went while unreported pods were being placed."""
        for name, facts in self._facts.items():
            facts.uncertain = set(facts.pods)
            if name in self.states and any(pool.unreported for pool in self.states[name].pools.values()):
                self._edit(name)

    # Reading.

    def refresh(self, now: float) -> None:
        """Brings `states` up to date."""
        rules = self.settings.placement
        if now > self._next_to_go_stale:
            fresh = {
                name: self._facts[name].fresh_until(rules) for name, s in self.states.items() if not s.stale
            }
            self._dirty.update(name for name, until in fresh.items() if now > until)
            self._next_to_go_stale = min(
                (until for until in fresh.values() if now <= until), default=math.inf
            )
        self._learn_peaks()
        while self._dirty:
            self._restate(self._dirty.pop(), now)

    def request_with_peaks(self, pod: PodInfo) -> PodRequest:
        """A pod's ask, with what is known of its workload."""
        peaks = self._peaks.get(pod.workload)
        return replace(pod.request, peaks=peaks) if peaks else pod.request

    def without(
        self, node: str, keys: Collection[str], now: float, beside: Iterable[PodInfo] = ()
    ) -> NodeState:
        """What a node's state would be once these pods were gone, and those `beside` had come."""
        facts = self._facts[node]
        staying = {pod.key: pod for pod in beside if pod.request.gpus}
        staying |= {key: pod for key, pod in facts.pods.items() if key not in keys}
        imagined = replace(facts, pods=staying, ended={*facts.ended, *keys}, uncertain=set(staying))
        return account(imagined, self.request_with_peaks, self.settings.placement, now)

    def has_host(self, name: str) -> bool:
        return name in self._hosts

    def bound(self, key: str) -> PodInfo | None:
        return self._bound.get(key)

    def reservation(self, key: str, node: str) -> PodInfo | None:
        return self._reserved.get(key, {}).get(node)

    def reserved_on(self, key: str) -> Collection[str]:
        return self._reserved.get(key, {}).keys()

    def reservations(self) -> Iterator[PodInfo]:
        return (pod for by_node in self._reserved.values() for pod in by_node.values())

    def pods(self, node: str) -> Collection[PodInfo]:
        """A node's GPU pods, reserved ones included."""
        return self._facts[node].pods.values() if node in self._facts else ()

    def _edit(self, node: str) -> NodeFacts:
        if not self._dirty:
            self.on_edit()
        self._dirty.add(node)
        if node not in self._facts:
            self._facts[node] = NodeFacts(Host(node))
        return self._facts[node]

    def _take(self, key: str) -> list[PodInfo]:
        bound = self._bound.pop(key, None)
        return [*self._reserved.pop(key, {}).values(), *([bound] if bound else [])]

    def _enter(self, pod: PodInfo) -> None:
        facts = self._edit(pod.node)
        facts.requested_cpu += pod.request.cpu
        facts.requested_ram_mib += pod.request.ram_mib
        if pod.request.gpus:
            facts.pods[pod.key] = replace(pod, leaving=True) if pod.key in self._retired else pod
        else:
            facts.others.add(pod.uid)
        if pod.workload:
            self._members[pod.workload][f"{pod.key}@{pod.node}"] = pod.node

    def _enter_again(self, key: str) -> None:
        for pod in filter(None, (self._bound.get(key), *self._reserved.get(key, {}).values())):
            self._leave(pod, for_good=False)
            self._enter(pod)

    def _leave(self, pod: PodInfo, *, for_good: bool) -> None:
        facts = self._edit(pod.node)
        facts.requested_cpu -= pod.request.cpu
        facts.requested_ram_mib -= pod.request.ram_mib
        facts.pods.pop(pod.key, None)
        facts.others.discard(pod.uid)
        if pod.workload:
            del self._members[pod.workload][f"{pod.key}@{pod.node}"]
            if not self._members[pod.workload]:
                del self._members[pod.workload]
        if for_good and pod.request.gpus.resources:
            # Its replicas came free before or after the plugin placed the unreported pods. We can't tell.
            facts.uncertain = set(facts.pods)

    def _lists(self, pod: PodInfo) -> bool:
        report = self._facts[pod.node].report
        return report is not None and any(use.uid == pod.uid for d in report.devices for use in d.pods)

    def _learn_peaks(self) -> None:
        """A workload's peak on one node is a charge on others, so this goes before any state is rebuilt."""
        changed = set[str]()
        for node in self._dirty:
            proven, before = (
                proven_peaks(self._facts[node], self.settings.placement),
                self._proven.pop(node, {}),
            )
            changed.update(workload for (workload, _), _ in proven.items() ^ before.items())
            if proven:
                self._proven[node] = proven
        for workload in changed:
            nodes, by_model = set(self._members.get(workload, {}).values()), dict[str, int]()
            for node in nodes:
                for (owner, model), peak in self._proven.get(node, {}).items():
                    if owner == workload:
                        by_model[model] = max(by_model.get(model, 0), peak)
            peaks = tuple(sorted(by_model.items()))
            if peaks != self._peaks.pop(workload, ()):
                self._dirty |= nodes
            if peaks:
                self._peaks[workload] = peaks

    def _restate(self, node: str, now: float) -> None:
        facts, rules = self._facts[node], self.settings.placement
        if node in self._hosts or facts.pods:
            state = account(facts, self.request_with_peaks, rules, now)
            if not state.stale:
                self._next_to_go_stale = min(self._next_to_go_stale, facts.fresh_until(rules))
            if state == self.states.get(node):
                return
            self.states[node] = state
        else:
            if facts.report is None and not facts.others:
                del self._facts[node]
            if self.states.pop(node, None) is None:
                return
        for observer in self.observers:
            observer(node)
