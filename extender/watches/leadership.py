"""Whether this extender may write.

It holds no election of its own. It follows the Lease of the kube-scheduler beside it, whose identity starts
with the host's name, so that a scheduler and its extender lead and stand by together.
"""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import NoReturn

from cluster.api import Api, ApiError
from cluster.objects import Lease
from cluster.serve import together
from cluster.watch import Watch
from extender.ledger.ledger import Clock

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_CATCH_UP_SECONDS = 4  # how long a bind waits for it; the scheduler retries after that

# One unbroken spell of holding the Lease: the changes of holder seen, and the time, which is optional.
Term = tuple[int, datetime | None]


class Leadership:
    """Follows a Lease. With none to follow, this extender always leads."""

    def __init__(
        self,
        api: Api,
        lease: tuple[str, str] | None,
        catch_up: Callable[[], Awaitable[None]],
        clock: Clock = time.time,
    ) -> None:
        self._api, self._name, self._catch_up, self._clock = api, lease, catch_up, clock
        self._host = socket.gethostname()
        self._lease = Lease()
        self._handovers = 0
        self._caught_up_for: Term | None = None

    @property
    def active(self) -> bool:
        """Return whether this extender may write. Ask just before every write."""
        return self._name is None or ((term := self._term()) is not None and term == self._caught_up_for)

    @property
    def term(self) -> Term | None:
        """Return a value that changes each time this extender takes over, or None while it may not write."""
        return (self._caught_up_for or (0, None)) if self.active else None

    async def confirm(self) -> bool:
        """Return `active`, first waiting briefly in case our scheduler won the Lease a moment ago."""
        if self._name is None or self.active:
            return True
        namespace, name = self._name
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                self._put(await self._api.get(Lease, name, namespace=namespace) or Lease())
                while self._term() is not None and not self.active:  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
        return self.active

    async def run(self) -> None:
        if self._name is not None:
            namespace, name = self._name
            watch = Watch(
                self._api,
                Lease,
                put=self._put,
                drop=lambda _: self._put(Lease()),
                namespace=namespace,
                fields=f"metadata.name={name}",
            )
            await together(watch.run(), self._take_over())

    def _put(self, lease: Lease) -> None:
        self._handovers += lease.spec.holder_identity != self._lease.spec.holder_identity
        self._lease = lease

    def _term(self) -> Term | None:
        holder = self._lease.holder(self._clock())
        ours = self._host in (holder, holder.rpartition("_")[0])
        return (self._handovers, self._lease.spec.acquire_time) if ours else None

    async def _take_over(self) -> NoReturn:
        while True:
            if (term := self._term()) is not None and term != self._caught_up_for:
                log.info("this host holds the Lease: catching up with what the last leader did")
                await self._catch_up()
                self._caught_up_for = term
                log.info("caught up")
            await asyncio.sleep(_POLL_SECONDS)
