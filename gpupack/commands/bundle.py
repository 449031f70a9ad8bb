"""`gpupack bundle`."""

import shutil
import tomllib
from pathlib import Path
from typing import Annotated

from typer import Argument

from cluster.errors import GpupackError
from cluster.text import plain
from lab import project

_SKIPPED = shutil.ignore_patterns("__pycache__")


def bundle(folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Write this version's chart to DIR/chart, examples to DIR/examples, and all that builds its image to
    DIR/image.
    """
    wheel = tomllib.loads((project.ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"][
        "wheel"
    ]
    deploy, image = project.ROOT / "deploy", folder / "image"
    copies = {
        folder / "chart": deploy / "chart",
        folder / "examples": deploy / "examples",
        image / "Dockerfile": deploy / "Dockerfile",
        **{image / name: project.PACKAGES / name for name in wheel["packages"]},
        **{image / name: project.ROOT / name for name in wheel["force-include"]},
    }
    try:
        if taken := [name for name in ("chart", "examples", "image") if (folder / name).exists()]:
            raise GpupackError(
                f"{folder / taken[0]} exists already, and may have your changes. Name a new folder"
            )
        for target, source in copies.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, ignore=_SKIPPED)
            else:
                shutil.copy(source, target)
        shutil.rmtree(image / "lab" / "files", ignore_errors=True)  # the build puts them there again
    except OSError as error:
        raise GpupackError(f"can't write {folder}: {error.strerror or error}") from None
    print(plain(f"Wrote {folder / 'chart'}, {folder / 'examples'} and {image}."))
