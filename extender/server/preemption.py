"""The preempt verb. The scheduler picks victims blind to GPU memory, so this vetoes those that don't help.

With `evictions.preempt`, it adds the victims that the memory needs instead.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence

from cluster.api import ApiError
from cluster.objects import Pod
from extender.controllers.base import Context
from extender.controllers.eviction.evictor import Evictor
from extender.ledger.expected import Why
from extender.ledger.pod import PodInfo
from extender.ledger.what_if import NO_CHANGE
from extender.placement.engine import Engine
from extender.placement.rules.nominees import nominated_ahead_of, nominees
from extender.placement.rules.quota import QuotaCheck, promised_places

_READ_SECONDS = 1  # the scheduler places no other pod meanwhile

Victims = Mapping[str, Collection[str]]  # pod UIDs, by node


def nodes_worth_preempting(
    engine: Engine, pod: PodInfo, victims: Victims, just_nominated: Sequence[PodInfo] = ()
) -> set[str]:
    """Return the nodes that a pod would fit without their victims, beside the pods that got there first."""
    ledger = engine.ledger
    rivals = nominated_ahead_of(pod, [*nominees(ledger), *just_nominated])
    for chosen in ledger.expected.of(Why.CHOSEN):
        if chosen.pod.uid != pod.uid:
            rivals.setdefault(chosen.node, []).append(chosen.pod)
    promised = list(promised_places(ledger, pod, just_nominated))

    def helps(node: str) -> bool:
        if any(each.is_holder and each.uid in victims[node] for each in ledger.pods(node)):
            return False  # its card would come free with pinned pods still on it
        emptied = NO_CHANGE.without(victims[node])
        if not engine.fits(pod, node, engine.assuming(rivals.get(node, ()), node, emptied), passed=True):
            return False
        quota = QuotaCheck(ledger, pod, emptied, promised) if promised else None
        return not (quota and quota.refusal(node))

    return {node for node in victims if ledger.has_host(node) and helps(node)}


class Preemption:
    def __init__(self, context: Context, evictor: Evictor) -> None:
        self._context, self._ledger, self._evictor = context, context.ledger, evictor
        self._last: PodInfo | None = None  # the last pod that was allowed to evict, until the watch shows it

    async def allowed(self, pod: PodInfo, victims: Victims, scheduler: str) -> dict[str, list[str]]:
        """Return the nodes where the scheduler may preempt for this pod, with the UIDs of all the victims.

        From 1.38 it also asks about nodes where it needs no victim of its own.
        """
        room = self._ledger.kept.rooms.get(pod.uid)
        if (
            self._context.mirror.unready() or pod.request.borrows or (room and room.eviction)
        ):  # pods are leaving for it
            return {}
        is_queued = scheduler == self._ledger.settings.scheduler_name
        if is_queued and await self._evictor.in_slices(self._context.queue.borrowers_leave_enough(pod)):
            return {}  # the scheduler doesn't know that borrowers go first, and the queue will stop them
        just_nominated = await self._read_last_preemptor()

        def worthwhile(chosen: Victims) -> dict[str, list[str]]:
            nodes = nodes_worth_preempting(self._context.engine, pod, chosen, just_nominated)
            return {node: list(uids) for node, uids in chosen.items() if node in nodes}

        allowed = worthwhile({node: uids for node, uids in victims.items() if uids})
        if not allowed and (plan := await self._evictor.add_victims(pod, victims)):
            allowed = worthwhile({plan.node: [*(each.uid for each in plan.victims), *victims[plan.node]]})
            if allowed:
                self._evictor.note_preempted(plan)
        if allowed:
            self._last = pod
        return allowed

    async def _read_last_preemptor(self) -> list[PodInfo]:
        """Return the last pod that was allowed to evict, as the API server has it, if it is still pending.

        The scheduler takes one pod at a time, so only that pod's nomination can be too new for the watch.
        """
        found = []
        if last := self._last:
            with contextlib.suppress(ApiError):
                pod = await self._context.api.get(
                    Pod, last.name, namespace=last.namespace, timeout=_READ_SECONDS
                )
                if pod and pod.metadata.uid == last.uid and not pod.spec.node_name:
                    found.append(PodInfo.of(pod, self._ledger.settings))
                if not found or any(each.uid == last.uid for each in nominees(self._ledger)):
                    self._last = None
        return found
