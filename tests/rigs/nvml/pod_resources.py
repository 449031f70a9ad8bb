"""A stand-in for the kubelet's pod-resources socket."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import grpc

from agent.kubelet import MESSAGES
from agent.sources import Allocation


class PodResourcesServer:
    def __init__(self, kubelet_root: Path) -> None:
        self.allocations: list[Allocation] = []
        self.pods: set[tuple[str, str]] = set()  # namespaces and names to list even with no device
        self.offered: dict[str, list[str]] = {}  # healthy IDs, by resource
        self._socket = kubelet_root / "pod-resources/kubelet.sock"
        self._server: grpc.Server | None = None

    def start(self) -> None:
        self._socket.parent.mkdir(parents=True, exist_ok=True)
        methods = {"List": _handler(self._list), "GetAllocatableResources": _handler(self._allocatable)}
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
        self._server = grpc.server(ThreadPoolExecutor(1), [service])
        self._server.add_insecure_port(f"unix:{self._socket}")
        self._server.start()

    def stop(self) -> None:
        if self._server is not None:
            self._server.stop(None).wait()
            self._server = None

    def _list(self) -> bytes:
        reply = MESSAGES["ListPodResourcesResponse"]()
        for (namespace, name), given in groupby(
            list(self.allocations), lambda each: (each.namespace, each.pod)
        ):
            pod = reply.pod_resources.add(namespace=namespace, name=name)
            for container_name, own in groupby(given, lambda each: each.container):
                container = pod.containers.add(name=container_name)
                for each in own:
                    container.devices.add(resource_name=each.resource, device_ids=[each.device_id])
        for namespace, name in self.pods - {(pod.namespace, pod.name) for pod in reply.pod_resources}:
            reply.pod_resources.add(namespace=namespace, name=name)
        return bytes(reply.SerializeToString())

    def _allocatable(self) -> bytes:
        reply = MESSAGES["AllocatableResourcesResponse"]()
        for resource, ids in list(self.offered.items()):
            for device_id in ids:
                reply.devices.add(resource_name=resource, device_ids=[device_id])
        return bytes(reply.SerializeToString())


def _handler(answer: Callable[[], bytes]) -> "grpc.RpcMethodHandler[bytes, bytes]":
    return grpc.unary_unary_rpc_method_handler(lambda _request, _context: answer())
