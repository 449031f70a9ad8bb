"""A stand-in for NVIDIA's device plugin, which speaks the real protocol to a real kubelet."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from agent.plugin.protocol import MESSAGES
from lab.hardware import GPU

_ENDPOINT = "nvidia-gpu.sock"


class DevicePlugin:
    """A device plugin that offers `ids`. It prefers none, so the kubelet picks among the free ones."""

    def __init__(self, folder: Path, ids: Sequence[str]) -> None:
        self._folder = folder
        self._health = dict.fromkeys(ids, "Healthy")
        self._changed = threading.Condition()
        self._server: grpc.Server | None = None

    def register(self) -> bool:
        """Restart the gRPC server and register with the kubelet. Return False if the kubelet is down.

        A kubelet forgets its plugins when it restarts.
        """
        self.close()
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda _request, _context: b""),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(_allocate),
        }
        service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [service])
        self._server.add_insecure_port(f"unix:{self._folder / _ENDPOINT}")
        self._server.start()
        request = MESSAGES["RegisterRequest"](version="v1beta1", endpoint=_ENDPOINT, resource_name=GPU)
        options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"unix:{self._folder / 'kubelet.sock'}", options) as channel:
            try:
                channel.unary_unary("/v1beta1.Registration/Register")(request.SerializeToString(), timeout=10)
            except grpc.RpcError:
                return False
        return True

    def withdraw(self, device_id: str) -> None:
        with self._changed:
            self._health[device_id] = "Unhealthy"
            self._changed.notify_all()

    def close(self) -> None:
        if self._server is not None:
            self._server.stop(None).wait()
            self._server = None

    def _list_and_watch(self, _request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        sent: dict[str, str] = {}
        while context.is_active():
            with self._changed:
                if sent == self._health:
                    self._changed.wait(0.2)
                    continue
                sent = dict(self._health)
            devices = [{"ID": device_id, "health": health} for device_id, health in sent.items()]
            yield MESSAGES["ListAndWatchResponse"](devices=devices).SerializeToString()


def _allocate(request: bytes, _context: grpc.ServicerContext) -> bytes:
    reply = MESSAGES["AllocateResponse"]()
    for container in MESSAGES["AllocateRequest"].FromString(request).container_requests:
        cards = dict.fromkeys(device_id.partition("::")[0] for device_id in container.devices_ids)
        reply.container_responses.add().envs.add(key="NVIDIA_VISIBLE_DEVICES", value=",".join(cards))
    return bytes(reply.SerializeToString())
