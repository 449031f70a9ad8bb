"""Replay keeps to the protocol under every policy, as checked by separate arithmetic."""

from random import Random
from statistics import fmean

import pytest

from extender.placement.score import ranker
from gpupack.replay.run import POLICIES, RunOptions, run
from gpupack.replay.trace import Shape, TraceNode, TracePod, arrivals
from tests.packing import traces


def fits(shape, node, cpu, ram_mib, cards, replicas, pinning):
    """`cards` has the shares of each card's pods."""
    if cpu < shape.cpu or ram_mib < shape.ram_mib or (shape.models and node.model not in shape.models):
        return False
    if not shape.is_fraction:
        return sum(not pods for pods in cards) >= shape.cards
    if not replicas or pinning:
        return any(sum(pods) + shape.share <= 1000 for pods in cards if len(pods) != replicas)
    fewest = min(map(len, cards), default=replicas)
    return fewest < replicas and all(sum(pods) + shape.share <= 1000 for pods in cards if len(pods) == fewest)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    "options",
    [
        RunOptions(1),
        RunOptions(None),
        RunOptions(2, replicas=3),
        RunOptions(3, stock_cpu_pods=True),
        RunOptions(4, replicas=3, pinning=True),
    ],
)
def test_nothing_is_overbooked_and_every_pod_that_fits_is_placed(policy, options):
    outcome = run(traces.nodes(20), traces.pods(200), policy, options)
    nodes = [[node, node.cpu, node.ram_mib, [[] for _ in range(node.cards)]] for node in outcome.nodes]
    for (_, shape), placement in zip(outcome.pods, outcome.placements, strict=True):
        if placement is None:
            assert not any(fits(shape, *node, options.replicas, options.pinning) for node in nodes)
            continue
        node = nodes[placement.node]
        assert fits(shape, *node, options.replicas, options.pinning)
        assert len(set(placement.cards)) == shape.cards
        node[1:3] = node[1] - shape.cpu, node[2] - shape.ram_mib
        for card in (node[3][number] for number in placement.cards):
            assert options.pinning or not options.replicas or not card or len(card) == min(map(len, node[3]))
            card.append(shape.share)
            assert sum(card) <= 1000
    assert outcome.refused
    used = sum(sum(card) for node in nodes for card in node[3])
    assert outcome.allocated[-1] == pytest.approx(used / 10 / sum(node[0].cards for node in nodes))


def test_pack_is_the_extender_s_own_score(monkeypatch):
    def worst_first(*given, costs=ranker.costs):
        places, cost = costs(*given)
        return places, -cost

    trace = traces.nodes(20), traces.pods(200), "pack", RunOptions(1)
    best = run(*trace).at(100)
    monkeypatch.setattr(ranker, "costs", worst_first)
    assert run(*trace).at(100) < best - 5


@pytest.mark.parametrize("options", [{}, {"replicas": 100}, {"churn": True}])
def test_pack_allocates_more_than_the_baselines(options):
    def allocated(policy):
        outcomes = [
            run(traces.nodes(60), traces.pods(400), policy, RunOptions(seed, **options)) for seed in (1, 2)
        ]
        return fmean(outcome.steady for outcome in outcomes)

    assert allocated("pack") > max(allocated("fgd"), allocated("best-fit")) > allocated("random")


@pytest.mark.parametrize("replicas", [None, 8])
def test_under_churn_every_policy_meets_the_same_load(replicas):
    options = RunOptions(5, churn=True, replicas=replicas)
    ours, theirs = (run(traces.nodes(10), traces.pods(100), policy, options) for policy in ("pack", "random"))
    assert ours.pods == theirs.pods
    assert ours.load.tolist() == theirs.load.tolist()
    assert 95 < ours.load.max() <= 100
    assert ours.steady > 70, "what has left is free again"


def test_a_seed_gives_the_same_placements_again():
    first, again, other = (
        run(traces.nodes(10), traces.pods(100), "pack", RunOptions(seed)) for seed in (1, 1, 2)
    )
    assert first.placements == again.placements != other.placements


@pytest.mark.parametrize("count", [10, 5000])
def test_arrivals_are_resampled_or_cut_to_the_demand(count):
    order = arrivals(traces.pods(count), 500_000, Random(1))
    asked = [pod.shape.gpu for pod in order]
    assert sum(asked[:-1]) < 500_000 <= sum(asked)
    assert len(set(order)) == min(count, len(order))


def test_fgd_avoids_the_gap_that_best_fit_leaves():
    nodes = [TraceNode(name, 64000, 65536, 1, "T4") for name in "ab"]
    pods = [TracePod(str(n), Shape(1000, 1024, 1, share)) for n, share in enumerate([500, 300, *[500] * 8])]
    second = {
        policy: run(nodes, pods, policy, RunOptions(None)).placements[1].node
        for policy in ("best-fit", "fgd")
    }
    assert second == {"best-fit": 0, "fgd": 1}
