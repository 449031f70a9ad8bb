"""Measures how well gpupack packs.

    python -m bench.packing FOLDER [default] [others] [churn] [plugin] [scheduler]

FOLDER holds the CSV files of Alibaba's openb trace.
"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bench.packing import scheduler
from bench.packing.traces import PUBLISHED_FGD, Traces
from gpupack.replay.run import RunOptions

FIRST_SEED = 42  # the weights were tuned on lower ones


class Part(StrEnum):
    DEFAULT = "default"
    OTHERS = "others"
    CHURN = "churn"
    PLUGIN = "plugin"
    SCHEDULER = "scheduler"


def main(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    parts: Annotated[list[Part] | None, typer.Argument(help="Default: all.")] = None,
    runs: Annotated[
        int | None, typer.Option(min=1, help="Seeds for each figure. Default: 3, 5 or 10.")
    ] = None,
) -> None:
    traces, seed = Traces(folder), FIRST_SEED
    for part in parts or Part:
        print(f"== {part}", flush=True)
        match part:
            case Part.DEFAULT:
                traces.show("default", ["random", "best-fit", "fgd", "pack"], RunOptions(seed), runs or 10)
                traces.show("default", ["fgd", "pack"], RunOptions(seed, stock_cpu_pods=True), runs or 10)
            case Part.OTHERS:
                for trace in [trace for trace in PUBLISHED_FGD if trace != "default"]:
                    traces.show(trace, ["fgd", "pack"], RunOptions(seed), runs or 5)
            case Part.CHURN:
                traces.show("default", ["best-fit", "fgd", "pack"], RunOptions(seed, churn=True), runs or 5)
                traces.show("default", ["pack"], RunOptions(seed, churn=True, defragment=True), runs or 5)
            case Part.PLUGIN:
                traces.show(
                    "default", ["best-fit", "fgd", "pack"], RunOptions(seed, replicas=100), runs or 10
                )
            case Part.SCHEDULER:
                for each in range(seed, seed + (runs or 3)):
                    scheduler.compare(traces.nodes, traces.pods("default"), each)


if __name__ == "__main__":
    typer.run(main)
