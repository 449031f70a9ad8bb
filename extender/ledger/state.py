"""What is free and taken on one node. Immutable, and worked out again whenever the node changes.

`memory` is GPU memory, in whole MiB. The node's own memory is `ram`.
"""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cluster.device_plugin import DevicePlugin
from cluster.gpunode import Device, PodUse
from cluster.policy import Sharing
from extender.ledger.host import Host
from extender.ledger.pod import PodInfo, PodRequest

Basis = Literal["size", "peak", "workload's peak", "share"]

_USUAL_PLUGIN = DevicePlugin()


class Free(NamedTuple):
    """A card's free MiB, and what its pool's unreported pods would add: see `Card.incoming`."""

    mib: int
    incoming: tuple[float, ...]
    uncertain: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Charge:
    """The MiB counted for one pod on one card, and where that figure comes from."""

    pod: PodInfo
    replicas: int  # 0 for a pinned pod
    mib: int
    basis: Basis
    reading: PodUse | None = None  # the agent's entry for the pod on this card, once it has one
    warmed_up: bool = False  # it has used the card for long enough that its peak can be trusted
    outdated: int = 0  # of its replicas, those that the plugin has stopped counting
    unsure: int = 0  # and those that it may have
    lends: bool = False  # borrowers may have the part of its size that is above its peak

    @property
    def borrows(self) -> bool:
        return self.pod.request.borrows

    @property
    def used_mib(self) -> int | None:
        return self.reading.used_mib if self.reading else None

    @property
    def peak_mib(self) -> int | None:
        return self.reading.peak_mib if self.reading else None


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
    stray: int  # MiB in use that no charge covers, less the allowance
    free: int  # negative if over-committed; means nothing if `memory` is unknown
    holder: str  # the holder pod that keeps it for pinned pods

    # The plugin picks by the number of replicas in use, which we know only within bounds.
    taken: int  # by live pods, without those that the plugin has stopped counting
    leaving: int  # of those, by pods that are terminating
    unknown_pods: int  # by pods that the agent lists and we don't know

    # The MiB that each replica of the pool's unreported pods would add if it were here, largest first.
    incoming: tuple[float, ...]
    uncertain: tuple[float, ...]

    unsure: int = 0  # of `taken` and not `leaving`, those that the plugin may have stopped counting
    without_guesses: Free | None = None  # but for recent ones: see `guesses.py`. None if there are none
    maybe_older: int = 0  # MiB of unreported pods that could be here without the plugin counting them
    cordoned: bool = False
    lent: int = 0  # MiB of its pods' charges that borrowers may use: see `lending.py`
    starting: tuple[PodInfo, ...] = ()  # its pods that aren't ready yet, and may still be loading
    device: Device = field(default_factory=Device, compare=False)  # for what never changes, such as its links
    exclusive: bool = False  # its compute mode allows one process
    claimed: bool = False  # another pod has it through a DRA claim, which `taken` counts

    @property
    def awaits_holder(self) -> bool:
        """Return whether its holder's DRA claim has yet to be allocated."""
        return any(charge.pod.is_holder and charge.reading is None for charge in self.charges)

    @property
    def usable(self) -> bool:
        return self.healthy and not self.cordoned

    @property
    def borrowed(self) -> int:
        return sum(charge.mib for charge in self.charges if charge.borrows)

    @property
    def free_to_borrow(self) -> int:
        """Return the MiB that one more borrower could have: free and lent ones. Negative if some must go."""
        return self.free + max(self.lent - self.borrowed, 0)

    @property
    def free_without_borrowers(self) -> int:
        """Return the MiB that an ordinary pod could have, once the borrowers had given way to it."""
        return self.free + max(self.borrowed - self.lent, 0)

    @property
    def shared(self) -> bool:
        """Return whether it is a time-sliced or MPS card."""
        return self.sharing not in ("none", "mig")

    @property
    def fewest_in_use(self) -> int:
        return self.taken - self.leaving - self.unsure

    @property
    def most_in_use(self) -> int:
        return self.taken + self.unknown_pods

    @property
    def declared(self) -> int:
        """Return the sum of its pods' sizes in MiB, borrowers aside."""
        owners = (charge.pod for charge in self.charges if not charge.borrows)
        return sum(pod.request.policy.size_on(self.memory or 0) or 0 for pod in owners)

    @property
    def overbooked(self) -> bool:
        """Return whether its pods' sizes alone exceed its memory. `free` can be negative without that."""
        # A charge is never below its size, so a card with memory free needs no adding up.
        return self.memory is not None and self.free < 0 and self.declared > self.memory

    def reserved_mib(self, charge: Charge) -> int:
        """Return the MiB that a pod keeps from others here: its charge, or all of an unshared card."""
        takes_whole_card = self.replicas == 1 and charge.replicas > charge.outdated
        return max(self.memory or 0, charge.mib) if takes_whole_card else charge.mib

    @property
    def pinned(self) -> tuple[PodInfo, ...]:
        return tuple([charge.pod for charge in self.charges if charge.pod.request.gpus.pinned])


