"""Usage as a table with bars. Every bar is as long as its card's memory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from rich.text import Text

from cluster.policy import MEMORY
from gpupack.survey.screen import Cell, Screen, styled
from gpupack.survey.survey import NODES, PODS
from gpupack.survey.words import count, duration, quantity, size, some
from gpupack.top.usage import CardUsage, NodeUsage, PodUsage, UnlocatedPod, Usage

Row = list[Cell]

_HEADER: Row = ["NAME", "MEMORY", "USED", "ASKED", "FREE", "UTIL", ""]
_POD_INDENT = " " * 4
_FIGURES = (2, 3, 4, 5)
_SHORTEST_BAR, _LONGEST_BAR, _NARROWEST_NAMES, _ROOM_FOR_NOTES = 12, 32, 14, 11
_DRIVERS_OWN_MIB = 16  # even an empty card has a little in use
_USED, _OVER, _RESERVED, _FREE = ("█", "green"), ("▓", "red"), ("▒", "cyan"), ("·", "dim")


@dataclass(frozen=True)
class _Layout:
    names: int  # a longer name gets a line of its own
    bar: int
    with_namespaces: bool

    def name(self, pod: PodUsage | UnlocatedPod) -> str:
        return f"{pod.namespace}/{pod.name}" if self.with_namespaces else pod.name


def render(usage: Usage, screen: Screen) -> None:
    denied = {gap.what for gap in usage.unchecked}
    cards = [card for node in usage.nodes for card in node.cards]
    if usage.nodes:
        layout = _layout(usage, screen.width)
        screen.table(list(_rows(usage, layout)), right=_FIGURES)
        screen.gap()
        _footer(cards, 0 if PODS in denied else usage.pods_in_other_namespaces, screen)
        _advice([pod for card in cards for pod in card.pods], layout, screen)
    elif NODES in denied:
        _pods_alone(usage.unlocated_pods, usage.namespace, screen)
    else:
        screen.prose("No node has GPUs. If one should, gpupack doctor says what it lacks.")
    if usage.waiting_pods:
        screen.heading(f"Waiting: {count(len(usage.waiting_pods), 'pod')}")
        screen.prose(some(usage.waiting_pods, 10), lead="  ")
        screen.remedy("", f"gpupack explain {usage.waiting_pods[0]}", 2)
    screen.unchecked(usage.unchecked)
    if usage.nodes and PODS in denied:
        screen.prose("What other pods asked for is unknown, so less may be free than it seems.", lead="    ")


def _layout(usage: Usage, width: int) -> _Layout:
    """Return the widths of names and bars. Names get room first, and are never cut: people copy them."""
    loose = _Layout(width, 0, with_namespaces=usage.namespace is None)
    cards = [card for node in usage.nodes for card in node.cards]
    # USED, ASKED and FREE are as wide as the largest card's memory, one with a ~ and one with a minus.
    figure = len(f"{max((card.memory_mib or 0 for card in cards), default=0) / 1024:4.1f}Gi")
    room = width - (3 * figure + 2 + len("100%")) - 2 * (len(_HEADER) - 1) - _ROOM_FOR_NOTES
    most = max(room - _SHORTEST_BAR, _NARROWEST_NAMES)
    pods = [loose.name(pod) for card in cards for pod in card.pods]
    pods += [loose.name(pod) for pod in usage.unlocated_pods]
    lengths = (len(_POD_INDENT + name) for name in pods)
    names = max([_NARROWEST_NAMES, *(length for length in lengths if length <= most)])
    return replace(loose, names=names, bar=min(max(room - names, _SHORTEST_BAR), _LONGEST_BAR))


def _rows(usage: Usage, layout: _Layout) -> Iterator[Row]:
    yield _HEADER
    for number, node in enumerate(usage.nodes):
        if number:
            yield []
        closed = [styled("  "), styled(node.closed, "yellow")] if node.closed else []
        yield [Text.assemble(styled(node.name, "bold"), "  ", _about(node), *closed)]
        for card in node.cards:
            yield _card_row(card, layout)
            for pod in card.pods:
                yield from _named(layout.name(pod), _pod_cells(pod, card, layout), layout)
            if card.stray_mib and card.stray_mib > _DRIVERS_OWN_MIB and card.memory_mib:
                bar = _bar(layout.bar, card.memory_mib, (card.stray_mib, ("█", "yellow")))
                yield [styled("    (no pod)", "yellow"), bar, size(card.stray_mib), ""]
        for key in node.unlocated_pods:
            name = key if layout.with_namespaces else key.partition("/")[2]
            yield from _named(name, [styled("its card is not known yet", "dim")], layout)


def _named(name: str, cells: Row, layout: _Layout) -> list[Row]:
    name = _POD_INDENT + name
    return [[name, *cells]] if len(name) <= layout.names else [[name], ["", *cells]]


def _about(node: NodeUsage) -> Text:
    sizes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for card in node.cards:
        sizes[card.model or "unknown model", card.sharing].append(size(card.memory_mib))
    kinds = "; ".join(
        f"{model}, {'unshared' if sharing == 'none' else sharing}, {' or '.join(dict.fromkeys(each))} each"
        for (model, sharing), each in sizes.items()
    ).replace(", ? each", "")
    if not node.cards:
        return styled("offers no GPU: see gpupack doctor", "red")
    if not node.stale:
        return styled(kinds, "dim")
    age = node.readings_age_seconds
    readings = "no fresh readings" if age is None else f"stale: readings are {duration(age)} old"
    return styled(f"{kinds}; {readings}", "yellow")


def _card_row(card: CardUsage, layout: _Layout) -> Row:
    memory, used, free = card.memory_mib, card.used_mib, card.free_mib
    if memory and free is not None:
        unused = memory - free - (used or 0)
        bar = _bar(layout.bar, memory, (used or 0, _USED), (unused, _RESERVED), (memory, _FREE))
    else:
        bar = styled("unknown", "dim")
    if not card.healthy:
        note = styled("unhealthy", "red")
    elif card.cordoned:
        note = styled("cordoned", "yellow")
    elif card.overbooked:
        note = styled("overbooked", "red")
    elif free is not None and free < 0:
        note = styled("over-committed", "red")
    elif card.lent_mib:
        note = styled(f"{size(card.lent_mib)} lent", "cyan")
    elif card.replicas > 1:
        note = styled(f"{card.replicas_taken}/{card.replicas} taken", "dim")
    else:
        note = styled("pinned" if card.held else "taken whole" if card.replicas_taken else "", "dim")
    left = styled(size(free), "red") if free is not None and free < 0 else size(free)
    asked = size(card.asked_mib) if memory else "?"
    return [f"  {card.name}", bar, size(used), asked, left, _percent(card.utilization), note]


def _pod_cells(pod: PodUsage, card: CardUsage, layout: _Layout) -> Row:
    used, allowed = pod.used_mib or 0, pod.size_mib or pod.charged_mib
    parts = (min(used, allowed), _USED), (used - allowed, _OVER), (pod.charged_mib - used, _RESERVED)
    bar = _bar(layout.bar, card.memory_mib, *parts) if card.memory_mib else ""
    if pod.size_mib is not None:
        asked = size(pod.size_mib)
    elif pod.charged_by == "use":
        asked = "-"
    else:
        asked = "all" if card.replicas == 1 else f"~{size(pod.charged_mib)}" if card.memory_mib else "?"
    note: Cell
    if pod.over_size:
        note = styled("over size", "red")
    elif pod.idle:
        note = styled("idle", "yellow")
    elif pod.lends or pod.borrows:
        note = styled("lends" if pod.lends else "borrows", "cyan")
    else:
        note = styled(f"1 of {pod.cards} cards", "dim") if pod.cards > 1 else ""
    if pod.limit_mib is not None:
        limit = styled("enforced" if pod.size_enforced else f"max {size(pod.limit_mib)}", "dim")
        note = Text.assemble(note, ", ", limit) if note else limit
    return [bar, size(pod.used_mib), asked, "", _percent(pod.utilization), note]


def _bar(width: int, whole: int, *parts: tuple[int, tuple[str, str]]) -> Text:
    """Return a bar of `width` cells for `whole` MiB. A part above 0 gets a cell, if any is left."""
    runs, total, filled = [], 0, 0
    for mib, (glyph, style) in parts:
        if mib > 0:
            total += mib
            end = min(max(round(total * width / whole), filled + 1), width)
            runs.append((glyph * (end - filled), style))
            filled = end
    return _assembled(*runs)


# A large cluster has few distinct bars. The table only reads them, so they can be shared.
_assembled = lru_cache(maxsize=4096)(Text.assemble)


def _footer(cards: list[CardUsage], hidden: int, screen: Screen) -> None:
    key = ((_USED, "used"), (_OVER, "beyond its size"), (_RESERVED, "reserved, not in use"), (_FREE, "free"))
    glyphs = (part for mark, text in key for part in (styled(*mark), styled(f" {text}  ", "dim")))
    screen.line(*glyphs, styled("~ estimated", "dim"))
    measured = [card for card in cards if card.memory_mib and card.used_mib is not None]
    if measured:
        used, asked, memory = (
            size(sum(mib or 0 for mib in column))
            for column in zip(*((c.used_mib, c.asked_mib, c.memory_mib) for c in measured), strict=True)
        )
        screen.prose(
            f"{count(len(measured), 'GPU')} with readings: {used} used and {asked} asked, of {memory}."
        )
    lent, borrowed = sum(card.lent_mib for card in cards), sum(card.borrowed_mib for card in cards)
    if lent or borrowed:
        screen.prose(f"{size(lent)} is lent, and borrowers have {size(borrowed)}.")
    if hidden:
        screen.prose(f"Counted but not listed: {count(hidden, 'pod')} in other namespaces. -A lists them.")


def _advice(pods: list[PodUsage], layout: _Layout, screen: Screen) -> None:
    """Add a row for each pod that is over its size, idle or too large, once however many cards it is on."""
    on_cards: dict[str, list[PodUsage]] = defaultdict(list)
    notable = (pod for pod in pods if pod.over_size or pod.idle or pod.suggested_mib or pod.cards > 1)
    for pod in sorted(notable, key=lambda pod: (not pod.over_size, not pod.idle, -pod.charged_mib)):
        on_cards[layout.name(pod)].append(pod)
    rows: list[Row] = [[name, advice] for name, each in on_cards.items() if (advice := _advice_for(each))]
    if rows:
        screen.gap()
        screen.table([["POD", "WORTH A LOOK"], *rows])
    if any(pod.suggested_mib for pod in pods):
        screen.prose(
            f"Set a size with {MEMORY}. It is a reservation, not a cap, unless marked enforced.", "dim"
        )


def _advice_for(on_cards: list[PodUsage]) -> Cell:
    pod = max(on_cards, key=lambda each: each.peak_mib or 0)  # one size has to do for all of its cards
    suggestion = f"; suggested size {quantity(pod.suggested_mib)}" if pod.suggested_mib else ""
    if pod.over_size:
        return styled(
            f"over its size: peak {size(pod.peak_mib)}, asked {size(pod.size_mib)}{suggestion}", "red"
        )
    if all(each.idle for each in on_cards):
        since = f" for {duration(pod.idle_seconds)}" if pod.idle_seconds else ""
        reserved = sum(each.reserved_mib for each in on_cards)
        return styled(f"idle{since}, and reserves {size(reserved)}{suggestion}", "yellow")
    if not suggestion:
        return ""
    asked = f"reserves {size(pod.reserved_mib)}" if pod.size_mib is None else f"asked {size(pod.size_mib)}"
    return f"peak {size(pod.peak_mib)}, {asked}{suggestion}"


def _pods_alone(pods: list[UnlocatedPod], namespace: str | None, screen: Screen) -> None:
    """Add what the pods themselves say, for a user who may not list nodes."""
    if not pods:
        screen.prose(f"No GPU pod in {namespace or 'any namespace'} has a node.")
        return
    rows: list[Row] = [["POD", "NODE", "GPUS", "ASKED", "WORKLOAD"]]
    for pod in pods:
        name = pod.name if namespace else f"{pod.namespace}/{pod.name}"
        asked = f"{pod.fraction:g} of a card" if pod.fraction else size(pod.size_mib, "no size")
        rows.append([name, pod.node, str(pod.gpus), asked, pod.workload])
    screen.table(rows, right=(2, 3))
    screen.gap()
    screen.prose("Their use can't be read with your access. gpupack top --by namespace shows the budget.")


def _percent(utilization: int | None) -> str:
    return "?" if utilization is None else f"{utilization}%"
