"""Mount, network, PID and cgroup namespaces that isolate a real kubelet from the host."""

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

from lab.sandbox import LOOPBACK, Sandbox
from tests.rigs.realnode import cgroups

_UNSHARE = ["unshare", "--mount", "--net", "--pid", "--cgroup", "--fork", "--kill-child", "--mount-proc"]
_PROGRAMS = ("containerd", "ctr", "runc", "busybox", "unshare", "nsenter")


@cache
def unavailable() -> str:
    """Return the reason why this machine can't run a real node, or "" if it can."""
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
    """A node's namespaces, whose network has only loopback. `close` ends every process in them."""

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
            self._enter_network()
            return socket.create_server((LOOPBACK, port))

        # A socket stays in the namespace that it was made in.
        with ThreadPoolExecutor(1) as thread:
            listener = self._closed_with_the_node(thread.submit(listen).result())
        threading.Thread(target=_relay, args=[listener, port], daemon=True).start()

    def expose(self, port: int) -> None:
        """Let the host reach one port on the node's loopback, under the same number."""
        listener = self._closed_with_the_node(socket.create_server((LOOPBACK, port)))

        def relay() -> None:
            self._enter_network()
            _relay(listener, port)

        threading.Thread(target=relay, daemon=True).start()

    def _enter_network(self) -> None:
        """Move the calling thread, and no other, into the node's network namespace."""
        with Path(f"/proc/{self._pid}/ns/net").open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), "can't enter the node's network")

    def _closed_with_the_node(self, listener: socket.socket) -> socket.socket:
        self._stack.enter_context(listener)
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)
        return listener

    def _isolated(self) -> bool:
        return Path(f"/proc/{self._pid}/ns/mnt").readlink() != Path("/proc/self/ns/mnt").readlink()


def _relay(listener: socket.socket, port: int) -> None:
    def copy(source: socket.socket, sink: socket.socket) -> None:
        with source, suppress(OSError):
            while chunk := source.recv(1 << 16):
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)

    with suppress(OSError):  # the listener has been closed
        while True:
            client = listener.accept()[0]
            try:
                server = socket.create_connection((LOOPBACK, port))
            except ConnectionError:  # it has yet to start
                client.close()
                continue
            for source, sink in ((client, server), (server, client)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=copy, args=(source, sink), daemon=True).start()
