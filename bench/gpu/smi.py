"""Reads the first card with nvidia-smi."""

import subprocess
from collections import defaultdict


def card(*fields: str) -> list[str]:
    return _run(f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits")[0].split(", ")


def memory() -> dict[int, int]:
    """Return the used GPU memory in MiB, by PID."""
    rows = _run("--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits")
    return {int(pid): int(mib) for pid, mib in (row.split(", ") for row in rows)}


def utilization(seconds: int) -> dict[int, float]:
    """Return the mean percent utilization over the next seconds, by PID."""
    means = defaultdict[int, float](float)
    for row in _run("pmon", "-s", "u", "-c", str(seconds)):
        _, pid, _, percent, *_ = row.split()
        if pid.isdigit() and percent.isdigit():  # not a heading, nor the dash of an idle process
            means[int(pid)] += int(percent) / seconds
    return means


def _run(*arguments: str) -> list[str]:
    command = ["nvidia-smi", *arguments, "-i", "0"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
