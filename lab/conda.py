"""Solving and downloading conda-forge packages with py-rattler, with a progress display."""

import platform
import shutil
from collections.abc import Sequence
from pathlib import Path

import rattler
from rattler.exceptions import SolverError
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TaskID, TextColumn

from lab.errors import LabError


async def install(packages: Sequence[str], prefix: Path, console: Console) -> None:
    # The prefix gets hard links, so the downloads can go once it is made.
    downloads = prefix.with_name(f"{prefix.name}.downloads")
    try:
        with console.status("Reading conda-forge's index"):
            records = await rattler.solve(
                ["conda-forge"],
                packages,
                gateway=rattler.Gateway(cache_dir=downloads / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
        columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), DownloadColumn()
        with Progress(*columns, console=console) as progress:
            await rattler.install(
                records,
                prefix,
                cache_dir=downloads / "packages",
                reporter=_Reporter(progress, records),  # type: ignore[abstract]  # its other hooks do nothing
            )
    except SolverError as error:
        raise LabError(
            f"conda-forge has no build of the lab's tools for this machine ({platform.machine()}, "
            f"{platform.libc_ver()[0] or 'no glibc'}); x86-64 Linux with glibc is known to work. "
            f"{_one_line(error)}"
        ) from error
    except Exception as error:  # py-rattler's errors have no common base.
        raise LabError(
            f"Can't install the lab's tools from conda-forge: {_one_line(error)}. "
            "Check the network, HTTPS_PROXY and the free disk space, then try again."
        ) from error
    shutil.rmtree(downloads, ignore_errors=True)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


class _Reporter(rattler.InstallerReporter):
    """A progress bar for each package. The token that py-rattler hands back is the bar's task."""

    def __init__(self, progress: Progress, records: Sequence[rattler.RepoDataRecord]) -> None:
        self._progress = progress
        self._records = {record.name.normalized: record for record in records}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        record = self._records[package_name]
        return self._progress.add_task(f"{package_name} {record.version}", total=record.size)

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._progress.update(TaskID(download_idx), completed=progress)

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self._progress.update(TaskID(cache_entry), completed=self._progress.tasks[cache_entry].total)
