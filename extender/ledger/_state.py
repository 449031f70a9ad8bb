"""One node's page of the ledger: immutable, and worked out afresh whenever anything on the node changes.

Memory is in whole MiB throughout.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from cluster.policy import Sharing
from extender.ledger._host import Host
from extender.ledger._pod import PodInfo

Basis = Literal["size", "peak", "workload's peak", "share"]


@dataclass(frozen=True, slots=True)
class Charge:
    """What one pod is taken to need on one card, and where that figure comes from."""

    pod: PodInfo
    replicas: int  # 0 for a pinned pod
    mib: int
    basis: Basis


@dataclass(frozen=True, slots=True)
class Card:
    """A card, or a MIG slice."""

    uuid: str  # "" if it is known only from labels
    model: str
    sharing: Sharing
    replicas: int
    healthy: bool
    offered: bool  # False once the plugin has withdrawn it
    memory: int | None  # usable
    measured: bool  # its memory in use is known
    load: int | None  # utilization, plus the `compute` that its pods have yet to show
    charges: tuple[Charge, ...]
    stray: int  # use that belongs to no pod, less the allowance
    free: int  # negative if over-committed; means nothing if `memory` is unknown
    holder: str  # the holder pod that keeps it for pinned pods

    # The plugin picks by the number of replicas in use, which we know only within bounds.
    taken: int  # by live pods
    leaving: int  # of those, by pods that are terminating
    unknown_pods: int  # by pods that the agent lists and we don't know

    # What each replica of the pool's unreported pods would add if it were here, largest first.
    incoming: tuple[float, ...]
    uncertain: tuple[float, ...]

    @property
    def fewest_in_use(self) -> int:
        return self.taken - self.leaving

    @property
    def most_in_use(self) -> int:
        return self.taken + self.unknown_pods

    @property
    def declared(self) -> int:
        """The sum of its pods' sizes."""
        return sum(charge.pod.request.policy.size_on(self.memory or 0) or 0 for charge in self.charges)

    @property
    def pinned(self) -> tuple[PodInfo, ...]:
        return tuple(charge.pod for charge in self.charges if charge.pod.request.gpus.pinned)


@dataclass(frozen=True, slots=True)
class Pool:
    """The cards that the plugin chooses among for one resource name."""

    resource: str
    cards: tuple[Card, ...]
    vacant: int  # replicas that no pod has requested
    unreported: tuple[PodInfo, ...]  # bound here, but the agent has yet to say on which card
    incoming: int  # their replicas that will follow the plugin's rule from today's counts
    uncertain: int  # their other replicas, and those withdrawn as unhealthy: these could be on any card


@dataclass(frozen=True, slots=True)
class StartingHolder:
    """A holder whose card is not known yet, and the pinned pods that will share it."""

    holder: str
    pods: tuple[PodInfo, ...]


@dataclass(frozen=True, slots=True)
class NodeState:
    host: Host
    pools: dict[str, Pool]
    free_cpu: int  # millicores
    free_ram_mib: int
    stale: bool  # there are no readings, or only old ones
    starting_holders: tuple[StartingHolder, ...]
    unheld: frozenset[str]  # cards with pinned pods and no holder, which the plugin could give away
    holder_failed: bool  # a holder failed to start here a short while ago

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def cards(self) -> Iterator[Card]:
        return (card for pool in self.pools.values() for card in pool.cards)
