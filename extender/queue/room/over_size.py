"""Finds the pods that use more than their size, and so take memory that is reserved for a neighbour."""

from collections.abc import Callable
from dataclasses import dataclass

from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, Charge
from extender.queue.room.plan import Plan, Purpose, Scene


@dataclass(frozen=True, slots=True)
class Overrun:
    """A card that can no longer give its pods what is reserved for them."""

    card: Card
    short_mib: int
    over: tuple[Charge, ...]  # the pods above their size, the furthest first
    hurt: tuple[Charge, ...]  # the others


def excess_mib(charge: Charge, card: Card) -> int:
    """Return the MiB that a pod uses now beyond its size on a card. An earlier peak takes nothing."""
    size = charge.pod.request.policy.size_on(card.memory or 0)
    return 0 if size is None else max((charge.used_mib or 0) - size, 0)


def overrun_on(card: Card, is_going: Callable[[PodInfo], bool] = lambda pod: pod.leaving) -> Overrun | None:
    """Return a card's overrun, or None. Terminating pods count as gone.

    Stray memory and overbooking also leave a card short. It is an overrun if sizes exceeded are most of it.
    """
    if card.free >= 0 or card.memory is None:
        return None
    staying = [charge for charge in card.charges if not (charge.pod.is_holder or is_going(charge.pod))]
    short = sum(_demand_mib(charge, card) for charge in staying) + card.stray - card.memory
    over = sorted((c for c in staying if excess_mib(c, card)), key=lambda c: -excess_mib(c, card))
    if len(staying) < 2 or not 0 < short <= 2 * sum(excess_mib(charge, card) for charge in over):
        return None
    return Overrun(card, short, tuple(over), tuple(c for c in staying if not excess_mib(c, card)))


def plan_over_size(scene: Scene, node: str) -> list[Plan]:
    """Return a plan for each overrun on a node that evicting the pods furthest above their size ends."""
    state = scene.ledger.states.get(node)
    if state is None or not scene.may_evict_on(state):
        return []
    overruns = filter(None, (overrun_on(card, scene.is_going) for card in state.cards))
    return [
        Plan(Purpose.OVER_SIZE, node, (overrun.card.uuid,), victims)
        for overrun in overruns
        if (victims := _victims(scene, overrun))
    ]


def _victims(scene: Scene, overrun: Overrun) -> tuple[PodInfo, ...]:
    card, short = overrun.card, overrun.short_mib
    over = [c for c in overrun.over if scene.may_evict(c.pod) and not scene.is_cooling_down(c.pod)]
    if short > 2 * sum(excess_mib(charge, card) for charge in over):
        return ()  # the pod that causes it is protected, and these must not pay for it
    victims: list[PodInfo] = []
    for charge in over:
        if short > 0 and scene.disruption_budgets.allow([*victims, charge.pod]):
            victims.append(charge.pod)
            short -= _demand_mib(charge, card)
    return tuple(victims) if short <= 0 else ()


def _demand_mib(charge: Charge, card: Card) -> int:
    """Return the MiB that a pod uses now, or what is reserved for it if that is more."""
    size = charge.pod.request.policy.size_on(card.memory or 0)
    return charge.mib if size is None else max(size, charge.used_mib or 0)
