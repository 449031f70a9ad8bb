"""Finds the pods that take memory that is reserved for a neighbour: above their size, or with none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, Charge
from extender.queue.room.plan import Plan, Purpose, Scene


@dataclass(frozen=True, slots=True)
class Overrun:
    """A card that can no longer give its pods what is reserved for them."""

    card: Card
    short_mib: int
    over: tuple[Charge, ...]  # the pods above their size, the furthest first; or else the unsized ones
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
    staying = [
        charge
        for charge in card.charges
        if not (charge.pod.is_holder or charge.borrows or is_going(charge.pod))
    ]
    short = sum(_demand_mib(charge, card) for charge in staying) + card.stray - card.memory
    over = sorted((c for c in staying if excess_mib(c, card)), key=lambda c: -excess_mib(c, card))
    if len(staying) < 2 or not 0 < short <= 2 * sum(excess_mib(charge, card) for charge in over):
        return _by_unsized(card, staying)
    return Overrun(card, short, tuple(over), tuple(c for c in staying if not excess_mib(c, card)))


def _by_unsized(card: Card, charges: Sequence[Charge]) -> Overrun | None:
    """Return the overrun by pods that have no size, if what they really use leaves a sized one short."""
    sized = tuple(charge for charge in charges if charge.pod.request.policy.sized)
    unsized = sorted(
        (c for c in charges if c not in sized and c.used_mib), key=lambda c: -(c.pod.started or 0)
    )
    taken = sum(charge.used_mib or 0 for charge in unsized)
    short = sum(_demand_mib(charge, card) for charge in sized) + taken + card.stray - (card.memory or 0)
    return (
        Overrun(card, short, tuple(unsized), sized)
        if sized and 0 < short <= taken and card.stray <= taken
        else None
    )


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
    if not overrun.over[0].pod.request.policy.sized:
        return _later_unsized(scene, overrun, over)
    if short > 2 * sum(excess_mib(charge, card) for charge in over):
        return ()  # the pod that causes it is protected, and these must not pay for it
    victims: list[PodInfo] = []
    for charge in over:
        if short > 0 and scene.disruption_budgets.allow([*victims, charge.pod]):
            victims.append(charge.pod)
            short -= _demand_mib(charge, card)
    return tuple(victims) if short <= 0 else ()


def _later_unsized(scene: Scene, overrun: Overrun, unsized: list[Charge]) -> tuple[PodInfo, ...]:
    """Return the youngest unsized pods that have taken the memory of sized pods that came before them."""
    victims: list[PodInfo] = []
    for charge in unsized:
        later = (each for each in overrun.hurt if (each.pod.started or 0) > (charge.pod.started or 0))
        short = overrun.short_mib - sum(_demand_mib(each, overrun.card) for each in later)
        if 0 < short <= (charge.used_mib or 0) and scene.disruption_budgets.allow([charge.pod]):
            return (charge.pod,)
    short, last_sized = overrun.short_mib, max(each.pod.started or 0 for each in overrun.hurt)
    for charge in unsized:  # no one of them is enough
        if short > 0 and (charge.pod.started or 0) >= last_sized:
            victims.append(charge.pod)
            short -= charge.used_mib or 0
    return tuple(victims) if short <= 0 and scene.disruption_budgets.allow(victims) else ()


def _demand_mib(charge: Charge, card: Card) -> int:
    """Return the MiB that a pod uses now, or what is reserved for it if that is more."""
    size = charge.pod.request.policy.size_on(card.memory or 0)
    return charge.mib if size is None else max(size, charge.used_mib or 0)
