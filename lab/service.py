"""What kube-proxy does for a Service: each connection goes to the next ready backend."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Sequence

from lab.loop import BackgroundLoop
from lab.sandbox import LOOPBACK


class Balancer:
    def __init__(self, host: str, port: int, backends: Callable[[], Sequence[int]]) -> None:
        """Listen on a Service's loopback address. `backends` gives the ready ports on 127.0.0.1."""
        self._backends = backends
        self._turns = itertools.count()
        self._loop = BackgroundLoop("balancer")
        self._server = self._loop.call(asyncio.start_server(self._connect, host, port))

    def close(self) -> None:
        async def stop_listening() -> None:
            self._server.close()

        self._loop.call(stop_listening())
        self._loop.close()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            if ports := self._backends():
                port = ports[next(self._turns) % len(ports)]
                answers, requests = await asyncio.open_connection(LOOPBACK, port)
                await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
