"""The `gpupack.io/...` annotations that users write, read as people type them."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal, Self, get_args

from cluster import names
from cluster.errors import GpupackError
from cluster.quantity import MIB, format_mib, parse_quantity

Strategy = Literal["pack", "spread"]
Framework = Literal["pytorch", "jax"]
Sharing = Literal["none", "time-slicing", "mps", "mig"]

MEMORY = names.PREFIX + "memory"
FRACTION = names.PREFIX + "fraction"
IDLE_TIMEOUT = names.PREFIX + "idle-timeout"
START_ALONE = names.PREFIX + "start-alone"
LEND, BORROW = names.PREFIX + "lend", names.PREFIX + "borrow"
AUTO = "auto"  # as the value of MEMORY

_LARGEST_MIB = 2**24  # 16 TiB: beyond any card, and small enough to be safe in any arithmetic
_SMALLEST_FRACTION = Fraction(1, 10_000)
# The extender reads policy from pods that bypassed the webhook too, so these limits bound its work as well.
_LONGEST_VALUE = 2048  # characters
_MOST_NAMES = 64  # in one list
_DECIMALS = 20  # kept of a fraction; with more, its canonical form could be too long to read back
_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_LONGEST_TIMEOUT_DAYS = 365
_NUMBER = r"\+?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})"


class PolicyError(GpupackError):
    """An annotation that can't be understood. The message names the key and a valid example."""


@dataclass(frozen=True, slots=True)
class Policy:
    """None means "not said here", so that policies can be layered with `over`."""

    memory: int | None = None  # MiB on each card
    fraction: Fraction | None = None  # of each card's memory
    auto: bool | None = None  # its size is to come from its workload's history, and there is none yet
    compute: int | None = None  # expected utilization, in percent
    strategy: Strategy | None = None
    models: tuple[str, ...] | None = None
    exclude_models: tuple[str, ...] | None = None
    sharing: tuple[Sharing, ...] | None = None
    container: str | None = None
    ignore: bool | None = None
    idle_timeout: int | None = None  # seconds without work, after which the pod may be evicted
    frameworks: tuple[Framework, ...] | None = None  # whose caps are set from its size
    start_alone: int | None = None  # the most seconds for which it has its cards to itself while it starts
    lend: bool | None = None  # borrowers may use the part of its size that it doesn't
    borrow: bool | None = None  # it may run in lent memory, and gives way to every other pod

    @classmethod
    def parse(cls, annotations: Mapping[str, str], *, lenient: bool = False) -> Self:
        """Return the policy in these annotations. A bad value raises PolicyError; `lenient` skips it."""
        values: dict[str, Any] = {}
        for key, (field, read, example) in _KEYS.items():
            if (text := annotations.get(key)) is None:
                continue
            try:
                if len(text) > _LONGEST_VALUE:
                    raise ValueError(f"has {len(text):,} characters, and the limit is {_LONGEST_VALUE:,}")
                values[field] = _read_once(read, text.strip())
            except ValueError as error:
                if not lenient:
                    why = str(error) if str(error).endswith("?") else f"{error}."
                    raise PolicyError(f'{key}: {text[:60]!r} {why} Example: "{example}"') from None
        if values.get("lend") and values.get("borrow"):
            if not lenient:
                raise PolicyError(f"{LEND} and {BORROW} can't both be true. Keep one of them")
            del values["lend"]
        if "memory" in values and "fraction" in values:
            if not lenient:
                raise PolicyError(f"{MEMORY} and {FRACTION} both give a size. Keep one of them")
            del values["fraction"]
        if values.get("memory") == AUTO:
            values |= {"memory": None, "auto": True}
        return cls(**values)

    def annotations(self) -> dict[str, str]:
        """Return the keys that are set, as annotations in the canonical form that `parse` reads back."""
        values = {key: getattr(self, field) for key, (field, _, _) in _KEYS.items()}
        found = {key: _FORMATS.get(key, _format)(value) for key, value in values.items() if value is not None}
        return {MEMORY: AUTO} | found if self.auto else found

    def over(self, weaker: "Policy") -> Self:
        """Return this policy with its unset keys taken from a weaker one.

        The sizes count as one key. So do `lend` and `borrow`, if this one turns either on.
        """
        gaps = {field.name for field in fields(self) if getattr(self, field.name) is None}
        if self.sized or self.auto:
            gaps -= {"memory", "fraction", "auto"}
        if self.lend or self.borrow:
            gaps -= {"lend", "borrow"}
        return replace(self, **{name: getattr(weaker, name) for name in gaps})

    @property
    def sized(self) -> bool:
        return self.memory is not None or self.fraction is not None

    def size_on(self, card_mib: int) -> int | None:
        """Return the size in MiB on a card with this much usable memory. A fraction rounds down."""
        if self.fraction is not None:
            return card_mib * self.fraction.numerator // self.fraction.denominator
        return self.memory

    def allows_model(self, model: str) -> bool:
        """Return whether the pod may use this model. Either list rules out an unknown model, given as ""."""
        if not (self.models or self.exclude_models):
            return True
        if not model:
            return False
        if any(_names_model(name, model) for name in self.exclude_models or ()):
            return False
        return not self.models or any(_names_model(name, model) for name in self.models)

    def allows_sharing(self, mode: Sharing) -> bool:
        return self.sharing is None or mode in self.sharing


