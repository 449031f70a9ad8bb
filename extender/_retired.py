"""Released functions and methods that the project no longer uses, written in terms of today's code.

`_released.py` attaches them to their modules and classes. Arguments keep their released names.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from cluster.objects import Pod
from cluster.settings import Settings
from extender.fit._cache import FitCache
from extender.fit._node_rules import room_on
from extender.fit._nominees import must_leave_room_for, nominated_ahead_of
from extender.fit._reasons import Reason
from extender.fit._room import Shape, Verdict
from extender.ledger._expected import Why
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodInfo, PodRequest
from extender.ledger._state import NodeState
from extender.ledger._what_if import NO_CHANGE
from extender.scoring._placer import Placer
from extender.server._mirror import Mirror
from extender.server._preemption import Preemption
from extender.server._retry import Retrier


@dataclass(frozen=True, slots=True)
class Pending:
    tenant: PodInfo
    priority: int
    turned_away: bool
    nominated: str = ""

    @classmethod
    def of(cls, pod: Pod, tenant: PodInfo) -> Self:
        scheduled = pod.status.condition("PodScheduled")
        turned_away = scheduled is not None and any(reason.text in scheduled.message for reason in Reason)
        return cls(tenant, pod.spec.priority, turned_away, pod.status.nominated_node_name)


def _info(pending: Pending) -> PodInfo:
    return replace(pending.tenant, priority=pending.priority, nominated_node=pending.nominated)


def pending_pods(ledger: Ledger) -> dict[str, Pending]:
    return {
        uid: Pending(p, p.priority, p.unschedulable, p.nominated_node) for uid, p in ledger.pending.items()
    }


def nominated_pods(ledger: Ledger) -> dict[str, Pending]:
    return {uid: p for uid, p in pending_pods(ledger).items() if p.nominated and p.tenant.request.gpus}


def fit(ask: PodRequest, node: NodeState, settings: Settings) -> Verdict:
    return room_on(node, Shape.of(ask), settings).verdict(ask)


def ahead_of(pod: Pending, nominees: Iterable[Pending]) -> dict[str, list[PodInfo]]:
    return nominated_ahead_of(_info(pod), map(_info, nominees))


def kept_from(
    pod: Pending, nominees: Iterable[Pending], ledger: Ledger, now: float
) -> dict[str, list[PodInfo]]:
    request = ledger.request_with_peaks(pod.tenant)
    return {
        node: ahead
        for node, ahead in must_leave_room_for(_info(pod), map(_info, nominees)).items()
        if node in ledger.states
        and not isinstance(fit(request, ledger.states[node], ledger.settings), Reason)
        and isinstance(fit(request, without(ledger, node, (), now, ahead), ledger.settings), Reason)
    }


def without(
    self: Ledger, node: str, keys: Collection[str], now: float, beside: Iterable[PodInfo] = ()
) -> NodeState:
    self.refresh(now)
    return self.state_if(NO_CHANGE.without(keys).with_pods(beside, node), node, now)


def verdict(self: FitCache | Placer, ask: PodRequest, node: str) -> Verdict:
    ledger = self._ledger
    return fit(ask, ledger.states[node], ledger.settings) if ledger.has_host(node) else Reason.UNKNOWN_NODE


def sift(self: Placer, ask: PodRequest, nodes: Sequence[str]) -> tuple[list[str], dict[str, Reason]]:
    refused = self.fit_cache.refusals(ask, nodes)
    return [node for node in nodes if node not in refused], refused


def expect_bind(self: Placer | Preemption, tenant: PodInfo, node: str, now: float) -> None:
    self._ledger.expect_bind(tenant, node, now)


def forget(self: Preemption, uid: str) -> None:
    self._ledger.expected.remove(uid, Why.CHOSEN)


async def worthwhile(self: Preemption, pod: Pending, victims: Mapping[str, Collection[str]]) -> set[str]:
    return await self.allowed_nodes(_info(pod), victims)


def refused(self: Retrier, tenant: PodInfo, nodes: Collection[str]) -> None:
    self.waiters.add(tenant, nodes, self._clock())


def passed(self: Retrier, tenant: PodInfo) -> None:
    self.waiters.remove(tenant)


def _mirror_pending(self: Mirror) -> dict[str, Pending]:
    return pending_pods(self._ledger)


def _mirror_nominees(self: Mirror) -> dict[str, Pending]:
    return nominated_pods(self._ledger)


mirror_pending, mirror_nominees = property(_mirror_pending), property(_mirror_nominees)
