"""The preempt verb: vetoes evictions that would not help. The scheduler picks victims blind to GPU memory."""

import contextlib
import time
from collections.abc import Collection, Iterable, Mapping

from cluster.api import Api, ApiError
from cluster.objects import Pod
from extender._interfaces import Clock
from extender.fit._check import Check
from extender.fit._nominees import nominated_ahead_of, nominees
from extender.ledger._expected import Why
from extender.ledger._ledger import Ledger
from extender.ledger._pod import PodInfo
from extender.ledger._what_if import NO_CHANGE
from extender.server._mirror import Mirror

_READ_SECONDS = 1  # the scheduler places no other pod meanwhile

Victims = Mapping[str, Collection[str]]  # pod UIDs, by node


def nodes_worth_preempting(
    ledger: Ledger, pod: PodInfo, victims: Victims, now: float, just_nominated: Iterable[PodInfo] = ()
) -> set[str]:
    """Return the nodes that a pod would fit without their victims, beside the pods that got there first."""
    ledger.refresh(now)
    rivals = nominated_ahead_of(pod, [*nominees(ledger), *just_nominated])
    for chosen in ledger.expected.of(Why.CHOSEN):
        if chosen.pod.uid != pod.uid:
            rivals.setdefault(chosen.node, []).append(chosen.pod)

    def helps(node: str) -> bool:
        if any(each.is_holder and each.uid in victims[node] for each in ledger.pods(node)):
            return False  # its card would come free with pinned pods still on it
        what_if = NO_CHANGE.without(victims[node]).with_pods(rivals.get(node, ()), node)
        return Check(ledger, pod, now, what_if=what_if).passes(node)

    return set(filter(helps, victims))


class Preemption:
    def __init__(self, api: Api, ledger: Ledger, mirror: Mirror, clock: Clock = time.time) -> None:
        self._api, self._ledger, self._mirror, self._clock = api, ledger, mirror, clock
        self._last: PodInfo | None = None  # the last pod that was allowed to evict, until the watch shows it

    async def allowed_nodes(self, pod: PodInfo, victims: Victims) -> set[str]:
        """Return the nodes where the scheduler may evict its victims for this pod."""
        if self._mirror.unready():
            return set()
        just_nominated = await self._read_last_preemptor()
        nodes = nodes_worth_preempting(self._ledger, pod, victims, self._clock(), just_nominated)
        if nodes:
            self._last = pod
        return nodes

    async def _read_last_preemptor(self) -> list[PodInfo]:
        """Return the last pod that was allowed to evict, as the API server has it, if it is still pending.

        The scheduler takes one pod at a time, so only that pod's nomination can be too new for the watch.
        """
        found = []
        if last := self._last:
            with contextlib.suppress(ApiError):
                pod = await self._api.get(Pod, last.name, namespace=last.namespace, timeout=_READ_SECONDS)
                if pod and pod.metadata.uid == last.uid and not pod.spec.node_name:
                    found.append(PodInfo.of(pod, self._ledger.settings))
                if not found or any(each.uid == last.uid for each in nominees(self._ledger)):
                    self._last = None
        return found
