"""What the writers in `holders/` and beside it need from `server/`, which they may not import."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import Protocol

from cluster.objects import Pod

Clock = Callable[[], float]  # returns seconds since the epoch

# Returns the nodes that kube-scheduler passed to filter at a pod's last attempt, by UID. None if unknown.
Offered = Callable[[str], Collection[str] | None]


class Leader(Protocol):
    @property
    def active(self) -> bool:
        """Return whether this extender may write. Ask just before every write."""


class Watches(Protocol):
    synced: asyncio.Event  # set once the ledger has been filled

    @property
    def dead_holders(self) -> Mapping[str, Pod]:
        """Return the holder pods that the kubelet has refused or evicted, by name."""
