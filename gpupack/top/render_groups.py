"""Usage by namespace or by workload, as a table."""

from gpupack.survey.screen import Cell, Screen, styled
from gpupack.survey.words import count, quantity, size
from gpupack.top.groups import GroupedUsage, GroupUsage


def render_groups(usage: GroupedUsage, screen: Screen) -> None:
    if usage.groups:
        rows = _namespace_rows(usage) if usage.by == "namespace" else _workload_rows(usage)
        screen.table(rows, right=range(1, len(rows[0]) - 1))
        screen.gap()
        _footer(usage, screen)
    else:
        screen.prose(f"No pod in {usage.namespace or 'any namespace'} asks for a GPU.")
    screen.unchecked(usage.unchecked)


def _namespace_rows(usage: GroupedUsage) -> list[list[Cell]]:
    rows: list[list[Cell]] = [["NAMESPACE", "PODS", "BUDGET", "RESERVED", "USED", "WASTE", "RECLAIMABLE", ""]]
    for group in usage.groups:
        rows.append([group.namespace, str(group.pods), size(group.budget_mib, "-"), *_figures(group)])
    return rows


def _workload_rows(usage: GroupedUsage) -> list[list[Cell]]:
    rows: list[list[Cell]] = [
        ["WORKLOAD", "PODS", "SIZE", "PEAK", "SUGGESTED", "RESERVED", "USED", "WASTE", "RECLAIMABLE", ""]
    ]
    for group in usage.groups:
        name = group.workload if usage.namespace else f"{group.namespace}/{group.workload}"
        suggested = quantity(group.suggested_mib) if group.suggested_mib else "-"
        sizes = size(group.size_mib, "-"), size(group.peak_mib, "?" if group.pods else "-"), suggested
        rows.append([name, str(group.pods), *sizes, *_figures(group)])
    return rows


def _figures(group: GroupUsage) -> list[Cell]:
    """Return the cells that both tables end with."""
    over_budget = group.budget_mib is not None and group.reserved_mib > group.budget_mib
    over_size = group.size_mib is not None and (group.peak_mib or 0) > group.size_mib
    notes = {
        "over budget": over_budget,
        "over size": over_size,
        f"{size(group.borrowed_mib)} borrowed": group.borrowed_mib,
        **dict.fromkeys(group.other_budgets, True),
        f"{group.idle_pods} idle": group.idle_pods,
        f"{group.waiting_pods} waiting": group.waiting_pods,
    }
    note = ", ".join(text for text, applies in notes.items() if applies)
    figures = group.reserved_mib, group.used_mib, group.waste_mib, group.reclaimable_mib
    return [*map(size, figures), styled(note, "red" if over_budget or over_size else "yellow")]


def _footer(usage: GroupedUsage, screen: Screen) -> None:
    total = usage.total
    if total.used_mib is None:
        screen.prose(f"In all, at least {size(total.reserved_mib)} is reserved.")
    else:
        screen.prose(f"In all, {size(total.reserved_mib)} is reserved and {size(total.used_mib)} is used.")
    if total.reclaimable_mib:
        screen.prose(
            f"{size(total.reclaimable_mib)} could be had back, by stopping idle pods and giving the others "
            "their suggested size."
        )
    if total.unmeasured_pods:
        screen.prose(f"There are no readings of {count(total.unmeasured_pods, 'pod')}.", "yellow")
    if usage.by == "namespace":
        screen.prose("gpupack top --by workload has a suggested size for each workload.", "dim")
    else:
        screen.prose(
            "SIZE, PEAK and SUGGESTED are for one pod on one card. gpupack rightsize writes the patches.",
            "dim",
        )
