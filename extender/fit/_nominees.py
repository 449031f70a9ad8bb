"""Pods that have preempted others, and wait for them to go. Pure.

kube-scheduler keeps the freed replicas for such a pod, but it knows nothing of memory. If another pod took
that meanwhile, the victims would have been evicted for nothing.
"""

from collections import defaultdict
from collections.abc import Iterable

from extender.fit._node_rules import fit
from extender.fit._reasons import Reason
from extender.ledger._ledger import Ledger
from extender.ledger._pod import Pending, PodInfo


def ahead_of(pod: Pending, nominees: Iterable[Pending]) -> dict[str, list[PodInfo]]:
    """By node: the pods that have first claim to it, by kube-scheduler's own rule."""
    ahead = defaultdict(list)
    for each in nominees:
        if each.nominated and each.priority >= pod.priority and each.pod.uid != pod.pod.uid:
            ahead[each.nominated].append(each.pod)
    return ahead


def kept_from(
    pod: Pending, nominees: Iterable[Pending], ledger: Ledger, now: float
) -> dict[str, list[PodInfo]]:
    """The nodes where the pod fits only by taking the room of such pods, and which pods those are."""
    request, settings = ledger.request_with_peaks(pod.pod), ledger.settings
    # Two equals that wait for one node must not each give way to the other.
    others = (each for each in nominees if (each.nominated, each.priority) != (pod.nominated, pod.priority))
    return {
        node: ahead
        for node, ahead in ahead_of(pod, others).items()
        if node in ledger.states
        and not isinstance(fit(request, ledger.states[node], settings), Reason)
        and isinstance(fit(request, ledger.without(node, (), now, beside=ahead), settings), Reason)
    }
