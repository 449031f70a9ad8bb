"""Figures and lists, as people read them."""

from collections.abc import Iterable


def size(mib: int) -> str:
    """Rounded, for a glance."""
    return f"{mib}Mi" if abs(mib) < 1024 else f"{mib / 1024:.1f}".removesuffix(".0") + "Gi"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(int(seconds), 0)}s"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def some(items: Iterable[str], most: int = 5) -> str:
    """A list without its repeats, cut short if it is long."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) > most + 1:
        return f"{', '.join(distinct[:most])} and {len(distinct) - most} more"
    return ", ".join(distinct)


def sentence(text: str) -> str:
    """Someone else's message, fit to stand among ours."""
    text = text.strip()
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."
