"""The plugin's gRPC server, and its registration with the kubelet."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import grpc

from agent import unix_grpc
from agent.plugin import stock
from agent.plugin.allocator import Allocator
from agent.plugin.identify import AllocationError
from agent.plugin.pods import BoundPods
from agent.plugin.protocol import KUBELET_SOCKET, MESSAGES, REGISTER, SERVICE, VERSION
from agent.report import Report
from agent.sources import PodResources
from cluster import names
from cluster.settings import Settings

log = logging.getLogger(__name__)

ENDPOINT = "gpupack.sock"
# The devices that the kubelet sees stand for no card: the extender limits pods, and these must not run out
# first. Their IDs never change, since a restarted kubelet fails a pod whose IDs are gone.
SLOTS = 512
_RETRY = 0.5  # seconds between tries to register
# A restarted kubelet admits its pods again at once, and fails one whose finished init container has devices
# that aren't healthy by then. So we register quickly, as healthy, without waiting for the stock plugin.
_CHECK_KUBELET = 0.02  # seconds between checks that a stopped kubelet is back
_RESTART_GRACE = 5.0  # seconds
_CHECK_SOCKET = 5.0  # seconds between checks that nobody has deleted the socket
_REGISTER_TIMEOUT = 15.0
_REFUSED = grpc.StatusCode.FAILED_PRECONDITION

Context = grpc.aio.ServicerContext[bytes, bytes]


class PluginServer:
    """Offers gpupack.io/gpu while the stock plugin answers. It registers once that first does.

    With `pinning: none` it does so only for the pinned pods that still run: a kubelet can't restart a
    container once the plugin of its devices has been gone for five minutes.
    """

    def __init__(
        self, bound: BoundPods, relist: Callable[[], Awaitable[None]], kubelet_root: Path, settings: Settings
    ) -> None:
        self.allocations: Counter[str] = Counter()  # Allocate calls, by result
        self._folder = kubelet_root.absolute() / "device-plugins"
        self._allocator = Allocator(bound, relist, kubelet_root.absolute(), self._folder, settings)
        self._bound, self._settings, self._patterns = bound, settings, settings.resource_names
        self._offered: stock.Offered = {}
        self._healthy = self._watched = False
        self._keep_healthy_until = 0.0
        self._health_changed = asyncio.Event()
        self._offer_error = self._register_error = ""

    @property
    def offering(self) -> bool:
        """Return whether the kubelet would admit a new pinned pod."""
        return self._healthy and self._watched and self._settings.pinning == "plugin"

    @property
    def warning(self) -> str:
        """Return why the resource isn't offered although the stock plugin offers cards, or ""."""
        why = self._offer_error or (self._register_error if self._healthy else "")
        return why and f"This node offers no {names.PLUGIN_GPU}, so it takes no pinned pod: {why}"

    def update(
        self, report: Report, resources: PodResources, *, cards_listed: bool, has_library: bool = False
    ) -> None:
        """Take a round's readings, and tell the kubelet if the stock plugin has come or gone.

        `cards_listed` says that the GpuNode lists the cards. Until then the extender can pin no pod here, and
        an offer would only make the webhook pin pods that the stock plugin could have served.
        """
        self._allocator.update(report)
        self._allocator.has_library = has_library
        is_needed = self._settings.pinning == "plugin" or self._bound.has_pinned_pods
        if not resources.error:  # a kubelet that has stalled would fail its backlog on finding us unhealthy
            self._offered = resources.offered or {}
        self._allocator.through_dra = resources.dra is not None
        healthy, self._offer_error = self._readiness(resources, cards_listed) if is_needed else (False, "")
        if healthy != self._healthy and (healthy or time.monotonic() >= self._keep_healthy_until):
            self._healthy = healthy
            self._health_changed.set()
            self._health_changed = asyncio.Event()

    def _readiness(self, resources: PodResources, cards_listed: bool) -> tuple[bool, str]:
        """Return whether a card could be delivered now and, if the stock plugin offers some, why not."""
        if resources.dra:
            return cards_listed and not resources.dra.problem, ""
        error = ""
        for resource in stock.card_resources(self._offered, self._allocator.ids, self._patterns):
            if not cards_listed:
                return False, "NVML has yet to list its cards"
            try:
                stock.find_socket(self._folder, resource)
            except stock.StockUnavailable as unavailable:
                error = str(unavailable)
            else:
                return True, ""
        return False, error

    async def run(self) -> NoReturn:
        while not self._healthy:
            await self._health_changed.wait()
        while True:
            await self._wait_for_kubelet()
            next_try = time.monotonic() + _RETRY
            try:
                await self._serve()
            except grpc.aio.AioRpcError as error:
                why = (
                    error.details()
                    if error.code() == grpc.StatusCode.UNKNOWN
                    else unix_grpc.status_words(error)
                )
                self._register_error = f"can't register at {self._folder / KUBELET_SOCKET} ({why})"
            await asyncio.sleep(max(0.0, next_try - time.monotonic()))

    async def _wait_for_kubelet(self) -> None:
        """Return once the kubelet listens. By then it has deleted every other socket in the folder."""
        path = self._folder / KUBELET_SOCKET
        while not unix_grpc.is_listening(path):
            self._register_error = f"the kubelet does not listen on {path}"
            await asyncio.sleep(_CHECK_KUBELET)

    async def _serve(self) -> None:
        """Serve and register, and return when the kubelet has gone or the socket has been deleted."""
        path, disconnected = self._folder / ENDPOINT, asyncio.Event()
        server = grpc.aio.server(handlers=[self._handlers(disconnected)])
        try:
            server.add_insecure_port(f"unix:{path}")
        except RuntimeError:
            self._register_error = (
                f"can't create {path}. The agent must run as root, with that folder writable"
            )
            await asyncio.sleep(_CHECK_SOCKET)  # grpcio logs each failure
            return
        await server.start()
        try:
            self._allocator.forget_calls()
            await self._register()
            self._register_error = ""
            self._keep_healthy_until = min(self._keep_healthy_until, time.monotonic() + _RESTART_GRACE)
            log.info("registered %s with the kubelet", names.PLUGIN_GPU)
            while path.exists() and not disconnected.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(disconnected.wait(), _CHECK_SOCKET)
        finally:
            await server.stop(None)

    async def _register(self) -> None:
        request = MESSAGES["RegisterRequest"](
            version=VERSION, endpoint=ENDPOINT, resource_name=names.PLUGIN_GPU
        )
        async with unix_grpc.open_channel(self._folder / KUBELET_SOCKET) as channel:
            await unix_grpc.call(channel, REGISTER, request.SerializeToString(), _REGISTER_TIMEOUT)

    def _handlers(self, disconnected: asyncio.Event) -> grpc.GenericRpcHandler:
        async def options(_request: bytes, _context: Context) -> bytes:
            return b""  # no preferred allocation, and no call before a container starts

        async def list_and_watch(_request: bytes, _context: Context) -> AsyncIterator[bytes]:
            self._watched = True
            try:
                while True:
                    changed = self._health_changed
                    yield _device_list(self._healthy)
                    await changed.wait()
            finally:
                self._watched, self._keep_healthy_until = False, math.inf  # until it has registered again
                disconnected.set()

        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(options),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(self._allocate),
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    async def _allocate(self, request: bytes, context: Context) -> bytes:
        containers = MESSAGES["AllocateRequest"].FromString(request).container_requests
        try:
            if len(containers) != 1:
                raise AllocationError(f"expected a call for one container, and this is for {len(containers)}")
            reply = await self._allocator.allocate(len(containers[0].devices_ids))
        except AllocationError as refusal:
            self.allocations["refused"] += 1
            log.warning("refused to allocate: %s", refusal)
            code = refusal.code if isinstance(refusal, stock.StockRefusal) else _REFUSED
            await context.abort(code, f"gpupack's agent: {refusal}")
        self.allocations["served"] += 1
        return reply


def _device_list(healthy: bool) -> bytes:
    devices = [{"ID": f"slot-{n}", "health": "Healthy" if healthy else "Unhealthy"} for n in range(SLOTS)]
    return bytes(MESSAGES["ListAndWatchResponse"](devices=devices).SerializeToString())
