"""The rules about cards that hold however a pod gets one."""

import math
from collections.abc import Iterable, Iterator, Sequence

from cluster.device_plugin import mps_share
from cluster.request import GpuRequest
from cluster.settings import Settings
from extender.ledger.guesses import LEAST_OF_SHARE
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.state import Card, Free, Pool
from extender.placement.reasons import Reason
from extender.placement.rules.limits import CardFit, Limit, Shape


def limits_when_empty(shape: Shape, cards: Sequence[Card]) -> Iterator[Limit]:
    """Yield the limit that would hold even if all these cards were empty."""
    if not (cards := [card for card in cards if shape.policy.allows_model(card.model)]):
        yield Limit(Reason.WRONG_MODEL)
    elif not (cards := [card for card in cards if shape.policy.allows_sharing(card.sharing)]):
        yield Limit(Reason.WRONG_SHARING)
    elif shape.unit:
        sizes = [shape.larger_than(card.memory, card) for card in cards if card.memory is not None]
        yield Limit(Reason.TOO_SMALL, max(sizes)) if sizes else Limit(Reason.MEMORY_UNKNOWN)


def limits_on_any(
    shape: Shape, rooms: Sequence[CardFit], passed_over: Sequence[CardFit] = ()
) -> Iterator[Limit]:
    """Yield the limits for a pod that may get any of these cards, and so must fit them all.

    Cards that are `passed_over` by the device plugin change only the reason, if they have room.
    """
    cards = [room.card for room in rooms]
    if not cards:
        yield Limit(Reason.NO_REPLICA)
    elif not all(card.healthy for card in cards):
        yield Limit(Reason.UNHEALTHY)
    elif any(card.cordoned for card in cards):
        yield Limit(Reason.CORDONED)
    elif not all(map(shape.policy.allows_model, {card.model for card in cards})):
        yield Limit(Reason.WRONG_MODEL_ON_SOME)
    elif shape.unit and any(card.memory is None for card in cards):
        yield Limit(Reason.MEMORY_UNKNOWN)
    else:
        sizes = [shape.larger_than(room.mib, room.card) for room in (*rooms, *passed_over)]
        yield Limit(Reason.NO_MEMORY, max(sizes))
        yield Limit(Reason.NO_MEMORY_ON_SOME, min(sizes[: len(rooms)]))
        if any(waits_for_start(shape, card.starting) for card in cards):
            yield Limit(Reason.STARTING)


def waits_for_start(shape: Shape, starting: Sequence[PodInfo]) -> bool:
    """Return whether a pod must wait for these pods of its card to start, as it or one of them starts alone.

    A pod with no size asked nothing of gpupack, and waits for no other.
    """
    alone = (pod.request.policy.start_alone for pod in starting)
    return bool(starting) and bool(shape.policy.start_alone or (shape.unit and any(alone)))


def limits_on_several(replicas: int, pool: Pool, settings: Settings) -> Iterator[Limit]:
    """Yield a refusal if the plugin would fail a container that asks it for this many replicas."""
    plugin, allowed = pool.plugin, settings.placement.several_replicas_on_mps
    # With no labels and no agent, replicas pass for whole cards until the plugin's refusal shows otherwise.
    shared = any(card.replicas > 1 or (plugin.refused_several and not card.uuid) for card in pool.cards)
    if (
        replicas > 1
        and shared
        and not plugin.allows_several_replicas(len(pool.cards), several_on_mps=allowed)
    ):
        setting_would_help = plugin.allows_several_replicas(len(pool.cards), several_on_mps=True)
        yield Limit(Reason.SEVERAL_ON_MPS if setting_would_help else Reason.ONE_REPLICA_ONLY)


def limits_of_mps(shape: Shape, pool: Pool, cards: Iterable[Card]) -> Iterator[Limit]:
    for card in cards:
        if card.sharing == "mps":
            yield Limit(Reason.OVER_MPS_LIMIT, shape.larger_than(mps_limit(shape.gpus, card, pool), card))


def mps_limit(gpus: GpuRequest, card: Card, pool: Pool) -> int:
    """Return the most MiB that MPS lets a pod's containers use on a card, together."""
    wanted = next((each for each in gpus.resources if each.resource == pool.resource), None)
    if wanted is None:  # pinned
        shares = 1
    elif pool.plugin.gke:  # its limit grows with a container's replicas
        shares = min(wanted.count, card.replicas)
    else:
        shares = math.ceil(wanted.count / wanted.widest)
    return mps_share(card.memory or 0, card.replicas, shares)


def free_for(request: PodRequest, card: Card) -> tuple[Free, float]:
    """Return what is free on a card for a pod, and the part of its share that it needs if it has no size."""
    with_guesses = Free(card.free_to_borrow if request.borrows else card.free, card.incoming, card.uncertain)
    return (
        (card.without_guesses or with_guesses, LEAST_OF_SHARE) if request.last_resort else (with_guesses, 1)
    )


def not_full(pool: Pool) -> list[Card]:
    """Return the cards that may have a replica left for the device plugin to hand out."""
    return [card for card in pool.cards if card.offered and card.fewest_in_use < card.replicas]


def free_when_vacated(card: Card) -> int:
    """Return an unshared card's free MiB without the pod that has it, which ends before another gets it."""
    in_the_way = (charge for charge in card.charges if charge.replicas > charge.outdated + charge.unsure)
    return card.free + sum(charge.mib for charge in in_the_way)
