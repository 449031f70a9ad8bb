"""The pods that filter has refused, and which of them to retry now. No I/O: `_retry.py` does the writes.

A pod is retried at most once for each time that it was refused, and only if it now passes the check on a
node that refused it.
"""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field

from extender.fit._cache import FitCache
from extender.fit._check import Check
from extender.ledger._expected import Expected, Why
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodInfo, PodRequest
from extender.server._quota_queue import QuotaMemo, QuotaRound, Turn

# Room for one pod must not wake a thousand. So only a few are sent towards a node at a time, and the
# next few when those have been tried, or seem not to be coming.
_RETRIED_AT_ONCE = 2
_UNSEEN_SECONDS = 60.0  # how far the watch may be behind the scheduler


@dataclass(slots=True)
class Waiter:
    pod: PodInfo
    request: PodRequest  # as it was refused; a workload's peak can change it
    nodes: frozenset[str]  # those that refused it
    since: float
    unseen: bool = False  # a round has passed it over, because the watch didn't show it yet
    quota: QuotaMemo = field(default_factory=QuotaMemo)
    adopted: bool = False  # an earlier extender refused it, so `nodes` are a guess


class Waiters:
    def __init__(self, ledger: Ledger, cache: FitCache) -> None:
        self._ledger, self._cache = ledger, cache
        self._waiters: dict[str, Waiter] = {}  # by UID
        self._changed: set[str] = set()  # nodes that may have more room than at the last round
        self._last_nodes: frozenset[str] = frozenset()
        ledger.observers.append(self._changed.add)
        ledger.expected.observers.append(self._expectation_changed)
        ledger.kept.observers.append(self._changed.add)

    def __len__(self) -> int:
        return len(self._waiters.keys() & self._ledger.pending.keys())

    def add(self, pod: PodInfo, nodes: Collection[str], now: float) -> None:
        """Note that a pod fitted none of these nodes."""
        if (given := frozenset(nodes)) != self._last_nodes:  # a queue of like pods shares one set
            self._last_nodes = given
        self._ledger.expected.remove(pod.key, Why.RETRIED)
        request, quota = self._ledger.request_with_peaks(pod), QuotaMemo.of(self._ledger, pod, now)
        self._waiters[pod.uid] = Waiter(pod, request, self._last_nodes, now, quota=quota)

    def remove(self, pod: PodInfo) -> None:
        self._waiters.pop(pod.uid, None)

    def offered(self, uid: str) -> Collection[str] | None:
        """Return the nodes that passed kube-scheduler's own filters at a pod's last attempt, if known."""
        waiter = self._waiters.get(uid)
        return waiter.nodes if waiter and not waiter.adopted else None

    def adopt(self, now: float) -> None:
        """Add the unschedulable pods that an earlier extender may have refused, on nodes unknown."""
        for uid, pod in self._ledger.pending.items():
            if pod.unschedulable and pod.request.gpus and uid not in self._waiters:
                self.add(pod, self._ledger.states, now)
                self._waiters[uid].adopted = True
        self._changed.update(self._ledger.states)

    def round(self, now: float) -> Iterator[tuple[str, list[Waiter]]]:
        """Yield each node that has changed, with the pods to retry for it. They stop being waiters.

        The ledger may change between two nodes, so the caller can serve the scheduler meanwhile.
        """
        self._ledger.refresh(now)
        queue = self._within_quota(self._queue(now), now)
        changed = sorted(self._changed) if queue else []
        self._changed.clear()
        for node in changed:
            chosen = self._choose(queue, node, now)
            for waiter in chosen:
                self.remove(waiter.pod)
                self._ledger.expected.add(waiter.pod, node, Why.RETRIED, now)
            yield node, chosen

    def put_back(self, waiter: Waiter, node: str) -> None:
        """Have the next round choose a pod again, because its retry could not be written."""
        self._waiters.setdefault(waiter.pod.uid, waiter)
        self._changed.add(node)

    def _expectation_changed(self, entry: Expected) -> None:
        if entry.why is Why.NOMINATED:  # room that was kept may be free again
            self._changed.add(entry.node)

    def _queue(self, now: float) -> list[Waiter]:
        """Return the waiters that are still pending, in the scheduler's order: by priority, then by age."""
        queue = []
        for uid, waiter in list(self._waiters.items()):
            if (pod := self._ledger.pending.get(uid)) is None:
                waiter.unseen = True
                if self._ledger.bound(uid) or now - waiter.since > _UNSEEN_SECONDS:
                    del self._waiters[uid]
                continue
            if (request := self._ledger.request_with_peaks(waiter.pod)) != waiter.request or waiter.unseen:
                waiter.request, waiter.unseen = request, False
                self._changed |= waiter.nodes
            waiter.pod = pod
            queue.append(waiter)
        return sorted(queue, key=lambda waiter: (-waiter.pod.priority, waiter.pod.started or 0))

    def _within_quota(self, queue: list[Waiter], now: float) -> list[Waiter]:
        """Return the waiters that no budget holds back. If one has eased, their nodes count as changed."""
        quotas = QuotaRound(self._ledger, now)
        turns = [(waiter, quotas.turn(waiter.pod, waiter.request, waiter.quota)) for waiter in queue]
        self._changed.update(*{waiter.nodes for waiter, turn in turns if turn is Turn.RELEASED})
        return [waiter for waiter, turn in turns if turn is not Turn.HELD]

    def _choose(self, queue: list[Waiter], node: str, now: float) -> list[Waiter]:
        self._ledger.refresh(now)
        places = _RETRIED_AT_ONCE - sum(each.node == node for each in self._ledger.expected.of(Why.RETRIED))
        chosen: list[Waiter] = []
        hopeful: dict[PodRequest, bool] = {}  # by the cached rules alone, which spares most pods a Check
        refused: set[Hashable] = set()
        for waiter in queue:
            if node not in waiter.nodes or self._waiters.get(waiter.pod.uid) is not waiter:
                continue
            if waiter.request not in hopeful:
                hopeful[waiter.request] = not self._cache.refusals(waiter.request, [node])
            if not hopeful[waiter.request]:
                continue
            # The cluster rules refuse a pod if they refused an older one like it, unless it has room kept.
            pod = waiter.pod
            has_room = pod.nominated_node or pod.uid in self._ledger.kept.rooms
            kind = pod.uid if has_room else (waiter.request, pod.priority, pod.namespace, pod.scopes)
            if kind in refused or not Check(self._ledger, pod, now, cache=self._cache).passes(node):
                refused.add(kind)
            elif len(chosen) >= places:
                self._changed.add(node)
                break
            else:
                chosen.append(waiter)
        return chosen
