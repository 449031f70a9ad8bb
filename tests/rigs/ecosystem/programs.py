"""Builds a controller with `go install`, and applies the manifests that come with its source."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import yaml

from lab.errors import LabError
from lab.kube import Kube, Object
from lab.wait import eventually
from tests.rigs.stack.cache import cached, run


def installed(module: str, version: str, program: str, manifests: Sequence[str]) -> Path:
    """Return a folder with the module's program, and with its files that match `manifests` in `yaml/`."""

    def build(folder: Path) -> None:
        if not shutil.which("go"):
            raise LabError(f"Building {module} needs Go on the PATH.")
        run("go", "install", f"{module}/{program}@{version}", env={"GOBIN": str(folder)})
        source = Path(run("go", "env", "GOMODCACHE").strip()) / f"{module}@{version}"
        (folder / "yaml").mkdir()
        for file in (file for pattern in manifests for file in source.glob(pattern)):
            shutil.copyfile(file, folder / "yaml" / file.name)

    return cached(Path(module).name, (version, program, manifests), f"Building {module} {version}", build)


def objects(folder: Path, kind: str) -> list[Object]:
    files = sorted((folder / "yaml").iterdir())
    found = (each for file in files for each in yaml.load_all(file.read_text(), yaml.CSafeLoader))
    return [each for each in found if each and each["kind"] == kind]


def install_crds(kube: Kube, folder: Path) -> None:
    kinds = [kube.apply(crd)["spec"]["names"]["kind"] for crd in objects(folder, "CustomResourceDefinition")]
    eventually(lambda: all(kube.list(kind) is not None for kind in kinds), what="the CRDs to be served")
