"""A process that ends a sandbox's children and removes its folder once the owner has exited or died.

Run as a script, with the sandbox's folder as its argument. Standard input brings `+PID` when a
process group starts and `-PID` when it has ended. Only the owner holds the other end of that
pipe, so the input ends when the owner does, even by `kill -9`.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path


def main(folder: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    # A process that is dying can still make a file, and so keep its folder from going.
    for _ in range(20):
        shutil.rmtree(folder, ignore_errors=True)
        if not Path(folder).exists():
            break
        time.sleep(0.05)


if __name__ == "__main__":
    main(sys.argv[1])
