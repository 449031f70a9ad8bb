"""The API client, for a person who may not be allowed to read everything."""

import time
from collections.abc import Awaitable
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import TypeVar

import aiohttp
import orjson

from cluster.api import TIMEOUT, Api, ApiError
from cluster.errors import GpupackError
from cluster.objects import Json, Model, Pod

R = TypeVar("R")

DENIED = "access denied"

_NOTICEABLE_SKEW = 3.0  # seconds: the Date header has no fractions, and takes time to arrive
_DRY_RUN_TIMEOUT = 40.0  # admission may wait 30 s for one webhook


class Gap(Model):
    """Something that couldn't be read."""

    what: str
    why: str


class Client(Api):
    version = ""
    _skew = 0.0

    async def greet(self) -> None:
        """Learns the server's version and time. Raises if it can't be reached or doesn't accept us."""
        async with self._open("GET", "/version", timeout=aiohttp.ClientTimeout(total=TIMEOUT)) as response:
            date, body = response.headers.get("Date"), await response.read()
        try:
            self.version = str(orjson.loads(body)["gitVersion"])
        except (ValueError, KeyError, TypeError):
            raise GpupackError(f"{self.credentials.server} is not a Kubernetes API server") from None
        if date and abs(skew := parsedate_to_datetime(date).timestamp() - time.time()) > _NOTICEABLE_SKEW:
            self._skew = skew

    def now(self) -> float:
        """The cluster's time. A Lease lasts 15 s, and a laptop's clock can be further out than that."""
        return time.time() + self._skew

    async def dry_run(self, pod: Json, namespace: str) -> tuple[Json, list[str]]:
        """The pod as it would be stored, and the warnings that came with it. Nothing is stored."""
        async with self._open(
            "POST",
            Pod.path(namespace=namespace),
            params={"dryRun": "All"},
            data=orjson.dumps(pod),
            timeout=aiohttp.ClientTimeout(total=_DRY_RUN_TIMEOUT),
        ) as response:
            return orjson.loads(await response.read()), response.headers.getall("Warning", [])


class Gaps:
    """Lets a survey go on without what it may not read, and remembers what that was."""

    def __init__(self) -> None:
        self._found: dict[str, Gap] = {}

    def __contains__(self, what: str) -> bool:
        return what in self._found

    def add(self, what: str, why: str) -> None:
        self._found.setdefault(what, Gap(what=what, why=why))

    def all(self) -> list[Gap]:
        return sorted(self._found.values(), key=lambda gap: gap.what.lower())

    def require(self, what: str) -> None:
        """For what there is no going on without."""
        if what in self._found:
            raise GpupackError(self._found[what].why)

    async def read(self, what: str, call: Awaitable[R]) -> R | None:
        """None if there is no such thing, or if it can't be read, which is a gap."""
        try:
            return await call
        except ApiError as error:
            if error.status in (0, HTTPStatus.UNAUTHORIZED):
                raise
            if error.status != HTTPStatus.NOT_FOUND:
                self.add(what, describe(error))
            return None


def describe(error: ApiError) -> str:
    return f"{DENIED}: {error}" if error.status == HTTPStatus.FORBIDDEN else str(error)
