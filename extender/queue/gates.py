"""Keeps a long queue out of kube-scheduler. No I/O.

kube-scheduler retries every refused pod and rewrites its status, so a new pod would wait behind them all.
While the queue is long, the webhook therefore gives new pods a scheduling gate. Each is lifted when the pod
fits (as a retry: see `waiters.py`), when it is among the first in line, or when the queue is short again.
"""

from collections.abc import Collection, Hashable

from extender.ledger.pod import PodInfo
from extender.placement.rules.kept import place_in_line

_LONG, _SHORT = 100, 50  # waiting pods
_REFUSED_IN_A_BURST = 10  # with this many refused, the pods that kube-scheduler has yet to try count too
# kube-scheduler must see these, since only it can preempt CPU pods, or check a volume.
_FIRST_IN_LINE, _MOST_KINDS = 10, 20


def is_long(pending: Collection[PodInfo], refused: int, *, was_long: bool) -> bool:
    """Return whether new pods should be gated. `refused` of the pending ones are known to fit nowhere."""
    waiting = sum(
        pod.unschedulable or (refused >= _REFUSED_IN_A_BURST and bool(pod.request.gpus)) for pod in pending
    )
    return waiting >= (_SHORT if was_long else _LONG)


def due(pending: Collection[PodInfo], *, long: bool) -> list[PodInfo]:
    """Return the gated pods that kube-scheduler is to see now, whether or not they fit."""
    if not long:
        return [pod for pod in pending if pod.gated]
    line = sorted((pod for pod in pending if pod.unschedulable), key=place_in_line)
    first_of_kind: dict[Hashable, PodInfo] = {}
    for pod in line:
        if len(first_of_kind) < _MOST_KINDS:
            request = pod.request
            first_of_kind.setdefault(
                (pod.namespace, pod.priority, pod.traits.constraints, request.gpus, request.cpu), pod
            )
    not_ours = (pod for pod in pending if not pod.unschedulable)
    return list(
        {
            pod.uid: pod for pod in (*line[:_FIRST_IN_LINE], *first_of_kind.values(), *not_ours) if pod.gated
        }.values()
    )
