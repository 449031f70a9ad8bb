"""Nodes with idle, unchanging GpuNodes: no kubelet and no agent, so they cost nothing to keep."""

import datetime
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from cluster.names import PLUGIN_GPU
from lab.hardware import NodeSpec
from lab.kube import Kube, Object


def add_static_nodes(
    kube: Kube, specs: Iterable[NodeSpec], observed_at: datetime.datetime | None = None, *, pins: bool = False
) -> None:
    """Create a Node and a GpuNode for each spec. Nothing renews `observed_at` (default: now)."""

    def add(spec: NodeSpec) -> None:
        node = spec.manifest()
        for section in ("capacity", "allocatable") if pins and spec.cards else ():
            node["status"][section][PLUGIN_GPU] = "512"
        kube.create(node)
        if spec.cards:
            created = kube.create({"kind": "GpuNode", "metadata": {"name": spec.name}})
            kube.replace(created | {"status": idle_status(spec, observed_at)}, subresource="status")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, specs))


def idle_status(spec: NodeSpec, observed_at: datetime.datetime | None = None) -> Object:
    """Return a minimal GpuNode status for a node with no pods."""
    devices = [
        {
            "uuid": device.uuid,
            **({"parent": device.parent} if device.parent else {"utilization": 0}),
            "model": spec.model.name,
            "resource": device.resource,
            "replicas": device.replicas,
            "healthy": True,
            "memoryMiB": device.memory_mib,
            "usedMiB": 0,
            "pods": [],
        }
        for device in spec.devices()
    ]
    when = observed_at or datetime.datetime.now(datetime.UTC)
    return {"observedAt": when.isoformat(timespec="seconds"), "devices": devices}
