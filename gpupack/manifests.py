"""Kubernetes manifests, read and written as kubectl would."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from cluster.errors import GpupackError
from cluster.objects import Json
from cluster.yaml_files import BoundedLoader

_TAG = "tag:yaml.org,2002:"
_DEEPEST = 100  # levels of nesting; a large CustomResourceDefinition has under half of that
_VALUE_CHARACTERS = 32  # a value costs about as much to handle as this much text
_ALIAS_ALLOWANCE = 50_000  # values that aliases may add to a file, beyond what its length could hold


class _Loader(BoundedLoader):
    """A loader that reads a date, `12:30`, `=` and every key as text, as Kubernetes does."""

    max_depth = _DEEPEST

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.max_values = _most_values(text)  # type: ignore[misc]

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        is_text = tag in (_TAG + "timestamp", _TAG + "value") or (kind is yaml.ScalarNode and ":" in value)
        return _TAG + "str" if is_text else tag

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                key.tag = _TAG + "str"
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # kubectl takes these for booleans and numbers, though PyYAML doesn't.
        ambiguous = re.fullmatch(r"[yYnN]|[-+]?(0[oOxXbB]\w+|[\d._]+([eE][-+]?\d+)?)", text)
        return self.represent_scalar(_TAG + "str", text, '"' if ambiguous else "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def parse(content: bytes, source: str) -> list[Json]:
    """Return every object in a YAML or JSON file, with lists unpacked and empty documents left out."""
    text = _decode(content, source)
    try:
        documents = [document for document in _documents(text) if document not in (None, {})]
        _check_size(documents, _most_values(text), source)
        json.dumps(documents)  # YAML can say things that JSON, and so Kubernetes, can't
        objects = list(_objects(documents, source))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = _likely_cause(text, line) or error.problem
        raise GpupackError(f"{source}, line {line}: not valid YAML or JSON: {problem}") from None
    except RecursionError:
        raise GpupackError(f"{source}: it is nested deeper than the limit of {_DEEPEST} levels") from None
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise GpupackError(f"{source}: not valid YAML or JSON: {' '.join(str(error).split())}") from None
    if not documents:
        raise GpupackError(f"{source} holds no Kubernetes object")
    return objects


def to_yaml(manifest: Json) -> str:
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _most_values(text: str) -> int:
    """Return how many values a file may have with its aliases expanded. One without aliases always passes."""
    return len(text) + _ALIAS_ALLOWANCE


def _check_size(documents: list[Any], most_values: int, source: str) -> None:
    """Apply the loader's limits to what it can't see: JSON, long texts, and the sum of many documents."""
    values, unvisited = 0, [(document, 1) for document in documents]
    while unvisited:
        value, depth = unvisited.pop()
        values += 1 + (len(value) // _VALUE_CHARACTERS if isinstance(value, str) else 0)
        if depth > _DEEPEST:
            raise GpupackError(f"{source}: it is nested deeper than the limit of {_DEEPEST} levels")
        if values > most_values:
            raise GpupackError(
                f"{source}: with its aliases expanded it exceeds the limit of {most_values:,} values"
            )
        if isinstance(value, dict | list):
            children = [*value, *value.values()] if isinstance(value, dict) else value
            unvisited += [(child, depth + 1) for child in children]


def _decode(content: bytes, source: str) -> str:
    # Windows PowerShell's `>` writes UTF-16.
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if utf16 else "utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise GpupackError(f"{source}, line {line}: not UTF-8 text. Save the file as UTF-8") from None
    # Files joined with `cat` have a byte order mark each.
    return re.sub("^\ufeff", "", text, flags=re.MULTILINE)


def _likely_cause(text: str, line: int) -> str:
    """Return a common mistake on this line or the one before, where the parser may not notice it."""
    for number, content in list(enumerate(text.split("\n"), 1))[max(line - 2, 0) : line]:
        if "\N{NO-BREAK SPACE}" in content:
            return f"line {number} has a no-break space, as pasted from a web page. Type a plain one"
        if re.match(" *\t", content):
            return f"line {number} is indented with a tab. Use spaces"
        if re.search(r"(^|\s)\{\{", content):
            return f"line {number} is a template's. Render it first, as with helm template"
    return ""


def _documents(text: str) -> list[Any]:
    """Return the file's documents. JSON is tried first: YAML allows neither tabs nor objects in a row."""
    try:
        return list(_json_stream(text))
    except json.JSONDecodeError:
        # A tab at the end of a line is nothing to kubectl, and an error to PyYAML.
        try:
            return list(yaml.load_all(text, _Loader))
        except yaml.YAMLError:
            return list(yaml.load_all(re.sub(r"[ \t]+(?=\r?$| #)", "", text, flags=re.MULTILINE), _Loader))


def _json_stream(text: str) -> Iterator[Any]:
    while text := text.lstrip():
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:]


def _objects(documents: Iterable[Any], source: str) -> Iterator[Json]:
    for number, document in enumerate(documents, 1):
        where = f"{source}, object {number}"
        if isinstance(document, list):
            yield from _objects(document, where)
            continue
        for key in ("kind", "apiVersion"):
            if not isinstance(document, dict) or not isinstance(document.get(key), str):
                raise GpupackError(f"{where}: not a Kubernetes object, as it has no {key}")
        items = document.get("items")
        if document["kind"].endswith("List") and "items" in document and isinstance(items, list | None):
            # The items of a PodList, as the API serves it, don't repeat what they are.
            implied = {
                "apiVersion": document["apiVersion"],
                "kind": document["kind"].removesuffix("List") or None,
            }
            yield from _objects((implied | i if isinstance(i, dict) else i for i in items or ()), where)
        else:
            yield document
