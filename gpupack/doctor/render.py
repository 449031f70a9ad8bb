"""A diagnosis, for a person: what there is, then what is wrong with it, and last the verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import get_args

from gpupack.doctor.result import Area, Cards, Diagnosis, Finding, Level, NodeSummary
from gpupack.survey.screen import Cell, Screen, styled
from gpupack.survey.words import count, duration, size, some

_MARKS: dict[Level, tuple[str, str]] = {
    "fault": ("✗", "bold red"),
    "warning": ("!", "bold yellow"),
    "note": ("·", "bold"),
    "ok": ("✓", "green"),
}
_MOST_PODS, _MOST_NODES = 30, 10


def render(diagnosis: Diagnosis, screen: Screen) -> None:
    about = f"Kubernetes {diagnosis.version} at {diagnosis.server}. Settings: {diagnosis.settings_from}."
    screen.prose(about, "dim")
    if diagnosis.nodes:
        screen.gap()
        faulty = {finding.node for finding in diagnosis.findings if finding.level == "fault"}
        rows = [row for node in diagnosis.nodes for row in _rows(node, node.name in faulty)]
        screen.table([["NODE", "CARDS", "SHARING", "READ", "TAINTS"], *rows])
    for area in get_args(Area):
        if findings := [finding for finding in diagnosis.findings if finding.area == area]:
            screen.heading(area.capitalize())
            for alike in _grouped(findings):
                _finding(alike, screen)
    screen.unchecked(diagnosis.unchecked)
    screen.gap()
    _verdict(diagnosis, screen)


def _rows(node: NodeSummary, faulty: bool) -> Iterator[list[Cell]]:
    name = styled(node.name, "red" if faulty else "")
    read = "-" if node.readings_age_seconds is None else f"{duration(node.readings_age_seconds)} ago"
    taints = ", ".join(taint.removesuffix(":NoSchedule") for taint in node.taints) or "-"
    first, *rest = [_cards(cards) for cards in node.cards] or [("none offered", "-")]
    yield [name, *first, read, taints]
    for more in rest:
        yield ["", *more, ""]


def _cards(cards: Cards) -> tuple[str, str]:
    model = cards.model.removeprefix("NVIDIA ") or "GPU"
    memory = f" {size(cards.memory_mib)}" if cards.memory_mib else ""
    _, named, profile = cards.resource.partition("/mig-")
    sharing = f"mig {profile}" if named else cards.sharing
    return f"{cards.count} {model}{memory}", f"{sharing} x{cards.replicas}" if cards.replicas > 1 else sharing


def _grouped(findings: list[Finding]) -> list[list[Finding]]:
    """Return equal findings together, the gravest first, so that a node pool's fault is said once."""
    groups = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: get_args(Level).index(finding.level)):
        groups[finding.level, finding.message, finding.remedy].append(finding)
    return list(groups.values())


def _finding(alike: list[Finding], screen: Screen) -> None:
    first = alike[0]
    mark, style = _MARKS[first.level]
    nodes = some((finding.node for finding in alike), _MOST_NODES)
    screen.prose(f"{nodes}: {first.message}" if nodes else first.message, lead=styled(f"  {mark} ", style))
    if pods := [pod for finding in alike for pod in finding.pods]:
        screen.prose(some(pods, _MOST_PODS if first.level != "note" else 5), "bold", lead="    ")
    screen.remedy(first.remedy, first.command, 4)


def _verdict(diagnosis: Diagnosis, screen: Screen) -> None:
    levels = Counter(finding.level for finding in diagnosis.findings)
    said = count(levels["fault"], "fault") if levels["fault"] else "No faults"
    if diagnosis.healthy and diagnosis.unchecked:
        said += " in what could be checked"
    if levels["warning"]:
        said += f", {count(levels['warning'], 'warning')}"
    screen.prose(f"{said}.", "bold green" if diagnosis.healthy else "bold red")
