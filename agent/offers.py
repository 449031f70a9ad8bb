"""Works out the resource name and the replica count under which the device plugin offers each device."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agent.sources import MIB, Gpu, PodResources
from cluster import names
from cluster.device_plugin import replicas_of_each
from cluster.gpunode import DRA, TEGRA, PluginReport
from cluster.hardware import Labelled, labelled
from cluster.objects import Node
from cluster.request import is_gpu_resource, offered


@dataclass(frozen=True, slots=True)
class Offering:
    resource: str = ""
    replicas: int = 1
    withdrawn: bool = False  # the plugin has marked some of its IDs unhealthy
    plugin_down: bool = False  # and all the others of its resource, so that says nothing about the card


class DeviceIds:
    """Parses device IDs: `GPU-…::3` from NVIDIA's, `nvidia0/gi1/vgpu3` from GKE's.

    Under WSL2 and on a Jetson, NVIDIA's has a fixed name for the node's one card.
    """

    def __init__(self, gpus: Iterable[Gpu]) -> None:
        gpus = list(gpus)
        self._aliases = {
            f"nvidia{gpu.index if gpu.minor is None else gpu.minor}"
            + (f"/gi{gpu.instance}" if gpu.parent else ""): gpu.uuid
            for gpu in gpus
        }
        if len(gpus) == 1:
            self._aliases |= dict.fromkeys(("all", TEGRA), gpus[0].uuid)

    def split(self, device_id: str) -> tuple[str, int]:
        """Return the device's UUID and the replica's number, which is 0 if it is missing or absurd."""
        device, _, number = device_id.replace("/vgpu", "::").partition("::")
        replica = int(number) if number.isdecimal() and len(number) < 10 else 0
        return self._aliases.get(device, device), replica


def find_offers(
    devices: Sequence[Gpu], kubelet: PodResources, node: Node, patterns: tuple[str, ...]
) -> dict[str, Offering]:
    """Return how each device is offered, by UUID.

    The kubelet lists only healthy IDs, and the Node's capacity counts all but names none.
    """
    ids = DeviceIds(devices)
    healthy: dict[str, set[int]] = defaultdict(set)
    seen: dict[str, dict[str, int]] = defaultdict(dict)  # by resource and UUID: the fewest replicas it has
    listed = [(name, each, True) for name, all_ids in (kubelet.offered or {}).items() for each in all_ids]
    listed += [(each.resource, each.device_id, False) for each in kubelet.allocations]
    for resource, device_id, is_healthy in listed:
        if is_gpu_resource(resource, patterns):
            uuid, number = ids.split(device_id)
            # A running pod keeps its ID after the plugin is reconfigured, so healthy IDs come first.
            if is_healthy or uuid not in healthy:
                seen[resource][uuid] = max(seen[resource].get(uuid, 0), number + 1)
            if is_healthy:
                healthy[uuid].add(number)

    allocatable = offered(node.status.allocatable, patterns)
    capacity = allocatable | offered(node.status.capacity, patterns)
    unlisted: dict[str, list[Gpu]] = defaultdict(list)
    for gpu in devices:
        if not any(gpu.uuid in known for known in seen.values()):
            unlisted[_likely_resource(gpu, capacity, node.metadata.labels)].append(gpu)

    offers = {gpu.uuid: Offering() for gpu in devices}
    for resource in sorted(seen.keys() | capacity.keys()):
        known, total = seen[resource], capacity.get(resource, 0)
        least = max(known.values(), default=1)
        others = [gpu.uuid for gpu in sorted(unlisted[resource], key=lambda gpu: not gpu.fault)]
        working = not healthy.keys().isdisjoint(known)
        if working:  # others count only as far as the capacity has room for them
            others = others[: max(0, total // least - len(known))] if total % least == 0 else []
        if not (members := [*known, *others]):
            continue
        labels = None if working else labelled(node.metadata.labels, resource)
        replicas = max(least, _replicas(resource, total, len(members), labels))
        # The Node lags the kubelet by some seconds, so fewer IDs than it says may only be a new setting.
        count = sum(len(healthy.get(uuid, ())) for uuid in known)
        expected = replicas if allocatable.get(resource, 0) == count else least
        for uuid in members:
            if working and total in (0, count):  # the Node knows of no more IDs, so cards may really differ
                replicas = expected = known.get(uuid, 1)
            withdrawn = kubelet.offered is not None and len(healthy.get(uuid, ())) < expected
            offers[uuid] = Offering(resource, replicas, withdrawn, plugin_down=withdrawn and not working)
    return offers


class Outdated(NamedTuple):
    """A pod's device IDs on one device that the plugin has stopped offering since it was reconfigured."""

    replicas: int = 0
    whole_card: bool = False  # they are of the unshared device, which is now shared


