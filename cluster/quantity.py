"""Kubernetes quantities, such as `500m` and `6Gi`."""

import decimal
import math
import re
from fractions import Fraction
from functools import lru_cache

MIB = 2**20

# The API server stores `memory: 1e1002`, so what is read from a stored object saturates instead of failing.
# No node comes near these, and a node's sums of them fit the 64-bit integers of numpy and JSON.
_MAX_VALUE = 2**63 - 1
_MAX_MILLICORES = 2**40
_MAX_COUNT = 2**31 - 1

_SUFFIXES: dict[str, Fraction] = {
    "": Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?=\.?\d)(?P<whole>\d*+)(?:\.(?P<decimals>\d*+))?(?:[eE][+-]?(?P<exponent>\d++))?)"
    r"(?(exponent)|(?P<suffix>[KMGTPE]i|[numkMGTPE])?)",
    re.ASCII,
)
_MAX_DIGITS, _MAX_EXPONENT_DIGITS = 40, 3
# Reads a number of any length in linear time. Too large becomes infinity, and too small is rounded up.
_BOUNDED = decimal.Context(prec=2 * _MAX_DIGITS, rounding=decimal.ROUND_UP, Emin=-99, Emax=99, traps=[])


@lru_cache(maxsize=4096)
def parse_quantity(value: str | int | float) -> Fraction:
    """Return the exact value of `8k`, `1000m`, `6Gi`, `1e3` or a plain number.

    Raises ValueError for anything else, and for a number such as `1e999999999` that is too costly to expand.
    """
    match = _match(value)
    digits = max(len(match["whole"]), len(match["decimals"] or ""))
    if digits > _MAX_DIGITS or len(match["exponent"] or "") > _MAX_EXPONENT_DIGITS:
        raise ValueError(
            f"{match[0][:60]!r} is not a Kubernetes quantity that gpupack accepts: the limit is "
            f"{_MAX_DIGITS} digits, and {_MAX_EXPONENT_DIGITS} in the exponent"
        )
    return Fraction(match["number"]) * _SUFFIXES[match["suffix"] or ""]


@lru_cache(maxsize=4096)
def to_number(value: str | int | float) -> Fraction:
    """Return the value of any valid quantity, limited to 2^63 - 1 either side of zero."""
    match = _match(value)
    number = _BOUNDED.create_decimal(match["number"])
    if number.is_infinite():
        return Fraction(-_MAX_VALUE if number < 0 else _MAX_VALUE)
    exact = Fraction(number) * _SUFFIXES[match["suffix"] or ""]
    return max(Fraction(-_MAX_VALUE), min(exact, Fraction(_MAX_VALUE)))


@lru_cache(maxsize=4096)
def to_mib(value: str | int | float) -> int:
    """Return a quantity of bytes in MiB, rounded up, and at most 8 EiB."""
    return math.ceil(to_number(value) / MIB)


@lru_cache(maxsize=4096)
def to_milli(value: str | int | float) -> int:
    """Return a quantity in thousandths, rounded up. The result may exceed 64 bits."""
    return math.ceil(to_number(value) * 1000)


@lru_cache(maxsize=4096)
def to_millicores(value: str | int | float) -> int:
    """Return a quantity of CPU in millicores, rounded up, from 0 to about a billion cores."""
    return max(0, min(to_milli(value), _MAX_MILLICORES))


@lru_cache(maxsize=4096)
def to_count(value: str | int | float) -> int:
    """Return a quantity of devices, rounded up, from 0 to 2^31 - 1."""
    return max(0, min(math.ceil(to_number(value)), _MAX_COUNT))


def format_mib(mib: int) -> str:
    """Return this many MiB as the API server would print it: `512Mi` or `6Gi`."""
    return f"{mib // 1024}Gi" if mib and mib % 1024 == 0 else f"{mib}Mi"


def _match(value: str | int | float) -> re.Match[str]:
    if (match := _QUANTITY.fullmatch(str(value).strip())) is None:
        raise ValueError(f"{str(value)[:60]!r} is not a Kubernetes quantity, such as 2, 500m or 6Gi")
    return match
