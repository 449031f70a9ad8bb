"""A node as its twin would be if an autoscaler had just added it."""

from dataclasses import replace
from datetime import UTC, datetime

from cluster.gpunode import Device, GpuNodeStatus
from cluster.settings import Settings
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState, Pool
from extender.placement.reasons import Reason
from extender.placement.rules.check import Check


class EmptyNode:
    """It has the same cards, all healthy and unused, and a working agent."""

    def __init__(self, like: NodeState, settings: Settings, now: float) -> None:
        self.name, self._now = like.name, now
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
        self._ledger = ledger = Ledger(settings)
        ledger.put_host(replace(like.host, offers=offers, maintenance="", pins=settings.pinning == "plugin"))
        ledger.put_report(
            like.name, GpuNodeStatus(observed_at=datetime.fromtimestamp(now, UTC), devices=devices)
        )
        ledger.refresh(now)
        self.state = ledger.states[like.name]

    def pool_for(self, pod: PodInfo) -> Pool | None:
        """Return the pool in which the pod would get its cards, or None if the node wouldn't take it."""
        verdict = Check(self._ledger, pod, self._now).verdict(self.name)
        if isinstance(verdict, Reason) or not self.state.has_cpu_and_ram(pod.request):
            return None
        return self.state.pools[verdict[0].resource or pod.request.gpus.resources[0].resource]
