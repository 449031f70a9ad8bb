"""`top --watch`: redraws a terminal, or prints into a pipe whenever a figure changes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.live import Live

from cluster.serve import together
from gpupack.survey.client import Client, Gap
from gpupack.survey.live import LiveSurvey
from gpupack.survey.screen import Screen, show, styled
from gpupack.survey.survey import Survey
from gpupack.top.result import Result, render_result, result_for
from gpupack.top.usage import Scope, Usage

_INTERVAL_SECONDS = 2.0
_OUT_OF_DATE = "for changes, so these figures may be old"
# The fields that change merely because time passes.
_CLOCKS: dict[str, Any] = {
    "nodes": {
        "__all__": {
            "readings_age_seconds": True,
            "cards": {"__all__": {"pods": {"__all__": {"idle_seconds"}}}},
        }
    }
}


async def watch(client: Client, first: Survey, scope: Scope, form: str, config: Path | None = None) -> None:
    """Show the usage until cancelled. While the API server is away, the last figures stay, with a warning."""
    live = LiveSurvey(client, first, config)

    async def refresh() -> None:
        with _display(form) as draw:
            while True:
                found = result_for(live.current(), scope)
                if live.error:
                    found.unchecked.append(Gap(what=_OUT_OF_DATE, why=live.error))
                draw(found)
                await asyncio.sleep(_INTERVAL_SECONDS)

    await together(refresh(), live.run())


@contextmanager
def _display(form: str) -> Iterator[Callable[[Result], None]]:
    console = Screen().console
    if form != "text" or not console.is_terminal or console.is_dumb_terminal:
        yield _ChangeLog(form).add
        return
    with Live(console=console, screen=True, auto_refresh=False) as live:
        yield lambda found: live.update(_frame(found).text(), refresh=True)


def _frame(found: Result) -> Screen:
    """Return as much of a result as fits the terminal."""
    screen = Screen()
    height = screen.console.height
    if isinstance(found, Usage):
        found.nodes = found.nodes[:height]
    else:
        found.groups = found.groups[:height]
    # The warning of old figures goes first, where a short terminal can't cut it off.
    screen.unchecked([gap for gap in found.unchecked if gap.what == _OUT_OF_DATE])
    screen.gap()
    found.unchecked = [gap for gap in found.unchecked if gap.what != _OUT_OF_DATE]
    render_result(found, screen)
    if len(screen.lines) > height:
        del screen.lines[height - 1 :]
        screen.line(styled("… there is more: name some nodes, or a namespace, to see less", "dim"))
    return screen


class _ChangeLog:
    """Prints one result after another, but only when a figure has changed."""

    def __init__(self, form: str) -> None:
        self._form, self._last = form, object()

    def add(self, found: Result) -> None:
        figures = found.model_dump(exclude=_CLOCKS)
        if figures != self._last:
            self._last = figures
            show(found, render_result, self._form, stream=True)
