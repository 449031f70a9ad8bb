"""A JSON Patch, built by editing the object that it is for."""

from collections.abc import Iterable
from typing import Any

from cluster.errors import GpupackError
from cluster.objects import Json
from cluster.text import plain

Path = tuple[str | int, ...]

_MOST_WARNINGS = 20  # about one object
_LONGEST_MESSAGE = 1000  # characters; a message may quote any part of the object


class Malformed(GpupackError):
    """An object that no API server would send."""


def shortened(message: str) -> str:
    """Return a warning or a refusal as plain text for kubectl to print, cut to the longest that is sent."""
    message = plain(message[: 2 * _LONGEST_MESSAGE])
    return message if len(message) <= _LONGEST_MESSAGE else message[: _LONGEST_MESSAGE - 3] + "..."


def lookup(tree: Any, path: Path, expected: type = object) -> Any:
    """Return the value at `path`, or None. Raises `Malformed` if it isn't of the expected type."""
    for depth, step in enumerate(path):
        if tree is None:
            return None
        if isinstance(tree, dict) and isinstance(step, str):
            tree = tree.get(step)
        elif isinstance(tree, list) and isinstance(step, int):
            tree = tree[step]
        else:
            raise Malformed(f"{_dotted(path[:depth])}: Input has the wrong type")
    if tree is not None and not isinstance(tree, expected):
        raise Malformed(f"{_dotted(path)}: Input has the wrong type")
    return tree


class Patch:
    """The operations of a JSON Patch, with the patched object, the reasons and the warnings.

    Each edit is made on `result` too, so the next operation is sure to apply after it. A patch that doesn't
    apply fails the request whatever the webhook's failure policy.
    An edit that changes nothing adds no operation, and the original object is never modified.
    """

    def __init__(self, original: Json) -> None:
        self.result = original
        self.operations: list[Json] = []
        self.reasons: list[str] = []
        self.warnings: list[str] = []

    def get(self, path: Path) -> Any:
        return lookup(self.result, path)

    def set(self, path: Path, value: Any, why: str) -> None:
        if self.get(path) == value:
            return
        while self.get(path[:-1]) is None:
            path, value = path[:-1], {path[-1]: value}
        verb = "add" if self.get(path) is None else "replace"
        self._record({"op": verb, "path": _pointer(path), "value": value}, why)
        self.result = _with(self.result, path, value)

    def append(self, path: Path, item: Any, why: str) -> None:
        if (items := self.get(path)) is None:
            self.set(path, [item], why)
        else:
            self._record({"op": "add", "path": _pointer((*path, "-")), "value": item}, why)
            self.result = _with(self.result, path, [*items, item])

    def prepend(self, path: Path, item: Any, why: str) -> None:
        if not (items := self.get(path)):
            self.set(path, [item], why)
        else:
            self._record({"op": "add", "path": _pointer((*path, 0)), "value": item}, why)
            self.result = _with(self.result, path, [item, *items])

    def remove(self, path: Path, why: str) -> None:
        if self.get(path) is None:
            return
        parent = self.get(path[:-1]).copy()
        del parent[path[-1]]
        self._record({"op": "remove", "path": _pointer(path)}, why)
        self.result = _with(self.result, path[:-1], parent)

    def warn(self, text: str) -> None:
        text = shortened(text) if len(self.warnings) < _MOST_WARNINGS else "further warnings are left out"
        if text not in self.warnings:
            self.warnings.append(text)

    def warn_of(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.warn(text)

    def _record(self, operation: Json, why: str) -> None:
        self.operations.append(operation)
        if why not in self.reasons:
            self.reasons.append(why)


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _pointer(path: Path) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _with(tree: Any, path: Path, value: Any) -> Any:
    """Return `tree` with one value replaced. Only the way down to it is copied."""
    if not path:
        return value
    step, copy = path[0], tree.copy()
    copy[step] = _with(tree[step], path[1:], value) if len(path) > 1 else value
    return copy
