"""Ends the agent if its event loop hangs.

The kubelet waits for Allocate with no deadline, admits no other pod meanwhile, and acts on no failed probe.
Only the end of the process frees it, so the timer is a thread that needs neither the loop nor the GIL.
"""

import asyncio
import faulthandler
from typing import NoReturn

PATIENCE_SECONDS = 15.0


async def watch_the_loop(patience: float = PATIENCE_SECONDS) -> NoReturn:
    try:
        while True:
            faulthandler.dump_traceback_later(patience, exit=True)
            await asyncio.sleep(patience / 5)
    finally:
        faulthandler.cancel_dump_traceback_later()
