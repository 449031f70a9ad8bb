"""Container images as layers on disk, and their archives in the format of `docker save`."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Image:
    layers: Sequence[Path]  # uncompressed tar files, the lowest first
    config: Mapping[str, Any] = field(default_factory=dict)  # Entrypoint, Env, User and so on

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return the one image of an archive that has been unpacked into `folder`."""
        [manifest] = json.loads((folder / "manifest.json").read_text())
        config = json.loads((folder / manifest["Config"]).read_text())["config"]
        return cls([folder / name for name in manifest["Layers"]], config)


def write_layer(path: Path, files: Mapping[str, Path | bytes]) -> Path:
    """Write a tar file of executable `files`, keyed by their path in it, and return its path."""
    with tarfile.open(path, "w") as tar:
        for name, source in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            entry.size = len(source) if isinstance(source, bytes) else source.stat().st_size
            with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as content:
                tar.addfile(entry, content)
    return path


def write_archive(path: Path, images: Mapping[str, Image]) -> Path:
    """Write an archive of `images`, keyed by name and tag, and return its path."""
    files: dict[str, Path | bytes] = {}
    manifest = []
    for number, (name, image) in enumerate(images.items()):
        digests = [_digest(layer) for layer in image.layers]
        layers, config = [f"{digest}.tar" for digest in digests], f"{number}.json"
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]}
        whole = {"architecture": "amd64", "os": "linux", "config": image.config, "rootfs": rootfs}
        files |= {config: json.dumps(whole).encode(), **dict(zip(layers, image.layers, strict=True))}
        manifest.append({"Config": config, "RepoTags": [name], "Layers": layers})
    return write_layer(path, files | {"manifest.json": json.dumps(manifest).encode()})


@cache
def _digest(layer: Path) -> str:
    with layer.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
