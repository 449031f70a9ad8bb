"""Takes samples from the child process, and replaces it when it hangs, dies or reports a faulty card."""

import asyncio
import os
import pickle
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agent.nvml.causes import diagnose
from agent.sources import Sample
from cluster.gpunode import ErrorCode

PATIENCE = 0.5  # seconds to wait for a new sample before the last one is given again
STALE = 5.0  # seconds without an answer after which the last one no longer stands
KILL_AFTER = 15.0  # doubled each time: without persistence mode, a normal start is that slow
RETRY_DRIVER = (2.0, 60.0)  # the least and most seconds between tries, which slow as the trouble ages
RETRY_CARD = (10.0, 300.0)
MOST_STUCK = 3  # children that even SIGKILL doesn't end; more would only pile up

_HUNG = "NVML does not answer. Most likely the driver hangs: see dmesg, and reboot the node"


class Nvml:
    def __init__(self, proc_root: Path = Path("/proc"), cgroup_root: Path | None = None) -> None:
        """Start no process yet. With `cgroup_root`, samples also have the driver's memory limits."""
        self._proc_root = proc_root
        self._arguments = [str(root) for root in (proc_root, cgroup_root) if root]
        self._child: asyncio.subprocess.Process | None = None
        self._killed: list[asyncio.subprocess.Process] = []
        self._request: asyncio.Task[Sample] | None = None
        self._stale_at = 0.0
        self._kill_after = KILL_AFTER
        self._last: Sample | None = None
        self._trouble_since: float | None = None
        self._retry_at = 0.0

    async def sample(self) -> Sample:
        if self._request is None:
            if self._last and self._last.error and time.monotonic() < self._retry_at:
                return self._last
            self._request, self._stale_at = asyncio.create_task(self._ask()), time.monotonic() + STALE
        request = self._request
        await asyncio.wait([request], timeout=PATIENCE if self._last else 2 * STALE)  # a start is slow
        if request.done():
            self._request = None
            sample = request.result()
            self._last = replace(sample, xids=())
            return sample
        if self._last is None or time.monotonic() >= self._stale_at:
            self._last = _failed(_HUNG)
        return self._last

    async def once(self) -> Sample:
        """Return one sample from a new child process, allowing for the slowest start of a working driver."""
        self._kill_after = 2 * KILL_AFTER
        try:
            return await self._exchange()
        finally:
            await self._stop()

    async def release(self) -> None:
        if self._request is not None:
            self._request.cancel()
            await asyncio.wait([self._request])
        await self._stop()
        self._request = self._last = self._trouble_since = None

    async def _ask(self) -> Sample:
        # A card that was lost or hung stays so for the process that saw it, even once it is reset.
        # But while the last such process is stuck, so is the card, and this one serves the other cards.
        self._killed = [child for child in self._killed if child.returncode is None]
        if self._trouble_since is not None and time.monotonic() >= self._retry_at and not self._killed:
            await self._stop()
        if restarted := self._child is None:
            self._stale_at += 2 * STALE  # a start is slow, and a hung card takes seconds to show itself
        sample = await self._exchange()
        if sample.error:
            await self._stop()

        now = time.monotonic()
        if not sample.error and not any(gpu.fault for gpu in sample.gpus):
            self._trouble_since, self._kill_after = None, KILL_AFTER
        elif self._trouble_since is None or restarted or sample.error:
            self._trouble_since = self._trouble_since or now
            soonest, latest = RETRY_DRIVER if sample.error else RETRY_CARD
            self._retry_at = now + min(max(soonest, (now - self._trouble_since) / 4), latest)
        return sample

    async def _exchange(self) -> Sample:
        if self._child is None and len(self._killed) >= MOST_STUCK:
            return _failed(_HUNG)
        try:
            child = self._child = self._child or await _spawn(*self._arguments)
            assert child.stdin is not None
            assert child.stdout is not None
            async with asyncio.timeout(self._kill_after):
                with suppress(OSError, RuntimeError):  # if it has gone, the read tells why
                    child.stdin.write(b"?")
                size = int.from_bytes(await child.stdout.readexactly(4))
                reply = pickle.loads(await child.stdout.readexactly(size))
        except TimeoutError:
            self._kill_after = min(2 * self._kill_after, 8 * KILL_AFTER)
            return _failed(_HUNG)
        except asyncio.IncompleteReadError:
            return _failed("The process that reads NVML crashed: see the agent's log")
        except OSError as error:
            return _failed(f"The process that reads NVML can't be started: {error}")
        if isinstance(reply, Sample):
            return reply
        code, text = reply
        return diagnose(code, text, self._proc_root)

    async def _stop(self) -> None:
        """Ask the child to shut NVML down, and kill it if it doesn't."""
        if (child := self._child) is None:
            return
        assert child.stdin is not None
        child.stdin.close()
        if not await _ends(child):
            with suppress(ProcessLookupError):
                child.kill()
            self._killed.append(child)
            await _ends(child)
        self._child = None


def _failed(error: str) -> Sample:
    return Sample(error=error, error_code=ErrorCode.NVML_FAILED)


async def _ends(child: asyncio.subprocess.Process) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(child.wait(), 0.5)
    return child.returncode is not None


async def _spawn(*arguments: str) -> asyncio.subprocess.Process:
    # "agent" is a common name, so make sure that the child imports this one.
    path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "agent.nvml", *arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
    )
