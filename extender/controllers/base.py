"""What every controller is given, and the loop that each one runs while this extender leads."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, ClassVar, TypeVar

import orjson

from cluster import names
from cluster.api import MERGE_PATCH, Api, ApiError
from cluster.events import Recorder
from cluster.objects import ConfigMap, Json, Pod
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.engine import Engine
from extender.queue.queue import Queue
from extender.queue.room.plan import Steps
from extender.watches.leadership import Leadership, Term
from extender.watches.mirror import Mirror

log = logging.getLogger(__name__)
T = TypeVar("T")

_SLICE_SECONDS = 0.001  # of planning, before the scheduler's calls get a turn
REST_PER_SECOND = 9  # of planning, so that a controller takes at most a tenth of a core


@dataclass(frozen=True)
class Context:
    api: Api  # for reads. Writes go through `write`
    engine: Engine
    queue: Queue
    mirror: Mirror
    leadership: Leadership
    events: Recorder

    @property
    def ledger(self) -> Ledger:
        return self.engine.ledger

    async def write(self, method: str, path: str, body: Json | None = None, **options: Any) -> Json:
        """Send a write, unless this extender has lost the Lease. Raises ApiError."""
        if not self.leadership.active:
            raise ApiError(HTTPStatus.LOCKED, "this extender has lost the Lease")
        options = {"content_type": MERGE_PATCH} | options if method == "PATCH" else options
        try:
            return await self.api.request(method, path, body, **options)
        except ApiError as error:
            if (method, error.status) == ("DELETE", HTTPStatus.NOT_FOUND):
                return {}
            raise

    async def annotate(self, pod: PodInfo, annotations: Mapping[str, str | None]) -> Json:
        """Set a pod's annotations, or with None remove them. Return the pod as stored."""
        patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
        return await self.write("PATCH", Pod.path(pod.name, namespace=pod.namespace), patch)

    async def recall(self, key: str) -> Any:
        """Return what a leader has stored under a key, or None."""
        stored = await self.api.get(ConfigMap, names.QUEUE, namespace=self.ledger.settings.namespace)
        return orjson.loads(stored.data[key]) if stored and key in stored.data else None

    async def store(self, key: str, value: object) -> None:
        """Store a value for the webhook or the next leader. Without the chart's ConfigMap, it is dropped."""
        path = ConfigMap.path(names.QUEUE, namespace=self.ledger.settings.namespace)
        try:
            await self.write("PATCH", path, {"data": {key: orjson.dumps(value).decode()}})
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def tell(self, pod: PodInfo, reason: str, message: str, *, warning: bool = False) -> None:
        """Write an Event on a user's pod."""
        if not pod.is_holder:
            self.events.pod(pod.namespace, pod.name, pod.uid, reason, message, warning=warning)


class Controller:
    """Calls `review` again and again while this extender leads. No error in it stops the binding of pods."""

    seconds: ClassVar[float]  # between two reviews
    seconds_after_error: ClassVar[float] = 1

    def __init__(self, context: Context) -> None:
        self.context, self.ledger, self.settings = context, context.ledger, context.ledger.settings
        self.wake = asyncio.Event()  # set it to have the next review at once
        self._planning_seconds = 0.0

    async def take_over(self) -> None:
        """Prepare for a term as the leader."""

    def stand_by(self) -> None:
        """Forget what only a leader may go by."""

    async def review(self) -> None:
        raise NotImplementedError

    async def run(self) -> None:
        await self.context.mirror.synced.wait()
        served: Term | None = None
        while True:
            self._planning_seconds = 0
            self.wake.clear()
            try:
                if (term := self.context.leadership.term) != served:
                    self.stand_by()
                    if term is not None:
                        await self.take_over()
                    served = term
                if term is not None:
                    await self.review()
            except Exception as error:
                log.warning("%s: %s", type(self).__name__, error, exc_info=not isinstance(error, ApiError))
                await asyncio.sleep(self.seconds_after_error)
            await asyncio.sleep(rest := REST_PER_SECOND * self._planning_seconds)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(self.seconds - rest, 0)):
                    await self.wake.wait()

    @contextlib.contextmanager
    def planning(self) -> Iterator[None]:
        """Count the CPU time of a block, for which the controller then rests."""
        started = time.thread_time()
        try:
            yield
        finally:
            self._planning_seconds += time.thread_time() - started

    async def in_slices(self, steps: Steps[T]) -> T:
        """Run a planner's steps, and serve the scheduler between them."""
        while True:
            until = time.thread_time() + _SLICE_SECONDS
            try:
                with self.planning():
                    while time.thread_time() < until:
                        next(steps)
            except StopIteration as done:
                result: T = done.value
                return result
            await asyncio.sleep(_SLICE_SECONDS)  # sleep(0) would run only one step of a call in progress
