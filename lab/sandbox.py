"""A temporary folder, loopback ports and child processes, none of which outlive their owner."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from lab import tools
from lab.errors import LabError
from lab.wait import eventually

LOOPBACK = "127.0.0.1"

# Below the kernel's ephemeral range, so that no outgoing connection takes the port of a server
# that is starting or restarting.
_PORT_BLOCKS = range(15000, 30000, 50)

# The child announces itself to the reaper, whose pipe it is given as standard input. If the
# parent did that, it could be killed between starting the child and announcing it.
_ANNOUNCE_THEN_EXEC = 'echo "+$$" >&0; exec "$@" </dev/null'


class Sandbox:
    """A lab's folder, ports and processes. If their owner dies first, `lab.reaper` releases them."""

    def __init__(self) -> None:
        tools.require_linux()
        self.folder = Path(tempfile.mkdtemp(prefix="gpupack-lab-"))
        read_end, self._reaper_pipe = os.pipe()
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py"), self.folder],
            stdin=read_end,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(read_end)
        self.closed = False
        self._processes: list[Process] = []
        self._port_lock = threading.Lock()
        self._port_claims: list[socket.socket] = []
        self._ports: list[int] = []  # claimed, and not yet handed out

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        for process in reversed(self._processes):
            process.retire()
        for claim in self._port_claims:
            claim.close()
        os.close(self._reaper_pipe)
        self._reaper.wait()

    def free_port(self) -> int:
        """Return a loopback port that nothing listens on and that no other sandbox will pick."""
        with self._port_lock:
            while True:
                self._ports = self._ports or self._claim_ports()
                port = self._ports.pop()
                with socket.socket() as trial, contextlib.suppress(OSError):
                    trial.bind((LOOPBACK, port))
                    return port

    def _claim_ports(self) -> list[int]:
        for first in random.SystemRandom().sample(_PORT_BLOCKS, len(_PORT_BLOCKS)):
            # The name of an abstract socket is a machine-wide lock that dies with its holder.
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0gpupack-lab-port-{first}")
            except OSError:
                claim.close()
            else:
                self._port_claims.append(claim)
                return list(range(first, first + _PORT_BLOCKS.step))
        raise LabError(f"Found no free port from {_PORT_BLOCKS.start} to {_PORT_BLOCKS.stop} on {LOOPBACK}.")

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> "Process":
        """Start a command, with `env` added to this process's environment."""
        if self.closed:
            raise LabError(f"Can't start {name}: the lab has been closed.")
        log = self.write(f"logs/{len(self._processes):03}-{name}.log", "")
        process = Process(name, command, env or {}, log, self._reaper_pipe)
        self._processes.append(process)
        process.start()
        return process


class Process:
    """A command in a process group of its own, which can be ended and started again."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str],
        log: Path,
        reaper_pipe: int,
    ) -> None:
        self.name = name
        self.command = [str(word) for word in command]
        # Everything here is on loopback, where a proxy would only get in the way.
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self._env = inherited | dict(env)
        self._log = log
        self._reaper_pipe = reaper_pipe
        self._child: subprocess.Popen[bytes] | None = None
        self._retired = False
        self._lock = threading.RLock()

    @property
    def pid(self) -> int:
        if self._child is None:
            raise LabError(f"{self.name} isn't running.")
        return self._child.pid

    @property
    def running(self) -> bool:
        with self._lock:
            # WNOWAIT leaves the zombie, which keeps the group's number ours until `kill`.
            flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
            return self._child is not None and os.waitid(os.P_PID, self.pid, flags) is None

    def start(self) -> None:
        with self._lock:
            if self.running or self._retired:
                return
            self.kill()
            with self._log.open("ab") as log:
                self._child = subprocess.Popen(
                    ["/bin/sh", "-c", _ANNOUNCE_THEN_EXEC, self.name, *self.command],
                    stdin=self._reaper_pipe,
                    stdout=log,
                    stderr=log,
                    env=self._env,
                    start_new_session=True,
                )

    def kill(self) -> int | None:
        """End it and its children as `kill -9` would. Returns its exit status if it had run."""
        with self._lock:
            if self._child is None:
                return None
            self.send(signal.SIGKILL)
            child, self._child = self._child, None
            status = child.wait()
            os.write(self._reaper_pipe, f"-{child.pid}\n".encode())
            return status

    def stop(self, grace: float = 10) -> int | None:
        """End it as a kubelet would: SIGTERM, then SIGKILL. Returns its exit status."""
        with self._lock:
            if self.running:
                os.kill(self.pid, signal.SIGTERM)
                with contextlib.suppress(TimeoutError):
                    eventually(lambda: not self.running, timeout=grace)
            return self.kill()

    def retire(self) -> None:
        """Kill it, and keep any other thread from starting it again."""
        self._retired = True
        self.kill()

    def restart(self) -> None:
        with self._lock:
            self.kill()
            self.start()

    def send(self, number: signal.Signals) -> None:
        """Signal the whole group: SIGSTOP freezes it, and SIGCONT lets it go on."""
        with self._lock, contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def logs(self) -> str:
        """Return its standard output and error, across restarts."""
        return self._log.read_text(errors="replace")

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Poll `ready`, and fail with the end of the log if the process exits or time runs out."""
        try:
            eventually(lambda: not self.running or ready(), timeout=timeout)
        except TimeoutError:
            problem = f"wasn't ready after {timeout:g} s"
        else:
            if self.running:
                return
            problem = f"exited with status {self.kill()}"
        tail = "\n".join(self.logs().splitlines()[-15:])
        raise LabError(f"{self.name} {problem}. Its log ends:\n{tail}")
