"""Printing. Everything goes through `plain`, so no text from a cluster is ever markup or an escape code."""

import json
import os
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, zip_longest
from typing import NamedTuple, TypeVar

import yaml
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import StyleType
from rich.text import Span, Text

from cluster.objects import Model
from cluster.text import plain
from gpupack.survey.client import Gap
from gpupack.survey.words import sentence

Cell = str | Text
M = TypeVar("M", bound=Model)

_WIDEST_PROSE = 100
_ASCII = str.maketrans("█▒▓·✓✗→×…", "#=!.+x>x~")  # noqa: RUF001


def styled(text: str, style: str = "") -> Text:
    shown = plain(text)
    return Text(shown, spans=[Span(0, len(shown), style)] if style else None)


class _Line(NamedTuple):
    """A line of styled text. It is far cheaper to make than a Text, which matters for 10,000 pods."""

    plain: str
    spans: Sequence[tuple[int, int, StyleType]]  # start, end and style; in order, and never overlapping


class Screen:
    """Lines of styled text, gathered and then shown at once."""

    def __init__(self) -> None:
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.lines: list[_Line] = []
        self._encoding = self.console.encoding
        # In a pipe nothing is wrapped, so that grep sees whole sentences.
        bounded = self.console.is_terminal or "COLUMNS" in os.environ
        self.width = self.console.width if bounded else sys.maxsize
        self._prose = min(self.width, _WIDEST_PROSE) if bounded else sys.maxsize

    def line(self, *cells: Cell) -> None:
        whole = Text.assemble(*map(_text, cells))
        self.lines.append(_Line(whole.plain, whole.spans))

    def gap(self) -> None:
        """Add an empty line, unless there is one already."""
        if self.lines and self.lines[-1].plain:
            self.line()

    def heading(self, text: str) -> None:
        self.gap()
        self.line(styled(text, "bold"))

    def prose(self, text: str, style: str = "", *, lead: Cell = "") -> None:
        """Add a paragraph, indented by the width of `lead`, which starts it. Names are never split."""
        self._wrap(styled(text, style), _text(lead), self._prose)

    def remedy(self, text: str, command: str, indent: int) -> None:
        """Add a next step and its command. The command is never wrapped, so that it can be copied."""
        arrow = styled(" " * indent + "→ ", "cyan")
        self.prose(text, lead=arrow)
        if command:
            self.line(" " * len(arrow) if text else arrow, styled(command, "cyan"))

    def table(self, rows: Sequence[Sequence[Cell]], *, right: Collection[int] = ()) -> None:
        """Add rows under a header, the first of them. A short row's last cell spans the other columns."""
        widths = column_widths(rows)
        starts = [0, *accumulate(width + 2 for width in widths)]
        header = [styled(str(cell), "dim") for cell in rows[0]]
        for row in (header, *rows[1:]):
            *cells, last = row or [""]
            line, spans = "", []
            for column, cell in enumerate(cells):
                text, width = _measured(str(cell))
                padding = " " * (widths[column] - width)
                if column in right:
                    line, padding = line + padding, ""
                if not isinstance(cell, str):
                    spans += _spans(cell, len(line))
                line = f"{line}{text}{padding}  "
            text, width = _measured(str(last))
            if width and starts[len(cells)] + width > self.width:
                self._end_row(_as_text(_Line(line, spans)), _text(last))
            else:
                self.lines.append(_Line((line + text).rstrip(), spans + _spans(last, len(line))))

    def unchecked(self, gaps: Sequence[Gap]) -> None:
        """List what couldn't be read. The server's messages of denial are long, so only JSON has them."""
        if not gaps:
            return
        self.heading("Not checked")
        mark = styled("  ? ", "yellow")
        if denied := [gap.what for gap in gaps if gap.denied]:
            self.prose(f"Access denied to {', '.join(denied)}.", lead=mark)
        for gap in gaps:
            if gap.what not in denied:
                self.prose(sentence(f"Couldn't check {gap.what}: {gap.why}"), lead=mark)

    def text(self) -> Text:
        whole = Text("\n").join(map(_as_text, self.lines))
        whole.plain = self._encodable(whole.plain)
        return whole

    def print(self, end: str) -> None:
        """Print the lines as they are. Given a Text, the console would measure and wrap each again."""
        segments: list[Segment] = []
        for line in self.lines:
            text, done = self._encodable(line.plain), 0
            for start, stop, style in line.spans if self.console.color_system else ():
                segments += (
                    Segment(text[done:start]),
                    Segment(text[start:stop], self.console.get_style(style)),
                )
                done = stop
            segments += Segment(text[done:]), Segment.line()
        self.console.print(Segments([*segments[:-1], Segment(end)]), crop=False)

    def _encodable(self, text: str) -> str:
        """Return text of the same length in the characters that the terminal's encoding has."""
        if self._encoding.startswith("utf"):
            return text
        return text.translate(_ASCII).encode(self._encoding, "replace").decode(self._encoding)

    def _end_row(self, line: Text, last: Text) -> None:
        """Add a row too wide for the terminal: its last cell wraps in its column, or goes underneath."""
        narrowest = max(min(last.cell_len // 2, 30), *map(len, last.plain.split()))
        if line and line.cell_len + narrowest > self.width:
            line.rstrip()
            self.line(line)
            line = Text(" " * 6)
        self._wrap(last, line, self.width)

    def _wrap(self, text: Text, margin: Text, width: int) -> None:
        room, start = max(width - margin.cell_len, 10), 0
        for line in textwrap.wrap(text.plain, room, break_long_words=False, break_on_hyphens=False):
            start = text.plain.index(line, start)
            self.line(margin, text[start : start + len(line)])
            start, margin = start + len(line), Text(" " * margin.cell_len)


def show(result: M, render: Callable[[M, Screen], None], form: str, *, stream: bool = False) -> None:
    """Print a result as text, JSON or YAML. In a `stream` of results, JSON takes one line each."""
    if form == "text":
        screen = Screen()
        render(result, screen)
        screen.print(end="\n\n" if stream else "\n")
        return
    data = result.model_dump(mode="json", by_alias=True)
    if form == "json":
        print(json.dumps(data, indent=None if stream else 2), flush=True)
    else:
        print(yaml.safe_dump(data, sort_keys=False, explicit_start=stream), end="", flush=True)


def column_widths(rows: Iterable[Sequence[Cell]]) -> list[int]:
    """Return the width in terminal cells of each column but the last."""
    columns = zip_longest(*(row[:-1] for row in rows), fillvalue="")
    return [max(_measured(text)[1] for text in set(map(str, column))) for column in columns]


@lru_cache(maxsize=2**16)
def _measured(text: str) -> tuple[str, int]:
    """Return text made safe to print, and its width in terminal cells."""
    shown = plain(text)
    return shown, len(shown) if shown.isascii() else cell_len(shown)


def _spans(cell: Cell, offset: int) -> list[tuple[int, int, StyleType]]:
    return (
        [] if isinstance(cell, str) else [(offset + s, offset + end, style) for s, end, style in cell.spans]
    )


def _as_text(line: _Line) -> Text:
    return Text(line.plain, spans=[Span(*span) for span in line.spans])


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)
