"""A stand-in for kube-proxy: each connection to a Service goes to the next ready backend."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Sequence

from lab.loop import BackgroundLoop
from lab.sandbox import LOOPBACK
from lab.wait import eventually


class Balancer:
    def __init__(self, host: str, port: int, backends: Callable[[], Sequence[int]]) -> None:
        """Listen on a Service's loopback address. `backends` gives the ready ports on 127.0.0.1."""
        self._backends = backends
        self._turns = itertools.count()
        self._clients: dict[asyncio.StreamWriter, int] = {}  # with the backend of each
        self._loop = BackgroundLoop("balancer")
        self._server = self._loop.call(asyncio.start_server(self._connect, host, port))

    def close(self) -> None:
        async def stop_listening() -> None:
            self._server.close()

        self._loop.call(stop_listening())
        self._loop.close()

    def hang_up(self, backend: int) -> None:
        """End the connections to a backend, and return once their clients have noticed.

        Until then the API server would send its next call down one of them, and not try again.
        """

        async def tell_clients() -> set[asyncio.StreamWriter]:
            clients = {client for client, port in self._clients.items() if port == backend}
            for client in clients:
                _end(client)
            return clients

        told = self._loop.call(tell_clients())
        eventually(lambda: all(client.is_closing() for client in told), what="the Service's clients to go")

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            if ports := self._backends():
                port = self._clients[writer] = ports[next(self._turns) % len(ports)]
                try:
                    answers, requests = await asyncio.open_connection(LOOPBACK, port)
                    with contextlib.closing(requests):
                        await asyncio.gather(_copy(reader, requests), _copy(answers, writer))
                finally:
                    del self._clients[writer]


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, RuntimeError):  # the latter for a write after `hang_up`
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
    _end(writer)


def _end(writer: asyncio.StreamWriter) -> None:
    """Close one direction only, so that the other still shows when the peer has closed too."""
    with contextlib.suppress(OSError):
        writer.write_eof()
