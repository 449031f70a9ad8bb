"""The pods that filter has refused, and which of them to retry now. No I/O.

A pod is retried at most once for each time that it was refused, and only if it now passes the check on a
node that refused it. A round looks only at the nodes and budgets that have changed, and checks only the pods
that are small enough.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from extender.ledger.expected import Expected, Why
from extender.ledger.pod import PodInfo, PodRequest
from extender.placement.engine import Engine
from extender.placement.reasons import Reason
from extender.placement.rules.kept import place_in_line
from extender.placement.rules.limits import Shape, size_of
from extender.queue.over_budget import QuotaMemo, QuotaRound, Turn

# Room for one pod must not wake a thousand. So only a few are sent towards a node at a time, and the
# next few when those have been tried, or seem not to be coming.
_RETRIED_AT_ONCE = 2
_UNSEEN_SECONDS = 60.0  # how far the watch may be behind the scheduler

_AWAITED_SECONDS = 30.0  # a retried pod may never reach filter, as kube-scheduler can refuse it first

_SIZE, _IN_LINE, _BY_SIZE = attrgetter("size"), attrgetter("place"), attrgetter("size", "place")


@dataclass(slots=True, eq=False)
class Waiter:
    pod: PodInfo
    nodes: frozenset[str]  # those that refused it
    since: float  # its last attempt
    place: tuple[tuple[int, float, str], str]  # `place_in_line`, and its UID to break a tie
    quota: QuotaMemo
    adopted: bool = False  # an earlier extender refused it, or it is gated, so `nodes` are a guess
    request: PodRequest = field(init=False)  # a workload's peak can change it, and with it the next two
    shape: Shape = field(init=False)
    size: float = field(init=False)


class Waiters:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._ledger = ledger = engine.ledger
        self._waiters: dict[str, Waiter] = {}  # by UID
        self._by_shape: dict[Shape, list[Waiter]] = defaultdict(list)  # smallest first
        self._by_namespace: dict[str, set[Waiter]] = defaultdict(set)
        self._awaited: dict[str, float] = {}  # by UID: when each pod was retried that filter has yet to see
        self._last_nodes: frozenset[str] = frozenset()

        # What the next round must look at.
        self._changed: set[str] = set()  # nodes that may have more room
        self._touched: set[Waiter] = set()  # new, changed, gone, or not shown by the watch yet
        self._unseen: set[Waiter] = set()  # the last of those
        self._workloads: set[str] = set()  # those whose peak has changed
        self._budgets: dict[str, Hashable] = {}  # by namespace: `QuotaRound.standing` at the last round

        ledger.observers.append(self._changed.add)
        ledger.expected.observers.append(self._expectation_changed)
        ledger.kept.observers.append(self._changed.add)
        ledger.pending_observers.append(self._pod_changed)
        ledger.peak_observers.append(self._peak_changed)

    def __len__(self) -> int:
        return len(self._waiters.keys() & self._ledger.pending.keys())

    def add(self, pod: PodInfo, nodes: Collection[str]) -> None:
        """Note that a pod fitted none of these nodes."""
        if (given := frozenset(nodes)) != self._last_nodes:  # a queue of like pods shares one set
            self._last_nodes = given
        self._ledger.expected.remove(pod.key, Why.RETRIED)
        place, quota = (place_in_line(pod), pod.uid), QuotaMemo.of(self._ledger, pod)
        self._insert(Waiter(pod, self._last_nodes, self._ledger.now(), place, quota))

    def remove(self, pod: PodInfo) -> None:
        self._awaited.pop(pod.uid, None)
        if (waiter := self._waiters.pop(pod.uid, None)) is None:
            return
        alike, neighbours = self._by_shape[waiter.shape], self._by_namespace[pod.namespace]
        del alike[bisect_left(alike, _BY_SIZE(waiter), key=_BY_SIZE)]
        for each in (neighbours, self._touched, self._unseen):
            each.discard(waiter)
        if not alike:
            del self._by_shape[waiter.shape]
        if not neighbours:
            del self._by_namespace[pod.namespace]

    def offered(self, uid: str) -> Collection[str] | None:
        """Return the nodes that passed kube-scheduler's own filters at a pod's last attempt, if known."""
        waiter = self._waiters.get(uid)
        return waiter.nodes if waiter and not waiter.adopted else None

    def is_on_its_way(self, uid: str) -> bool:
        """Return whether a pod has just been retried or passed, or is an earlier leader's and about to be."""
        chosen = any(entry.pod.uid == uid for entry in self._ledger.expected.of(Why.CHOSEN))
        return chosen or uid in self._awaited or uid in self._waiters

    def adopt(self) -> None:
        """Add the unschedulable pods that an earlier extender may have refused, on nodes unknown."""
        for uid, pod in self._ledger.pending.items():
            if pod.unschedulable and pod.request.gpus and uid not in self._waiters:
                self.add(pod, self._ledger.states)
                self._waiters[uid].adopted = True
        self._changed.update(self._ledger.states)

    def add_gated(self, pods: Iterable[PodInfo]) -> Iterator[tuple[PodInfo, Reason | None]]:
        """Add the pods behind our gate. Yield each new one that fits nowhere, with its commonest reason."""
        nodes = [name for name, state in self._ledger.states.items() if state.pools]
        reasons: dict[Hashable, Reason | None] = {}
        for pod in (pod for pod in pods if pod.uid not in self._waiters and pod.uid not in self._awaited):
            self.add(pod, nodes)
            self._waiters[pod.uid].adopted = True
            if (
                kind := (pod.request, pod.alike, pod.namespace, pod.priority, pod.traits.constraints)
            ) not in reasons:
                refused = self._engine.reasons(pod, nodes)
                self._changed.update(node for node in nodes if node not in refused)
                commonest = Counter(refused.values()).most_common(1) if len(refused) == len(nodes) else []
                reasons[kind] = commonest[0][0] if commonest else None
            yield pod, reasons[kind]

    def round(self) -> Iterator[tuple[str, list[Waiter]]]:
        """Yield each node that has changed, with the pods to retry for it. They stop being waiters.

        The ledger may change between two nodes, so the caller can serve the scheduler meanwhile.
        """
        self._ledger.refresh()
        now = self._ledger.now()
        self._awaited = {uid: at for uid, at in self._awaited.items() if now < at + _AWAITED_SECONDS}
        self._review_budgets(self._take_in_changes(now))
        changed = sorted(self._changed) if self._waiters else []
        self._changed.clear()
        for node in changed:
            chosen = self._choose(node)
            for waiter in chosen:
                self.remove(waiter.pod)
                self._ledger.expected.add(waiter.pod, node, Why.RETRIED)
                self._awaited[waiter.pod.uid] = now
            yield node, chosen

    def put_back(self, waiter: Waiter, node: str) -> None:
        """Have the next round choose a pod again, because its retry could not be written."""
        if waiter.pod.uid not in self._waiters:
            self._insert(waiter)
        self._changed.add(node)

    def _insert(self, waiter: Waiter) -> None:
        """File a waiter under its present request, in place of any entry for the same pod."""
        self.remove(waiter.pod)
        waiter.request = request = self._engine.request_of(waiter.pod)
        alike = self._by_shape[shape := Shape.of(request)]
        waiter.shape, waiter.size = alike[0].shape if alike else shape, size_of(request)  # one shared object
        self._waiters[waiter.pod.uid] = waiter
        insort(alike, waiter, key=_BY_SIZE)
        self._by_namespace[waiter.pod.namespace].add(waiter)
        self._touched.add(waiter)

    def _expectation_changed(self, entry: Expected) -> None:
        if entry.why is Why.NOMINATED:  # room that was kept may be free again
            self._changed.add(entry.node)

    def _pod_changed(self, uid: str) -> None:
        if (waiter := self._waiters.get(uid)) is not None:
            self._touched.add(waiter)

    def _peak_changed(self, workload: str) -> None:
        if self._waiters:
            self._workloads.add(workload)

    def _take_in_changes(self, now: float) -> list[Waiter]:
        """Bring the touched waiters up to date, and return those that are pending."""
        if self._workloads:
            self._touched.update(w for w in self._waiters.values() if w.pod.alike in self._workloads)
            self._workloads.clear()
        pending = []
        for waiter in self._touched | self._unseen:
            uid = waiter.pod.uid
            if (pod := self._ledger.pending.get(uid)) is None:
                self._unseen.add(waiter)
                if self._ledger.bound(uid) or now - waiter.since > _UNSEEN_SECONDS:
                    self.remove(waiter.pod)
                continue
            waiter.pod = pod
            if self._engine.request_of(pod) != waiter.request or waiter in self._unseen:
                self._insert(waiter)
                self._changed |= waiter.nodes
            pending.append(waiter)
        self._touched.clear()
        return pending

    def _review_budgets(self, touched: list[Waiter]) -> None:
        """Note which waiters a budget holds back. If one has eased, their nodes count as changed."""
        quotas, before, due = QuotaRound(self._engine), self._budgets, set(touched)
        budgeted = self._by_namespace.keys() & self._ledger.budgets.by_namespace.keys()
        self._budgets = {namespace: quotas.standing(namespace) for namespace in budgeted}
        for namespace in budgeted | before.keys():
            if self._budgets.get(namespace) != before.get(namespace):
                due.update(self._by_namespace.get(namespace, ()))
        released = [
            waiter
            for waiter in sorted(due - self._unseen, key=_IN_LINE)
            if quotas.turn(waiter.pod, waiter.shape, waiter.size, waiter.nodes, waiter.quota) is Turn.RELEASED
        ]
        self._changed.update(*{waiter.nodes for waiter in released})
        for namespace in budgeted.intersection(waiter.pod.namespace for waiter in released):
            self._budgets[namespace] = ()  # they may find no node, and then it is the next ones' turn

    def _choose(self, node: str) -> list[Waiter]:
        ledger = self._ledger
        places = _RETRIED_AT_ONCE - sum(each.node == node for each in ledger.expected.of(Why.RETRIED))
        chosen: list[Waiter] = []
        line = self._hopeful(node)
        while line:
            waiter = line.pop()
            reason = self._engine.reasons(waiter.pod, [node]).get(node)
            if reason is None:
                if len(chosen) >= places:
                    self._changed.add(node)
                    break
                chosen.append(waiter)
            elif reason in (Reason.KEPT, Reason.KEPT_IN_LINE):
                line = self._not_kept_out(line, waiter)
        return chosen

    def _not_kept_out(self, behind: list[Waiter], refused: Waiter) -> list[Waiter]:
        """Return the waiters that may yet take a room that is kept from one ahead of them.

        Those are the ones that ask for less or for something else, or have a claim of their own.
        """
        rooms, shape, size, request = self._ledger.kept.rooms, refused.shape, refused.size, refused.request
        if refused.pod.nominated_node or refused.pod.uid in rooms:
            return behind
        return [
            waiter
            for waiter in behind
            if waiter.size < size
            or waiter.shape is not shape
            or waiter.request.cpu < request.cpu
            or waiter.request.ram_mib < request.ram_mib
            or waiter.pod.nominated_node
            or waiter.pod.uid in rooms
        ]

    def _hopeful(self, node: str) -> list[Waiter]:
        """Return the waiters that a node refused and that its node rules now let in, last in line first."""
        pending = self._ledger.pending
        found = [
            waiter
            for shape, alike in self._by_shape.items()
            for waiter in alike[: bisect_left(alike, self._engine.too_large(shape, node), key=_SIZE)]
            if (waiter.adopted or node in waiter.nodes)
            and not waiter.quota.held
            and waiter.pod.uid in pending
        ]
        return sorted(found, key=_IN_LINE, reverse=True)