@dataclass(frozen=True, slots=True)
class Pool:
    """The cards that the plugin chooses among for one resource name."""

    resource: str
    cards: tuple[Card, ...]
    vacant: int  # replicas that no pod has requested
    unreported: tuple[PodInfo, ...]  # bound here, but the agent has yet to say on which card
    incoming: int  # their replicas that will follow the plugin's rule from today's counts
    uncertain: int  # their other replicas, and those withdrawn as unhealthy: these could be on any card
    plugin: DevicePlugin = _USUAL_PLUGIN

    @property
    def shared(self) -> bool:
        return any(card.shared for card in self.cards)

    def most_places_taken(self, card: Card) -> int:
        """Return the most that may count against a shared card's replica count: replicas and pinned pods."""
        requests = (each for pod in self.unreported for each in pod.request.gpus.resources)
        unreported = sum(each.count for each in requests if each.resource == self.resource)
        return card.most_in_use + len(card.pinned) + unreported

    def takes_one_more(self, card: Card) -> bool:
        """Return whether a card's replica count allows one more pod, whatever its memory."""
        if card.exclusive and any(not charge.pod.is_holder for charge in card.charges):
            return False
        if card.shared:
            return self.most_places_taken(card) < card.replicas
        return bool(card.holder) or card.taken < card.replicas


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
    free_pod_slots: int
    stale: bool  # there are no readings, or only old ones
    starting_holders: tuple[StartingHolder, ...]
    unheld: frozenset[str]  # cards with pinned pods and no holder, which the plugin could give away
    holder_failed: bool  # a holder failed to start here a short while ago
    unseen: frozenset[str] = frozenset()  # cards with pinned pods that are in none of its pools
    has_limiter: bool = False  # its agent preloads the library that `limiterLibrary` names
    changes_at: float = math.inf  # when some card's `without_guesses` or `starting` next changes

    @property
    def name(self) -> str:
        return self.host.name

    def has_cpu_and_ram(self, request: PodRequest) -> bool:
        """Return whether it has the CPU and RAM that a pod requests, as kube-scheduler counts them."""
        return request.cpu <= max(self.free_cpu, 0) and request.ram_mib <= max(self.free_ram_mib, 0)

    def is_short_for(self, request: PodRequest) -> bool:
        """Return whether it lacks the CPU, the RAM, a pod slot or the replicas for a pod."""
        pools = ((self.pools.get(each.resource), each.count) for each in request.gpus.resources)
        lacks_replicas = any(pool and pool.vacant < count for pool, count in pools)
        return lacks_replicas or self.free_pod_slots < 1 or not self.has_cpu_and_ram(request)

    def holders_only_of(self, uids: Container[str]) -> set[str]:
        """Return the holders that would go after these pods, having no other pod left."""
        pods_by_holder = [
            *((card.holder, card.pinned) for card in self.cards if card.holder),
            *((starting.holder, starting.pods) for starting in self.starting_holders),
        ]
        return {holder for holder, pods in pods_by_holder if all(pod.uid in uids for pod in pods)}

    def charges_of(self, uid: str) -> list[tuple[Card, Charge]]:
        """Return one pod's charges, each with its card."""
        return [(card, charge) for card in self.cards for charge in card.charges if charge.pod.uid == uid]

    def is_contested(self, card: Card) -> bool:
        """Return whether a card with pinned pods has lost its holder, and been given to another pod."""
        taken = (charge.replicas and not charge.pod.is_holder for charge in card.charges)
        return card.uuid in self.unheld and card.sharing == "none" and (card.claimed or any(taken))

    @property
    def cards(self) -> Iterator[Card]:
        return (card for pool in self.pools.values() for card in pool.cards)
