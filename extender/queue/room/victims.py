"""Chooses the pods that must leave one node for a waiting pod to fit.

Arithmetic on each card gives an estimate, which is quick. Only the real check makes it a plan, since the
pods that leave also change which card the device plugin gives out next.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, Charge, NodeState
from extender.ledger.what_if import NO_CHANGE, WhatIf
from extender.placement.reasons import Reason
from extender.placement.rules.kept import place_in_line
from extender.queue.room.goals import Goal
from extender.queue.room.plan import Plan, Steps

_MOST_CARDS_TRIED = 3


class NodePlanner:
    """One goal on one node. `gone` are the UIDs of pods that kube-scheduler will preempt in any case."""

    def __init__(self, goal: Goal, state: NodeState, gone: Collection[str] = ()) -> None:
        self._goal, self._state, self._scene = goal, state, goal.scene
        self._request = goal.scene.engine.request_of(goal.pod)
        self._pods = [pod for pod in goal.scene.ledger.pods(state.name) if not pod.is_holder]
        self._going = {pod.uid for pod in self._pods if goal.waits_for(pod)}.union(gone)
        self._preempted = [pod for pod in self._pods if pod.uid in gone and not goal.scene.is_going(pod)]
        self._levels = {
            pod.uid: level
            for pod in self._pods
            if pod.uid not in self._going and (level := goal.rank(pod)) is not None
        }

    @cached_property
    def estimate(self) -> list[PodInfo] | None:
        """Return the victims that arithmetic suggests, or None if no card can have room."""
        gpus, by_card = self._request.gpus, self._by_card
        cards = gpus.count
        if not by_card or (len(by_card) < cards and (gpus.pinned or not by_card[0][0].shared)):
            return None
        victims = list({pod.uid: pod for _, pods in by_card[:cards] for pod in pods}.values())
        if not self._has_cpu_and_ram(victims):
            others = {
                c.pod.uid: c.pod
                for card in self._state.cards
                for c in card.charges
                if c.pod not in victims and self._may_take(c, card)
            }
            best_last = sorted(
                others.values(), key=lambda pod: (pod.request.borrows, pod.request.cpu, pod.request.ram_mib)
            )
            while best_last and not self._has_cpu_and_ram(victims):
                victims.append(best_last.pop())
        return victims if self._has_cpu_and_ram(victims) and self._allows(victims) else None

    def plan(self) -> Steps[Plan | None]:
        """Return the proved plan, in which every victim is needed, or None."""
        tried = set()
        for victims in self._guesses():
            if (uids := frozenset(pod.uid for pod in victims)) in tried:
                continue
            tried.add(uids)
            yield
            if self._cards_without(victims) is None:
                continue
            for pod in sorted(victims, key=self._most_important_first):  # as kube-scheduler reprieves them
                fewer = [other for other in victims if other is not pod]
                if frozenset(other.uid for other in fewer) not in tried:
                    yield
                    victims = victims if self._cards_without(fewer) is None else fewer
            if plan := self.prove(victims):
                return plan
        return None

    def prove(self, victims: Sequence[PodInfo]) -> Plan | None:
        """Return the plan with these victims, if they may go and the pod would then pass the check."""
        goal = self._goal
        if not (all(pod.uid in self._levels for pod in victims) and self._allows(victims)):
            return None
        if (cards := self._cards_without(victims)) is None:
            return None
        in_order = tuple(sorted(victims, key=self._most_important_first))
        return goal.complete(
            Plan(goal.purpose, self._state.name, cards, in_order, goal.pod), self._without(victims)
        )

    def _guesses(self) -> Iterator[list[PodInfo]]:
        """Yield sets of victims that may be enough, the smaller first."""
        if self.estimate is None:
            return
        yield self.estimate
        for card, victims in self._by_card[:_MOST_CARDS_TRIED]:
            yield victims
            yield self._within_budgets([charge.pod for charge in card.charges])
        yield self._within_budgets(self._pods)

    def _allows(self, victims: Sequence[PodInfo]) -> bool:
        return self._goal.allows(victims, self._preempted)

    def _may_take(self, charge: Charge, card: Card) -> bool:
        return charge.pod.uid in self._levels and (charge.borrows or self._goal.may_take(charge, card))

    def _preference(self, charge: Charge) -> float:
        """Return a key that is least for the pod to take, of several of one level."""
        return -(charge.pod.started or 0) if charge.borrows else self._goal.preference(charge)

    def _within_budgets(self, pods: Sequence[PodInfo]) -> list[PodInfo]:
        chosen: list[PodInfo] = []
        may_go = (pod for pod in pods if pod.uid in self._levels)
        for pod in sorted(may_go, key=self._most_important_first, reverse=True):
            if self._allows([*chosen, pod]):
                chosen.append(pod)
        return chosen

    def _most_important_first(self, pod: PodInfo) -> tuple[float, ...]:
        return -self._levels[pod.uid], -pod.priority, pod.started or 0

    @cached_property
    def _by_card(self) -> list[tuple[Card, list[PodInfo]]]:
        """Return each card that can have room with its victims, the cheapest first."""
        gpus, policy = self._request.gpus, self._request.policy
        found = [
            (card, victims)
            for name, pool in self._state.pools.items()
            if gpus.draws_on(name)
            for card in pool.cards
            if (victims := self._victims_on(card)) is not None
            and card.usable
            and card.uuid not in self._closed
            and policy.allows_model(card.model)
            and policy.allows_sharing(card.sharing)
        ]
        return sorted(found, key=lambda each: self._goal.cost(each[1]))

    def _victims_on(self, card: Card) -> list[PodInfo] | None:
        """Return few pods, of the lowest levels, that leave enough memory and a replica on a card."""
        levels, request = self._levels, self._request
        staying = [c for c in card.charges if not c.pod.is_holder and c.pod.uid not in self._going]
        movable = [c for c in staying if self._may_take(c, card)]
        size = request.expected(card.model, card.memory or 0)
        needed = (card.memory or 0) // card.replicas if size is None else size
        free = (card.memory or 0) - card.stray - sum(charge.mib for charge in staying)
        free += min(card.lent, sum(charge.mib for charge in staying if charge.borrows))
        if not card.shared and (not request.gpus.pinned or any(charge.replicas for charge in staying)):
            enough = len(movable) == len(staying) and (size or 0) <= (card.memory or 0)
            return [charge.pod for charge in staying] if enough else None
        short = max(needed - free, card.shared and len(staying) >= card.replicas)
        if short > sum(charge.mib for charge in movable):
            return None

        chosen: list[Charge] = []
        while short > 0 and movable:
            lowest = min(levels[charge.pod.uid] for charge in movable)
            among = [charge for charge in movable if levels[charge.pod.uid] == lowest]
            wanted = min(short, max(charge.mib for charge in among))  # enough alone, or else the largest
            best = min((charge for charge in among if charge.mib >= wanted), key=self._preference)
            movable = [charge for charge in movable if charge is not best]
            if self._allows([charge.pod for charge in (*chosen, best)]):
                chosen.append(best)
                short -= best.mib
        if short > 0:
            return None
        victims = []
        for charge in reversed(chosen):  # a large pod of a higher level can make earlier ones needless
            if short + charge.mib <= 0:
                short += charge.mib
            else:
                victims.append(charge.pod)
        return victims

    @cached_property
    def _closed(self) -> set[str]:
        """Return the cards that are kept for pods ahead in the line, or that pods were evicted from."""
        ledger, pod = self._scene.ledger, self._goal.pod
        return {
            card
            for uid, room in ledger.kept.rooms.items()
            if room.node == self._state.name and uid != pod.uid
            if room.eviction or place_in_line(ledger.pending[uid]) < place_in_line(pod)
            for card in room.cards
        }

    def _has_cpu_and_ram(self, victims: Sequence[PodInfo]) -> bool:
        """Return whether the node would have the pod's CPU and RAM without these pods."""
        state = self._state
        if not state.has_cpu_and_ram(self._request):
            going = filter(None, map(self._scene.ledger.bound, self._going))
            freed = [pod.request for pod in (*going, *victims)]
            cpu, ram_mib = sum(each.cpu for each in freed), sum(each.ram_mib for each in freed)
            state = replace(state, free_cpu=state.free_cpu + cpu, free_ram_mib=state.free_ram_mib + ram_mib)
        return state.has_cpu_and_ram(self._request)

    def _without(self, victims: Sequence[PodInfo]) -> WhatIf:
        removed = self._going.union(pod.uid for pod in victims)
        if not self._request.gpus.pinned:
            removed |= self._state.holders_only_of(removed)
        return NO_CHANGE.without(removed)

    def _cards_without(self, victims: Sequence[PodInfo]) -> tuple[str, ...] | None:
        """Return the cards that the pod would get once these pods were gone, or None if it wouldn't fit."""
        scene, pod = self._scene, self._goal.pod
        if not self._has_cpu_and_ram(victims):
            return None
        answer = scene.engine.assign_outside(self._closed, pod, self._state.name, self._without(victims))
        if answer is Reason.BEING_FREED:
            return scene.ledger.kept.rooms[pod.uid].cards
        if isinstance(answer, Reason):
            return None
        return tuple(sorted({card.uuid for card in answer.cards} - self._closed))
