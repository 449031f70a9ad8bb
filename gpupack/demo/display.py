"""Drawing the demo. It reads as well without colour as with it, in 80 columns."""

import codecs
import io
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, cycle, groupby
from typing import Any, TextIO

import yaml
from rich import box
from rich.table import Table
from rich.text import Text

from gpupack.demo.survey import Card, Survey

_BAR = 22  # cells: about one for each GiB of an L4
_LONGEST_OVERFLOW = 6
_POD_CELLS = (("█", "cyan"), ("▓", "blue"))  # in turn, to tell neighbours apart
_STRAY, _FREE, _OVERFLOW = ("░", "yellow"), ("·", "dim"), ("!", "bold red")
_IN_ASCII = {"█": "#", "▓": "=", "░": "~", "·": "."}


def fall_back_to_ascii(stream: TextIO) -> None:
    """Make a stream whose encoding lacks the bars' characters write plain ones."""

    def substitute(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        return _IN_ASCII.get(error.object[error.start], "?"), error.start + 1

    codecs.register_error(__name__, substitute)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors=__name__)


def legend() -> Text:
    parts = (
        *_POD_CELLS,
        " pods   ",
        _STRAY,
        " outside pods   ",
        _FREE,
        " free   ",
        _OVERFLOW,
        " out of memory",
    )
    return Text.assemble(*parts)


def cards(shown: Iterable[Card]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", collapse_padding=True)
    for heading, width in (("node", 8), ("card", 7), ("memory", _BAR)):
        table.add_column(heading, min_width=width, no_wrap=True)
    table.add_column("GiB needed", justify="right", no_wrap=True)
    table.add_column("pods")
    # Shared cards first, since they are what the demo is about.
    ordered = sorted(shown, key=lambda card: (card.device.replicas == 1, bool(card.device.parent)))
    for node, its_cards in groupby(ordered, lambda card: card.node):
        for place, card in enumerate(its_cards):
            style = "bold red" if card.over_committed else ""
            figures = Text(f"{card.needed_mib / 1024:.0f} / {card.memory_mib / 1024:.0f}", style)
            table.add_row("" if place else node, _kind(card), _bar(card), figures, _pod_names(card))
    return table


def comparison(surveys: Mapping[str, Survey]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in surveys:
        table.add_column(name, justify="right")
    runs = surveys.values()
    table.add_row("pods running", *(f"{len(run.running)} of {len(run.pods)}" for run in runs))
    table.add_row("cards over-committed", *(_count(len(run.over_committed)) for run in runs))
    table.add_row("pods on an over-committed card", *(_count(len(run.endangered)) for run in runs))
    return table


def patch(changes: Iterable[tuple[str, Any, Any]]) -> Text:
    lines = [
        Text(f"{sign} {path}: {_inline(value)}", style)
        for path, old, new in changes
        for sign, value, style in (("-", old, "red"), ("+", new, "green"))
        if value is not None
    ]
    return Text("\n").join(lines)


def _bar(card: Card) -> Text:
    parts: Sequence[int] = [card.stray_mib, *card.needs.values()]
    ends = (min(_BAR, round(total * _BAR / card.memory_mib)) for total in accumulate(parts))
    bar = Text()
    for end, (cell, style) in zip(ends, chain([_STRAY], cycle(_POD_CELLS)), strict=False):
        bar.append(cell * (end - len(bar)), style)
    bar.append(_FREE[0] * (_BAR - len(bar)), _FREE[1])
    overflow = math.ceil((card.needed_mib - card.memory_mib) * _BAR / card.memory_mib)
    return bar.append(_OVERFLOW[0] * min(overflow, _LONGEST_OVERFLOW), _OVERFLOW[1])


def _kind(card: Card) -> str:
    device = card.device
    if device.parent:
        return device.resource.partition("/mig-")[2]
    model = device.model.removeprefix("NVIDIA ")
    return f"{model} x{device.replicas}" if device.replicas > 1 else f"{model} #{device.index}"


def _pod_names(card: Card) -> Text:
    return Text(" ".join(sorted(card.needs))).append(" +holder" if card.held else "", "dim")


def _count(faults: int) -> Text:
    return Text(str(faults), "bold red" if faults else "bold green")


def _inline(value: object) -> str:
    return yaml.safe_dump([value], default_flow_style=True, width=sys.maxsize).strip()[1:-1]
