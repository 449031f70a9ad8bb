"""A thin asynchronous client for the API server. It never retries a write: that is the caller's decision."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import aiohttp
import orjson
from pydantic import Field, ValidationError

from cluster.credentials import Credentials
from cluster.errors import GpupackError, first_problem
from cluster.objects import Json, Model, Object

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
Params = Mapping[str, str]

TIMEOUT = 10.0
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"

_PAGE = 100  # objects: decoding one page holds up the event loop for some milliseconds
_PAGE_TIMEOUT = 60.0
_PAGE_RETRIES = 10  # as in client-go
_MAX_RETRY_AFTER_SECONDS = 30


class ApiError(GpupackError):
    """An HTTP error from the API server or, with status 0, no answer at all."""

    def __init__(self, status: int, message: str, details: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self._details = details or {}  # of the Status object in the answer

    @property
    def retry_after(self) -> float:
        """Return the seconds that the server asks us to wait: 1 for a bare 429, and 0 if it doesn't ask."""
        default = 1 if self.status == HTTPStatus.TOO_MANY_REQUESTS else 0
        return min(float(self._details.get("retryAfterSeconds") or default), _MAX_RETRY_AFTER_SECONDS)

    @property
    def version_unusable(self) -> bool:
        """Return whether a resourceVersion is too old (410), or too new, as after a restore of etcd.

        The latter is a 504 with a cause. One without comes from a load balancer or a slow server.
        """
        causes = (cause.get("reason") for cause in self._details.get("causes") or ())
        return self.status == HTTPStatus.GONE or "ResourceVersionTooLarge" in causes

    @property
    def refused(self) -> bool:
        """Return whether the request certainly had no effect. After other errors it may still take effect."""
        return 400 <= self.status < 500


class ListMetadata(Model):
    resource_version: str = ""
    next: str = Field(default="", alias="continue")


class Page(Model, Generic[T]):
    metadata: ListMetadata = Field(default_factory=ListMetadata)
    items: list[T] = Field(default_factory=list)


