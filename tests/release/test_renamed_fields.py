"""Renamed fields answer to their released names, in calls that no signature shows."""

import dataclasses

from extender.prices import price
from gpupack.replay.floor import Choice

from gpupack.replay.baselines import Chooser
from gpupack.replay.run import POLICIES, Rules, run
from gpupack.replay.trace import Job, Machine, Shape


def test_a_copy_can_replace_a_field_by_its_released_name():
    assert Shape(cpu=1, memory=2, cards=0, share=0)._replace(memory=3).memory == 3
    assert dataclasses.replace(price(mix=[], kinds=[], supply=[]), trust=0.5).trust == 0.5


def test_a_policy_written_against_the_release_still_runs(monkeypatch):
    class MostRam(Chooser):
        def choose(self, number, shape):
            return Choice(int(self.floor.memory.argmax()))

    monkeypatch.setitem(POLICIES, "most-ram", MostRam)
    machines = [Machine(name, cpu=9, memory=mib, cards=1, model="") for name, mib in (("a", 8), ("b", 9))]
    jobs = [Job(name, Shape(1, 2, 1, 1000)) for name in "pq"]
    outcome = run(machines=machines, jobs=jobs, policy="most-ram", rules=Rules(None))
    assert [spot.node for spot in outcome.spots] == [1, 0]
