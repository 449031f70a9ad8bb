"""Samples each card on a thread of its own, so that a card that hangs blocks no other."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import pynvml

from agent.nvml.card import Card, address
from agent.nvml.limits import LimitReader
from agent.sources import Gpu, Sample, Xid

PATIENCE = 0.25  # seconds that a slow call may hold up the other cards
DEADLINE = 3.0  # seconds after which it counts as hung
_NO_INSTANCE = 0xFFFFFFFF
_MOST_XIDS = 64  # a sample; a storm of them must not starve the readings

T = TypeVar("T")


class _Worker(Generic[T]):
    """Runs one job repeatedly on its own thread, never twice at once."""

    def __init__(self, job: Callable[[], T]) -> None:
        self._job = job
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._running: Future[T] | None = None
        self._started = 0.0

    def result(self, patience: float) -> T | None:
        """Return the job's result, or None after `patience` seconds. Starts it unless it is running."""
        if self._running is None:
            self._running, self._started = self._thread.submit(self._job), time.monotonic()
        try:
            result = self._running.result(max(0.0, self._started + patience - time.monotonic()))
        except TimeoutError:
            return None
        self._running = None
        return result

    @property
    def overdue(self) -> bool:
        return self._running is not None and time.monotonic() - self._started >= DEADLINE


class Driver:
    """An open NVML. Raises ``pynvml.NVMLError`` only for what concerns every card."""

    def __init__(self, proc_root: Path = Path("/proc"), cgroup_root: Path | None = None) -> None:
        """Initialize NVML. With `cgroup_root`, samples also have the memory limit of each process."""
        pynvml.nvmlInit()
        self._roots = None if cgroup_root is None else (proc_root, cgroup_root)
        self._version = ""
        self._events: Any = None
        with suppress(pynvml.NVMLError):
            self._version = pynvml.nvmlSystemGetDriverVersion()
        with suppress(pynvml.NVMLError):
            self._events = pynvml.nvmlEventSetCreate()
        self._cards: dict[int, tuple[Card, _Worker[tuple[Gpu, ...]]]] = {}
        self._latest: dict[int, tuple[Gpu, ...]] = {}
        self._xids = _Worker(lambda: tuple(self._drain_xids()))

    def sample(self) -> Sample:
        count = pynvml.nvmlDeviceGetCount()
        if count != len(self._cards):  # an index may now mean another card
            cards = [Card(index, self._events, self._limit_reader()) for index in range(count)]
            self._cards = {index: (card, _Worker(card.read)) for index, card in enumerate(cards)}
            self._latest.clear()
        for index in self._cards:
            self._read(index, PATIENCE)
        for index in self._cards.keys() - self._latest:  # slow, and with no earlier reading to give
            self._read(index, DEADLINE)
        gpus = tuple(gpu for index in self._cards for gpu in self._latest[index])
        return Sample(gpus, self._xids.result(PATIENCE) or (), self._version)

    def _limit_reader(self) -> LimitReader | None:
        return None if self._roots is None else LimitReader(*self._roots)

    def _read(self, index: int, patience: float) -> None:
        card, worker = self._cards[index]
        if gpus := worker.result(patience):
            self._latest[index] = gpus
        elif worker.overdue or patience >= DEADLINE:
            self._latest[index] = (replace(card.identity, fault="an NVML call on the card hangs"),)

    def _drain_xids(self) -> Iterator[Xid]:
        uuids = {card.address: card.identity.uuid for card, _ in self._cards.values()}
        for _ in range(_MOST_XIDS if self._events is not None else 0):
            try:
                event = pynvml.nvmlEventSetWait(self._events, 1)
                uuid = uuids.get(address(event.device)) or pynvml.nvmlDeviceGetUUID(event.device)
            except pynvml.NVMLError:  # Timeout, normally
                return
            if event.eventType == pynvml.nvmlEventTypeXidCriticalError:
                instance = None if event.gpuInstanceId == _NO_INSTANCE else event.gpuInstanceId
                yield Xid(uuid, event.eventData, instance)
