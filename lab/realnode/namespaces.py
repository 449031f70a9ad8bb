"""The namespaces that keep a real kubelet away from the machine that it runs on."""

import ctypes
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from lab.realnode import cgroups
from lab.sandbox import LOOPBACK, Sandbox

_UNSHARE = ["unshare", "--mount", "--net", "--pid", "--cgroup", "--fork", "--kill-child", "--mount-proc"]
_PROGRAMS = ("containerd", "ctr", "runc", "busybox", "unshare", "nsenter")


@cache
def unavailable() -> str:
    """Why this machine can't run a real node, or ""."""
    if os.geteuid() != 0:
        return "a real kubelet needs root"
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        return f"a real node needs {', '.join(missing)}: apt-get install containerd runc busybox-static"
    if (
        subprocess.run(["ldd", str(shutil.which("busybox"))], capture_output=True, check=False).returncode
        == 0
    ):
        return "a real node needs a static busybox for its image: apt-get install busybox-static"
    trial = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True, check=False)
    if trial.returncode:
        return f"a real node needs namespaces of its own: {trial.stderr.strip()}"
    return cgroups.lacking()


class Namespaces:
    """Their network has loopback alone. Closing them ends every process in them."""

    def __init__(self, sandbox: Sandbox) -> None:
        with ExitStack() as stack:
            self._cgroups = cgroups.NodeCgroups()
            stack.callback(self._cgroups.close)
            script = Path(__file__).with_name("init.sh")
            command = [*self._cgroups.joining(), *_UNSHARE, "sh", str(script), *self._cgroups.hierarchies]
            init = sandbox.spawn("node-init", command)
            stack.callback(init.kill)
            self._pid = init.pid  # unshare's: it is in them all, but for PIDs, where its children are
            init.wait_until(lambda: self._isolated() and self.path("/run/ready").exists())
            self._cgroups.delegate()
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def path(self, inside: str) -> Path:
        return Path(f"/proc/{self._pid}/root{inside}")

    def entering(self, *, network: bool = True) -> list[str]:
        """Return a prefix that runs a command on the node, if need be with the host's network."""
        own = f"/proc/{self._pid}/ns"
        flags = [f"--mount={own}/mnt", f"--pid={own}/pid_for_children", f"--cgroup={own}/cgroup"]
        return [*self._cgroups.joining("daemons"), "nsenter", *flags, *([f"--net={own}/net"] * network)]

    def forward(self, port: int) -> None:
        """Let the node reach one port on the host's loopback, under the same number."""

        def listen() -> socket.socket:
            with Path(f"/proc/{self._pid}/ns/net").open() as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                    raise OSError(ctypes.get_errno(), "can't enter the node's network")
            return socket.create_server((LOOPBACK, port))

        # Only the calling thread changes namespace, and a socket stays in the one that it was made in.
        with ThreadPoolExecutor(1) as thread:
            listener = self._stack.enter_context(thread.submit(listen).result())
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=_relay, args=[listener, port], daemon=True).start()

    def _isolated(self) -> bool:
        return Path(f"/proc/{self._pid}/ns/mnt").readlink() != Path("/proc/self/ns/mnt").readlink()


def _relay(listener: socket.socket, port: int) -> None:
    def copy(source: socket.socket, sink: socket.socket) -> None:
        with source, suppress(OSError):
            while chunk := source.recv(1 << 16):
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)

    with suppress(OSError):
        while True:
            inside, outside = listener.accept()[0], socket.create_connection((LOOPBACK, port))
            for pair in ((inside, outside), (outside, inside)):
                threading.Thread(target=copy, args=pair, daemon=True).start()
