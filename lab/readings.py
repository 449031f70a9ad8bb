"""What NVML, the kubelet and /proc would tell an agent about a simulated node."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from agent.sources import MIB, NO_POD, Allocation, Gpu, Owner, PodResources, Process, Sample, Xid
from lab.admission import lasting_containers
from lab.hardware import Device, NodeSpec
from lab.node import GpuProcess, SimulatedNode

DRIVER = "580.95.05"


@dataclass(frozen=True)
class Snapshot:
    sample: Sample
    resources: PodResources
    owners: Mapping[int, Owner]


class Readings:
    """A simulation of the agent's three sources: NVML, the kubelet and /proc."""

    def __init__(self, node: SimulatedNode) -> None:
        self._node = node
        self._last = snapshot(node)

    async def sample(self) -> Sample:
        if self._node.hold_readings:
            return self._last.sample
        self._last = snapshot(self._node)
        with self._node.lock:
            xids, self._node.xids = self._node.xids, []
        return replace(self._last.sample, xids=tuple(Xid(uuid, code) for uuid, code in xids))

    async def release(self) -> None:
        """Do nothing, since no driver is open."""

    async def pod_resources(self) -> PodResources:
        return self._last.resources if self._node.hold_readings else _pod_resources(self._node)

    def owners(self, pids: Collection[int]) -> Mapping[int, Owner]:
        return {pid: self._last.owners[pid] for pid in pids}


def snapshot(node: SimulatedNode) -> Snapshot:
    with node.lock:
        processes = node.processes()
        owners = {
            each.pid: Owner(each.pod.uid, each.pod.container_id(each.container)) if each.pod else NO_POD
            for each in processes
        }
        return Snapshot(_sample(node, processes), _pod_resources(node), owners)


def _sample(node: SimulatedNode, processes: list[GpuProcess]) -> Sample:
    spec = node.spec
    if spec.nvml_error:
        return Sample(error=spec.nvml_error)
    gpus: list[Gpu] = []
    for index in range(spec.cards):
        card = Gpu(spec.card_uuid(index), spec.model.name, index, spec.model.memory_mib * MIB)
        devices = [device for device in node.devices if device.index == index]
        readings = [_reading(spec, d, [p for p in processes if p.device == d.uuid]) for d in devices]
        if card.uuid in node.lost_cards:
            unknown = {"used_bytes": None, "utilization": None, "processes": None}
            readings = [replace(each, fault="GPU is lost", **unknown) for each in readings]  # type: ignore[arg-type]
        elif devices[0].parent:
            used = sum(each.used_bytes or 0 for each in readings)
            gpus.append(_warmed(replace(card, mig_enabled=True, used_bytes=used)))
            readings = [replace(each, instance=place + 1) for place, each in enumerate(readings)]
        else:
            readings = [_warmed(readings[0])]
        gpus += readings
    return Sample(tuple(gpus), driver=DRIVER)


def _reading(spec: NodeSpec, device: Device, processes: list[GpuProcess]) -> Gpu:
    """Return a device's reading. Each process gets the memory that older ones leave, and a share of time."""
    left = device.memory_mib
    limit = (spec.model.memory_mib + spec.model.reserved_mib) // spec.replicas if spec.mps else left
    demand = sum(process.utilization for process in processes)
    seen = []
    for process in processes:
        shares = len(process.pod.grants) if process.pod and spec.plugin == "gke" else 1
        mib = min(process.wanted_mib, left, limit * max(shares, 1) if process.pod else left)
        left -= mib
        busy = process.utilization * 100 / max(demand, 100)
        seen.append(Process(process.pid, mib * MIB, None if device.parent else busy))
    return Gpu(
        device.uuid,
        spec.model.name,
        device.index,
        memory_bytes=device.memory_mib * MIB,
        used_bytes=(device.memory_mib - left) * MIB,
        utilization=None if device.parent else min(demand, 100),
        processes=tuple(seen),
        exclusive=None if device.parent else spec.sharing == "mps",
        parent=device.parent,
        profile=device.profile,
    )


def _warmed(card: Gpu) -> Gpu:
    load = (card.utilization or 0) / 100
    return replace(
        card, temperature=35 + 40 * load, memory_temperature=40 + 40 * load, power_watts=20 + 50 * load
    )


def _pod_resources(node: SimulatedNode) -> PodResources:
    with node.lock:
        allocations = tuple(
            Allocation(
                pod.namespace, pod.name, grant.container, grant.resource, _as_listed(node, grant.device_id)
            )
            for pod in node.pods()
            for grant in pod.grants
            if any(grant.container == each["name"] for each in lasting_containers(pod.manifest))
        )
        offered: dict[str, list[str]] = defaultdict(list)
        for device in () if node.spec.offers_nothing else node.devices:
            offered[device.resource] += [
                _as_listed(node, each) for each in device.ids if each not in node.unhealthy_ids
            ]
        return PodResources(allocations, dict(offered))


def _as_listed(node: SimulatedNode, device_id: str) -> str:
    """Return a device ID as the node's plugin writes it. GKE's are like `nvidia0/gi1/vgpu3`."""
    uuid, _, replica = device_id.partition("::")
    device = (
        next((each for each in node.devices if each.uuid == uuid), None)
        if node.spec.plugin == "gke"
        else None
    )
    if device is None:
        return device_id
    slices = [each.uuid for each in node.devices if each.parent and each.index == device.index]
    instance = f"/gi{slices.index(uuid) + 1}" if slices else ""
    return f"nvidia{device.index}{instance}" + (f"/vgpu{replica}" if replica else "")
