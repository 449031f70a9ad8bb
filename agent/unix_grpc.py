"""gRPC over the kubelet's and the device plugins' Unix sockets, with messages as bytes."""

import socket
from pathlib import Path

import grpc

_OPTIONS = [
    ("grpc.default_authority", "localhost"),  # grpcio would send the socket's path, which some servers refuse
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # so that a new channel inherits no other's back-off
]


def is_listening(path: Path) -> bool:
    """Return whether a Unix socket accepts connections. It costs far less than a call."""
    with socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)  # it connects, or fails, at once
        try:
            client.connect(str(path))
        except OSError:
            return False
    return True


def open_channel(path: Path) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(f"unix:{path}", _OPTIONS)


async def call(channel: grpc.aio.Channel, method: str, request: bytes, timeout: float) -> bytes:
    """Return the reply to one unary call. Raises `grpc.aio.AioRpcError`."""
    stub: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
    return await stub(request, timeout=timeout)


def status_words(error: grpc.aio.AioRpcError) -> str:
    """Return an error's status code for a message, such as "deadline exceeded"."""
    return str(error.code().name.lower().replace("_", " "))
