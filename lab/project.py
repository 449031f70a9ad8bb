"""Finds the project's own files, which the wheel carries too: the chart, the examples and the Dockerfile."""

from pathlib import Path

PACKAGES = Path(__file__).parents[1]  # the folder that holds `gpupack`, `lab` and the others
_IN_WHEEL = Path(__file__).with_name("files")
ROOT = _IN_WHEEL if _IN_WHEEL.is_dir() else PACKAGES
