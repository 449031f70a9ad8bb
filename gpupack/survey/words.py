"""Figures and lists, as people read them."""

import shlex
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(maxsize=2**14)
def size(mib: int | None, unknown: str = "?") -> str:
    """Return MiB as Gi to one decimal. Small figures are in Gi too, so that an answer has one unit."""
    if mib is None:
        return unknown
    tenths = (10 * mib + 512) // 1024  # halves round up, as on the web page
    if mib and not tenths:
        return "<0.1Gi" if mib > 0 else "-0.1Gi"
    return f"{tenths / 10:.1f}".removesuffix(".0") + "Gi"


def quantity(mib: int) -> str:
    """Return MiB as a size for a manifest, in Gi. It is rounded down, so a whole card's memory still fits."""
    return f"{mib * 100 // 1024 / 100:g}Gi"


def duration(seconds: float) -> str:
    """Return a time as kubectl shows an age: `90s`, `5m`, `3h` or `2d`."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(int(seconds), 0)}s"


def count(number: int, noun: str) -> str:
    """Return `1 pod` or `2 pods`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def some(items: Iterable[str], most: int = 5) -> str:
    """Join the distinct items with commas. A long list ends with "and 3 more"."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) > most + 1:
        return f"{', '.join(distinct[:most])} and {len(distinct) - most} more"
    return ", ".join(distinct)


def sentence(text: str) -> str:
    """Return a message from elsewhere with a full stop at its end."""
    text = text.strip()
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."


def kubectl(*words: str) -> str:
    """Return a command to copy. Every word is quoted, so that no name can add to it."""
    return shlex.join(("kubectl", *words))
