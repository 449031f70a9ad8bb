"""Has borrowers give way, at the report that shows the need.

They are deleted, since the Eviction API would let a PodDisruptionBudget hold one on a card that its owner
needs.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from cluster.api import STRATEGIC_PATCH, ApiError
from cluster.objects import Pod
from extender import metrics
from extender.controllers.base import Context, Controller
from extender.controllers.eviction.messages import pods_seen_by
from extender.ledger.pod import PodInfo
from extender.ledger.state import Card
from extender.queue import reclaim
from extender.queue.reclaim import Reclaimed

_GRACE_SECONDS = 5


class Reclaimer(Controller):
    seconds = 1

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._nodes: set[str] = set()  # those with borrowers
        self._stopped: set[str] = set()  # the UIDs of the borrowers that the watch has yet to show as gone
        self._short: set[str] = set()  # the cards with a shortfall, which has been told of
        self.ledger.observers.append(self._changed)

    def _changed(self, node: str) -> None:
        self._nodes.discard(node)
        if any(pod.request.borrows for pod in self.ledger.pods(node)):
            self._nodes.add(node)
            if any(card.free < 0 or reclaim.on_card(card) for card in self.ledger.states[node].cards):
                self.wake.set()

    async def review(self) -> None:
        with self.planning():
            cards = [card for node in self._nodes for card in self.ledger.states[node].cards if card.borrowed]
            due = {
                each.pod.uid: each for each in (*self._over_budget(), *chain(*map(reclaim.on_card, cards)))
            }
            self._tell_of_shortfalls([card for card in cards if card.free < 0 and reclaim.is_shortfall(card)])
        self._stopped = set(filter(self.ledger.bound, self._stopped))
        slow = [
            pod
            for pod in reclaim.to_hurry(cards, self.ledger.pending.values())
            if pod.uid not in self._stopped
        ]
        await asyncio.gather(
            *(self._stop(due[uid]) for uid in due.keys() - self._stopped if self.ledger.bound(uid)),
            *map(self._hurry, slow),
        )

    async def _hurry(self, pod: PodInfo) -> None:
        await stop_borrower(self.context, pod)
        self._stopped.add(pod.uid)

    def _over_budget(self) -> Iterator[Reclaimed]:
        by_namespace = defaultdict(list)
        for node in self._nodes if self.ledger.budgets.by_namespace else ():
            for pod, usage in self.ledger.usage_on(node):
                if pod.request.borrows and self.ledger.budgets.of(pod.namespace):
                    by_namespace[pod.namespace].append((pod, usage))
        for namespace, borrowers in by_namespace.items():
            yield from reclaim.over_budget(self.ledger, namespace, borrowers)

    async def _stop(self, reclaimed: Reclaimed) -> None:
        pod, owners = reclaimed.pod, reclaimed.owners
        await self._hurry(pod)
        metrics.EVICTIONS.labels("reclaim", "evicted").inc()
        to = f" It gave way to {pods_seen_by(pod, owners)}." if owners else ""
        self.context.tell(
            pod, "GpuReclaimed", f"Stopped on {pod.node}, as {reclaimed.why}.{to}", warning=True
        )
        for owner in owners:
            self.context.tell(
                owner, "GpuRoomMade", f"Lent memory was taken back from {pods_seen_by(owner, [pod])}."
            )

    def _tell_of_shortfalls(self, cards: list[Card]) -> None:
        before, self._short = self._short, {card.uuid for card in cards}
        for card in (card for card in cards if card.uuid not in before):
            metrics.SHORTFALLS.inc()
            message = (
                f"Memory of {card.uuid} was needed before its borrowers had left, so an allocation may have "
                "failed."
            )
            for charge in (charge for charge in card.charges if not charge.borrows):
                self.context.tell(charge.pod, "GpuShortfall", message, warning=True)


async def stop_borrower(context: Context, pod: PodInfo) -> None:
    """Delete a borrower with a short grace period. Raises ApiError.

    It gets the condition that an eviction would give it, by which a Job can leave it out of its failures.
    """
    path = Pod.path(pod.name, namespace=pod.namespace)
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "GpuMemoryReclaimed"}
    status = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    with contextlib.suppress(ApiError):
        await context.write("PATCH", f"{path}/status", status, content_type=STRATEGIC_PATCH, timeout=1)
    grace = min(pod.traits.grace_seconds, _GRACE_SECONDS)
    await context.write("DELETE", path, {"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}})