class Api:
    def __init__(self, credentials: Credentials, session: aiohttp.ClientSession) -> None:
        self.credentials = credentials
        self._session = session

    @classmethod
    @asynccontextmanager
    async def connect(cls, kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator[Self]:
        """Load credentials and yield a client. Nothing is sent until the first request."""
        credentials = await Credentials.load(kubeconfig, context)
        connector = aiohttp.TCPConnector(ssl=credentials.tls(), limit=0)
        # On a cluster's own network, compressing a list costs more time than it saves.
        headers = {"User-Agent": "gpupack", "Accept": "application/json", "Accept-Encoding": "identity"}
        async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
            yield cls(credentials, session)

    async def get(
        self, kind: type[T], name: str, *, namespace: str = "", timeout: float = TIMEOUT
    ) -> T | None:
        """Return one object, or None if it doesn't exist."""
        try:
            return kind.model_validate(await self.read(kind.path(name, namespace=namespace), timeout=timeout))
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def list(self, kind: type[T], *, namespace: str = "", params: Params | None = None) -> list[T]:
        pages = self.pages(kind, namespace=namespace, params=params)
        return [item async for page in pages for item in page.items]

    async def pages(
        self, kind: type[T], *, namespace: str = "", params: Params | None = None
    ) -> AsyncIterator[Page[T]]:
        """Yield the pages of one consistent, current list."""
        query = {**(params or {}), "limit": str(_PAGE)}
        while True:
            page = _decode_page(kind, await self._read_page(kind.path(namespace=namespace), query))
            yield page
            if not page.metadata.next:
                return
            query["continue"] = page.metadata.next

    async def read(self, path: str, *, params: Params | None = None, timeout: float = TIMEOUT) -> Json:
        return await self.request("GET", path, params=params, timeout=timeout)

    async def create(self, path: str, body: Json, *, params: Params | None = None) -> Json:
        return await self.request("POST", path, body, params=params)

    async def replace(self, path: str, body: Json) -> Json:
        return await self.request("PUT", path, body)

    async def patch(self, path: str, body: Any, *, content_type: str = MERGE_PATCH) -> Json:
        return await self.request("PATCH", path, body, content_type=content_type)

    async def delete(self, path: str, options: Json | None = None) -> None:
        """Delete an object. It is no error if the object is already gone."""
        try:
            await self.request("DELETE", path, options)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def request(self, method: str, path: str, body: Any = None, **options: Any) -> Json:
        """Send a request and return its JSON answer. Options: `params`, `timeout` and `content_type`."""
        answer = await self._call(method, path, body, **options)
        try:
            decoded: Json = orjson.loads(answer)
        except orjson.JSONDecodeError:
            raise ApiError(0, f"{self.credentials.server} answered {path} with something not JSON") from None
        return decoded

    async def lines(self, path: str, params: Params, *, silence: float) -> AsyncGenerator[bytes, None]:
        """Yield a watch's events as JSON lines. Raises ApiError after `silence` seconds without a byte."""
        timeout = aiohttp.ClientTimeout(connect=TIMEOUT, sock_read=silence)
        async with self._open("GET", path, params=params, timeout=timeout) as response:
            rest = b""  # split here, because one event can be longer than aiohttp lets a line be
            async for chunk in response.content.iter_any():
                *whole, rest = (rest + chunk).split(b"\n")
                for line in filter(None, whole):
                    yield line

    async def _read_page(self, path: str, query: Params) -> bytes:
        """Return one page of a list, retrying while throttled: to start over would add to the load."""
        for _ in range(_PAGE_RETRIES):
            try:
                return await self._call("GET", path, params=query, timeout=_PAGE_TIMEOUT)
            except ApiError as error:
                if not error.retry_after:
                    raise
                log.warning("listing %s again in %g s: %s", path, error.retry_after, error)
                await asyncio.sleep(error.retry_after)
        return await self._call("GET", path, params=query, timeout=_PAGE_TIMEOUT)

    async def _call(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Params | None = None,
        timeout: float = TIMEOUT,
        content_type: str = "application/json",
    ) -> bytes:
        async with self._open(
            method,
            path,
            data=None if body is None else orjson.dumps(body),
            content_type=content_type,
            # The server gets the deadline too, so that a write can't land long after we gave up on it.
            params={"timeout": f"{timeout:g}s", **(params or {})},
            timeout=aiohttp.ClientTimeout(total=timeout),
        ) as response:
            return await response.read()

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, *, content_type: str = "application/json", **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self.credentials
        headers = [("Content-Type", content_type), *await credentials.headers()]
        try:
            async with self._session.request(
                method, credentials.server + path, headers=headers, **credentials.transport, **options
            ) as response:
                if response.status == HTTPStatus.UNAUTHORIZED:  # a credential plugin's token has run out
                    await self._reload_credentials()
                if not response.ok:
                    raise _error(response, await response.read())
                yield response
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "it did not answer in time"
            if isinstance(error, aiohttp.ClientHttpProxyError):  # its text has the proxy's password
                cause = f"the proxy answered {error.status} {error.message}"
            raise ApiError(0, f"can't reach the API server at {credentials.server}: {cause}") from error

    async def _reload_credentials(self) -> None:
        try:
            self.credentials = await Credentials.load(self.credentials.kubeconfig, self.credentials.context)
        except GpupackError as error:
            log.warning("%s", error)


def _error(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    """Return the error for a failed response, whose body is a Status object or any text."""
    status = response.status
    if status == HTTPStatus.UNAUTHORIZED:
        return ApiError(
            status, "access denied: the API server doesn't accept these credentials (Unauthorized)"
        )
    try:
        answer = orjson.loads(body)
        message, details = str(answer["message"]), {**(answer.get("details") or {})}
    except (orjson.JSONDecodeError, KeyError, TypeError):
        text = " ".join(body[:200].decode(errors="replace").split())
        message, details = f"the API server answered {status}: {text}", {}
    if (seconds := response.headers.get("Retry-After", "")).isdecimal():
        details["retryAfterSeconds"] = seconds
    return ApiError(status, message, details)


@cache
def _page_of(kind: type[T]) -> type[Page[T]]:
    return Page[kind]  # type: ignore[valid-type]


def _decode_page(kind: type[T], body: bytes) -> Page[T]:
    try:
        return _page_of(kind).model_validate_json(body)
    except ValidationError:
        pass
    # One unreadable object must not hide all the others.
    try:
        raw = orjson.loads(body)
    except orjson.JSONDecodeError:
        raise ApiError(0, f"the list of {kind.plural} is not JSON") from None
    page = _page_of(kind).model_validate({"metadata": raw.get("metadata", {})})
    page.items = [item for each in raw.get("items") or () if (item := decode(kind, each)) is not None]
    return page


def decode(kind: type[T], raw: Json) -> T | None:
    """Return the decoded object, or log a warning and return None if it is malformed."""
    try:
        return kind.model_validate(raw)
    except ValidationError as error:
        name = raw.get("metadata", {}).get("name")
        log.warning("passing over %s/%s: %s", kind.plural, name, first_problem(error))
        return None
