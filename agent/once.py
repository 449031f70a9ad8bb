"""Prints one sample as tables, to compare with nvidia-smi."""

from collections.abc import Mapping

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent.cgroups import Cgroups
from agent.sources import MIB, Gpu, Owner, Sample
from cluster.errors import GpupackError
from cluster.text import plain

_UNKNOWN = "-"


def print_sample(sample: Sample, cgroups: Cgroups) -> None:
    if sample.error:
        raise GpupackError(sample.error)
    owners = cgroups.owners({process.pid for gpu in sample.gpus for process in gpu.processes or ()})

    console = Console(markup=False, highlight=False, emoji=False, width=1000)  # a UUID must not be cut
    console.print(f"Driver {sample.driver or 'of unknown version'}\n")
    console.print(_cards(sample) if sample.gpus else "NVML lists no card.")
    processes = _processes(sample, owners, cgroups)
    console.print()
    console.print(processes if processes.row_count else "NVML lists no process.")
    console.print(f'\n"{_UNKNOWN}" could not be read. USABLE leaves out what the driver reserves.')


def _cards(sample: Sample) -> Table:
    table = _table("GPU", "UUID", "MODEL", "USED", "USABLE", "UTIL", "TEMP", "MEM TEMP", "POWER", "STATE")
    for gpu in sample.gpus:
        table.add_row(
            _position(gpu),
            Text(gpu.uuid or _UNKNOWN),
            Text(f"MIG {gpu.profile}" if gpu.parent else gpu.model or _UNKNOWN),
            _mib(gpu.used_bytes),
            _mib(gpu.memory_bytes),
            _figure(gpu.utilization, "%"),
            _figure(gpu.temperature, "C"),
            _figure(gpu.memory_temperature, "C"),
            _figure(gpu.power_watts, "W"),
            Text(
                gpu.fault
                or ("ok" if gpu.processes is not None or gpu.mig_enabled else "processes unreadable")
            ),
        )
    return table


def _processes(sample: Sample, owners: Mapping[int, Owner], cgroups: Cgroups) -> Table:
    table = _table("GPU", "PID", "NAME", "USED", "UTIL", "POD UID", "CONTAINER")
    for gpu in sample.gpus:
        for process in gpu.processes or ():
            owner = owners.get(process.pid)
            table.add_row(
                _position(gpu),
                str(process.pid),
                Text(plain(cgroups.name(process.pid)) or _UNKNOWN),
                _mib(process.used_bytes),
                _figure(process.utilization, "%"),
                (owner.pod_uid or "no pod") if owner else _UNKNOWN,
                owner.container_id[:12] if owner else _UNKNOWN,
            )
    return table


def _table(*columns: str) -> Table:
    return Table(*columns, box=None, pad_edge=False)


def _position(gpu: Gpu) -> str:
    return f"{gpu.index}/{_figure(gpu.instance, '')}" if gpu.parent else str(gpu.index)


def _mib(size: int | None) -> str:
    return _figure(None if size is None else size // MIB, "MiB")


def _figure(value: float | None, unit: str) -> str:
    return _UNKNOWN if value is None else f"{value:.0f}{unit}"
