"""Measures the extender's speed: `python -m bench.speed [verbs] [throughput] [queue] [retries] [scale]`."""

from enum import StrEnum
from typing import Annotated

import typer

from bench.speed import queue, retries, scale, throughput, verbs


class Part(StrEnum):
    VERBS = "verbs"
    THROUGHPUT = "throughput"
    QUEUE = "queue"
    RETRIES = "retries"
    SCALE = "scale"


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="Default: all.")] = None,
    size: Annotated[float, typer.Option(min=0.01, help="Multiplies every count of nodes and pods.")] = 1,
) -> None:
    measure = {
        Part.VERBS: verbs.main,
        Part.THROUGHPUT: throughput.main,
        Part.QUEUE: queue.main,
        Part.RETRIES: retries.main,
        Part.SCALE: scale.main,
    }
    for part in parts or Part:
        print(f"== {part}", flush=True)
        measure[part](size)


if __name__ == "__main__":
    typer.run(main)
