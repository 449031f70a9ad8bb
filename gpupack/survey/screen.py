"""Printing. Everything goes through `plain`, so no text from a cluster is ever markup or an escape code."""

import json
import os
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

import yaml
from rich.console import Console
from rich.text import Text

from cluster.objects import Model
from gpupack.survey.client import DENIED, Gap
from gpupack.survey.words import sentence

Cell = str | Text
M = TypeVar("M", bound=Model)

_WIDEST_PROSE = 100
_ASCII = str.maketrans("█▒▓·✓✗→×…", "#=!.+x>x~")  # noqa: RUF001


def plain(text: str) -> str:
    """One line, with whatever a terminal might act on spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def styled(text: str, style: str = "") -> Text:
    return Text.assemble((plain(text), style))


class Screen:
    """Lines of styled text, gathered and then shown at once."""

    def __init__(self) -> None:
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.lines: list[Text] = []
        # In a pipe nothing is wrapped, so that grep sees whole sentences.
        bounded = self.console.is_terminal or "COLUMNS" in os.environ
        self.width = self.console.width if bounded else sys.maxsize
        self._prose = min(self.width, _WIDEST_PROSE) if bounded else sys.maxsize

    def line(self, *cells: Cell) -> None:
        self.lines.append(Text.assemble(*map(_text, cells)))

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.line()

    def heading(self, text: str) -> None:
        self.gap()
        self.line(styled(text, "bold"))

    def prose(self, text: str, style: str = "", *, lead: Cell = "") -> None:
        """A paragraph that hangs from `lead`. Names are never split."""
        self._wrap(styled(text, style), _text(lead), self._prose)

    def remedy(self, text: str, command: str, indent: int) -> None:
        """A command stays on one line, so that it can be copied."""
        arrow = styled(" " * indent + "→ ", "cyan")
        self.prose(text, lead=arrow)
        if command:
            self.line(" " * len(arrow) if text else arrow, styled(command, "cyan"))

    def table(self, rows: Sequence[Sequence[Cell]], *, right: Collection[int] = ()) -> None:
        """The first row is the header. A row's last cell, if the row is short, runs on across the rest."""
        header, *body = [[_text(cell) for cell in row] for row in rows]
        for cell in header:
            cell.stylize("dim")
        widths = column_widths([header, *body])
        for row in (header, *body):
            line = Text()
            for column, cell in enumerate(row[:-1]):
                padding = " " * (widths[column] - cell.cell_len)
                line = Text.assemble(line, *((padding, cell) if column in right else (cell, padding)), "  ")
            self._end_row(line, row[-1] if row else Text())

    def unchecked(self, gaps: Sequence[Gap]) -> None:
        """What couldn't be read. The server's words for a denial are long and all alike, so JSON has them."""
        if not gaps:
            return
        self.heading("Not checked")
        mark = styled("  ? ", "yellow")
        if denied := [gap.what for gap in gaps if gap.why.startswith(DENIED)]:
            self.prose(f"Access denied to {', '.join(denied)}.", lead=mark)
        for gap in gaps:
            if gap.what not in denied:
                self.prose(sentence(f"Couldn't check {gap.what}: {gap.why}"), lead=mark)

    def text(self) -> Text:
        whole = Text("\n").join(self.lines)
        if not (encoding := self.console.encoding).startswith("utf"):
            whole.plain = whole.plain.translate(_ASCII).encode(encoding, "replace").decode(encoding)
        return whole

    def _end_row(self, line: Text, last: Text) -> None:
        """The last cell wraps in its own column or, where that is too narrow, goes underneath."""
        if line.cell_len + last.cell_len <= self.width or not last.plain.strip():
            line.append(last).rstrip()
            self.lines.append(line)
            return
        narrowest = max(min(last.cell_len // 2, 30), *map(len, last.plain.split()))
        if line and line.cell_len + narrowest > self.width:
            line.rstrip()
            self.lines.append(line)
            line = Text(" " * 6)
        self._wrap(last, line, self.width)

    def _wrap(self, text: Text, margin: Text, width: int) -> None:
        room, start = max(width - margin.cell_len, 10), 0
        for line in textwrap.wrap(text.plain, room, break_long_words=False, break_on_hyphens=False):
            start = text.plain.index(line, start)
            self.line(margin, text[start : start + len(line)])
            start, margin = start + len(line), Text(" " * margin.cell_len)


def show(result: M, render: Callable[[M, Screen], None], form: str, *, stream: bool = False) -> None:
    """In a `stream` of results, JSON takes one line each."""
    if form == "text":
        screen = Screen()
        render(result, screen)
        screen.console.print(screen.text(), soft_wrap=True, end="\n\n" if stream else "\n")
        return
    data = result.model_dump(mode="json", by_alias=True)
    if form == "json":
        print(json.dumps(data, indent=None if stream else 2), flush=True)
    else:
        print(yaml.safe_dump(data, sort_keys=False, explicit_start=stream), end="", flush=True)


def column_widths(rows: Iterable[Sequence[Cell]]) -> list[int]:
    """Of every column but the last."""
    widths: dict[int, int] = {}
    for row in rows:
        for column, cell in enumerate(row[:-1]):
            widths[column] = max(widths.get(column, 0), _text(cell).cell_len)
    return list(widths.values())


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)
