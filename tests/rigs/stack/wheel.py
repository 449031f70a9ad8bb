"""Builds the checkout's wheel, and the bundle that it writes."""

import sys
from pathlib import Path

from tests.rigs.stack.cache import run

CHECKOUT = Path(__file__).parents[3]
_PIP = (sys.executable, "-m", "pip", "--quiet")


def build_wheel(folder: Path) -> Path:
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", f"--outdir={folder}", CHECKOUT)
    [wheel] = folder.glob("*.whl")
    return wheel


def write_bundle(folder: Path) -> Path:
    """Return what `gpupack bundle` writes when it is installed from the wheel."""
    run(*_PIP, "install", "--no-deps", f"--target={folder / 'site'}", build_wheel(folder))
    run(
        sys.executable,
        "-P",
        "-m",
        "gpupack",
        "bundle",
        folder / "bundle",
        env={"PYTHONPATH": str(folder / "site")},
    )
    return folder / "bundle"
