"""The state file of the stand-in for NVML. Sizes are in MiB, and None is an unsupported reading."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from agent.sources import MIB
from tests.rigs.nvml import library

HANG, CRASH = -1, -2  # in place of one of pynvml's NVML_ERROR_ codes
_EXCLUSIVE_PROCESS = 3  # NVML's compute mode; the default is 0


@dataclass
class Process:
    pid: int
    mib: int | None
    utilization: int = 0
    lists: str = "c"  # those that it is on: c(ompute), g(raphics), m(PS client)


@dataclass
class Card:
    """A card or, among a card's `slices`, a MIG slice."""

    uuid: str
    name: str = "NVIDIA L4"
    usable: int | None = 22500
    reserved: int = 534
    processes: list[Process] = field(default_factory=list)
    unlisted: int = 0  # in use by no process that NVML lists
    metered: bool = True  # it can tell its utilization
    temperature: int | None = 55
    memory_temperature: int | None = 61
    watts: int | None = 70
    slices: list["Card"] = field(default_factory=list)
    failures: dict[str, int] = field(default_factory=dict)  # by C function, or "*" for all
    exclusive: bool | None = None  # its compute mode is EXCLUSIVE_PROCESS, as under MPS

    @property
    def used(self) -> int:
        parts = (*(process.mib or 0 for process in self.processes), *(each.used for each in self.slices))
        return self.unlisted + sum(parts)

    def lines(self, parent: str = "-", instance: int | None = None) -> Iterator[str]:
        busy = min(100, sum(process.utilization for process in self.processes)) if self.metered else None
        sizes = (_bytes(self.usable), _bytes(self.reserved), _bytes(self.used))
        sensors = (self.temperature, self.memory_temperature, self.watts and 1000 * self.watts)
        mode = None if self.exclusive is None else _EXCLUSIVE_PROCESS * self.exclusive
        yield _line("device", self.uuid, parent, instance, *sizes, busy, *sensors, mode, self.name)
        for process in self.processes:
            yield _line(
                "process", self.uuid, process.lists, process.pid, _bytes(process.mib), process.utilization
            )
        for function, result in self.failures.items():
            yield _line("fail", self.uuid, function, result)
        for number, each in enumerate(self.slices, start=1):
            yield from each.lines(self.uuid, number)


class StandIn:
    """One machine's simulated NVML. After `install`, a process started with `env` loads it."""

    def __init__(self, folder: Path) -> None:
        self.cards: list[Card] = []
        self.failures: dict[str, int] = {}  # of calls on no card, and on every card
        self.xids: list[tuple[str, int, int | None]] = []  # card, code and GPU instance; only ever added to
        self._folder = folder
        self._state = folder / "state"
        self.env = {"LD_LIBRARY_PATH": str(folder), "GPUPACK_NVML_STATE": str(self._state)}
        folder.mkdir(parents=True, exist_ok=True)

    def install(self, *, old_driver: bool = False, memory_limits: bool = False) -> None:
        """Link the library into the folder. With `memory_limits`, it has the calls that driver 615 added."""
        built = library.compiled("-DMEMORY_LIMITS") if memory_limits else library.build(old_driver=old_driver)
        (self._folder / library.NAME).symlink_to(built)

    def set_limit(self, card: Card, cgroup: Path, mib: int) -> None:
        """Limit a cgroup's memory on a card, as NVIDIA's hook does."""
        with self._state.with_suffix(".limits").open("a") as file:
            file.write(_line(card.uuid, _bytes(mib), _bytes(mib), cgroup))

    def limits(self) -> list[tuple[str, int, int, str]]:
        """Return each limit that has been set: the card's UUID, soft and hard bytes, and the cgroup."""
        lines = map(str.split, self._state.with_suffix(".limits").read_text().splitlines())
        return [(uuid, int(soft), int(hard), cgroup) for uuid, soft, hard, cgroup in lines]

    @contextmanager
    def change(self) -> Iterator[Self]:
        """Write the state file when the block ends, so that its changes take effect together."""
        yield self
        lines = [
            *(line for card in self.cards for line in card.lines()),
            *(_line("fail", "*", *failure) for failure in self.failures.items()),
            *(_line("xid", *xid) for xid in self.xids),
        ]
        draft = self._state.with_suffix(".new")
        draft.write_text("".join(lines))
        draft.replace(self._state)


def _bytes(mib: int | None) -> int | None:
    return None if mib is None else mib * MIB


def _line(*words: object) -> str:
    return " ".join("-1" if word is None else str(word) for word in words) + "\n"
