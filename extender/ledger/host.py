"""A node, reduced to what placement needs, and the devices that it is believed to have."""

import re
from dataclasses import dataclass, field, replace
from typing import Self

from cluster import names
from cluster.device_plugin import layout, same_devices
from cluster.gpunode import Device, GpuNodeStatus
from cluster.hardware import Labelled, cordoned_cards, labelled, maintenance
from cluster.objects import Metadata, Node
from cluster.quantity import to_count, to_mib, to_millicores
from cluster.request import offered
from cluster.settings import Settings

_ENOUGH_PODS = 10**6  # for a node that states no limit
_MOST_DEVICES = 256  # a label can say anything
_MEMORY_TOLERANCE = 0.15  # a label includes the driver's reservation, and a reading doesn't


@dataclass(frozen=True, slots=True)
class NodeResource:
    """One resource of the device plugin, as the Node object describes it."""

    allocatable: int  # the replicas that the plugin thinks healthy
    capacity: int
    labels: Labelled


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    offers: dict[str, NodeResource] = field(default_factory=dict)
    cpu: int = 0  # allocatable millicores
    ram_mib: int = 0  # allocatable
    pod_slots: int = _ENOUGH_PODS  # the most pods that its kubelet admits
    renamed: frozenset[str] = frozenset()  # old resource names, which the kubelet keeps for five minutes
    cordoned: bool = False
    cordoned_cards: frozenset[str] = frozenset()  # UUIDs
    maintenance: str = ""
    prefer_no_schedule: bool = False  # it has a taint with this effect
    system_uuid: str = ""  # the machine's
    labelled_card: tuple[str, int | None] = ("", None)  # the model and MiB in its labels, offered or not
    pins: bool = False  # its agent offers gpupack.io/gpu, so it can take pinned pods
    dra: bool = False  # NVIDIA's DRA driver serves its cards, which only its agent's report lists
    node: Node = field(default_factory=Node)  # only its name, labels and taints, for selectors to match

    @classmethod
    def of(cls, node: Node, settings: Settings) -> Self:
        labels, status = node.metadata.labels, node.status
        allocatable = offered(status.allocatable, settings.resource_names)
        capacity = allocatable | offered(status.capacity, settings.resource_names)
        renamed = frozenset(
            old
            for old in capacity.keys() - allocatable.keys()
            if any(same_devices(old, new) for new in allocatable)
        )
        card = labelled(labels, names.GPU)
        return cls(
            name=node.metadata.name,
            offers={
                resource: NodeResource(allocatable.get(resource, 0), count, labelled(labels, resource))
                for resource, count in capacity.items()
                if resource not in renamed
            },
            renamed=renamed,
            cpu=to_millicores(status.allocatable.get("cpu", "0")),
            ram_mib=to_mib(status.allocatable.get("memory", "0")),
            pod_slots=to_count(status.allocatable.get("pods", _ENOUGH_PODS)),
            cordoned=node.spec.unschedulable,
            cordoned_cards=frozenset(cordoned_cards(node)),
            maintenance=maintenance(labels),
            prefer_no_schedule=any(taint.effect == "PreferNoSchedule" for taint in node.spec.taints),
            system_uuid=status.node_info.system_uuid,
            labelled_card=(card.model, card.memory_mib),
            pins=to_count(status.allocatable.get(names.PLUGIN_GPU, "0")) > 0,
            node=Node(metadata=Metadata(name=node.metadata.name, labels=labels), spec=node.spec),
        )

    def with_dra_cards(self, report: GpuNodeStatus) -> Self:
        """Return the host as if a device plugin offered the report's cards unshared."""
        cards = sum(not device.parent for device in report.devices)
        return replace(
            self,
            dra=True,
            offers={names.GPU: NodeResource(cards, cards, labelled({}, names.GPU))} if cards else {},
        )


def inventory(host: Host, report: GpuNodeStatus | None, *, stale: bool) -> dict[str, list[Device]]:
    """Return the devices behind each resource: the agent's or, failing that, those that labels describe.

    A resource that has only its capacity left, as after a MIG change, has none and is left out.
    """
    reported = report.devices if report else []
    has_devices = bool(reported) or any(offer.allocatable for offer in host.offers.values())
    found = {}
    for resource, offer in host.offers.items():
        if devices := _reported_as(resource, reported, host):
            found[resource] = _recounted(devices, offer, stale)
        elif offer.allocatable or not has_devices:
            found[resource] = _from_labels(resource, offer)
    return found


def replica_counts_differ(host: Host, report: GpuNodeStatus, resource: str) -> bool:
    """Return whether the Node and the agent disagree, as for a few seconds after the plugin has changed."""
    devices, capacity = _reported_as(resource, report.devices, host), host.offers[resource].capacity
    comparable = bool(devices) and capacity % len(devices) == 0 and all(each.healthy for each in devices)
    return comparable and capacity != sum(each.replicas for each in devices)


def labels_name_other_cards(host: Host, report: GpuNodeStatus, *, smaller: bool = False) -> bool:
    """Return whether the labels fit none of the reported cards; with `smaller`, by having less memory."""
    model, mib = host.labelled_card

    def differs(device: Device) -> bool:
        ratio = mib / device.memory_mib if mib and device.memory_mib else 1
        if smaller:
            return ratio < 1 - _MEMORY_TOLERANCE
        both_named = bool(model and device.model)
        return abs(ratio - 1) > _MEMORY_TOLERANCE or (both_named and _plain(model) != _plain(device.model))

    cards = [device for device in report.devices if not device.parent]
    return bool(cards) and all(map(differs, cards))


def _plain(model: str) -> str:
    return re.sub(r"[^a-z0-9]", "", model.lower())


def _reported_as(resource: str, reported: list[Device], host: Host) -> list[Device]:
    """Return the reported devices of a resource, whose name may have changed since the report."""
    if devices := [each for each in reported if each.resource == resource]:
        return devices
    whole_cards = not host.offers[resource].labels.mig and not any(each.parent for each in reported)
    if whole_cards and len(host.offers) == 1:
        return reported
    return [d for d in reported if d.resource not in host.offers and same_devices(d.resource, resource)]


def _recounted(devices: list[Device], offer: NodeResource, stale: bool) -> list[Device]:
    """Return the devices with the Node's replica count, which can change before the agent says so."""
    replicas, rest = divmod(offer.capacity, len(devices))
    vouched = not stale and all("replicas" in device.model_fields_set for device in devices)
    # An unhealthy card may have dropped out of the capacity.
    deduced = not vouched and all(device.healthy for device in devices)
    if rest or not (deduced or replicas == offer.labels.replicas):
        return devices
    return [d if d.replicas == replicas else d.model_copy(update={"replicas": replicas}) for d in devices]


def _from_labels(resource: str, offer: NodeResource) -> list[Device]:
    """Return devices with no UUID and no readings."""
    labels = offer.labels
    count, replicas = layout(labels, resource, offer.capacity)
    if count > _MOST_DEVICES:
        count, replicas = _MOST_DEVICES, -(-offer.capacity // _MOST_DEVICES)
    return [
        Device(model=labels.model, resource=resource, replicas=replicas, memory_mib=labels.usable_mib)
    ] * count
