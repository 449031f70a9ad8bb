"""A node, reduced to what placement needs, and the devices that it is believed to have."""

from dataclasses import dataclass, field
from typing import Self

from cluster import names
from cluster.gpunode import Device, GpuNodeStatus
from cluster.hardware import Labelled, labelled, maintenance
from cluster.objects import Node
from cluster.quantity import to_count, to_mib, to_millicores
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
    ram_mib: int = 0  # allocatable
    cordoned: bool = False
    maintenance: str = ""
    prefer_no_schedule: bool = False  # it has a taint with this effect
    pins: bool = False  # its agent offers gpupack.io/gpu, so it can take pods pinned with `plugin`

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
            cpu=to_millicores(status.allocatable.get("cpu", "0")),
            ram_mib=to_mib(status.allocatable.get("memory", "0")),
            cordoned=node.spec.unschedulable,
            maintenance=maintenance(labels),
            prefer_no_schedule=any(taint.effect == "PreferNoSchedule" for taint in node.spec.taints),
            pins=to_count(status.allocatable.get(names.PLUGIN_GPU, "0")) > 0,
        )


def inventory(host: Host, report: GpuNodeStatus | None, *, stale: bool) -> dict[str, list[Device]]:
    """Return the devices behind each resource: the agent's or, failing that, those that labels describe."""
    reported = report.devices if report else []
    found = {}
    for resource, offer in host.offers.items():
        devices = [d for d in reported if d.resource == resource] or _renamed(reported, host, offer)
        found[resource] = _recounted(devices, offer, stale) if devices else _from_labels(resource, offer)
    return found


def _renamed(reported: list[Device], host: Host, offer: Offer) -> list[Device]:
    """Return all reported cards if the node has one resource, whose name may have changed since."""
    whole_cards = not offer.labels.mig and not any(device.parent for device in reported)
    return reported if whole_cards and len(host.offers) == 1 else []


def _recounted(devices: list[Device], offer: Offer, stale: bool) -> list[Device]:
    """Return the devices with the Node's replica count, which can change before the agent says so."""
    replicas = offer.labels.replicas
    vouched = not stale and all("replicas" in device.model_fields_set for device in devices)
    # An unhealthy card may have dropped out of the capacity.
    if replicas is None and not vouched and all(device.healthy for device in devices):
        replicas = offer.capacity // len(devices)
    if replicas is None or replicas * len(devices) != offer.capacity:
        return devices
    return [d if d.replicas == replicas else d.model_copy(update={"replicas": replicas}) for d in devices]


def _from_labels(resource: str, offer: Offer) -> list[Device]:
    """Return devices with no UUID and no readings. With no labels, each unit counts as a card."""
    labels = offer.labels
    count = min(labels.count or max(offer.capacity // (labels.replicas or 1), 1), _MOST_DEVICES)
    replicas = -(-offer.capacity // count)
    return [
        Device(model=labels.model, resource=resource, replicas=replicas, memory_mib=labels.memory_mib)
    ] * count
