"""Makes the readings of small platforms look like those of any other node. Pure.

| platform | what differs                                       | what the agent does                  |
|----------|----------------------------------------------------|--------------------------------------|
| GB10     | NVML gives no memory: the card uses the node's RAM | reports the RAM as the card's memory |
| Jetson   | the same, and often no NVML; its ID is `tegra`     | reports one card, with no readings   |
| WSL2     | the device plugin's ID is `all`                    | takes it for the node's one card     |
| DRA      | no hook sets the driver's memory limits            | reports that none can be set         |
| others   | the IDs name none of the cards                     | does without the kubelet's word      |
"""

import re
from dataclasses import replace

from agent.offers import DeviceIds
from agent.sources import MIB, Gpu, PodResources, Sample
from cluster.gpunode import TEGRA
from cluster.objects import Node
from cluster.quantity import to_mib
from cluster.request import is_gpu_resource

_SHARES_RAM = re.compile(r"\b(GB10|Orin|Thor|Xavier|Tegra|Jetson)\b")


def adapted(
    sample: Sample, kubelet: PodResources, node: Node, patterns: tuple[str, ...]
) -> tuple[Sample, PodResources]:
    ids = [
        next(iter(each))
        for name, each in (kubelet.offered or {}).items()
        if each and is_gpu_resource(name, patterns)
    ]
    if sample.error and any(each.startswith(TEGRA) for each in ids):
        sample = Sample((Gpu(TEGRA, "NVIDIA Jetson", processes=None),))
    if any(gpu.memory_bytes is None for gpu in sample.gpus):
        ram = to_mib(node.status.allocatable.get("memory", "0")) * MIB
        sample = replace(sample, gpus=tuple(_with_ram(gpu, ram) for gpu in sample.gpus))
    if kubelet.dra:
        sample = replace(sample, gpus=tuple(replace(gpu, limits=None) for gpu in sample.gpus))
    known, named = {gpu.uuid for gpu in sample.gpus}, DeviceIds(sample.gpus)
    uuids = [named.split(each)[0] for each in ids]
    if known and uuids and not any(uuid in known or uuid.startswith(("GPU-", "MIG-")) for uuid in uuids):
        error = (
            f"The device plugin's IDs, such as {ids[0]}, name no card, so pods are found by their processes"
        )
        kubelet = PodResources(error=error)
    return sample, kubelet


def _with_ram(gpu: Gpu, ram: int) -> Gpu:
    if gpu.memory_bytes is not None or gpu.fault or not ram or not _SHARES_RAM.search(gpu.model):
        return gpu
    used = None if gpu.processes is None else sum(process.used_bytes or 0 for process in gpu.processes)
    return replace(gpu, memory_bytes=ram, used_bytes=used)
