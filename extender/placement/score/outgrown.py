"""Steers the replacement of a pod that was evicted as over its size to a card with room for its real use.

Packed by its size, it would take another neighbour's memory at once. This is only a preference, so a new
leader, which doesn't know of it, refuses the same nodes.
"""

from collections.abc import Sequence
from dataclasses import replace

from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.reasons import Reason
from extender.placement.rules.cache import FitCache
from extender.placement.rules.check import Check
from extender.placement.rules.limits import Option

_MOST_CONTROLLERS = 4096


class Outgrown:
    def __init__(self, ledger: Ledger, cache: FitCache) -> None:
        self._ledger, self._cache = ledger, cache
        self._mib: dict[str, int] = {}  # by controller UID, the latest last

    def note(self, pod: PodInfo, peak_mib: int) -> None:
        """Remember the peak of a pod that is being evicted."""
        if controller := pod.traits.controller:
            self._mib[controller] = max(self._mib.pop(controller, 0), peak_mib)
        if len(self._mib) > _MOST_CONTROLLERS:
            del self._mib[next(iter(self._mib))]

    def nodes(self, pod: PodInfo, nodes: Sequence[str], now: float) -> Sequence[str]:
        """Return those of the nodes that have room for the pod's real use, or all of them if none has."""
        check = self._check(pod, now)
        return (check and list(check.passing(nodes))) or nodes

    def options(self, pod: PodInfo, node: str, options: Sequence[Option], now: float) -> Sequence[Option]:
        """Return the same for a pinned pod's options on one node."""
        check = self._check(pod, now)
        if check is None or isinstance(roomy := check.verdict(node), Reason):
            return options
        cards = {card.uuid for option in roomy for card in option.cards}
        left = [option for option in options if cards.issuperset(card.uuid for card in option.cards)]
        return left if len(left) >= pod.request.gpus.pinned_cards else options

    def _check(self, pod: PodInfo, now: float) -> Check | None:
        policy, mib = pod.request.policy, self._mib.get(pod.traits.controller)
        if mib is None or not policy.sized or mib <= (policy.memory or 0):
            return None
        request = replace(pod.request, policy=replace(policy, memory=mib, fraction=None))
        return Check(self._ledger, replace(pod, request=request), now, cache=self._cache)
