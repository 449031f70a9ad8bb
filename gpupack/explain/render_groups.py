"""A workload's explanation, or the summary of all waiting pods, for a person."""

from collections import defaultdict

from gpupack.explain.render import colour_of, render
from gpupack.explain.summary import Summary, WaitingGroup
from gpupack.explain.workload import WorkloadExplanation
from gpupack.survey.screen import Cell, Screen, styled
from gpupack.survey.words import count, duration

_MOST_ROWS = 15


def render_summary(found: Summary, screen: Screen) -> None:
    where = f"in {found.namespace}" if found.namespace else "in all namespaces"
    screen.line(styled(f"{count(found.waiting_pods, 'GPU pod')} waiting {where}.", "bold"))
    _groups(found.groups, screen)
    screen.unchecked(found.unchecked)


def render_workload(found: WorkloadExplanation, screen: Screen) -> None:
    counts = f"  {found.placed_pods} placed and {found.waiting_pods} waiting, of {found.wanted_pods} wanted"
    screen.line(styled(f"{found.namespace}/{found.workload}", "bold"), styled(counts, "dim"))
    if found.example is None or found.example.summary != found.summary:
        screen.gap()
        screen.prose(found.summary, f"bold {colour_of(found.cause)}")
        screen.remedy(found.next_step, found.command, 0)
    if len(found.groups) > 1:
        _groups(found.groups, screen)
    if found.example is None:
        screen.unchecked(found.unchecked)
    else:
        screen.gap()
        render(found.example, screen)


def _groups(groups: list[WaitingGroup], screen: Screen) -> None:
    """Add each answer once, over a table of the workloads that it is for."""
    by_answer: dict[tuple[str, str], list[WaitingGroup]] = defaultdict(list)
    for group in groups:
        by_answer[group.summary, group.next_step].append(group)
    for alike in by_answer.values():
        first, pods = alike[0], sum(len(group.pods) for group in alike)
        screen.gap()
        lead = styled(f"{count(pods, 'pod')}: ", "bold")
        screen.prose(first.summary, f"bold {colour_of(first.cause)}", lead=lead)
        command = first.command if pods == 1 else ""
        screen.remedy(first.next_step, command or f"gpupack explain {first.namespace}/{first.pods[0]}", 0)
        rows = [_row(group) for group in alike[:_MOST_ROWS]]
        if rest := len(alike) - len(rows):
            rows.append([styled(f"{count(rest, 'more workload')}: -o json lists them", "dim")])
        screen.table([["WORKLOAD", "PODS", "WAITED", "WHY"], *rows], right=(1, 2))


def _row(group: WaitingGroup) -> list[Cell]:
    why = group.scheduler_message or "-"
    if group.nearest_node and group.cause != "scheduler-refused":
        why = f"{group.nearest_node.node}: {group.nearest_node.detail}"
    return [f"{group.namespace}/{group.workload}", str(len(group.pods)), duration(group.age_seconds), why]
