"""A node, reduced to what placement needs, and the devices that it is believed to have."""

from dataclasses import dataclass, field
from typing import Self

from cluster.gpunode import Device, GpuNodeStatus
from cluster.hardware import Labelled, labelled, maintenance
from cluster.objects import Node
from cluster.quantity import to_mib, to_milli
from cluster.request import offered
from cluster.settings import Settings

_MOST_DEVICES = 256  # a label can say anything


@dataclass(frozen=True, slots=True)
class Offer:
    """One resource of the device plugin, as the Node object describes it."""

    allocatable: int  # the replicas that the plugin thinks healthy
    capacity: int
    labels: Labelled


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    offers: dict[str, Offer] = field(default_factory=dict)
    cpu: int = 0  # allocatable millicores
    memory: int = 0  # allocatable MiB
    cordoned: bool = False
    maintenance: str = ""
    shunned: bool = False  # it has a PreferNoSchedule taint

    @classmethod
    def of(cls, node: Node, settings: Settings) -> Self:
        labels, status = node.metadata.labels, node.status
        allocatable = offered(status.allocatable, settings.resource_names)
        capacity = allocatable | offered(status.capacity, settings.resource_names)
        return cls(
            name=node.metadata.name,
            offers={
                resource: Offer(allocatable.get(resource, 0), count, labelled(labels, resource))
                for resource, count in capacity.items()
            },
            cpu=to_milli(status.allocatable.get("cpu", "0")),
            memory=to_mib(status.allocatable.get("memory", "0")),
            cordoned=node.spec.unschedulable,
            maintenance=maintenance(labels),
            shunned=any(taint.effect == "PreferNoSchedule" for taint in node.spec.taints),
        )


def inventory(host: Host, report: GpuNodeStatus | None) -> dict[str, list[Device]]:
    """The devices behind each resource on offer: the agent's or, failing that, what the labels describe."""
    reported = report.devices if report else []
    found = {}
    for resource, offer in host.offers.items():
        devices = [device for device in reported if device.resource == resource]
        found[resource] = _recounted(devices, offer) if devices else _from_labels(resource, offer)
    return found


def _recounted(devices: list[Device], offer: Offer) -> list[Device]:
    """When the replica count changes, the plugin and its labels can agree on it before the agent says so."""
    replicas = offer.labels.replicas
    if replicas is None or replicas * len(devices) != offer.capacity:
        return devices
    return [d if d.replicas == replicas else d.model_copy(update={"replicas": replicas}) for d in devices]


def _from_labels(resource: str, offer: Offer) -> list[Device]:
    """Devices with no UUID and no readings. With no labels at all, each unit is taken for a card."""
    labels = offer.labels
    count = min(labels.count or max(offer.capacity // (labels.replicas or 1), 1), _MOST_DEVICES)
    replicas = -(-offer.capacity // count)
    return [
        Device(model=labels.model, resource=resource, replicas=replicas, memory_mib=labels.memory_mib)
    ] * count
