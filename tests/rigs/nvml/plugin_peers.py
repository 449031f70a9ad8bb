"""The peers of the agent's device plugin on a `Machine`: a scripted kubelet, and a stock plugin."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc

from agent.messages import declare
from agent.plugin.protocol import MESSAGES, SERVICE
from agent.sources import Allocation
from cluster import names
from lab.kube import Object
from lab.wait import eventually
from tests.rigs.nvml.machine import Machine

# With the fields of a reply that the agent passes on unread.
WIRE = declare(
    "v1beta1",
    Reply={1: "repeated ContainerReply containers"},
    ContainerReply={1: "repeated Pair envs", 2: "repeated Pair mounts", 5: "repeated Pair cdi_devices"},
    Pair={1: "string key", 2: "string value"},
)


def serve(path: Path, service: str, **methods: Callable[[bytes, grpc.ServicerContext], bytes]) -> grpc.Server:
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()
    }
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"unix:{path}")
    server.start()
    return server


def _call(channel: grpc.Channel, method: str, request: bytes) -> bytes:
    stub: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{SERVICE}/{method}")
    return stub(request, timeout=60)


class StockPlugin:
    """Answers Allocate with a variable, a mount and CDI names, and has no other call."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.asked: list[list[str]] = []  # the device IDs of each call
        self.refusal = ""  # if set, calls fail with this message
        self.start()

    def start(self) -> None:
        self._server = serve(self.path, SERVICE, Allocate=self._allocate)

    def stop(self) -> None:
        self._server.stop(None).wait()

    def _allocate(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        [container] = MESSAGES["AllocateRequest"].FromString(request).container_requests
        self.asked.append(list(container.devices_ids))
        if self.refusal:
            context.abort(grpc.StatusCode.UNKNOWN, self.refusal)
        cards = [each.partition("::")[0] for each in container.devices_ids]
        reply = {
            "envs": [{"key": "NVIDIA_VISIBLE_DEVICES", "value": ",".join(cards)}],
            "mounts": [{"key": "/mps/pipe", "value": "/run/nvidia/mps/pipe"}],
            "cdi_devices": [{"key": "k8s.device-plugin.nvidia.com/gpu=" + card} for card in cards],
        }
        return bytes(WIRE["Reply"](containers=[reply]).SerializeToString())


class Kubelet:
    """Takes the agent's registration, follows its devices, and calls Allocate when a test says so."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.folder = machine, machine.kubelet_root / "device-plugins"
        self.folder.mkdir()
        self.healthy = 0  # how many devices the agent offers
        self._channel: grpc.Channel | None = None
        self.start()

    def start(self) -> None:
        self._server = serve(self.folder / "kubelet.sock", "v1beta1.Registration", Register=self._register)

    def stop(self) -> None:
        self._server.stop(None).wait()
        if self._channel:
            self._channel.close()
        self.healthy = 0

    def wait_for_offer(self) -> None:
        eventually(lambda: self.healthy, what="the agent to offer its resource")

    def bind(self, manifest: Object, *cards: str) -> Object:
        """Put a pod on the node as the extender would. The kubelet has yet to see it."""
        kube, name = self.machine.plane.kube, manifest["metadata"]["name"]
        kube.create(manifest)
        kube.bind(name, self.machine.spec.name, annotations={names.CARDS: ",".join(cards)} if cards else {})
        return kube.get("Pod", name)

    def allocate(self, pod: Object, container: str = "main", count: int = 1, *, init: bool = False) -> Any:
        """List the pod and return the reply for one of its containers. Raises `grpc.RpcError`."""
        name, server = pod["metadata"]["name"], self.machine.kubelet
        server.pods.add(("default", name))
        slots = [f"slot-{number}" for number in range(count)]
        request = MESSAGES["AllocateRequest"](container_requests=[{"devices_ids": slots}]).SerializeToString()
        assert self._channel is not None
        try:
            answer = _call(self._channel, "Allocate", request)
        except grpc.RpcError:
            self.machine.plane.kube.patch("Pod", name, {"status": {"phase": "Failed"}}, subresource="status")
            raise
        if not init:
            server.allocations += [Allocation("default", name, container, names.PLUGIN_GPU, s) for s in slots]
        [reply] = WIRE["Reply"].FromString(answer).containers
        return reply

    def _register(self, request: bytes, _context: grpc.ServicerContext) -> bytes:
        asked = MESSAGES["RegisterRequest"].FromString(request)
        assert (asked.version, asked.resource_name) == ("v1beta1", names.PLUGIN_GPU)
        options = [("grpc.use_local_subchannel_pool", 1)]
        self._channel = channel = grpc.insecure_channel(f"unix:{self.folder / asked.endpoint}", options)
        _call(channel, "GetDevicePluginOptions", b"")
        threading.Thread(target=self._follow, args=[channel], daemon=True).start()
        return b""

    def _follow(self, channel: grpc.Channel) -> None:
        with suppress(grpc.RpcError):
            watch: grpc.UnaryStreamMultiCallable[bytes, bytes]
            watch = channel.unary_stream(f"/{SERVICE}/ListAndWatch")
            for message in watch(b""):
                devices = MESSAGES["ListAndWatchResponse"].FromString(message).devices
                ids = [each.ID for each in devices if each.health == "Healthy"]
                self.machine.kubelet.offered[names.PLUGIN_GPU], self.healthy = ids, len(ids)
        if channel is self._channel:
            self.healthy = 0


@contextmanager
def peers(machine: Machine, socket: str = "nvidia-gpu.sock") -> Iterator[tuple[Kubelet, StockPlugin]]:
    """Run both beside a machine. Its agent needs `pinning: plugin` to use them."""
    kubelet = Kubelet(machine)
    stock = StockPlugin(kubelet.folder / socket)
    try:
        yield kubelet, stock
    finally:
        stock.stop()
        kubelet.stop()
