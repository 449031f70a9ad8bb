"""`gpupack replay`."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import Annotated

import orjson
from rich.console import Console
from rich.progress import Progress, TaskID
from typer import Option

from cluster.errors import GpupackError
from cluster.text import plain
from gpupack.replay import report
from gpupack.replay.cluster import SimulatedCluster
from gpupack.replay.run import POLICIES, Outcome, RunOptions, run
from gpupack.replay.trace import TraceNode, TracePod, read_nodes, read_pods

_COMPARED = ("random", "best-fit", "fgd", "pack")
_PLOT_FORMATS = (".png", ".svg", ".pdf")
_DEFAULT_SEED = 42
_DEFAULT_REPLICAS = 100


class CpuPods(StrEnum):
    POLICY = "policy"
    KUBE_SCHEDULER = "kube-scheduler"


def replay(
    nodes: Annotated[
        Path, Option(metavar="CSV", help="Columns: sn, cpu_milli, memory_mib, gpu; optionally model.")
    ],
    pods: Annotated[
        Path,
        Option(
            metavar="CSV",
            help="Columns: name, cpu_milli, memory_mib, num_gpu, gpu_milli; optionally gpu_spec.",
        ),
    ],
    policy: Annotated[
        list[str] | None,
        Option(metavar="NAME", help=f"{', '.join(POLICIES)}; may be repeated. Default: all but spread."),
    ] = None,
    seed: Annotated[
        int | None,
        Option(metavar="N", help=f"Shuffles and resamples the pods, to 130% load. Default: {_DEFAULT_SEED}."),
    ] = None,
    runs: Annotated[int, Option(metavar="N", min=1, help="Show the mean over this many seeds in a row.")] = 1,
    in_order: Annotated[bool, Option("--in-order", help="Take the pods once, as listed.")] = False,
    churn: Annotated[bool, Option("--churn", help="Pods leave at random, to hold the load at 100%.")] = False,
    plugin: Annotated[
        bool, Option("--plugin", help="Cards are time-sliced, and the device plugin chooses among them.")
    ] = False,
    replicas: Annotated[
        int | None,
        Option(metavar="N", min=2, max=1000, help=f"Of a shared card. Default: {_DEFAULT_REPLICAS}."),
    ] = None,
    cpu_pods: Annotated[
        CpuPods, Option(help="Who places pods with no GPU. With the chart, kube-scheduler does.")
    ] = CpuPods.POLICY,
    placements: Annotated[
        Path | None, Option(metavar="OUT", help="Write name,node,cards for pack, or for the only policy.")
    ] = None,
    json: Annotated[Path | None, Option(metavar="OUT", help="Write the figures and curves.")] = None,
    plot: Annotated[
        Path | None, Option(metavar="OUT", help="Draw allocation against load: .png, .svg or .pdf.")
    ] = None,
    pinning: Annotated[
        bool, Option("--pinning", help="Cards are time-sliced, and gpupack chooses, as with pinning: plugin.")
    ] = False,
    defragment: Annotated[
        bool, Option("--defragment", help="pack and spread move pods, as with evictions.defragment.")
    ] = False,
) -> None:
    """Run a trace of pods through the extender's ledger and score, beside random, best fit and FGD.

    The files are in the format of Alibaba's openb trace. An OUT of - is standard output.
    """
    policies = _policies(policy or _COMPARED)
    if in_order and (seed is not None or runs > 1):
        raise GpupackError("--in-order shuffles nothing, so it takes neither --seed nor --runs")
    if json and seed is not None and not -(2**63) <= seed <= 2**64 - runs:
        raise GpupackError("--json can't hold a seed beyond 64 bits. Give a smaller --seed")
    if placements and (runs > 1 or (len(policies) > 1 and "pack" not in policies)):
        raise GpupackError("--placements describes one run. Give one --policy, and no --runs")
    _check_outputs([nodes, pods], placements, json, plot)
    options = RunOptions(
        seed=None if in_order else _DEFAULT_SEED if seed is None else seed,
        churn=churn,
        replicas=replicas or (_DEFAULT_REPLICAS if plugin or pinning else None),
        pinning=pinning,
        defragment=defragment,
        stock_cpu_pods=cpu_pods is CpuPods.KUBE_SCHEDULER,
    )
    trace = read_nodes(nodes), read_pods(pods)
    results = _run_all(*trace, policies, options, runs)

    stdout_is_taken = any(map(_is_stdout, (placements, json)))
    console = Console(stderr=stdout_is_taken, highlight=False, markup=False, emoji=False)
    console.print(_heading(*trace, options, runs))
    console.print(report.table(results, options))
    if note := _misfits(*trace):
        console.print(note.encode(console.encoding, "backslashreplace").decode(console.encoding))
    if placements:
        _write(placements, report.placements(results.get("pack", results[policies[0]])[0]).encode())
    if json:
        _write(json, orjson.dumps(report.as_json(results, options), option=orjson.OPT_APPEND_NEWLINE))
    if plot:
        with _writing(plot):
            report.plot(results, options, plot)


def _policies(given: Sequence[str]) -> list[str]:
    known = {name.replace("-", ""): name for name in POLICIES} | {"gpupack": "pack"}
    chosen = []
    for name in (name for each in given for name in each.split(",") if name.strip()):
        if (key := "".join(filter(str.isalnum, name.lower()))) not in known:
            raise GpupackError(f"there is no policy {name!r}. Choose from {', '.join(POLICIES)}")
        chosen.append(known[key])
    return list(dict.fromkeys(chosen or _COMPARED))


def _check_outputs(inputs: list[Path], placements: Path | None, json: Path | None, plot: Path | None) -> None:
    """Refuse outputs that can't be written, before the runs, which can take minutes."""
    if plot and plot.suffix.lower() not in _PLOT_FORMATS:
        raise GpupackError(f"--plot needs a name that ends in one of {', '.join(_PLOT_FORMATS)}")
    if plot and find_spec("matplotlib") is None:
        raise GpupackError("--plot needs matplotlib: pip install matplotlib")
    taken = {path.resolve() for path in inputs}
    for path in filter(None, (placements, json, plot)):
        if path.resolve() in taken:
            raise GpupackError(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())
        if _is_stdout(path):
            continue
        if path.is_dir() or not path.parent.is_dir():
            problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise GpupackError(f"can't write {path}: {problem}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise GpupackError(f"can't write {path}: permission denied")


def _run_all(
    nodes: list[TraceNode], pods: list[TracePod], policies: list[str], options: RunOptions, runs: int
) -> dict[str, list[Outcome]]:
    results: dict[str, list[Outcome]] = {policy: [] for policy in policies}
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        for policy, outcomes in results.items():
            task = progress.add_task(policy, total=runs)

            def show(part: float, task: TaskID = task, done: list[Outcome] = outcomes) -> None:
                progress.update(task, completed=len(done) + part)

            for offset in range(runs):
                seeded = options if options.seed is None else replace(options, seed=options.seed + offset)
                outcomes.append(run(nodes, pods, policy, seeded, show))
            show(0)
    return results


def _heading(nodes: list[TraceNode], pods: list[TracePod], options: RunOptions, runs: int) -> str:
    if options.seed is None:
        order = "as listed"
    else:
        order = (
            f"seed {options.seed}"
            if runs == 1
            else f"mean of seeds {options.seed} to {options.seed + runs - 1}"
        )
    chooser = "each policy" if options.pinning else "the plugin"
    cards = (
        f"{chooser} chooses the card ({options.replicas} replicas)"
        if options.replicas
        else "pinned fractions"
    )
    cpu_pods = "kube-scheduler" if options.stock_cpu_pods else "each policy"
    gpus = sum(node.cards for node in nodes)
    return (
        f"{len(nodes):,} nodes, {gpus:,} GPUs, {len(pods):,} pods, {order}\n"
        f"{cards.capitalize()}; CPU pods placed by {cpu_pods}\n"
    )


def _misfits(nodes: list[TraceNode], pods: list[TracePod]) -> str:
    """Return a note on the pods that fit no empty node, or "". They are often a slip in the files."""
    empty = SimulatedCluster(nodes, None, Random())
    hopeless = {shape for shape in {pod.shape for pod in pods} if not empty.fits(shape).any()}
    if not (misfits := [pod.name for pod in pods if pod.shape in hopeless]):
        return ""
    return (
        f"\n{len(misfits):,} of the pods, such as {plain(misfits[0])}, would fit no node even if it were"
        " empty. They still count as load."
    )


def _is_stdout(path: Path | None) -> bool:
    return path in (Path("-"), Path("/dev/stdout"))


def _write(path: Path, data: bytes) -> None:
    with _writing(path):
        if _is_stdout(path):
            sys.stdout.buffer.write(data)
        else:
            path.write_bytes(data)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GpupackError(f"can't write {path}: {error.strerror}") from None
