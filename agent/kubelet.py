"""A client of the kubelet's pod-resources API: the devices on offer, and those that containers have."""

import time
from collections import defaultdict
from pathlib import Path

import grpc

from agent import unix_grpc
from agent.messages import declare
from agent.sources import Allocation, PodResources
from cluster import names

SOCKET = "pod-resources/kubelet.sock"  # under the kubelet's root
SERVICE = "v1.PodResourcesLister"
TIMEOUT = 1.0
GRACE = 5.0  # seconds that the last answer stands in, through a rate limit or a quick restart

MESSAGES = declare(
    "v1",
    ListPodResourcesResponse={1: "repeated PodResources pod_resources"},
    PodResources={1: "string name", 2: "string namespace", 3: "repeated Container containers"},
    Container={1: "string name", 2: "repeated ContainerDevices devices"},
    ContainerDevices={1: "string resource_name", 2: "repeated string device_ids"},
    AllocatableResourcesResponse={1: "repeated ContainerDevices devices", 2: "repeated int32 cpu_ids"},
)


class Kubelet:
    def __init__(self, root: Path = Path("/var/lib/kubelet")) -> None:
        self._socket = root.absolute() / SOCKET
        self._channel: grpc.aio.Channel | None = None
        self._last = PodResources()
        self._answered_at = -GRACE

    async def pod_resources(self) -> PodResources:
        try:
            self._socket.stat()
            allocations, reply = _allocations(await self._call("List")), await self._allocatable()
            self._last = PodResources(allocations)
            if reply is not None:
                static_cpus = bool(MESSAGES["AllocatableResourcesResponse"].FromString(reply).cpu_ids)
                self._last = PodResources(allocations, offered_ids(reply), static_cpus=static_cpus)
            self._answered_at = time.monotonic()
            return self._last
        except OSError as error:
            cause = error.strerror
        except grpc.aio.AioRpcError as error:
            cause = unix_grpc.status_words(error)
        await self.aclose()  # a new channel connects at once, where this one would back off
        if time.monotonic() - self._answered_at < GRACE:
            return self._last
        return PodResources(
            error=f"The kubelet's pod-resources socket, {self._socket}, can't be used ({cause}), "
            "so a pod shows on a card only once it runs a process there. Check --kubelet-root, "
            "and that the agent runs as root with that directory mounted"
        )

    async def aclose(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            await channel.close(None)

    async def _allocatable(self) -> bytes | None:
        try:
            reply = await self._call("GetAllocatableResources")
        except grpc.aio.AioRpcError as error:
            if error.code() in (grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.UNKNOWN):
                return None  # an old kubelet, or one with the feature off
            raise
        return reply

    async def _call(self, method: str) -> bytes:
        if self._channel is None:
            self._channel = unix_grpc.open_channel(self._socket)
        return await unix_grpc.call(self._channel, f"/{SERVICE}/{method}", b"", TIMEOUT)


def offered_ids(reply: bytes) -> dict[str, set[str]]:
    """Return the healthy device IDs in a GetAllocatableResources reply, by resource, without our own."""
    offered = defaultdict(set)
    for devices in MESSAGES["AllocatableResourcesResponse"].FromString(reply).devices:
        if (resource := devices.resource_name) != names.PLUGIN_GPU:
            offered[resource].update(devices.device_ids)
    return dict(offered)


def _allocations(reply: bytes) -> tuple[Allocation, ...]:
    listed = (
        Allocation(pod.namespace, pod.name, container.name, devices.resource_name, device_id)
        for pod in MESSAGES["ListPodResourcesResponse"].FromString(reply).pod_resources
        for container in pod.containers
        for devices in container.devices
        if devices.resource_name != names.PLUGIN_GPU  # its IDs name no card
        for device_id in devices.device_ids
    )
    return tuple(dict.fromkeys(listed))  # an ID is repeated for each of its NUMA nodes
