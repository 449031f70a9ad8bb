"""Kubernetes quantities, read exactly."""

import math
import re
from fractions import Fraction
from functools import lru_cache

MIB = 2**20

_SUFFIXES: dict[str, Fraction] = {
    "": Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
# The lengths are bounded so that a hostile "1e999999999" costs nothing.
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40}))"
    r"(?:[eE](?P<exponent>[+-]?\d{1,3})|(?P<suffix>[KMGTPE]i|[numkMGTPE])?)",
    re.ASCII,
)


@lru_cache(maxsize=4096)
def parse_quantity(value: str | int | float) -> Fraction:
    """The value of `8k`, `1000m`, `6Gi`, `1e3` or a plain number. Raises ValueError for anything else."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if match is None:
        raise ValueError(f"{str(value)[:60]!r} is not a Kubernetes quantity, such as 2, 500m or 6Gi")
    number = Fraction(match["number"])
    if match["exponent"]:
        return number * Fraction(10) ** int(match["exponent"])
    return number * _SUFFIXES[match["suffix"] or ""]


@lru_cache(maxsize=4096)
def to_mib(value: str | int | float) -> int:
    """A quantity of bytes in whole MiB, rounded up."""
    return math.ceil(parse_quantity(value) / MIB)


@lru_cache(maxsize=4096)
def to_milli(value: str | int | float) -> int:
    """A quantity in thousandths, rounded up."""
    return math.ceil(parse_quantity(value) * 1000)


def format_mib(mib: int) -> str:
    """The quantity that the API server would print for this many MiB."""
    return f"{mib // 1024}Gi" if mib and mib % 1024 == 0 else f"{mib}Mi"
