"""Finding what a program under test has left behind."""

import contextlib
import os
import subprocess
from pathlib import Path


@contextlib.contextmanager
def started(command, temporary, **options):
    """Runs a command in a session of its own, with its temporary files in a folder that we can look into."""
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def descendants(temporary):
    """The command lines of the live processes that inherited that TMPDIR."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={temporary}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                found.append((folder / "cmdline").read_text().replace("\0", " "))
    return found


def leftovers(temporary):
    return descendants(temporary) + [path.name for path in temporary.glob("gpupack-lab-*")]
