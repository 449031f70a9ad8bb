"""Running a program under a hostname of its own, as a pod's containers do.

Run as a script: `hostname.py NAME PROGRAM [ARGUMENT...]`.
"""

import ctypes
import functools
import os
import socket
import subprocess
import sys
from pathlib import Path

_CLONE_NEWUTS = 0x04000000
_CLONE_NEWUSER = 0x10000000


def command_prefix(hostname: str) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, hostname]


@functools.cache
def available() -> bool:
    """Return whether this process may create a UTS namespace: as root, or in a user namespace."""
    trial = subprocess.run([*command_prefix("trial"), "/bin/sh", "-c", ":"], capture_output=True, check=False)
    return trial.returncode == 0


def _main(hostname: str, *command: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    user, group = os.getuid(), os.getgid()
    if libc.unshare(_CLONE_NEWUTS):
        if libc.unshare(_CLONE_NEWUTS | _CLONE_NEWUSER):
            sys.exit(f"can't make a UTS namespace: {os.strerror(ctypes.get_errno())}")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    socket.sethostname(hostname)
    os.execv(command[0], command)


if __name__ == "__main__":
    _main(*sys.argv[1:])
