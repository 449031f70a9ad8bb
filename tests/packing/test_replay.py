"""Replay keeps to the protocol under every policy, as checked by separate arithmetic."""

from random import Random
from statistics import fmean

import pytest

from extender.scoring import _placer as placer
from gpupack.replay.run import POLICIES, Rules, run
from gpupack.replay.trace import Job, Machine, Shape, arrivals
from tests.packing import traces


def fits(shape, machine, cpu, memory, cards, replicas):
    """`cards` has the shares of each card's pods."""
    if cpu < shape.cpu or memory < shape.memory or (shape.models and machine.model not in shape.models):
        return False
    if not shape.is_fraction:
        return sum(not pods for pods in cards) >= shape.cards
    if not replicas:
        return any(sum(pods) + shape.share <= 1000 for pods in cards)
    fewest = min(map(len, cards), default=replicas)
    return fewest < replicas and all(sum(pods) + shape.share <= 1000 for pods in cards if len(pods) == fewest)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "rules", [Rules(1), Rules(None), Rules(2, replicas=3), Rules(3, stock_cpu_pods=True)]
)
def test_nothing_is_overbooked_and_every_pod_that_fits_is_placed(policy, rules):
    outcome = run(traces.machines(20), traces.jobs(200), policy, rules)
    nodes = [
        [machine, machine.cpu, machine.memory, [[] for _ in range(machine.cards)]]
        for machine in outcome.machines
    ]
    for (_, shape), spot in zip(outcome.jobs, outcome.spots, strict=True):
        if spot is None:
            assert not any(fits(shape, *node, rules.replicas) for node in nodes)
            continue
        node = nodes[spot.node]
        assert fits(shape, *node, rules.replicas)
        assert len(set(spot.cards)) == shape.cards
        node[1:3] = node[1] - shape.cpu, node[2] - shape.memory
        for card in (node[3][number] for number in spot.cards):
            assert not rules.replicas or not card or len(card) == min(map(len, node[3]))
            card.append(shape.share)
            assert sum(card) <= 1000
    assert outcome.refused
    used = sum(sum(card) for node in nodes for card in node[3])
    assert outcome.allocated[-1] == pytest.approx(used / 10 / sum(node[0].cards for node in nodes))


def test_pack_is_the_extender_s_own_score(monkeypatch):
    def worst_first(*given, costs=placer.costs):
        places, cost = costs(*given)
        return places, -cost

    trace = traces.machines(20), traces.jobs(200), "pack", Rules(1)
    best = run(*trace).at(100)
    monkeypatch.setattr(placer, "costs", worst_first)
    assert run(*trace).at(100) < best - 5


@pytest.mark.parametrize("rules", [{}, {"replicas": 100}, {"churn": True}])
def test_pack_allocates_more_than_the_baselines(rules):
    def allocated(policy):
        outcomes = [
            run(traces.machines(60), traces.jobs(400), policy, Rules(seed, **rules)) for seed in (1, 2)
        ]
        return fmean(outcome.steady for outcome in outcomes)

    assert allocated("pack") > max(allocated("fgd"), allocated("best-fit")) > allocated("random")


@pytest.mark.parametrize("replicas", [None, 8])
def test_under_churn_every_policy_meets_the_same_load(replicas):
    rules = Rules(5, churn=True, replicas=replicas)
    ours, theirs = (
        run(traces.machines(10), traces.jobs(100), policy, rules) for policy in ("pack", "random")
    )
    assert ours.jobs == theirs.jobs
    assert ours.load.tolist() == theirs.load.tolist()
    assert 95 < ours.load.max() <= 100
    assert ours.steady > 70, "what has left is free again"


def test_a_seed_gives_the_same_placements_again():
    first, again, other = (
        run(traces.machines(10), traces.jobs(100), "pack", Rules(seed)) for seed in (1, 1, 2)
    )
    assert first.spots == again.spots != other.spots


@pytest.mark.parametrize("count", [10, 5000])
def test_arrivals_are_resampled_or_cut_to_the_demand(count):
    order = arrivals(traces.jobs(count), 500_000, Random(1))
    asked = [job.shape.gpu for job in order]
    assert sum(asked[:-1]) < 500_000 <= sum(asked)
    assert len(set(order)) == min(count, len(order))


def test_fgd_avoids_the_gap_that_best_fit_leaves():
    nodes = [Machine(name, 64000, 65536, 1, "T4") for name in "ab"]
    pods = [Job(str(n), Shape(1000, 1024, 1, share)) for n, share in enumerate([500, 300, *[500] * 8])]
    second = {policy: run(nodes, pods, policy, Rules(None)).spots[1].node for policy in ("best-fit", "fgd")}
    assert second == {"best-fit": 0, "fgd": 1}
