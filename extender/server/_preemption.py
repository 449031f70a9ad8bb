"""Vetoes evictions that would not help. The scheduler picks victims by its own filters, blind to memory."""

import contextlib
import time
from collections.abc import Collection, Mapping

from cluster.api import Api, ApiError
from cluster.objects import Pod
from extender.fit._node_rules import fit
from extender.fit._nominees import ahead_of
from extender.fit._reasons import Reason
from extender.ledger._ledger import Ledger
from extender.ledger._pod import Pending, PodInfo
from extender.scoring._placer import FORESIGHT_SECONDS
from extender.server._mirror import Mirror

_READ_SECONDS = 1  # the scheduler places no other pod meanwhile


class Preemption:
    def __init__(self, api: Api, ledger: Ledger, mirror: Mirror) -> None:
        self._api, self._ledger, self._mirror = api, ledger, mirror
        self._last: PodInfo | None = None  # the last pod that was allowed to evict, until the watch shows it
        self._coming: dict[
            str, tuple[PodInfo, str, float]
        ] = {}  # by UID, oldest first: where to, and by when

    def expect_bind(self, pod: PodInfo, node: str, now: float) -> None:
        """The scheduler may ask to evict for the next pod before it asks to bind this one."""
        self.forget(pod.uid)
        self._coming[pod.uid] = pod, node, now + FORESIGHT_SECONDS
        while self._coming[oldest := next(iter(self._coming))][2] < now:
            self.forget(oldest)

    def forget(self, uid: str) -> None:
        self._coming.pop(uid, None)

    async def worthwhile(self, pod: Pending, victims: Mapping[str, Collection[str]]) -> set[str]:
        """The nodes that the pod would fit without their victims, beside the pods that got there first."""
        if self._mirror.unready():
            return set()
        rivals, now = ahead_of(pod, await self._nominees()), time.time()
        self.forget(pod.pod.uid)
        for info, node, until in self._coming.values():
            if now <= until and not self._ledger.reserved_on(info.key) and not self._ledger.bound(info.key):
                rivals.setdefault(node, []).append(info)
        self._ledger.refresh(now)
        nodes = {
            node
            for node, uids in victims.items()
            if self._helps(pod.pod, node, uids, rivals.get(node, []), now)
        }
        if nodes:
            self._last = pod.pod
        return nodes

    async def _nominees(self) -> list[Pending]:
        """The pods that are waiting for their victims to go.

        The scheduler takes one pod at a time, so only the last of them can be too new for the watch.
        """
        fresh: dict[str, Pending] = {}
        if last := self._last:
            with contextlib.suppress(ApiError):
                pod = await self._api.get(Pod, last.name, namespace=last.namespace, timeout=_READ_SECONDS)
                if pod and pod.metadata.uid == last.uid and not pod.spec.node_name:
                    fresh[last.uid] = Pending.of(pod, last)
                if not fresh or last.uid in self._mirror.nominees:
                    self._last = None
        return list((self._mirror.nominees | fresh).values())

    def _helps(
        self, pod: PodInfo, node: str, victims: Collection[str], rivals: list[PodInfo], now: float
    ) -> bool:
        ledger = self._ledger
        if not ledger.has_host(node):
            return False
        if any(each.is_holder and each.uid in victims for each in ledger.pods(node)):
            return False  # its card would come free with pinned pods still on it
        after = ledger.without(node, victims, now, beside=rivals)
        return not isinstance(fit(ledger.request_with_peaks(pod), after, ledger.settings), Reason)
