"""What it costs a node that the device plugin chooses among its shared cards. Pure."""

from typing import NamedTuple

from cluster.device_plugin import mps_share
from cluster.policy import Policy
from cluster.request import GpuRequest, ResourceCount
from cluster.settings import Settings
from extender.ledger.pod import PodRequest
from extender.ledger.state import Card, NodeState, Pool
from extender.placement.reasons import Reason
from extender.placement.rules.cards import not_full
from extender.placement.rules.limits import Shape
from extender.placement.rules.node_rules import fit_on

RULES = {
    "distributed": "hands out a card with the fewest pods",
    "packed": "fills one card's replicas before it starts the next",
    "any": "may hand out any card with a free replica",
}


class Stranding(NamedTuple):
    """A pool that refuses pods for which one of its cards has room."""

    policy: str  # the plugin's allocation policy
    tightest: Card  # of those that the plugin may hand out next
    largest_mib: int  # the largest size that the pool takes
    roomiest_mib: int  # the largest that it would take if gpupack chose the card
    stranded_mib: int  # the free memory above `largest_mib`, summed over its cards


def stranding(node: NodeState, pool: Pool, settings: Settings) -> Stranding | None:
    """Return how the plugin's choice limits a pod of one replica, or None if it doesn't."""
    request = PodRequest(GpuRequest((ResourceCount(pool.resource, 1, 1),)), Policy(memory=1))
    room = fit_on(node, Shape.of(request), settings)
    if not pool.shared or not room.limits.in_order:
        return None
    reason, too_large = room.limits.in_order[-1]
    if reason is not Reason.NO_MEMORY_ON_SOME:
        return None
    largest = max(int(too_large) - 1, 0)
    usable = [card for card in not_full(pool) if card.healthy]
    # MPS caps a pod at one replica's share, whoever chooses the card.
    free = [
        min(c.free, mps_share(c.memory or 0, c.replicas)) if c.sharing == "mps" else c.free for c in usable
    ]
    tightest = min(room.places[0].cards, key=lambda each: each.mib).card
    policy = pool.plugin.allocation_policy(settings.placement.allocation_policy)
    stranded = sum(max(mib - largest, 0) for mib in free)
    return Stranding(policy, tightest, largest, max(free), stranded) if stranded else None
