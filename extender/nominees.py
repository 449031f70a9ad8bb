"""Pods that have preempted others, and wait for them to go. Pure.

kube-scheduler keeps the freed replicas for such a pod, but it knows nothing of memory. If another pod took
that meanwhile, the victims would have been evicted for nothing.
"""

from collections import defaultdict
from collections.abc import Iterable

from extender.fit import fit
from extender.ledger import Ledger
from extender.reasons import Reason
from extender.tenant import Pending, Tenant


def ahead_of(pod: Pending, nominees: Iterable[Pending]) -> dict[str, list[Tenant]]:
    """By node: the pods that have first claim to it, by kube-scheduler's own rule."""
    ahead = defaultdict(list)
    for each in nominees:
        if each.nominated and each.priority >= pod.priority and each.tenant.uid != pod.tenant.uid:
            ahead[each.nominated].append(each.tenant)
    return ahead


def kept_from(
    pod: Pending, nominees: Iterable[Pending], ledger: Ledger, now: float
) -> dict[str, list[Tenant]]:
    """The nodes where the pod fits only by taking the room of such pods, and which pods those are."""
    ask, settings = ledger.informed(pod.tenant), ledger.settings
    # Two equals that wait for one node must not each give way to the other.
    others = (each for each in nominees if (each.nominated, each.priority) != (pod.nominated, pod.priority))
    return {
        node: ahead
        for node, ahead in ahead_of(pod, others).items()
        if node in ledger.states
        and not isinstance(fit(ask, ledger.states[node], settings), Reason)
        and isinstance(fit(ask, ledger.without(node, (), now, beside=ahead), settings), Reason)
    }