@lru_cache(maxsize=1024)
def _read_once(read: Callable[[str], object], text: str) -> object:
    """Return `read(text)`, cached: a cluster's pods have few distinct values, and sizes are slow to parse."""
    return read(text)


def misspelt_keys(annotations: Mapping[str, str]) -> dict[str, str | None]:
    """Return the keys that look like ours but aren't, each with the one that was probably meant."""
    known = {key.removeprefix(names.PREFIX): key for key in _KEYS}
    found: dict[str, str | None] = {}
    for key in annotations:
        domain, _, name = key.rpartition("/")
        if key in _KEYS or key in names.OWN_ANNOTATIONS:
            continue
        if difflib.get_close_matches(f"{domain.lower()}/", [names.PREFIX, "gpupack/"], cutoff=0.85):
            close = difflib.get_close_matches(name.lower(), known, n=1)
            found[key] = known[close[0]] if close else None
    return found


def _words(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", text.lower()))


@lru_cache(maxsize=4096)
def _names_model(name: str, model: str) -> bool:
    """Return whether a name in a policy's list matches a card's model.

    Whole words match in any order: `A100 80GB` matches an NVIDIA A100-SXM4-80GB, and `A10` doesn't.
    A name between stars matches any part of the model, so `*A10*` does.
    """
    if name.startswith("*") and name.endswith("*"):
        return _words(name) in _words(model)
    return set(_words(name).split()) <= set(_words(model).split())


def _memory(text: str) -> int | str:
    if text.lower() == AUTO:
        return AUTO
    if re.fullmatch(_NUMBER, text, re.ASCII) and 0 < Fraction(text) < MIB:
        meant = f"{text}Mi" if Fraction(text) >= 200 else f"{text}Gi"
        raise ValueError(f"has no unit, so it means bytes. Did you mean {meant}?")
    # `6GiB`, `6 Gi` and `6gi` can mean only one thing. `6GB` and `6g` could mean either of two.
    if unit := re.fullmatch(rf"({_NUMBER}) *([kmgt])(i?)(b?)", text, re.ASCII | re.IGNORECASE):
        number, letter, binary, byte = unit.groups()
        if not binary and (byte or letter in "mgtK"):
            raise ValueError(f"has no Kubernetes unit. Did you mean {number}{letter.upper()}i?")
        text = f"{number}{letter.upper()}i" if binary else number + letter
    try:
        size = parse_quantity(text)
    except ValueError:
        raise ValueError("is not an amount of memory") from None
    if not MIB <= size <= _LARGEST_MIB * MIB:
        raise ValueError(f"must be from 1Mi to {format_mib(_LARGEST_MIB)}")
    return math.ceil(size / MIB)


def _fraction(text: str) -> Fraction:
    match = re.fullmatch(rf"({_NUMBER}) *(%?)", text, re.ASCII)
    if match is None:
        raise ValueError("is not a number or a percentage")
    value = Fraction(match[1]) / (100 if match[2] else 1)
    if not _SMALLEST_FRACTION <= value <= 1:
        hint = f". Did you mean {text}%?" if not match[2] and 1 < value <= 100 else ""
        raise ValueError(f"must be from 0.0001 to 1, a whole card{hint}")
    return Fraction(math.floor(value * 10**_DECIMALS), 10**_DECIMALS)


def _compute(text: str) -> int:
    match = re.fullmatch(rf"({_NUMBER}) *%?", text, re.ASCII)
    if match is None or Fraction(match[1]) > 100:
        raise ValueError("is not a percentage from 0 to 100")
    return math.ceil(Fraction(match[1]))


def read_duration(text: str) -> int:
    """Return the seconds in a duration such as `30m`, `1.5h` or `1h30m`."""
    if re.fullmatch(_NUMBER, text, re.ASCII):
        raise ValueError(f"has no unit. Did you mean {text}m?")
    # No text can be split in two ways, so a long one that doesn't match fails quickly.
    part = re.compile(rf"({_NUMBER}) *([dhms]) *", re.ASCII | re.IGNORECASE)
    if not re.fullmatch(f"(?:{part.pattern})+", text, part.flags):
        raise ValueError("is not a duration in s, m, h or d")
    seconds = sum(Fraction(number) * _SECONDS_IN[unit.lower()] for number, unit in part.findall(text))
    if not 1 <= seconds <= _LONGEST_TIMEOUT_DAYS * _SECONDS_IN["d"]:
        raise ValueError(f"must be from 1s to {_LONGEST_TIMEOUT_DAYS}d")
    return math.ceil(seconds)


def _format_duration(seconds: int) -> str:
    unit = next(unit for unit in "hms" if seconds % _SECONDS_IN[unit] == 0)
    return f"{seconds // _SECONDS_IN[unit]}{unit}"


def _choice(text: str, choices: tuple[str, ...]) -> str:
    for choice in choices:
        if re.sub(r"[-_ ]", "", text.lower()) == choice.replace("-", ""):
            return choice
    raise ValueError(f"accepts only {', '.join(choices)}")


def _items(text: str) -> tuple[str, ...]:
    items = tuple(dict.fromkeys(item.strip() for item in text.split(",") if item.strip()))
    if not items or not all(_words(item) for item in items):
        raise ValueError("is not a list of names with commas between them")
    if len(items) > _MOST_NAMES:
        raise ValueError(f"has {len(items)} names, and the limit is {_MOST_NAMES}")
    return items


def _sharing(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_choice(item, get_args(Sharing)) for item in _items(text)))


