"""Reads the files that users write, as text or as YAML, in bounded time and memory."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import yaml

from cluster.errors import GpupackError

DEEPEST = 100  # levels of nesting; a large CustomResourceDefinition has under half of that
_VALUE_CHARACTERS = 32  # a value costs about as much to handle as this much text
_ALIAS_ALLOWANCE = 50_000  # values that aliases may add to a text, beyond what its length could hold


def read_text(path: Path | str, most_mib: int) -> str:
    """Return the text of a file in UTF-8 or UTF-16, or of standard input for "-". Raises GpupackError."""
    return decode(read_bytes(path, most_mib), "standard input" if path == "-" else str(path))


def read_bytes(path: Path | str, most_mib: int) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            content = file.read(most_mib * 2**20 + 1)
    except OSError as error:
        raise GpupackError(f"can't read {path}: {error.strerror}") from None
    if len(content) > most_mib * 2**20:
        raise GpupackError(f"{path} is larger than the limit of {most_mib} MiB")
    return content


def decode(content: bytes, source: str) -> str:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise GpupackError(
            f"{source}, line {line}: not UTF-8 text. Save the file as plain text, in UTF-8"
        ) from None
    return re.sub("^\ufeff", "", text, flags=re.MULTILINE)  # files joined with `cat` have a mark each


class Loader(yaml.CSafeLoader):
    """libyaml, which reads tabs as kubectl does. It refuses a repeated key, which would hide the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise _refusal(f"{key.value} is given twice", key)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class TextLoader(Loader):
    """Reads plain values as text, for a caller that knows their types. YAML would turn `on` into `true`."""

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        is_value = kind is yaml.ScalarNode and not tag.endswith((":null", ":merge"))
        return self.DEFAULT_SCALAR_TAG if is_value else tag


for _tag in ("bool", "float", "int", "timestamp"):  # PyYAML raises any kind of error for `!!int x`
    TextLoader.add_constructor(
        f"tag:yaml.org,2002:{_tag}", TextLoader.yaml_constructors[TextLoader.DEFAULT_SCALAR_TAG]
    )


def load_all(text: str, loader: type[Loader] = Loader) -> Iterator[Any]:
    """Yield a text's YAML documents. Raises `yaml.YAMLError`, also for one that is too deep or too large.

    An alias costs nothing to load, but whoever walks the result pays for each copy, and a few hundred bytes
    of nested aliases make billions of them.
    """
    most, values = len(text) + _ALIAS_ALLOWANCE, 0
    extents: dict[str, tuple[int, int]] = {}  # by anchor: the values and the levels that it holds
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and the values before it
    deepest = [0]  # the most levels below the top and below each open collection, so far
    for event in yaml.parse(text, Loader):
        anchor, count, levels = getattr(event, "anchor", None), 0, 0
        if isinstance(event, yaml.AliasEvent):
            if anchor not in extents:
                raise _refusal(f"the alias *{anchor} refers to no finished value before it", event)
            count, levels = extents[anchor or ""]
        elif isinstance(event, yaml.ScalarEvent):
            count, levels = extents[anchor or ""] = 1 + len(event.value) // _VALUE_CHARACTERS, 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((anchor, values))
            deepest.append(0)
            count = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), levels = opened.pop(), deepest.pop() + 1
            extents[anchor or ""] = values - before, levels
        values, deepest[-1] = values + count, max(deepest[-1], levels)
        if len(opened) + levels > DEEPEST:
            raise _refusal(f"it is nested deeper than the limit of {DEEPEST} levels", event)
        if values > most:
            raise _refusal(f"with its aliases expanded it exceeds the limit of {most:,} values", event)
    return yaml.load_all(text, loader)


def load(text: str, loader: type[Loader] = Loader) -> Any:
    """Return a text's one document, or None. Empty ones don't count."""
    documents = [each for each in load_all(text, loader) if each is not None]
    if len(documents) > 1:
        raise yaml.YAMLError(f"it has {len(documents)} documents, and must have one")
    return next(iter(documents), None)


def _refusal(problem: str, at: yaml.Event | yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)  # type: ignore[arg-type]
