"""`top --watch`. It follows the cluster with watches, since listing every pod again and again is a load."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rich.live import Live

from cluster.gpunode import GpuNode
from cluster.serve import together
from cluster.watch import Store
from gpupack.survey.client import Client, Gap
from gpupack.survey.objects import Node, Pod
from gpupack.survey.read import UNFINISHED
from gpupack.survey.screen import Screen, show, styled
from gpupack.survey.survey import PODS, Survey
from gpupack.top.render import render
from gpupack.top.usage import Scope, Usage, usage

_INTERVAL = 2.0
# The fields that change merely because time passes.
_CLOCKS: dict[str, Any] = {
    "nodes": {
        "__all__": {
            "readings_age_seconds": True,
            "cards": {"__all__": {"pods": {"__all__": {"idle_seconds"}}}},
        }
    }
}


async def watch(client: Client, first: Survey, scope: Scope, form: str) -> None:
    """Until it is cancelled. While the API server is away, the last figures stay, and say that they are."""
    logging.getLogger("cluster").setLevel(logging.ERROR)  # its warnings would scribble on the screen
    readable = (scope.namespace or client.credentials.namespace) if PODS in first.gaps else ""
    nodes, reports = Store(client, Node), Store(client, GpuNode)
    pods = Store(client, Pod, namespace=readable, fields=UNFINISHED)
    stores: list[Store[Any]] = [nodes, pods, reports]

    def current() -> Usage:
        survey = replace(first, now=client.now())
        if nodes.synced.is_set():
            survey = replace(survey, nodes=nodes.items)
        if pods.synced.is_set():
            survey = replace(survey, pods=list(pods.items.values()))
        if reports.synced.is_set():
            survey = replace(survey, reports={name: each.status for name, each in reports.items.items()})
        found = usage(survey, scope)
        if error := next((store.error for store in stores if store.synced.is_set() and store.error), ""):
            found.unchecked.append(Gap(what="for changes, so these figures may be old", why=error))
        return found

    async def refresh() -> None:
        with _display(form) as draw:
            while True:
                draw(current())
                await asyncio.sleep(_INTERVAL)

    await together(refresh(), *(store.run() for store in stores))


@contextmanager
def _display(form: str) -> Iterator[Callable[[Usage], None]]:
    console = Screen().console
    if form != "text" or not console.is_terminal or console.is_dumb_terminal:
        yield _Log(form).add
        return
    with Live(console=console, screen=True, auto_refresh=False) as live:
        yield lambda found: live.update(_frame(found).text(), refresh=True)


def _frame(found: Usage) -> Screen:
    screen = Screen()
    screen.unchecked(found.unchecked)  # first, where a short terminal can't cut it off
    screen.gap()
    height = screen.console.height
    render(found.model_copy(update={"unchecked": [], "nodes": found.nodes[:height]}), screen)
    if len(screen.lines) > height:
        del screen.lines[height - 1 :]
        screen.line(styled("… there is more: name some nodes, or a namespace, to see less", "dim"))
    return screen


class _Log:
    """For a pipe: one result after another, but only when something has changed."""

    def __init__(self, form: str) -> None:
        self._form, self._last = form, object()

    def add(self, found: Usage) -> None:
        figures = found.model_dump(exclude=_CLOCKS)
        if figures != self._last:
            self._last = figures
            show(found, render, self._form, stream=True)
