"""GPU memory limits: which one to ask the driver for, and which one holds a pod now. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from agent.sources import MIB, Gpu
from cluster.device_plugin import mps_share
from cluster.gpunode import LimitedBy
from cluster.policy import Policy
from cluster.variables import container_mib


class Limit(NamedTuple):
    """The most that one pod can allocate on one device."""

    mib: int
    by: LimitedBy


def limit_to_set(policy: Policy, cards: Sequence[Gpu], containers: int = 1) -> int | None:
    """Return the MiB to limit each of a pod's containers to on each of its cards, or None for no limit.

    NVIDIA's hook stops a container whose limit is above a card's memory.
    """
    if not policy.sized or not all(card.memory_bytes for card in cards):
        return None
    memories = [(card.memory_bytes or 0) // MIB for card in cards]
    return container_mib(min(policy.size_on(max(memories)) or 0, *memories), containers)


def limit_in_force(
    gpu: Gpu, container_limits: Sequence[int | None], *, mps_replicas: int, processes: int
) -> Limit | None:
    """Return the lowest limit on a pod's memory on a device, or None if nothing limits it.

    `container_limits` are the bytes that the driver reports for each of the pod's containers there.
    `mps_replicas` is 0 unless the pod uses the card through MPS, which limits each of its `processes`.
    """
    memory = (gpu.memory_bytes or 0) // MIB
    limits = []
    if container_limits and None not in container_limits:
        limits.append(Limit(sum(each or 0 for each in container_limits) // MIB, LimitedBy.DRIVER))
    if gpu.parent and memory:
        limits.append(Limit(memory, LimitedBy.MIG))
    elif mps_replicas > 1 and memory:
        limits.append(Limit(min(memory, mps_share(memory, mps_replicas) * max(processes, 1)), LimitedBy.MPS))
    return min(limits, default=None)
