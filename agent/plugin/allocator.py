"""Answers one Allocate call: finds its pod, and returns the stock plugin's reply for that pod's cards."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import grpc

from agent import unix_grpc
from agent.kubelet import MESSAGES as POD_RESOURCES
from agent.kubelet import SERVICE, SOCKET, offered_ids
from agent.offers import DeviceIds
from agent.plugin import reply, stock
from agent.plugin.identify import (
    AllocationError,
    Candidate,
    ContainerKey,
    ListedPod,
    cards_for,
    find_candidates,
    live,
)
from agent.plugin.pods import BoundPods, Name
from agent.report import DeviceReport, Report
from cluster import names
from cluster.api import ApiError
from cluster.settings import Settings

log = logging.getLogger(__name__)

# Seconds. The kubelet admits no other pod meanwhile, so these stay short.
_WAIT_FOR_CHANGE = 3.0  # for a second candidate to go, or the stock plugin to come back
_WAIT_FOR_ANSWER = 10.0  # from the kubelet or the API server
_PAUSE = 0.1


class _NoAnswer(AllocationError):
    """The kubelet or the API server can't be read just now."""


class Allocator:
    def __init__(
        self,
        bound: BoundPods,
        relist: Callable[[], Awaitable[None]],
        kubelet_root: Path,
        plugin_folder: Path,
        settings: Settings,
    ) -> None:
        """Allocate for the pods in `bound`. `relist` brings all of that cache up to date."""
        self.ids = DeviceIds(())
        self.through_dra = False  # there is no stock plugin, and cards are delivered by their CDI names
        self.has_library = False  # the node has the file that `limiterLibrary` names
        self._bound, self._relist, self._settings = bound, relist, settings
        self._kubelet_socket, self._plugin_folder = kubelet_root / SOCKET, plugin_folder
        self._devices: dict[str, DeviceReport] = {}
        self._answered: set[ContainerKey] = set()
        self._one_at_a_time = asyncio.Lock()

    def update(self, report: Report) -> None:
        """Take the latest readings. While NVML fails, the last mapping of device IDs still holds."""
        self._devices = {device.gpu.uuid: device for device in report.devices}
        if report.devices:
            self.ids = DeviceIds(device.gpu for device in report.devices)

    def forget_calls(self) -> None:
        """Forget which containers were answered: a restarted kubelet may ask about them again."""
        self._answered.clear()

    async def allocate(self, count: int) -> bytes:
        """Return the AllocateResponse for a request of `count` devices, or raise `AllocationError`."""
        async with self._one_at_a_time, unix_grpc.open_channel(self._kubelet_socket) as kubelet:
            candidates = await self._identify(kubelet, count)
            if not (cards := cards_for(candidates)):
                return (
                    reply.without_cards()
                )  # a refusal would leave the pod in List, looking like a candidate
            delivered = await self._deliver(kubelet, cards)
            [chosen] = live(candidates)
            if len(candidates) == 1 and not chosen.container.long_running:
                self._answered.add(chosen.key)
            log.info("gave %s to container %s of pod %s", ",".join(cards), chosen.container.name, chosen.pod)
            devices = [self._devices[card] for card in cards if card in self._devices]
            if len(devices) < len(cards):
                return delivered
            return reply.with_limits(delivered, chosen.pod, devices, self._settings, library=self.has_library)

    async def _identify(self, kubelet: grpc.aio.Channel, count: int) -> list[Candidate]:
        """Return the candidates, once fewer than two are live or the time is up.

        Older kubelets go on listing a pod that they have rejected. Its status turns Failed within a second.
        """
        started = time.monotonic()
        while True:
            try:
                candidates = await self._candidates(kubelet, count)
            except _NoAnswer:
                if time.monotonic() - started >= _WAIT_FOR_ANSWER:
                    raise
            else:
                if len(live(candidates)) < 2 or time.monotonic() - started >= _WAIT_FOR_CHANGE:
                    return candidates
            await asyncio.sleep(_PAUSE)

    async def _candidates(self, kubelet: grpc.aio.Channel, count: int) -> list[Candidate]:
        listed = _listed_pods(await _ask(kubelet, "List"))
        unknown = {name for pod in listed if not self._bound.knows(name := (pod.namespace, pod.name))}
        try:
            fresh = await self._bound.read(unknown)
        except ApiError as error:
            raise _NoAnswer(f"can't read the pods that the kubelet lists: {error}") from None

        def find() -> list[Candidate]:
            pods = self._bound.overlaid(fresh)
            uids = {pod.uid for pod in pods}
            self._answered = {key for key in self._answered if key[0] in uids}
            # An answer may have gone to a deleted pod that we never saw, and then this call is the real one.
            return find_candidates(count, listed, pods, self._answered) or find_candidates(
                count, listed, pods, ()
            )

        # The cache may hold an earlier pod of the same name. If the API server is down, no pod is re-created.
        with suppress(ApiError):
            cached: set[Name] = {(each.pod.namespace, each.pod.name) for each in find()}
            fresh |= await self._bound.read(cached - unknown)
        if not find():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._relist(), _WAIT_FOR_CHANGE)
        return find()

    async def _deliver(self, kubelet: grpc.aio.Channel, cards: Sequence[str]) -> bytes:
        for card in cards:
            if (device := self._devices.get(card)) and device.problem:
                raise AllocationError(
                    f"card {card} has turned unhealthy since the pod was bound: {device.problem}"
                )
        if self.through_dra:
            return reply.by_cdi(cards)
        deadline = time.monotonic() + _WAIT_FOR_CHANGE
        while True:
            try:
                offered = offered_ids(await _ask(kubelet, "GetAllocatableResources"))
                resource, ids = stock.device_ids_of(cards, offered, self.ids, self._settings.resource_names)
                return await stock.allocate(stock.find_socket(self._plugin_folder, resource), ids)
            except (_NoAnswer, stock.StockUnavailable):
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(_PAUSE)


async def _ask(kubelet: grpc.aio.Channel, method: str) -> bytes:
    try:
        return await unix_grpc.call(kubelet, f"/{SERVICE}/{method}", b"", _WAIT_FOR_ANSWER)
    except grpc.aio.AioRpcError as error:
        why = unix_grpc.status_words(error)
        raise _NoAnswer(f"the kubelet's pod-resources socket does not answer ({why})") from None


def _listed_pods(reply: bytes) -> list[ListedPod]:
    return [
        ListedPod(
            pod.namespace,
            pod.name,
            frozenset(
                container.name
                for container in pod.containers
                if any(devices.resource_name == names.PLUGIN_GPU for devices in container.devices)
            ),
        )
        for pod in POD_RESOURCES["ListPodResourcesResponse"].FromString(reply).pod_resources
    ]
