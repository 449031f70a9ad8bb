"""Copies the CDI spec of the agent's own claim, so that any pod can be given one of its cards by UUID.

A name in the driver's own spec stops resolving when its claim ends, and a container could then not restart.
The driver's files are not a published interface, so whatever is unexpected raises `Surprise`.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from cluster import files, names
from cluster.dra import DRIVER
from cluster.errors import GpupackError
from cluster.objects import Json

KIND = names.PLUGIN_GPU
_VENDOR = f"k8s.{DRIVER}"
_MAX_FILE_MIB = 8


class Surprise(GpupackError):
    """The driver's CDI spec is not as this version of gpupack knows it."""


def copy_spec(folder: Path, claim_uid: str, uuids: Mapping[str, str]) -> None:
    """Write the copy, in one step. `uuids` has the claim's cards, by the driver's name for each."""
    source = folder / f"{_VENDOR}-claim_{claim_uid}.yaml"
    try:
        spec = files.load(files.read_text(source, _MAX_FILE_MIB))
        if spec["kind"] != f"{_VENDOR}/claim":
            raise Surprise(f"{source} has the kind {spec['kind']}")
        edits = {device["name"]: device["containerEdits"] for device in spec["devices"]}
        devices = [
            {"name": uuid, "containerEdits": edits[f"{claim_uid}-{name}"]} for name, uuid in uuids.items()
        ]
        cards = [_cards(each["containerEdits"]) for each in devices]
        if (
            _cards(spec.get("containerEdits", {}))
            or {len(each) for each in cards} != {1}
            or len(set(cards)) < len(cards)
        ):
            raise Surprise(f"{source} doesn't give each device exactly one card of its own")
        copy = json.dumps(spec | {"kind": KIND, "devices": devices})
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise Surprise(f"{source} is not laid out as expected: {type(error).__name__} {error}") from None
    draft = folder / "gpupack.io-gpu.draft"  # the runtime reads only .json and .yaml
    try:
        draft.write_text(copy)
        draft.replace(draft.with_suffix(".json"))
    except OSError as error:
        raise GpupackError(f"can't write {draft}: {error.strerror}") from None


def _cards(edits: Json) -> tuple[str, ...]:
    paths = (node["path"] for node in edits.get("deviceNodes") or ())
    return tuple(path for path in paths if re.fullmatch(r"/dev/nvidia\d+", path))