def _frameworks(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_choice(item, get_args(Framework)) for item in _items(text)))


def _flag(text: str) -> bool:
    return _choice(text, ("true", "false")) == "true"


def _container(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][-a-z0-9]{0,62}", text.lower()):
        raise ValueError("is not a container's name")
    return text.lower()


def _format(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case Fraction():
            return format(Decimal(value.numerator) / value.denominator, "f")
        case tuple():
            return ",".join(value)
        case _:
            return str(value)


# Annotation key: the field that it sets, its reader, and a valid example.
_KEYS: dict[str, tuple[str, Callable[[str], object], str]] = {
    MEMORY: ("memory", _memory, "6Gi"),
    FRACTION: ("fraction", _fraction, "0.25"),
    names.PREFIX + "compute": ("compute", _compute, "30"),
    names.PREFIX + "strategy": ("strategy", lambda text: _choice(text, get_args(Strategy)), "spread"),
    names.PREFIX + "models": ("models", _items, "L4,A100"),
    names.PREFIX + "exclude-models": ("exclude_models", _items, "T4"),
    names.PREFIX + "sharing": ("sharing", _sharing, "time-slicing,mps"),
    names.PREFIX + "container": ("container", _container, "server"),
    names.PREFIX + "ignore": ("ignore", _flag, "true"),
    IDLE_TIMEOUT: ("idle_timeout", read_duration, "30m"),
    names.PREFIX + "framework": ("frameworks", _frameworks, "pytorch"),
    START_ALONE: ("start_alone", read_duration, "10m"),
    LEND: ("lend", _flag, "true"),
    BORROW: ("borrow", _flag, "true"),
}
_FORMATS: dict[str, Callable[[Any], str]] = {
    MEMORY: format_mib,
    IDLE_TIMEOUT: _format_duration,
    START_ALONE: _format_duration,
}
POLICY_KEYS = tuple(_KEYS)
