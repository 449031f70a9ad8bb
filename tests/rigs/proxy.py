"""A proxy in front of the API server that fails in the ways that networks and servers do."""

import asyncio
import contextlib
import json
import re
import ssl
import time
from dataclasses import dataclass, field
from typing import Literal, Self

import aiohttp
from aiohttp import web

from lab.control_plane import ControlPlane
from lab.loop import BackgroundLoop
from lab.sandbox import LOOPBACK
from lab.wait import eventually

_FORWARDED_HEADERS = ("Accept", "Authorization", "Content-Type", "User-Agent")


@dataclass
class Fault:
    """A fault for the requests whose `METHOD /path?query` matches the regular expression `pattern`."""

    kind: Literal["refuse", "drop answer", "delay"]
    pattern: str
    times: float
    status: int = 500
    seconds: float = 0
    hits: int = 0
    retry_after: int = 0  # seconds, for the header of a refusal


@dataclass(eq=False)
class _Stream:
    line: str
    upstream: aiohttp.ClientResponse = field(repr=False)
    frozen: bool = False
    expired: bool = False


class FaultProxy:
    """A proxy that injects faults. Give its clients `plane.write_kubeconfig(server=proxy.server)`."""

    def __init__(self, plane: ControlPlane) -> None:
        self.requests: list[str] = []
        """Every request so far, as `METHOD /path?query`."""
        self._plane = plane
        self._faults: list[Fault] = []
        self._streams: set[_Stream] = set()
        port = plane.sandbox.free_port()
        self.server = f"https://{LOOPBACK}:{port}"
        self._loop = BackgroundLoop("fault-proxy")
        self._loop.call(self._start(port))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._loop.call(self._runner.cleanup())
        self._loop.call(self._session.close())
        self._loop.close()

    def refuse(self, pattern: str, status: int = 500, times: float = 1, retry_after: int = 0) -> Fault:
        """Answer with an error, and forward nothing. `times` may be `math.inf`."""
        return self._add(Fault("refuse", pattern, times, status=status, retry_after=retry_after))

    def drop_answer(self, pattern: str, times: float = 1) -> Fault:
        """Forward the request, then cut the connection instead of answering."""
        return self._add(Fault("drop answer", pattern, times))

    def delay(self, pattern: str, seconds: float, times: float = 1) -> Fault:
        """Forward the request late, even if its client has gone by then. Zeroing `seconds` ends the wait."""
        return self._add(Fault("delay", pattern, times, seconds=seconds))

    def watches(self, pattern: str = "") -> int:
        """Count the watches that are open now."""
        return sum(bool(re.search(pattern, stream.line)) for stream in self._streams.copy())

    def freeze_watches(self, pattern: str = "") -> None:
        """Wait until a watch is open, and make all that are fall silent for good. New ones work."""
        eventually(lambda: self.watches(pattern), what="a watch to freeze")
        self._loop.call(self._strike_streams(pattern, expire=False))

    def expire_watches(self, pattern: str = "") -> None:
        """End the watches that are open now, frozen or not, with 410 Gone."""
        self._loop.call(self._strike_streams(pattern, expire=True))

    def reset(self) -> None:
        """Forget all faults and requests, and end the frozen watches."""
        for fault in self._faults:
            fault.seconds = 0
        self._faults, self.requests = [], []
        self._loop.call(self._strike_streams("", expire=True, only_frozen=True))

    def _add(self, fault: Fault) -> Fault:
        self._faults.append(fault)
        return fault

    async def _start(self, port: int) -> None:
        tls = self._plane.tls
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=tls.certificate), limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(tls.certificate, tls.key)
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, port, ssl_context=serving).start()

    async def _strike_streams(self, pattern: str, *, expire: bool, only_frozen: bool = False) -> None:
        for stream in self._streams:
            if re.search(pattern, stream.line) and (stream.frozen or not only_frozen):
                stream.frozen, stream.expired = not expire, expire
                stream.upstream.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        line = f"{request.method} {request.path_qs}"
        self.requests.append(line)
        body = await request.read()
        fault = next((f for f in self._faults if f.hits < f.times and re.search(f.pattern, line)), None)
        if fault:
            fault.hits += 1
            if fault.kind == "refuse":
                wait = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
                return web.json_response(_failure(fault.status), status=fault.status, headers=wait)
            arrived = time.monotonic()
            while time.monotonic() < arrived + fault.seconds:  # noqa: ASYNC110 - another thread may change it
                await asyncio.sleep(0.02)
        headers = {name: request.headers[name] for name in _FORWARDED_HEADERS if name in request.headers}
        url = self._plane.server + request.raw_path
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with self._session.request(request.method, url, data=body, headers=headers) as upstream:
                if not fault or fault.kind != "drop answer":
                    return await self._relay(request, _Stream(line, upstream))
        if request.transport:
            request.transport.abort()
        return web.Response(status=502)

    async def _relay(self, request: web.BaseRequest, stream: _Stream) -> web.StreamResponse:
        status, headers = stream.upstream.status, {"Content-Type": stream.upstream.content_type}
        if "watch" not in request.query:
            return web.Response(body=await stream.upstream.read(), status=status, headers=headers)
        response = web.StreamResponse(status=status, headers=headers)
        self._streams.add(stream)
        try:
            await response.prepare(request)
            with contextlib.suppress(aiohttp.ClientError):
                while event := await stream.upstream.content.readline(max_line_length=1 << 24):
                    await response.write(event)
            while stream.frozen and request.transport:  # noqa: ASYNC110 - a client's going gives no event
                await asyncio.sleep(0.05)
            if stream.expired:
                await response.write(json.dumps({"type": "ERROR", "object": _failure(410)}).encode() + b"\n")
        finally:
            self._streams.remove(stream)
        return response


def _failure(status: int) -> dict[str, object]:
    message = f"the lab's fault proxy answers {status}"
    return {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "message": message}
