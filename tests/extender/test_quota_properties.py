"""Budgets in the property test's world, where quotas change too. Seeded."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from extender.placement.answers import Assignment
from extender.placement.reasons import Reason
from tests.extender.pinning_world import PinningWorld
from tests.extender.scheduled_world import ScheduledWorld
from tests.extender.test_quota import COUNT, LIMITS, quota
from tests.extender.world import MEMORY

TEAMS = ("red", "blue", "unlimited")


class Budgeted:
    """Compares each booking with what the team's pods truly hold."""

    PACE = ScheduledWorld.PACE | {"change_quota": 1}

    def __init__(self, rng):
        self.limits = {"red": (1500, 3), "blue": (800, 9)}  # MiB and count
        super().__init__(rng)

    def fill(self, sim):
        self.put_quotas(sim)
        super().fill(sim)
        book = sim.book
        sim.book = lambda pod, node: self.checked(book(pod, node))

    def put_quotas(self, sim):
        for team, (mib, count) in self.limits.items():
            sim.ledger.budgets.put(quota({LIMITS: f"{mib}Mi", COUNT: str(count)}, namespace=team))

    def change_quota(self):
        self.limits[self.rng.choice(TEAMS[:2])] = (
            self.rng.choice([300, 1000, 2500]),
            self.rng.choice([2, 4, 9]),
        )
        self.put_quotas(self.sim)

    def new_pod(self, node):
        return replace(super().new_pod(node), namespace=self.rng.choice(TEAMS))

    def checked(self, booking):
        self.seen["over quota"] += booking is Reason.OVER_QUOTA
        if isinstance(booking, Assignment) and (team := booking.pod.namespace) in self.limits:
            self.seen["within quota"] += 1
            pods = [pod for pod in (*self.pods.values(), *self.binds, booking.pod) if pod.namespace == team]
            mib, count = self.limits[team]
            assert sum(map(self.least_held, pods)) <= mib
            if any(pod.request.gpus.pinned_cards for pod in pods):
                assert sum(map(self.gpus, pods)) <= count
        return booking

    def gpus(self, pod):
        return pod.request.gpus.pinned_cards + sum(each.count for each in pod.request.gpus.resources)

    def least_held(self, pod):
        gpus = pod.request.gpus
        if pod.node == "whole" and not (gpus.pinned and self.size(pod)):
            return MEMORY * self.gpus(pod)
        cards = set(self.machines[pod.node].given.get(pod.key, ()))
        return self.size(pod) * max(gpus.pinned_cards, len(cards), 1)


@pytest.mark.parametrize("kind", [ScheduledWorld, PinningWorld])
def test_no_booking_exceeds_a_budget_and_no_pod_that_one_allows_is_left_waiting(kind):
    seen = Counter()
    for seed in range(25):
        print("seed", seed)
        world = type("World", (Budgeted, kind), {})(Random(seed))
        for _ in range(500):
            world.step()
            world.check()
        assert world.stranded() == []
        totals = [world.ledger.quota_tally(team) for team in TEAMS]
        world.restart()
        assert totals == [world.ledger.quota_tally(team) for team in TEAMS]
        seen += world.seen
    assert min(seen[each] for each in ("over quota", "within quota", "retries")) > 25, seen
