"""The page's HTTP server. It answers only GET, and only for a loopback host name."""

import asyncio
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import orjson
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cluster.api import ApiError
from cluster.names import OBJECT_NAME
from cluster.objects import Json
from cluster.serve import json_response
from gpupack.explain.inquiry import explanation
from gpupack.explain.render import colour_of
from gpupack.explain.result import Cause, Explanation
from gpupack.survey.client import Client
from gpupack.survey.live import LiveSurvey
from gpupack.survey.objects import Event
from gpupack.survey.survey import Survey
from gpupack.ui.overview import overview

# Any other Host is a page elsewhere whose DNS name has been pointed at 127.0.0.1 to read this one.
_HOSTS = ["127.0.0.1", "localhost"]
_HEADERS = {
    # Trusted Types make the browser refuse innerHTML, so cluster text can never be parsed as markup.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MIN_SNAPSHOT_SECONDS = 1.0
_CPU_SHARE = 0.2  # the most of one core that building snapshots may take, however many tabs are open
_MOST_NODES = 20  # in one explanation
_EVENTS_TIMEOUT_SECONDS = 3
_ENDINGS = ("GpuEvicted", "GpuReclaimed", "Preempted")
_GONE = "There is no such pod now. It may have finished, or been deleted."


@dataclass(frozen=True)
class _Snapshot:
    survey: Survey
    overview: orjson.Fragment
    expires: float  # by time.monotonic
    answers: dict[tuple[str, bool], Json] = field(default_factory=dict)  # by pod, and whether with Events


class _Handlers:
    def __init__(self, client: Client, live: LiveSurvey) -> None:
        self._client, self._live = client, live
        self._snapshot: _Snapshot | None = None
        self._computing = asyncio.Lock()  # one worker thread at a time, beside the watches' event loop

    async def overview(self, _: Request) -> Response:
        snapshot = await self._latest()
        return json_response(
            {
                "server": self._client.credentials.server,
                "version": self._client.version,
                "error": self._live.error,
                "overview": snapshot.overview,
            }
        )

    async def explain(self, request: Request) -> Response:
        """Return `explain`'s JSON for one pod, with its nearest nodes. `?events` adds the pod's Events."""
        snapshot, key = await self._latest(), "{namespace}/{name}".format_map(request.path_params)
        with_events = "events" in request.query_params
        if (key, with_events) not in snapshot.answers:
            if (
                pod := next((each for each in snapshot.survey.pods if each.metadata.key == key), None)
            ) is None:
                raise await self._missing(snapshot.survey, **request.path_params)
            events = (
                await self._events(pod.metadata.namespace, f"uid={pod.metadata.uid}") if with_events else []
            )
            async with self._computing:
                found = await asyncio.to_thread(explanation, pod, snapshot.survey, events)
            snapshot.answers[key, with_events] = _for_the_page(found)
        return json_response(snapshot.answers[key, with_events])

    async def _missing(self, survey: Survey, namespace: str, name: str) -> HTTPException:
        """Return the error that says why a pod is not in the survey."""
        if not (re.fullmatch(OBJECT_NAME, namespace) and re.fullmatch(OBJECT_NAME, name)):
            return HTTPException(404, "That is not the name of a pod.")
        if survey.only_namespace not in ("", namespace):
            return HTTPException(
                403, f"You may not read the pods of {namespace}, only those of {survey.only_namespace}."
            )
        events = [each for each in await self._events(namespace, f"name={name}") if each.reason in _ENDINGS]
        why = max(events, key=lambda each: each.at, default=None)
        return HTTPException(404, f"The pod has gone. {why.reason}: {why.message}" if why else _GONE)

    async def _events(self, namespace: str, about: str) -> list[Event]:
        """Return a pod's Events, or none if they can't be read: the answer stands without them."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_EVENTS_TIMEOUT_SECONDS):
                params = {"fieldSelector": f"involvedObject.{about}"}
                return await self._client.list(Event, namespace=namespace, params=params)
        return []

    async def _latest(self) -> _Snapshot:
        async with self._computing:
            # While the API server is away the last figures stay: new ones would take all readings for stale.
            if self._snapshot is None or (time.monotonic() > self._snapshot.expires and not self._live.error):
                self._snapshot = await asyncio.to_thread(_snapshot_of, self._live.current())
            return self._snapshot


def application(client: Client, live: LiveSurvey, token: str) -> Starlette:
    """Return the app. Any local user can reach its port, so the figures go only to one who has the token."""
    handlers = _Handlers(client, live)

    def guarded(
        handler: Callable[[Request], Awaitable[Response]],
    ) -> Callable[[Request], Awaitable[Response]]:
        async def call(request: Request) -> Response:
            given = request.query_params.get("token") or request.headers.get(
                "authorization", ""
            ).removeprefix("Bearer ")
            if not secrets.compare_digest(given.encode(), token.encode()):
                raise HTTPException(401, "This page needs the token in the URL that gpupack ui has printed.")
            return await handler(request)

        return call

    return Starlette(
        routes=[
            Route("/api/overview", guarded(handlers.overview)),
            Route("/api/pods/{namespace}/{name}", guarded(handlers.explain)),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        middleware=[Middleware(_with_headers), Middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS)],
    )


def _snapshot_of(survey: Survey) -> _Snapshot:
    started = time.thread_time()
    encoded = orjson.Fragment(overview(survey).model_dump_json(by_alias=True))
    lifetime = max((time.thread_time() - started) / _CPU_SHARE, _MIN_SNAPSHOT_SECONDS)
    return _Snapshot(survey, encoded, time.monotonic() + lifetime)


def _for_the_page(found: Explanation) -> Json:
    """Return an explanation's JSON with only its nearest nodes, and the colour of each cause."""
    nearest = found.model_copy(update={"nodes": found.nodes[:_MOST_NODES]})
    return {
        **nearest.model_dump(mode="json", by_alias=True),
        "moreNodes": len(found.nodes) - len(nearest.nodes),
        "colours": {cause: colour_of(cause) for cause in get_args(Cause)},
    }


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await app(scope, receive, send_with_headers)

    return call
