"""What a simulated pod does once it runs, as told by its `lab/` annotations."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

USES_MIB = "lab/uses-mib"
UTILIZATION = "lab/utilization"
STARTS_AFTER = "lab/starts-after"
RUNS_FOR = "lab/runs-for"
STOPS_AFTER = "lab/stops-after"

Curve = tuple[tuple[float, float], ...]
"""Steps of (seconds since the start, value from then on). Written `4000` or `0:500,10:4000`."""


@dataclass(frozen=True)
class Program:
    uses_mib: Curve = ()  # on each device of each container that has one
    utilization: Curve = ()  # percent
    starts_after: float = 0  # seconds from admission, as while an image is pulled
    runs_for: float = math.inf
    stops_after: float = 0  # seconds from the request to delete it

    @classmethod
    def of(cls, annotations: Mapping[str, str]) -> Self:
        """Return the program that a pod's annotations describe. Raises ValueError for a bad one."""
        return cls(
            uses_mib=_curve(USES_MIB, annotations),
            utilization=_curve(UTILIZATION, annotations),
            starts_after=_number(STARTS_AFTER, annotations.get(STARTS_AFTER, "0")),
            runs_for=_number(RUNS_FOR, annotations.get(RUNS_FOR, "inf"), finite=False),
            stops_after=_number(STOPS_AFTER, annotations.get(STOPS_AFTER, "0"), finite=False),
        )


def value_at(curve: Curve, seconds: float) -> float:
    return next((value for start, value in reversed(curve) if start <= seconds), 0)


def _curve(key: str, annotations: Mapping[str, str]) -> Curve:
    steps = [step.rpartition(":") for step in annotations.get(key, "").split(",") if step.strip()]
    return tuple(sorted((_number(key, at or "0"), _number(key, value)) for at, _, value in steps))


def _number(key: str, text: str, *, finite: bool = True) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number >= 0 or (finite and math.isinf(number)):
        raise ValueError(f"{key}: {text!r} should be a plain number, 0 or more, such as 4000")
    return number
