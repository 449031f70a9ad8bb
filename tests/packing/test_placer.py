"""The ranker keeps tables and caches. None of them may change an answer."""

from functools import partial
from random import Random

import numpy as np
import pytest

from extender.placement.rules.cache import FitCache
from extender.placement.score.ranker import Ranker
from tests.extender.builders import gpu_pod, pinned
from tests.packing.small_cluster import SmallCluster, needing


def any_pod(name, rng):
    policy = rng.choice([{}, {}, {"strategy": "spread"}, {"compute": "60"}, {"models": "A10"}])
    pod = rng.choice(
        [
            lambda: pinned(name, rng.choice([0.001, 0.3, 0.5, 1]), **policy),
            lambda: gpu_pod(name, rng.choice([1, 1, 2, 4]), **policy),
            lambda: gpu_pod(
                name, rng.choice([1, 1, 2]), memory=rng.choice(["1Mi", "3Gi", "9Gi", "30Gi"]), **policy
            ),
        ]
    )()
    return needing(pod, cpu=rng.choice([0, 1, 8, 10**30]), ram_gib=rng.choice([0, 16]))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(6))
def test_it_ranks_exactly_the_nodes_that_fit_and_as_a_new_ranker_would(seed):
    rng = Random(seed)
    cluster, running = SmallCluster(rng.choice(["distributed", "packed"])), []
    for step in range(150):
        if rng.random() < 0.15:
            card = {"memory": rng.choice([None, 20000, 40000]), "model": rng.choice(["", "L4", "A10"])}
            card |= {"replicas": rng.choice([1, 1, 4]), "stray": rng.choice([0, 0, 7000, 50000])}
            cluster.add(f"n{step:03}", cards=rng.choice([1, 2, 4]), cpu=rng.choice([0, 32]), ram=256, **card)
        if cluster.devices and rng.random() < 0.04:
            cluster.ledger.drop_host(gone := rng.choice(list(cluster.devices)))
            del cluster.devices[gone]
        if running and rng.random() < 0.3:
            cluster.ledger.drop_pod(running.pop(rng.randrange(len(running))))

        pod = any_pod(f"p{step}", rng)
        cluster.learn([pod])
        ranking, fitting = (
            cluster.ranking(pod),
            [n for n in cluster.devices if cluster.refusal(pod, n) is None],
        )
        assert sorted(ranking) == fitting

        fresh = Ranker(cluster.ledger, FitCache(cluster.ledger))
        fresh._table.classes, fresh.weights = (
            dict(cluster.engine.ranker._table.classes),
            cluster.engine.ranker.weights,
        )
        assert _costs(fresh, pod, fitting) == pytest.approx(_costs(cluster.engine.ranker, pod, fitting))
        del cluster.ledger.observers[-2:], cluster.ledger.expected.observers[-1]

        scores = cluster.scores(pod)
        assert all(type(score) is int and 0 <= score <= 10 for score in scores.values())
        assert [node for node, score in scores.items() if score == 10] == ranking[:1]
        if ranking:
            cluster.book(pod, ranking[0])
            running.append(pod.key)


def _costs(placer, pod, nodes):
    _, cost = placer._order(pod.request)
    assert np.isfinite(cost).all()
    return [cost[placer._table.names.index(node)] for node in nodes]


def short_list(cluster, pod, among):
    passing = partial(cluster.engine.fitting, pod, passed=True)
    return cluster.engine.ranker.short_list(pod.request, among, passing)


def test_scores_fall_with_rank_and_only_the_best_has_ten():
    cluster = SmallCluster().add(*(f"n{n:03}" for n in range(300)))
    scores = list(cluster.scores(gpu_pod("p", memory="1Gi")).values())
    assert scores[:6] == [10, 9, 8, 7, 6, 5]
    assert scores == sorted(scores, reverse=True)
    assert scores[-1] > 0


def test_the_short_list_is_the_best_candidate_that_fits():
    cluster, pod = (
        SmallCluster().add("a", stray=19000).add("b", stray=9000).add("c", "d"),
        gpu_pod("p", memory="4Gi"),
    )
    assert short_list(cluster, pod, set("abcd")) == ["b"]
    assert short_list(cluster, pod, {"a", "d", "unknown"}) == ["d"]
    assert short_list(cluster, pod, {"a"}) == []


def test_the_short_list_is_empty_once_assumed_pods_leave_no_room_but_nothing_is_refused():
    cluster, pod = SmallCluster().add("a"), gpu_pod("p", memory="4Gi")
    cluster.ledger.expect_bind(gpu_pod("first", fraction="1"), "a")
    assert short_list(cluster, pod, {"a"}) == []
    assert cluster.filter(pod, ["a"]) == (["a"], {})


def test_the_short_list_leaves_a_prefer_no_schedule_taint_to_the_scheduler():
    cluster, pod = (
        SmallCluster().add("a", "b", stray=9000, prefer_no_schedule=True).add("c", "d"),
        gpu_pod("p", memory="4Gi"),
    )
    assert short_list(cluster, pod, set("abcd")) == ["a", "c"]
    assert short_list(cluster, pod, set("ab")) == ["a"]
