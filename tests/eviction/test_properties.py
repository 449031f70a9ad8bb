"""The evictor's promises, under random arrivals, overruns, delays and failovers. Seeded."""

from collections import Counter
from random import Random

import pytest

from extender.queue.room.plan import Purpose
from tests.eviction.evicting_world import COOL_DOWN_SECONDS, EvictingPinningWorld, EvictingWorld

SEEDS = range(25)
STEPS = 500

kinds = pytest.mark.parametrize("kind", [EvictingWorld, EvictingPinningWorld])


def stirred(world):
    for _ in range(STEPS):
        world.step()
        world.check()
    return world


@kinds
def test_each_eviction_achieves_its_purpose_within_the_budget_and_they_come_to_an_end(kind):
    seen = Counter()
    for seed in SEEDS:
        print("seed", seed)
        world = stirred(kind(Random(seed)))
        world.run_on(8 * COOL_DOWN_SECONDS)
        assert world.run_on(2 * COOL_DOWN_SECONDS) == 0
        assert world.stranded() == []
        seen += world.seen
    purposes = (Purpose.PREEMPT, Purpose.OVER_SIZE, Purpose.IDLE, Purpose.DEFRAGMENT)
    assert min(seen[each] for each in (*purposes, "failovers", "proved", "rooms")) > 0, seen


@kinds
def test_with_every_eviction_off_room_is_kept_and_no_pod_is_evicted_or_stranded(kind):
    rooms = 0
    for seed in SEEDS[:10]:
        print("seed", seed)
        world = stirred(kind(Random(seed), evictions={}))
        world.run_on(COOL_DOWN_SECONDS)
        assert not world.evicted
        assert world.stranded() == []
        rooms += world.seen["rooms"]
    assert rooms > 10
