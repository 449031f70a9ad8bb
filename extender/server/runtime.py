"""Tunes the Python runtime for short pauses, since the scheduler waits through each one."""

import asyncio
import gc
import sys
from typing import NoReturn

_COLLECT_SECONDS = 0.1
_FULL_COLLECTION_SECONDS = 3600


async def keep_pauses_short() -> NoReturn:
    """Shorten the thread switch interval, and collect young objects often. This affects the whole process.

    The collector counts allocations less frees. The ledger frees as much as it allocates, so young objects
    would pile up until one collection had to walk most of it. A full collection does walk it all, and finds
    nothing there, so those are put off.
    """
    sys.setswitchinterval(0.0005)  # or a request waits 5 ms, again and again, for the scoring thread
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, int(_FULL_COLLECTION_SECONDS / _COLLECT_SECONDS))
    while True:
        gc.collect(1)
        await asyncio.sleep(_COLLECT_SECONDS)
