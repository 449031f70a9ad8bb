"""A node as its twin would be if an autoscaler had just added it."""

from dataclasses import replace
from datetime import UTC, datetime

from cluster.gpunode import Device, GpuNodeStatus
from cluster.objects import NodeSpec
from cluster.settings import Settings
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState, Pool
from extender.placement.answers import Refusal
from extender.placement.engine import Engine


class EmptyNode:
    """It has the same cards, all healthy and unused, and a working agent."""

    def __init__(self, like: NodeState, settings: Settings, now: float) -> None:
        self.name = like.name
        offers = {name: replace(each, allocatable=each.capacity) for name, each in like.host.offers.items()}
        cards = [(pool.resource, card) for pool in like.pools.values() for card in pool.cards]
        devices = [
            Device(
                uuid=f"new-{index}",
                parent="new" if card.sharing == "mig" else "",
                model=card.model,
                resource=resource,
                replicas=card.replicas,
                memory_mib=card.memory,
                used_mib=0,
            )
            for index, (resource, card) in enumerate(cards)
        ]
        ledger = Ledger(settings, lambda: now)
        # Whatever taints the twin has, such as a cordon, the caller has checked those that matter.
        node = like.host.node.model_copy(update={"spec": NodeSpec()})
        ledger.put_host(
            replace(like.host, offers=offers, maintenance="", pins=settings.pinning == "plugin", node=node)
        )
        ledger.put_report(
            like.name, GpuNodeStatus(observed_at=datetime.fromtimestamp(now, UTC), devices=devices)
        )
        self._engine = Engine(ledger)
        self.state = ledger.states[like.name]

    def pool_for(self, pod: PodInfo) -> Pool | None:
        """Return the pool in which the pod would get its cards, or None if the node wouldn't take it."""
        if isinstance(answer := self._engine.assign(pod, self.name), Refusal):
            return None
        return next(pool for pool in self.state.pools.values() if answer.cards[0] in pool.cards)
