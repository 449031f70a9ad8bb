"""A replay's results: as a table, JSON, a plot, and each pod's place."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from rich.table import Table

from cluster.objects import Json
from gpupack.replay.run import FULL_LOAD, Outcome, Rules

Results = Mapping[str, Sequence[Outcome]]  # by policy, one for each seed
Measure = Callable[[Outcome], float | None]

_CURVE_POINTS = 200


def measures(rules: Rules) -> dict[str, tuple[str, Measure]]:
    """By key in the JSON: its heading in the table, and how to take it."""
    allocated: dict[str, tuple[str, Measure]]
    if rules.churn:
        allocated = {"steady": ("in steady state", lambda outcome: outcome.steady)}
    elif rules.seed is None:
        allocated = {"atEnd": ("at the end", lambda outcome: float(outcome.allocated[-1]))}
    else:
        allocated = {
            "at100": ("at 100% load", lambda outcome: outcome.at(100)),
            "at130": ("at 130% load", lambda outcome: outcome.at(FULL_LOAD)),
        }
    return {key: (f"% allocated\n{when}", measure) for key, (when, measure) in allocated.items()} | {
        "refused": ("pods\nrefused", lambda outcome: outcome.refused),
        "refusedEarly": ("multi-GPU, below\n90% load", lambda outcome: outcome.refused_early),
        "cpuSeconds": ("CPU\nseconds", lambda outcome: outcome.seconds),
    }


def means(outcomes: Sequence[Outcome], rules: Rules) -> dict[str, float]:
    return {
        key: fmean(measure(outcome) or 0 for outcome in outcomes)
        for key, (_, measure) in measures(rules).items()
    }


def table(results: Results, rules: Rules) -> Table:
    shown = Table("policy", box=None, pad_edge=False)
    for heading, _ in measures(rules).values():
        shown.add_column(heading, justify="right")
    for policy, outcomes in results.items():
        counts = ".0f" if len(outcomes) == 1 else ".1f"
        formats = {"refused": counts, "refusedEarly": counts, "cpuSeconds": ".1f"}
        cells = (format(value, formats.get(key, ".2f")) for key, value in means(outcomes, rules).items())
        shown.add_row(policy, *cells, style="bold" if policy == "pack" else None)
    return shown


def as_json(results: Results, rules: Rules) -> Json:
    def one(outcome: Outcome, offset: int) -> Json:
        points = np.unique(np.linspace(0, len(outcome.jobs) - 1, _CURVE_POINTS).astype(int))
        return {
            "seed": None if rules.seed is None else rules.seed + offset,
            "pods": len(outcome.jobs),
            **{key: measure(outcome) for key, (_, measure) in measures(rules).items()},
            "load": outcome.load[points].round(3).tolist(),
            "allocated": outcome.allocated[points].round(3).tolist(),
        }

    return {
        "churn": rules.churn,
        "replicas": rules.replicas,
        "cpuPods": "kube-scheduler" if rules.stock_cpu_pods else "policy",
        "policies": {
            policy: {**means(outcomes, rules), "runs": [one(each, n) for n, each in enumerate(outcomes)]}
            for policy, outcomes in results.items()
        },
    }


def placements(outcome: Outcome) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["name", "node", "cards"])
    for job, spot in zip(outcome.jobs, outcome.spots, strict=True):
        node, cards = (outcome.machines[spot.node].name, spot.cards) if spot else ("", ())
        writer.writerow([job.name, node, "|".join(map(str, cards))])
    return file.getvalue()


def plot(results: Results, rules: Rules, path: Path) -> None:
    """The first seed's allocation against load or, since churn holds the load still, against arrivals."""
    from matplotlib.figure import Figure  # optional, and slow to import

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for policy, (outcome, *_) in results.items():
        across = np.arange(len(outcome.jobs)) if rules.churn else outcome.load
        axes.plot(across, outcome.allocated, label=policy, linewidth=2 if policy == "pack" else 1)
    axes.set_xlabel("pods arrived" if rules.churn else "GPUs asked for (% of capacity)")
    axes.set_ylabel("GPUs allocated (%)")
    lowest = min(outcomes[0].allocated[-1] for outcomes in results.values())
    if lowest > 50:  # the policies part ways only when the cluster is nearly full
        axes.set_ylim(lowest - 10, 100)
        axes.set_xlim(left=0 if rules.churn else lowest - 10)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=150)
