"""Compiles the stand-in against NVIDIA's own header, once, into the lab's cache."""

import hashlib
import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

from lab import tools
from lab.errors import LabError

NAME = "libnvidia-ml.so.1"

_SOURCE = Path(__file__).with_name("stand_in.c")
_HEADER_PACKAGE = "nvidia-nvml-dev-cu12"
_COMPILER = ("gcc >=12",)


def build(*, old_driver: bool = False) -> Path:
    """Return the library's path. An old driver's lacks the newer symbols."""
    return compiled(*(["-DOLD_DRIVER"] if old_driver else []))


def compiled(*more_flags: str) -> Path:
    """Return the path of the library as compiled with these further flags."""
    header = _header()
    flags = ["-shared", "-fPIC", "-pthread", "-O1", "-Wall", *more_flags]
    digest = hashlib.sha256(_SOURCE.read_bytes() + header.read_bytes() + repr(flags).encode()).hexdigest()
    library = tools.cache_dir() / "nvml" / digest[:12] / NAME
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        draft = library.with_name(f"draft-{os.getpid()}")
        compiler = shutil.which("cc") or tools.binary("gcc", _COMPILER)
        command = [str(compiler), *flags, f"-I{header.parent}", str(_SOURCE), "-o", str(draft)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise LabError(f"Can't compile the stand-in for NVML: {done.stderr}")
        draft.replace(library)
    return library


def _header() -> Path:
    try:
        files = metadata.files(_HEADER_PACKAGE) or []
    except metadata.PackageNotFoundError:
        files = []
    if header := next((file for file in files if file.name == "nvml.h"), None):
        return Path(header.locate())
    raise LabError(f"The stand-in for NVML needs NVIDIA's nvml.h: pip install {_HEADER_PACKAGE}")
