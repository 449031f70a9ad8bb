"""Writes an AllocateResponse, or adds a pod's memory limits to the stock plugin's. Pure."""

from collections.abc import Sequence

from agent.dra import cdi
from agent.limits import limit_to_set
from agent.plugin.identify import BoundPod
from agent.plugin.protocol import MESSAGES
from agent.report import DeviceReport
from cluster import names
from cluster.settings import Settings

_LOCK_FOLDER = "/tmp/vgpulock"  # where HAMi-core's processes on one node take turns


def without_cards() -> bytes:
    """Return a reply that gives its container no card."""
    container = {"envs": [{"key": names.VISIBLE_DEVICES, "value": "void"}]}
    return bytes(MESSAGES["AllocateResponse"](container_responses=[container]).SerializeToString())


def by_cdi(cards: Sequence[str]) -> bytes:
    """Return a reply that names these cards in the agent's copy of the DRA driver's CDI spec."""
    container = {"cdi_devices": [{"name": f"{cdi.KIND}={card}"} for card in cards]}
    return bytes(MESSAGES["AllocateResponse"](container_responses=[container]).SerializeToString())


def with_limits(
    reply: bytes, pod: BoundPod, devices: Sequence[DeviceReport], settings: Settings, *, library: bool
) -> bytes:
    """Return the reply with the driver's limit and the admin's limiter library, where those can be used."""
    gpus = [device.gpu for device in devices]
    if (mib := limit_to_set(pod.policy, gpus, pod.together)) is None:
        return reply
    variables, mounts = {}, []
    # NVIDIA's hook stops the container if the driver can't set a limit.
    if settings.memory_limit == "auto" and all(gpu.limits is not None for gpu in gpus):
        variables[names.MEMORY_LIMIT_VARIABLE] = str(mib)
        if not any(
            device.mps for device in devices
        ):  # else the soft limit is added to each parent cgroup for good
            variables[names.MEMORY_REQUEST_VARIABLE] = "0"
    if library:
        variables |= {"LD_PRELOAD": names.LIMITER, "CUDA_DEVICE_MEMORY_LIMIT": f"{mib}m"}
        mounts = [(names.LIMITER, settings.limiter_library, True), (_LOCK_FOLDER, _LOCK_FOLDER, False)]
    if not variables:
        return reply
    response = MESSAGES["AllocateResponse"].FromString(reply)
    for container in response.container_responses:
        for key, value in variables.items():
            container.envs.add(key=key, value=value)
        for inside, outside, read_only in mounts:
            container.mounts.add(container_path=inside, host_path=outside, read_only=read_only)
    return bytes(response.SerializeToString())
