"""The list-and-watch loop that all of gpupack's caches use."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import aclosing
from http import HTTPStatus
from typing import Generic, NamedTuple, NoReturn

import orjson
from prometheus_client import Counter

from cluster.api import Api, ApiError, Params, T, decode

log = logging.getLogger(__name__)

# Behind a load balancer a stream can die without an error. The server is asked to end each one after
# WATCH_SECONDS, so one that stays silent for longer is dead, whether or not bookmarks are sent.
WATCH_SECONDS = 30
_GRACE_SECONDS = 5
_LONGEST_PAUSE = 5.0
# A resumed watch doesn't say when it has replayed what was missed. The clean end of a short one shows it.
_REPLAY_SECONDS = 1

LISTS = Counter("gpupack_watch_lists", "Full lists made to fill or repair a cache.", ["resource"])
ERRORS = Counter("gpupack_watch_errors", "Lists and watches that failed or went silent.", ["resource"])


class Ref(NamedTuple):
    """An object's identity and version: all that `drop` can be told when a deletion was missed."""

    namespace: str
    name: str
    uid: str
    version: str


class Watch(Generic[T]):
    """A list-and-watch loop that reports the changes to one collection through `put` and `drop`.

    Every list replaces what was known: `drop` is called for each object that it lacks, and for one that has
    been re-created under the same name. `put` is called only for objects that have changed.
    """

    def __init__(
        self,
        api: Api,
        kind: type[T],
        *,
        put: Callable[[T], object],
        drop: Callable[[Ref], object],
        namespace: str = "",
        fields: str = "",
        labels: str = "",
        seconds: int = WATCH_SECONDS,
    ) -> None:
        self.synced = asyncio.Event()  # set by the first whole list, and never cleared
        self.error = ""  # why the last list or watch failed, until one works
        self._api, self._kind, self._namespace = api, kind, namespace
        self._put, self._drop = put, drop
        self._seconds = seconds
        selectors = {"fieldSelector": fields, "labelSelector": labels}
        self._selectors: Params = {key: value for key, value in selectors.items() if value}
        self._known: dict[str, Ref] = {}
        self._version = ""  # where to resume; "" calls for a list
        self._wanted: list[asyncio.Future[None]] = []  # callers of `relist`
        self._repair: asyncio.Future[None] | None = None  # the one that callers of `repaired` share
        self._interrupt: asyncio.Timeout | None = None
        self._replayed = asyncio.Event()  # clear from a 429 until the missed events have been delivered
        self._replayed.set()

    async def run(self) -> NoReturn:
        failures = 0
        while True:
            try:
                if self._wanted or not self._version:
                    await self._list()
                    failures, self.error = 0, ""
                await self._follow()
                failures = 0
            except ApiError as error:
                failures += 1
                self._failed(error)
                backoff = min(0.1 * 2 ** min(failures, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1)
                await asyncio.sleep(max(backoff, error.retry_after))

    async def relist(self) -> None:
        """List again, and return once the consumer has every change stored before this call."""
        await self._ask_for_list()

    async def repaired(self) -> None:
        """Wait until a failed watch has caught up; return at once if it hasn't failed.

        After a 429 it catches up by resuming, as a list would add to the load. After other errors it lists.
        """
        await self._replayed.wait()
        if self.error or not self._version:
            if self._repair is None or self._repair.done():
                self._repair = self._ask_for_list()
            await asyncio.shield(self._repair)

    def _ask_for_list(self) -> asyncio.Future[None]:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._wanted.append(done)
        if self._interrupt is not None and not self._interrupt.expired():
            self._interrupt.reschedule(0)
        return done

    def _failed(self, error: ApiError) -> None:
        watching = bool(self._version)  # otherwise a list failed
        if watching and error.status == HTTPStatus.TOO_MANY_REQUESTS:
            self._replayed.clear()
        else:
            self._replayed.set()
        if watching and error.version_unusable:  # routine
            self._version = ""
            return
        ERRORS.labels(self._kind.plural).inc()
        absent = error.status == HTTPStatus.NOT_FOUND
        why = f"the cluster has no {self._kind.plural}: install their CRD" if absent else str(error)
        if why != self.error:
            log.warning("watching %s: %s", self._kind.plural, why)
        self.error = why

    async def _list(self) -> None:
        answered = len(self._wanted)  # later callers need a later list
        self._version, version, listed = "", "", set[str]()
        async for page in self._api.pages(self._kind, namespace=self._namespace, params=self._selectors):
            version = page.metadata.resource_version
            for item in page.items:
                listed.add(item.metadata.key)
                self._changed(item)
        for key in self._known.keys() - listed:
            self._gone(key)
        self._version = version
        LISTS.labels(self._kind.plural).inc()
        self.synced.set()
        self._replayed.set()
        for _ in range(answered):
            if not (done := self._wanted.pop(0)).cancelled():
                done.set_result(None)

    async def _follow(self) -> None:
        params = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(self._seconds if self._replayed.is_set() else _REPLAY_SECONDS),
        }
        path = self._kind.path(namespace=self._namespace)
        lines = self._api.lines(path, params, silence=self._seconds + _GRACE_SECONDS)
        try:
            async with asyncio.timeout(0 if self._wanted else None) as self._interrupt, aclosing(lines):
                async for line in lines:
                    self._event(line)
                    self.error = ""
                self.error = ""
                self._replayed.set()
                await asyncio.sleep(0.05)  # don't spin if something ends every stream at once
        except TimeoutError:
            pass  # `relist` was called
        finally:
            self._interrupt = None

    def _event(self, line: bytes) -> None:
        try:
            event = orjson.loads(line)
            change, raw = event["type"], event["object"]
        except (orjson.JSONDecodeError, KeyError, TypeError):
            raise ApiError(0, "the stream holds something that is not a watch event") from None
        if change == "ERROR":
            raise ApiError(raw.get("code", 0), raw.get("message", "the watch failed"), raw.get("details"))
        if change in ("ADDED", "MODIFIED", "DELETED") and (item := decode(self._kind, raw)) is not None:
            if change == "DELETED":
                self._gone(item.metadata.key)
            else:
                self._changed(item)
        self._version = raw.get("metadata", {}).get("resourceVersion", self._version)

    def _changed(self, item: T) -> None:
        meta = item.metadata
        ref, known = (
            Ref(meta.namespace, meta.name, meta.uid, meta.resource_version),
            self._known.get(meta.key),
        )
        if known == ref:
            return
        if known is not None and known.uid != ref.uid:
            self._gone(meta.key)
        self._known[meta.key] = ref
        try:
            self._put(item)
        except Exception:  # one odd object must not stop the service for all the others
            log.exception("can't handle %s/%s", self._kind.plural, meta.key)

    def _gone(self, key: str) -> None:
        if (ref := self._known.pop(key, None)) is not None:
            self._drop(ref)


class Store(Watch[T]):
    """A watch that keeps its objects, in `items`, by `namespace/name` or by name alone."""

    def __init__(
        self,
        api: Api,
        kind: type[T],
        *,
        namespace: str = "",
        fields: str = "",
        labels: str = "",
        changed: Callable[[], object] = lambda: None,
    ) -> None:
        self.items: dict[str, T] = {}

        def put(item: T) -> None:
            self.items[item.metadata.key] = item
            changed()

        def drop(ref: Ref) -> None:
            del self.items[f"{ref.namespace}/{ref.name}" if ref.namespace else ref.name]
            changed()

        super().__init__(api, kind, put=put, drop=drop, namespace=namespace, fields=fields, labels=labels)
