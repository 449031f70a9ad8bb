"""Which device each of a node's pods is on, and which of its replicas the device plugin still counts. Pure.

A pod keeps its device IDs when the plugin's sharing or resource name changes, but the plugin chooses among
the IDs that it offers now. It may therefore take a card that is full of older pods for an empty one.
"""

from operator import attrgetter
from typing import NamedTuple

from cluster.device_plugin import same_devices
from cluster.gpunode import Device, PodUse
from extender.ledger.facts import NodeFacts
from extender.ledger.host import replica_counts_differ
from extender.ledger.pod import PodInfo

_REPLICAS = attrgetter("replicas")


class Held(NamedTuple):
    """One pod's replicas on one device."""

    replicas: int
    outdated: int = 0  # of those, the plugin doesn't count these
    unsure: int = 0  # and may not count these
    whole_card: bool = False  # it got the device unshared, and sharing has been turned on since


_PINNED, _ONE_REPLICA = Held(0), Held(1)


class PodOnDevice(NamedTuple):
    pod: PodInfo
    held: Held
    use: PodUse | None  # None until the agent lists it


class Located(NamedTuple):
    """The pods of one resource's devices."""

    on_device: list[list[PodOnDevice]]  # in order of key
    unknown: list[list[PodUse]]  # by device, the agent's entries that match no live pod
    unreported: dict[str, int]  # by pod key, in order: its replicas that are not known to be on any device
    renamed: set[str]  # the pods that got the devices under a name that the node no longer offers
    requested: int  # the replicas that kube-scheduler counts: those of all other pods


def locate(facts: NodeFacts, resource: str, devices: list[Device], *, stale: bool) -> Located:
    counts, renamed = _requests(facts, resource)
    listed: dict[str, dict[int, PodUse]] = {key: {} for key in facts.pods}
    unknown: list[list[PodUse]] = [[] for _ in devices]
    for index, device in enumerate(devices):
        for use in device.pods:
            if (pod := facts.pod(use)) is None:
                unknown[index].append(use)
            else:
                listed[pod.key][index] = use

    changing = facts.report is not None and replica_counts_differ(facts.host, facts.report, resource)
    on_device: list[list[PodOnDevice]] = [[] for _ in devices]
    unreported, index_of, requested = {}, {}, 0
    for key, count in sorted(counts.items()):
        pod, uses, missing = facts.pods[key], listed[key], count
        for index, replicas in _replicas_by_device(pod, count, uses, devices):
            if (entry := uses.get(index)) is None:
                held = Held(replicas)
            else:
                held = _held(facts, replicas, entry, devices[index], changing=changing, stale=stale)
            if key in renamed:
                held = held._replace(outdated=replicas, unsure=0)
            on_device[index].append(PodOnDevice(pod, held, entry))
            missing -= replicas
            if pod.is_holder:
                index_of[pod.name] = index
        if missing > 0:
            unreported[key] = missing
        if key not in renamed:
            requested += count

    if pinned := [pod for pod in facts.pods.values() if pod.cards or pod.awaited_holders]:
        index_of |= {device.uuid: index for index, device in enumerate(devices) if device.uuid}
        for pod in pinned:
            for index in {index_of[name] for name in pod.cards or pod.awaited_holders if name in index_of}:
                on_device[index].append(PodOnDevice(pod, _PINNED, listed[pod.key].get(index)))
        for here in on_device:
            here.sort(key=lambda each: each.pod.key)
    return Located(on_device, unknown, unreported, renamed, requested)


def _replicas_by_device(
    pod: PodInfo, count: int, uses: dict[int, PodUse], devices: list[Device]
) -> list[tuple[int, int]]:
    """Return the index of each device that a pod is known to be on, with its replicas there."""
    if len(devices) == 1 and not pod.is_holder:  # a holder proves nothing until it is reported
        return [(0, count)]
    if pod.claims and not uses:  # it will have the card that it names, unless another claim has that
        vacant = ((n, d) for n, d in enumerate(devices) if not any(use.replicas for use in d.pods))
        return [(index, 1) for index, device in vacant if device.uuid == pod.claims]
    where = [(index, use.replicas) for index, use in uses.items() if use.replicas]
    if not where and len(uses) <= count:  # without the kubelet's word, its processes show where it is
        return [(index, 1) for index in uses]
    return where


def _requests(facts: NodeFacts, resource: str) -> tuple[dict[str, int], set[str]]:
    """Return each pod's replicas of a resource under any of its names, and the pods that used an old one."""
    counts: dict[str, int] = {}
    renamed: set[str] = set()
    for key, pod in facts.pods.items():
        for wanted in pod.request.gpus.resources:
            if wanted.resource != resource:
                if wanted.resource in facts.host.offers or not same_devices(wanted.resource, resource):
                    continue
                renamed.add(key)
            counts[key] = counts.get(key, 0) + wanted.count
    return counts, renamed


def _held(
    facts: NodeFacts, replicas: int, use: PodUse, device: Device, *, changing: bool, stale: bool
) -> Held:
    """Return a pod's replicas on a device. `changing` says that Node and agent differ on their number."""
    held = _ONE_REPLICA
    if replicas != 1 or use.outdated_replicas or use.whole_card:
        held = Held(replicas, min(use.outdated_replicas or 0, replicas), whole_card=bool(use.whole_card))
    if facts.report and facts.report.plugin and not changing:
        return held  # the agent has compared the pod's IDs with those on offer

    # An unshared device's ID is `GPU-…`, and a shared one's are `GPU-…::0` and up.
    then, now = facts.replicas_when_listed.get(use.uid, device.replicas), device.replicas
    none_left = then != now and 1 in (then, now)
    if none_left:
        held = Held(replicas, replicas, whole_card=then == 1)
    if changing and not stale:  # either may be the one that is behind
        return held._replace(outdated=0, unsure=replicas)
    if then > now or sum(map(_REPLICAS, device.pods)) > now:
        return held._replace(unsure=replicas - held.outdated)
    return held