def find_outdated(
    devices: Sequence[Gpu], kubelet: PodResources, offers: Mapping[str, Offering]
) -> dict[tuple[str, str, str], Outdated]:
    """Return the outdated IDs that pods hold, by the device's UUID and the pod's namespace and name."""
    ids, found = DeviceIds(devices), dict[tuple[str, str, str], Outdated]()
    for held in kubelet.allocations if kubelet.offered else ():
        if held.device_id in (kubelet.offered or {}).get(held.resource, ()):
            continue
        uuid, _ = ids.split(held.device_id)
        # An unhealthy ID is not on offer either, but the plugin still counts it.
        if (offer := offers.get(uuid)) and (held.resource != offer.resource or not offer.withdrawn):
            key = uuid, held.namespace, held.pod
            whole_card = offer.replicas > 1 and not re.search(r"::|/vgpu", held.device_id)
            found[key] = Outdated(found.get(key, Outdated()).replicas + 1, whole_card)
    return found


def find_plugin(
    devices: Sequence[Gpu], kubelet: PodResources, offers: Mapping[str, Offering]
) -> PluginReport | None:
    """Return what the device IDs and the cards show of the plugin, or None while it offers no ID.

    NVIDIA's MPS daemon puts its cards in the exclusive compute mode, in which time-slicing can't work.
    """
    if kubelet.dra:
        return PluginReport(kind=DRA, extended_resource=kubelet.dra.extended_resource)
    resources = {offer.resource for offer in offers.values()}
    on_offer = (each for name, ids in (kubelet.offered or {}).items() if name in resources for each in ids)
    if (device_id := next(on_offer, None)) is None:
        return None
    if device_id.startswith(TEGRA):
        return PluginReport(kind=TEGRA)
    if device_id.startswith("nvidia"):
        return PluginReport(kind="gke")
    modes = [gpu.exclusive for gpu in devices if gpu.exclusive is not None and offers[gpu.uuid].replicas > 1]
    return PluginReport(kind="nvidia", mps=any(modes) if modes else None)


def _replicas(resource: str, capacity: int, devices: int, labels: Labelled | None) -> int:
    """Return the replicas of each device, from the Node's capacity.

    The replicas label lags the capacity, so it counts only where just some of the devices are offered.
    """
    if (
        labels
        and labels.replicas
        and 0 < capacity < labels.replicas * devices
        and capacity % labels.replicas == 0
    ):
        devices = capacity // labels.replicas
    return replicas_of_each(resource, capacity, devices)


def _likely_resource(gpu: Gpu, capacity: Mapping[str, int], labels: Mapping[str, str]) -> str:
    """Return the Node's resource that NVIDIA's plugin would offer a device under, or "" if it has none."""
    profiles = [name for name in capacity if name.startswith(names.MIG_PREFIX)]
    if not gpu.parent or not profiles:
        plain = [name for name in capacity if name not in profiles]
        mixed = labels.get("nvidia.com/mig.strategy") == "mixed"
        return "" if gpu.parent and mixed else max(plain, key=len, default="")
    if gpu.profile:
        wanted = names.MIG_PREFIX + gpu.profile.replace("+", ".")
        return next((name for name in profiles if name.removesuffix(names.SHARED_SUFFIX) == wanted), "")

    def distance(name: str) -> float:
        nominal = re.search(r"(\d+)gb", name)
        mib = labelled(labels, name).memory_mib or (1024 * int(nominal[1]) if nominal else 0)
        return abs(mib - (gpu.memory_bytes or 0) / MIB)

    return min(profiles, key=distance)
