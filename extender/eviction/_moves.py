"""Finds a place elsewhere for each pod that defragmenting would evict."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from operator import itemgetter

from extender.eviction._plan import Plan, Scene
from extender.fit._check import Check
from extender.fit._reasons import Reason
from extender.ledger._pod import PodInfo
from extender.ledger._state import Card, NodeState
from extender.ledger._what_if import WhatIf

_MOST_NODES = 16  # that get the whole check, for one victim


class Vacancies:
    """The free MiB on each card that could take one more pod."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    @cached_property
    def _smallest_first(self) -> list[tuple[int, str, Card]]:
        found = [
            (card.free, name, card)
            for name, state in self._scene.ledger.states.items()
            if not state.stale
            for pool in state.pools.values()
            for card in pool.cards
            if card.free > 0 and (card.holder or card.taken < card.replicas)
        ]
        return sorted(found, key=itemgetter(0))

    @cached_property
    def largest(self) -> int:
        return self._smallest_first[-1][0] if self._smallest_first else 0

    def largest_apart_from(self, card: Card) -> int:
        return next((mib for mib, _, other in reversed(self._smallest_first) if other.uuid != card.uuid), 0)

    def destinations(self, plan: Plan, what_if: WhatIf) -> tuple[str, ...] | None:
        """Return a node for each victim, once the waiting pod has its room. None if one has no place."""
        assert plan.pod is not None
        pinned_to = ",".join(plan.cards[: plan.pod.request.gpus.pinned_cards])
        what_if = what_if.with_pods([replace(plan.pod, card=pinned_to)], plan.node)
        state = self._scene.ledger.states[plan.node]
        needs = {c.pod.uid: c.mib for card in state.cards for c in card.charges}
        found = {}
        for victim in sorted(plan.victims, key=lambda pod: -needs.get(pod.uid, 0)):
            if (moved := self._place(victim, needs.get(victim.uid, 0), what_if)) is None:
                return None
            what_if = what_if.with_pods([moved], moved.node)
            found[victim.uid] = moved.node
        return tuple(found[victim.uid] for victim in plan.victims)

    def _place(self, victim: PodInfo, mib: int, what_if: WhatIf) -> PodInfo | None:
        """Return a pod as it would be on the fullest card that takes it, or None."""
        ledger, now = self._scene.ledger, self._scene.now
        pod = replace(victim, node="", card="", started=now)
        check = Check(ledger, pod, now, what_if=what_if, last_resort=False)
        for node in islice(self._likely_nodes(victim, mib), _MOST_NODES):
            verdict = check.verdict(node)
            if not isinstance(verdict, Reason) and has_cpu_and_ram(pod, ledger.state_if(what_if, node, now)):
                options = sorted(verdict, key=lambda option: option.spare)[: pod.request.gpus.pinned_cards]
                return replace(pod, node=node, card=",".join(option.cards[0].uuid for option in options))
        return None

    def _likely_nodes(self, pod: PodInfo, mib: int) -> Iterator[str]:
        states, policy, seen = self._scene.ledger.states, pod.request.policy, set()
        for free, node, card in self._smallest_first:
            if node in seen or free < (policy.size_on(card.memory or 0) or mib):
                continue
            if policy.allows_model(card.model) and (state := states.get(node)) is not None:
                seen.add(node)
                if (node == pod.node or has_cpu_and_ram(pod, state)) and pod.traits.accepts(state.host.node):
                    yield node


def has_cpu_and_ram(pod: PodInfo, state: NodeState, freed_cpu: int = 0, freed_ram_mib: int = 0) -> bool:
    """Return whether a node has the CPU and RAM that a pod requests, as kube-scheduler counts them."""
    request = pod.request
    return request.cpu <= max(state.free_cpu + freed_cpu, 0) and request.ram_mib <= max(
        state.free_ram_mib + freed_ram_mib, 0
    )
