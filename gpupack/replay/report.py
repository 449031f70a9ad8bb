"""Formats a replay's results as a table, JSON, a CSV file of placements or a plot."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from rich.table import Table

from cluster.objects import Json
from cluster.text import plain
from gpupack.replay.run import FULL_LOAD, Outcome, RunOptions

Results = Mapping[str, Sequence[Outcome]]  # by policy, one for each seed
Measure = Callable[[Outcome], float | None]

_CURVE_POINTS = 200


def measures(options: RunOptions) -> dict[str, tuple[str, Measure]]:
    """Return each figure's table heading and function, by its key in the JSON."""
    allocated: dict[str, tuple[str, Measure]]
    if options.churn:
        allocated = {"steady": ("in steady state", lambda outcome: outcome.steady)}
    elif options.seed is None:
        allocated = {"atEnd": ("at the end", lambda outcome: float(outcome.allocated[-1]))}
    else:
        allocated = {
            "at100": ("at 100% load", lambda outcome: outcome.at(100)),
            "at130": ("at 130% load", lambda outcome: outcome.at(FULL_LOAD)),
        }
    moves: dict[str, tuple[str, Measure]] = {
        "placedByMoves": ("placed\nby moves", lambda outcome: outcome.helped),
        "movesEach": ("moves\nfor each", lambda outcome: outcome.moves / max(outcome.helped, 1)),
    }
    return {key: (f"% allocated\n{when}", measure) for key, (when, measure) in allocated.items()} | {
        "refused": ("pods\nrefused", lambda outcome: outcome.refused),
        "refusedEarly": ("multi-GPU, below\n90% load", lambda outcome: outcome.refused_early),
        **(moves if options.defragment else {}),
        "cpuSeconds": ("CPU\nseconds", lambda outcome: outcome.seconds),
    }


def means(outcomes: Sequence[Outcome], options: RunOptions) -> dict[str, float]:
    """Return each figure's mean over the seeds."""
    return {
        key: fmean(measure(outcome) or 0 for outcome in outcomes)
        for key, (_, measure) in measures(options).items()
    }


def table(results: Results, options: RunOptions) -> Table:
    shown = Table("policy", box=None, pad_edge=False)
    for heading, _ in measures(options).values():
        shown.add_column(heading, justify="right")
    for policy, outcomes in results.items():
        counts = ".0f" if len(outcomes) == 1 else ".1f"
        formats = {"refused": counts, "refusedEarly": counts, "placedByMoves": counts, "cpuSeconds": ".1f"}
        cells = (format(value, formats.get(key, ".2f")) for key, value in means(outcomes, options).items())
        shown.add_row(policy, *cells, style="bold" if policy == "pack" else None)
    return shown


def as_json(results: Results, options: RunOptions) -> Json:
    def one(outcome: Outcome, offset: int) -> Json:
        points = np.unique(np.linspace(0, len(outcome.pods) - 1, _CURVE_POINTS).astype(int))
        return {
            "seed": None if options.seed is None else options.seed + offset,
            "pods": len(outcome.pods),
            **{key: measure(outcome) for key, (_, measure) in measures(options).items()},
            "load": outcome.load[points].round(3).tolist(),
            "allocated": outcome.allocated[points].round(3).tolist(),
        }

    return {
        "churn": options.churn,
        "replicas": options.replicas,
        "pinning": options.pinning,
        "defragment": options.defragment,
        "cpuPods": "kube-scheduler" if options.stock_cpu_pods else "policy",
        "policies": {
            policy: {**means(outcomes, options), "runs": [one(each, n) for n, each in enumerate(outcomes)]}
            for policy, outcomes in results.items()
        },
    }


def placements(outcome: Outcome) -> str:
    """Return a CSV file with each pod's node and cards."""
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["name", "node", "cards"])
    for pod, placement in zip(outcome.pods, outcome.placements, strict=True):
        node, cards = (outcome.nodes[placement.node].name, placement.cards) if placement else ("", ())
        writer.writerow([_as_text(pod.name), _as_text(node), "|".join(map(str, cards))])
    return file.getvalue()


def _as_text(name: str) -> str:
    """Return a name as a CSV cell that no spreadsheet takes for a formula, and no terminal for a command."""
    text = plain(name)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def plot(results: Results, options: RunOptions, path: Path) -> None:
    """Save a plot of the first seed's allocation against load, or with churn against arrivals."""
    from matplotlib.figure import Figure  # optional, and slow to import

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for policy, (outcome, *_) in results.items():
        across = np.arange(len(outcome.pods)) if options.churn else outcome.load
        axes.plot(across, outcome.allocated, label=policy, linewidth=2 if policy == "pack" else 1)
    axes.set_xlabel("pods arrived" if options.churn else "GPUs asked for (% of capacity)")
    axes.set_ylabel("GPUs allocated (%)")
    lowest = min(outcomes[0].allocated[-1] for outcomes in results.values())
    if lowest > 50:  # the policies part ways only when the cluster is nearly full
        axes.set_ylim(lowest - 10, 100)
        axes.set_xlim(left=0 if options.churn else lowest - 10)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=150)
