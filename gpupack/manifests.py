"""Kubernetes manifests, read and written as kubectl would."""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import yaml

from cluster import files
from cluster.errors import GpupackError
from cluster.objects import Json

_TAG = "tag:yaml.org,2002:"
_MAX_FILE_MIB = 32
_JSON = json.JSONDecoder(object_pairs_hook=lambda pairs: _without_repeats(pairs))
_SPACE = re.compile(r"\s*")


class _Loader(files.Loader):
    """Reads plain values as kubectl does: `y` is true and `0o400` a number, and a date or `12:30` is text."""

    bool_values: ClassVar = {**files.Loader.bool_values, "y": True, "n": False}

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        is_text = tag in (_TAG + "timestamp", _TAG + "value") or (kind is yaml.ScalarNode and ":" in value)
        return _TAG + "str" if is_text else tag

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                key.tag = _TAG + "str"
        return super().construct_mapping(node, deep)


for _tag, _pattern, _first in (
    ("bool", "[yYnN]", "yYnN"),
    ("int", "[-+]?0o[0-7_]+", "-+0"),
    ("float", r"[-+]?(\.\d+|\d+(\.\d*)?)[eE][-+]?\d+", "-+.0123456789"),
):
    _Loader.add_implicit_resolver(_TAG + _tag, re.compile(f"(?:{_pattern})$"), list(_first))
_Loader.add_constructor(_TAG + "binary", lambda _, node: base64.b64decode(node.value).decode())


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # kubectl takes these for booleans and numbers, though PyYAML doesn't.
        ambiguous = re.fullmatch(r"[yYnN]|[-+]?(0[oOxXbB]\w+|[\d._]+([eE][-+]?\d+)?)", text)
        return self.represent_scalar(_TAG + "str", text, '"' if ambiguous else "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def read(path: str) -> list[Json]:
    """Return every object in a YAML or JSON file, or on standard input for "-"."""
    return parse(files.read_text(path, _MAX_FILE_MIB), "standard input" if path == "-" else path)


def parse(text: str, source: str) -> list[Json]:
    """Return every object in a text, with lists unpacked and empty documents left out."""
    try:
        documents = [document for document in _documents(text) if document not in (None, {})]
        json.dumps(documents)  # YAML can say things that JSON, and so Kubernetes, can't
        objects = list(_objects(documents, source))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = _likely_cause(text, line) or error.problem
        if problem == "second occurrence":
            problem = "an anchor's name is used twice. Give each its own"
        raise GpupackError(f"{source}, line {line}: not valid YAML or JSON: {problem}") from None
    except RecursionError:
        raise GpupackError(
            f"{source}: it is nested deeper than the limit of {files.DEEPEST} levels"
        ) from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise GpupackError(f"{source}: not valid YAML or JSON: {' '.join(str(error).split())}") from None
    if not documents:
        raise GpupackError(f"{source} holds no Kubernetes object")
    return objects


def to_yaml(manifest: Json) -> str:
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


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
    """Return a text's documents. As kubectl does, it tries JSON first: YAML allows no objects in a row."""
    try:
        return list(_json_stream(text))
    except json.JSONDecodeError:
        return list(files.load_all(text, _Loader))


def _json_stream(text: str) -> Iterator[Any]:
    end = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        document, end = _JSON.raw_decode(text, space.end())
        if _depth(document) > files.DEEPEST:
            raise RecursionError
        yield document


def _depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, children), default=0)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]} is given twice")
    return found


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
