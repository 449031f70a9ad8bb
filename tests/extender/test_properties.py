"""The ledger's promises, under random arrivals, departures, delays, restarts and ties. Seeded."""

import itertools
from collections import Counter
from random import Random

import pytest

from extender.ledger.dump import dump
from extender.placement.rules.stock_plugin import max_replicas_per_card
from lab.plugin import candidates
from tests.extender.builders import SimCluster, device, use
from tests.extender.pinning_world import PinningWorld
from tests.extender.scheduled_world import ScheduledWorld
from tests.extender.world import World

SEEDS = range(60)
STEPS = 600


@pytest.mark.parametrize("kind", [pytest.param(ScheduledWorld, marks=pytest.mark.slow), PinningWorld])
def test_no_card_is_overbooked_or_given_away_and_nothing_is_left_over(kind):
    seen = Counter()
    for seed in SEEDS:
        print("seed", seed)
        world = kind(Random(seed))
        for _ in range(STEPS):
            world.step()
            world.check()
        for _ in range(70):  # beyond the longest pause after a failed holder
            world.settle()
            world.check()
            if not world.binds and _held(world) == _pinned(world):
                break
        assert _held(world) == _pinned(world)
        assert world.stranded() == []
        assert dump(world.ledger) == world.rebuilt()
        seen += world.seen
    assert min(seen[kind] for kind in ("replicas", "pinned", "holders", "recoveries")) > len(SEEDS) / 2
    assert min(seen[kind] for kind in ("retries", "preemptions", "vetoes", "kept")) > 5, seen


def racing(kind, seed):
    """Yield a world of shared cards after each step, with pods that vanish at the worst moments."""
    print("seed", seed)
    world = kind(Random(seed), races=True)
    del world.machines["whole"]
    world.restart()
    for step in range(STEPS):
        world.step()
        if step % 20 == 0:
            world.stampede()
        yield world


def test_no_departure_overbooks_a_card_that_has_pinned_pods():
    for seed in SEEDS[:30]:
        for world in racing(PinningWorld, seed):
            assert not [pod.name for card in world.overbooked() for pod in world.on(card) if pod.cards]


def test_when_a_departure_does_defeat_the_prediction_the_ledger_shows_it():
    defeats = 0
    for seed in SEEDS[:30]:
        for world in racing(World, seed):
            if world.overbooked():
                world.settle()
                shown = {
                    card.uuid for card in world.ledger.states["shared"].cards if card.declared > card.memory
                }
                assert shown == world.overbooked()
                defeats += 1
                break
    assert defeats


@pytest.mark.parametrize("rule", ["distributed", "packed", "any"])
def test_reach_is_exactly_the_most_that_the_plugin_could_give_each_card(rule):
    for counts, wanted in itertools.product(itertools.product(range(4), repeat=3), range(1, 6)):
        pods = {card: [f"{card}{n}" for n in range(count)] for card, count in zip("ABC", counts, strict=True)}
        sim = SimCluster().node(*(device(card, *map(use, names), replicas=3) for card, names in pods.items()))
        for name in itertools.chain(*pods.values()):
            sim.run(name)

        outcomes = {counts}
        for _ in range(min(wanted, 9 - sum(counts))):
            outcomes = {
                tuple(count + (index == picked) for index, count in enumerate(outcome))
                for outcome in outcomes
                for picked in candidates(dict(enumerate(outcome)), 3, rule)
            }
        most = [max(outcome[index] for outcome in outcomes) - counts[index] for index in range(3)]
        assert max_replicas_per_card(list(sim.state().cards), rule, wanted, 0) == most


def _held(world):
    given = world.machines["whole"].given
    return sorted(
        card for key, pod in world.pods.items() if pod.is_holder and not pod.leaving for card in given[key]
    )


def _pinned(world):
    """The cards that should be held: all that are pinned, unless a terminating holder still has them."""
    given = world.machines["whole"].given
    blocked = {
        card for key, pod in world.pods.items() if pod.is_holder and pod.leaving for card in given[key]
    }
    return sorted(
        {card for pod in world.pods.values() if pod.node == "whole" for card in pod.cards} - blocked
    )
