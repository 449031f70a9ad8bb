"""The text of Events. Their reader may see only one namespace, so none names a pod outside it."""

from collections.abc import Sequence

from cluster import names
from extender.ledger.pod import PodInfo
from extender.queue.room.over_size import Overrun, excess_mib
from extender.queue.room.plan import Plan, Purpose

_MOST_NAMED = 8


def pods_seen_by(reader: PodInfo, pods: Sequence[PodInfo]) -> str:
    """Return the names of the pods in the reader's namespace, and the number of the others."""
    own = [pod.name for pod in pods if pod.namespace == reader.namespace]
    parts = own[:_MOST_NAMED] + [f"{len(own) - _MOST_NAMED} more"] * (len(own) > _MOST_NAMED)
    if others := len(pods) - len(own):
        parts.append("a pod of another namespace" if others == 1 else f"{others} pods of other namespaces")
    return ", ".join(parts)


def to_victim(plan: Plan, victim: PodInfo, overrun: Overrun | None, *, dry_run: bool) -> str:
    done = f"{'Would be evicted' if dry_run else 'Evicted'} from {plan.node} (evictions.{plan.purpose})"
    if overrun:
        return f"{done}. {to_offender(overrun, victim)}"
    waiting = pods_seen_by(victim, [plan.pod] if plan.pod else [])
    if plan.purpose_for(victim) is Purpose.RECLAIM:
        return f"Stopped on {plan.node}, as a borrower gives way to any other pod. It gave way to {waiting}."
    if plan.purpose is Purpose.UNHEALTHY:
        return f"{done}: its card {plan.cards[0]} has failed."
    if plan.purpose is Purpose.IDLE:
        return f"{done} for {waiting}: its GPU had done no work for its {names.PREFIX}idle-timeout."
    if plan.purpose is Purpose.DEFRAGMENT:
        destination = plan.destinations[plan.victims.index(victim)]
        return f"{done} to make room for {waiting}. Its replacement fits on {destination}."
    return f"{done} to free GPU memory for {waiting}, which has a higher priority."


def to_beneficiary(plan: Plan, pod: PodInfo, evicted: Sequence[PodInfo], *, dry_run: bool) -> str:
    done = f"{'Would evict' if dry_run else 'Evicted'} {pods_seen_by(pod, evicted)} from {plan.node}"
    why = "to free memory that is reserved for" if plan.purpose is Purpose.OVER_SIZE else "to make room for"
    rule = "a borrower" if plan.purpose is Purpose.RECLAIM else f"evictions.{plan.purpose}"
    return f"{done} {why} this pod ({rule})."


def to_replacement(size: str) -> str:
    return (
        f"It waits for {size}, which the pod that it replaces used when it was evicted. Give it a size that "
        "is enough."
    )


def to_offender(overrun: Overrun, pod: PodInfo) -> str:
    card = overrun.card
    charge = next(charge for charge in overrun.over if charge.pod.uid == pod.uid)
    if not pod.request.policy.sized:
        return (
            f"It has no size, uses {charge.used_mib} MiB of {card.uuid}, and so takes memory that is "
            "reserved for other pods. Give it a size."
        )
    return (
        f"It uses {charge.used_mib} MiB of {card.uuid}, which is {excess_mib(charge, card)} MiB above its "
        "size, and takes memory that is reserved for other pods. Raise its size, or make it use less."
    )


def to_neighbour(overrun: Overrun, pod: PodInfo) -> str:
    card, over = overrun.card, [charge.pod for charge in overrun.over]
    excess = sum(excess_mib(charge, card) for charge in overrun.over)
    who = f"Above their size there, by {excess} MiB in all" if excess else "Using it with no size"
    return (
        f"{card.uuid} is {overrun.short_mib} MiB short of what is reserved on it, so this pod's allocations "
        f"may fail. {who}: {pods_seen_by(pod, over)}."
    )
