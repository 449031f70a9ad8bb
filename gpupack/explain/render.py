"""An explanation, for a person: the answer, the next step, and then the evidence."""

from collections import defaultdict

from gpupack.explain.result import Cause, Explanation, Prospect
from gpupack.survey.screen import Cell, Screen, styled
from gpupack.survey.words import count, duration

_MOST_OF_A_KIND = 5
_WELL: tuple[Cause, ...] = ("placed", "fits", "ended", "no-gpu-request")
_PASSING: tuple[Cause, ...] = (
    "no-memory",
    "no-replica",
    "no-cpu-or-ram",
    "over-quota",
    "unavailable",
    "gated",
    "unknown",
)


def render(found: Explanation, screen: Screen) -> None:
    state = f"  {found.phase}, {duration(found.age_seconds)} old"
    screen.line(styled(f"{found.namespace}/{found.pod}", "bold"), styled(state, "dim"))
    screen.prose(f"Asks for {found.asks}", "dim")
    screen.gap()
    screen.prose(found.summary, f"bold {colour_of(found.cause)}")
    for detail in found.details:
        screen.prose(detail, lead=styled("· ", "dim"))
    screen.remedy(found.next_step, found.command, 0)
    if found.nodes:
        screen.gap()
        screen.table([["NODE", "VERDICT", "WHY"], *_rows(found.nodes)])
    if found.scheduler_message:
        screen.heading(f"What {found.scheduler} last said")
        screen.prose(found.scheduler_message, lead="  ")
    if found.events:
        screen.gap()
        rows: list[list[Cell]] = [
            [
                duration(event.age_seconds),
                styled(event.reason, "yellow" if event.warning else ""),
                event.message,
            ]
            for event in found.events
        ]
        screen.table([["AGE", "EVENT", "MESSAGE"], *rows])
    screen.unchecked(found.unchecked)


def _rows(nodes: list[Prospect]) -> list[list[Cell]]:
    by_cause: dict[Cause, list[Prospect]] = defaultdict(list)
    for node in nodes:
        by_cause[node.cause].append(node)
    rows: list[list[Cell]] = []
    for cause, alike in by_cause.items():
        verdict = styled(cause.replace("-", " "), colour_of(cause))
        shown = alike if len(alike) <= _MOST_OF_A_KIND + 1 else alike[:_MOST_OF_A_KIND]
        rows += [[node.node, verdict, "; also ".join((node.detail, *node.also))] for node in shown]
        if rest := len(alike) - len(shown):
            rows.append(["…", verdict, styled(f"{count(rest, 'more node')}: -o json lists them", "dim")])
    return rows


def colour_of(cause: Cause) -> str:
    return "green" if cause in _WELL else "yellow" if cause in _PASSING else "red"
