"""The command line's API client, and the record of what its user may not read."""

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
    denied: bool = False  # RBAC refused it. Another failure may pass


class Client(Api):
    version = ""
    _skew = 0.0

    async def greet(self) -> None:
        """Read the server's version and time. Raises if it can't be reached or rejects the credentials."""
        async with self._open("GET", "/version", timeout=aiohttp.ClientTimeout(total=TIMEOUT)) as response:
            date, body = response.headers.get("Date"), await response.read()
        try:
            self.version = str(orjson.loads(body)["gitVersion"])
        except (ValueError, KeyError, TypeError):
            raise GpupackError(f"{self.credentials.server} is not a Kubernetes API server") from None
        if date and abs(skew := parsedate_to_datetime(date).timestamp() - time.time()) > _NOTICEABLE_SKEW:
            self._skew = skew

    def now(self) -> float:
        """Return the cluster's time. A Lease lasts 15 s, and a laptop's clock can be further out."""
        return time.time() + self._skew

    async def dry_run(self, pod: Json, namespace: str) -> tuple[Json, list[str]]:
        """Return the pod as it would be stored, and the admission warnings. Nothing is stored."""
        async with self._open(
            "POST",
            Pod.path(namespace=namespace),
            params={"dryRun": "All"},
            data=orjson.dumps(pod),
            timeout=aiohttp.ClientTimeout(total=_DRY_RUN_TIMEOUT),
        ) as response:
            return orjson.loads(await response.read()), response.headers.getall("Warning", [])


class Gaps:
    """What a survey couldn't read, and why. The survey goes on without it."""

    def __init__(self) -> None:
        self._found: dict[str, Gap] = {}

    def __contains__(self, what: str) -> bool:
        return what in self._found

    def add(self, what: str, why: str, *, denied: bool = False) -> None:
        self._found.setdefault(what, Gap(what=what, why=why, denied=denied))

    def denied(self, what: str) -> bool:
        """Return whether RBAC refused it. Another failure may pass."""
        return what in self._found and self._found[what].denied

    def all(self) -> list[Gap]:
        return sorted(self._found.values(), key=lambda gap: gap.what.lower())

    def require(self, what: str) -> None:
        """Raise GpupackError, with the cause, if `what` couldn't be read."""
        if what in self._found:
            raise GpupackError(self._found[what].why)

    async def read(self, what: str, call: Awaitable[R]) -> R | None:
        """Return the call's result, or None if it is not found or fails. A failure is recorded as `what`."""
        try:
            return await call
        except ApiError as error:
            if error.status in (0, HTTPStatus.UNAUTHORIZED):
                raise
            if error.status != HTTPStatus.NOT_FOUND:
                self.add(what, describe(error), denied=error.status == HTTPStatus.FORBIDDEN)
            return None


def describe(error: ApiError) -> str:
    return f"{DENIED}: {error}" if error.status == HTTPStatus.FORBIDDEN else str(error)
