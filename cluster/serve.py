"""HTTP serving for the three services: probes, bounded request bodies and graceful shutdown."""

import asyncio
import contextlib
import ipaddress
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

import orjson
import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cluster.errors import GpupackError, first_problem

log = logging.getLogger(__name__)

M = TypeVar("M", bound=BaseModel)
Job = Coroutine[Any, Any, Any]
Exposition = Callable[[], Awaitable[bytes]]

# Go's clients keep an idle connection for 90 s. Closing one sooner races with their next request.
_KEEP_ALIVE_SECONDS = 120
_BODY_SECONDS = 10
_DRAIN_SECONDS = 10


def application(
    routes: Sequence[Route] = (),
    *,
    unready: Callable[[], str],
    unhealthy: Callable[[], str] = lambda: "",
    exposition: Exposition | None = None,
) -> Starlette:
    """Return an app with the routes, /healthz, /readyz and /metrics.

    `unready` and `unhealthy` return why their probe fails, or "" if it passes. `exposition` returns the
    metrics as text; by default, all of the process's.
    """

    async def healthz(_: Request) -> Response:
        return _probe_reply(unhealthy())

    async def readyz(_: Request) -> Response:
        return _probe_reply(unready())

    async def metrics(_: Request) -> Response:
        return Response(
            await exposition() if exposition else generate_latest(), media_type=CONTENT_TYPE_LATEST
        )

    probes = [Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)]
    return Starlette(routes=[*routes, *probes], exception_handlers={413: _too_large})


def _probe_reply(failure: str) -> Response:
    return PlainTextResponse(f"{failure or 'ok'}\n", 503 if failure else 200)


async def _too_large(request: Request, error: Any) -> Response:
    closing = request.headers.get("connection", "").lower() == "close"
    return (_Lingering if closing else PlainTextResponse)(error.detail, error.status_code)


class _Lingering(PlainTextResponse):
    """A response that then drains the request: closing early would lose the client its answer."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_BODY_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


async def read_body(request: Request, limit: int) -> bytes:
    """Return the request's body. Raises a 4xx as soon as it exceeds `limit` bytes or is too slow."""
    too_large = HTTPException(413, f"the request body is larger than the limit of {limit} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                if (size := size + len(chunk)) > limit:
                    raise too_large
                chunks.append(chunk)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the request body did not arrive within {_BODY_SECONDS} s") from None
    return b"".join(chunks)


async def read_model(request: Request, model: type[M], limit: int) -> M:
    """Return the request's body as a model. Raises a 4xx that names what is wrong with it."""
    try:
        return model.model_validate_json(await read_body(request, limit))
    except ValidationError as error:
        raise HTTPException(400, f"malformed request: {first_problem(error)}") from None


def json_response(body: object) -> Response:
    return Response(orjson.dumps(body), media_type="application/json")


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `run` handles them, for all of a process's servers at once


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket. As in Kubernetes, 0.0.0.0 and :: both mean every IPv4 and IPv6 address."""
    everywhere = host in ("0.0.0.0", "::")
    if both := everywhere and socket.has_dualstack_ipv6():
        host = "::"
    elif everywhere:
        host = "0.0.0.0"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=both, backlog=2048)
    except (OSError, OverflowError, ValueError) as error:
        raise GpupackError(f"can't listen on {host}:{port}: {error}") from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def serve(
    app: ASGIApp,
    host: str,
    port: int,
    *,
    tls: ssl.SSLContext | None = None,
    on_listen: Callable[[int], object] = lambda port: None,
) -> None:
    """Serve an app until cancelled, and then let the requests in flight finish.

    `on_listen` is called with the bound port, which the system chooses if `port` is 0.
    """
    listener = listen(host, port)
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        ssl_context_factory=None if tls is None else lambda _config, _default: tls,
    )
    server = _Server(config)
    log.info("listening on %s://%s:%d", "https" if tls else "http", host, listener.getsockname()[1])
    on_listen(listener.getsockname()[1])
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving


async def together(*jobs: Job) -> None:
    """Run jobs concurrently. If one fails, cancel the rest and raise its error, not a group."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except* GpupackError as errors:
        raise errors.exceptions[0] from None


def run(service: Job) -> None:
    """Run a service until SIGTERM or Ctrl-C. GPUPACK_LOG sets how much it logs."""
    level = logging.getLevelNamesMapping().get(os.environ.get("GPUPACK_LOG", "").upper(), logging.INFO)
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("uvicorn").setLevel(logging.WARNING)

    async def until_stopped() -> None:
        task = asyncio.ensure_future(service)
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    if sys.platform == "win32":
        raise GpupackError("gpupack's services don't run on Windows")
    import uvloop

    uvloop.run(until_stopped())
