"""Finds a place elsewhere for each pod that defragmenting would evict."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from operator import itemgetter

from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, Charge
from extender.ledger.what_if import WhatIf
from extender.placement.rules.check import Check
from extender.queue.room.plan import Plan, Scene

_MOST_NODES = 16  # that get the whole check, for one victim
_MOST_CARDS = 256  # that are looked at for one kind of pod


class Vacancies:
    """The free MiB on each card that could take one more pod."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._first_two: dict[Hashable, list[tuple[str, str]]] = {}  # of `_likely`, for each kind of pod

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
        return sorted(found, key=itemgetter(0, 1))

    @cached_property
    def largest(self) -> int:
        return self._smallest_first[-1][0] if self._smallest_first else 0

    def may_have_place(self, charge: Charge, card: Card) -> bool:
        """Return whether arithmetic finds another card for a pod that is on this one."""
        pod, mib = charge.pod, card.reserved_mib(charge)
        if (key := (pod.request, pod.traits.constraints, mib)) not in self._first_two:
            self._first_two[key] = [*islice(self._likely(pod, mib), 2)]
        return any(node != pod.node or uuid not in ("", card.uuid) for node, uuid in self._first_two[key])

    def destinations(self, plan: Plan, what_if: WhatIf) -> tuple[str, ...] | None:
        """Return a node for each victim, once the waiting pod has its room. None if one has no place."""
        assert plan.pod is not None
        what_if = what_if.with_pods([plan.pod], plan.node)
        state = self._scene.ledger.states[plan.node]
        needs = {c.pod.uid: card.reserved_mib(c) for card in state.cards for c in card.charges}
        found = {}
        for victim in sorted(plan.victims, key=lambda pod: -needs.get(pod.uid, 0)):
            if (moved := self._place(victim, needs.get(victim.uid, 0), what_if)) is None:
                return None
            what_if = what_if.with_pods([moved], moved.node)
            found[victim.uid] = moved.node
        return tuple(found[victim.uid] for victim in plan.victims)

    def _place(self, victim: PodInfo, mib: int, what_if: WhatIf) -> PodInfo | None:
        """Return a victim's replacement on the node with the fullest card that takes it, or None."""
        ledger, now = self._scene.ledger, self._scene.now
        name = f"{victim.uid}-again"  # so that no report is taken to be about it
        pod = replace(victim, name=name, uid=name, node="", card="", started=now)
        check = Check(ledger, pod, now, what_if=what_if, last_resort=False)
        likely = (node for node, _ in islice(self._likely(victim, mib), _MOST_NODES))
        for node in chain(likely, [victim.node]):  # its own node has the victims' CPU and RAM too
            passes = check.passes(node)
            if passes and ledger.state_if(what_if, node, now).has_cpu_and_ram(pod.request):
                return replace(pod, node=node)
        return None

    def _likely(self, pod: PodInfo, mib: int) -> Iterator[tuple[str, str]]:
        """Yield the nodes that may take a pod of `mib` MiB, each with a card's UUID, the fullest first.

        The UUID is "" if the device plugin would choose the card.
        """
        cards, cache, policy = self._smallest_first, self._scene.cache, pod.request.policy
        large_enough = cards[bisect_left(cards, mib, key=itemgetter(0)) :]
        places = ((node, card.uuid) for _, node, card in large_enough if policy.allows_model(card.model))
        if cache is not None and not pod.request.gpus.pinned:
            places = ((node, "") for node in cache.fitting(pod.request, (node for node, _ in places)))
        for node, uuid in islice(places, _MOST_CARDS):
            state = self._scene.ledger.states.get(node)
            if state and state.has_cpu_and_ram(pod.request) and pod.traits.accepts(state.host.node):
                yield node, uuid
