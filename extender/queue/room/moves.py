"""Finds a place elsewhere for each pod that defragmenting would evict."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import chain, islice
from operator import itemgetter

from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, Charge
from extender.ledger.what_if import WhatIf
from extender.placement.answers import Assignment
from extender.placement.rules.limits import Shape, size_of
from extender.placement.rules.stock_scheduler import scheduler_objections
from extender.queue.room.plan import Plan, Scene

_MOST_NODES = 16  # that get the whole check, for one victim
_MOST_CARDS = 256  # that are looked at for one kind of pod


class Vacancies:
    """The free MiB on each card that could take one more pod, counting what its borrowers would give up."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._first_two: dict[Hashable, list[tuple[str, str]]] = {}  # of `_likely`, for each kind of pod

    @cached_property
    def _smallest_first(self) -> list[tuple[int, str, Card]]:
        found = [
            (free, name, card)
            for name, state in self._scene.ledger.states.items()
            if not state.stale
            for pool in state.pools.values()
            for card in pool.cards
            if (free := card.free_without_borrowers) > 0 and (pool.takes_one_more(card) or card.borrowed)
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
        what_if = self._scene.engine.assuming([plan.pod], plan.node, what_if)
        state = self._scene.ledger.states[plan.node]
        needs = {c.pod.uid: card.reserved_mib(c) for card in state.cards for c in card.charges}
        found = {}
        for victim in sorted(plan.victims, key=lambda pod: -needs.get(pod.uid, 0)):
            if (moved := self._place(victim, needs.get(victim.uid, 0), what_if)) is None:
                return None
            what_if = what_if.with_pods(moved.pods)
            found[victim.uid] = moved.node
        return tuple(found[victim.uid] for victim in plan.victims)

    def _place(self, victim: PodInfo, mib: int, what_if: WhatIf) -> Assignment | None:
        """Return the place of a victim's replacement, on the node with the fullest card that takes it."""
        engine, pod = self._scene.engine, victim.successor(self._scene.now)
        likely = (node for node, _ in islice(self._likely(victim, mib), _MOST_NODES))
        # Its own node has the victims' CPU and RAM too.
        answers = (engine.assign_over_borrowers(pod, node, what_if) for node in chain(likely, [victim.node]))
        return next((answer for answer in answers if isinstance(answer, Assignment)), None)

    def _likely(self, pod: PodInfo, mib: int) -> Iterator[tuple[str, str]]:
        """Yield the nodes that may take a pod of `mib` MiB, each with a card's UUID, the fullest first.

        The UUID is "" if the device plugin would choose the card.
        """
        cards, states, policy = self._smallest_first, self._scene.ledger.states, pod.request.policy
        large_enough = cards[bisect_left(cards, mib, key=itemgetter(0)) :]
        allowed = ((node, card) for _, node, card in large_enough if policy.allows_model(card.model))
        if pod.request.gpus.pinned:
            places = ((node, card.uuid) for node, card in allowed)
        else:
            shape, size, too_large = Shape.of(pod.request), size_of(pod.request), self._scene.engine.too_large
            places = ((node, "") for node, card in allowed if card.borrowed or size < too_large(shape, node))
        for node, uuid in islice(places, _MOST_CARDS):
            if node in states and not any(scheduler_objections(pod, states[node])):
                yield node, uuid
