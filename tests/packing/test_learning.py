"""What the score learns from the pods that it sees, on clusters large enough to trust them."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from extender.placement.score.demand import WINDOW, RecentRequests
from extender.placement.score.gap_value import gap_values
from tests.extender.builders import gpu_pod, pinned
from tests.packing.small_cluster import SmallCluster, needing


def many(pod, count):
    return [replace(pod, uid=f"{pod.uid}-{n}") for n in range(count)]


def spare(count):
    return [f"spare-{n:03}" for n in range(count)]


def test_a_gap_is_worth_what_will_fill_it():
    values = gap_values(((30, 1), (70, 1)))
    assert (values[0], values[29], values[100]) == (0, 0, 1)
    assert values[30] == values[59] > 0.1
    assert values[30] + values[70] == pytest.approx(1, abs=0.03)


def test_gaps_for_a_rare_size_are_cheap():
    assert gap_values(((20, 1), (80, 9)))[20] < 0.05 < gap_values(((20, 9), (80, 1)))[20]


def test_a_gaps_value_is_finite_and_rises_for_any_mix():
    rng = Random(0)
    mixes = [((1, 1),), ((100, 1),), ((51, 1),), ((1, 10**6), (100, 1)), tuple((n, 1) for n in range(1, 101))]
    for _ in range(20):
        sizes = sorted(rng.sample(range(1, 101), rng.randint(1, 12)))
        mixes.append(tuple((size, 10 ** rng.randint(0, 6)) for size in sizes))
    for demand in mixes:
        values = gap_values(demand)
        assert (values[0], values[-1]) == (0, 1), demand
        assert (np.diff(values) >= 0).all(), demand


def test_it_keeps_a_gap_that_pods_will_fill_where_best_fit_would_break_it():
    cluster = SmallCluster().add("a", "b", *spare(100), replicas=8)
    cluster.place(gpu_pod("on-a", fraction="0.5"), "a")
    cluster.place(gpu_pod("on-b", fraction="0.35"), "b")
    small = gpu_pod("small", fraction="0.15")
    assert cluster.ranking(small)[0] == "a"
    cluster.learn([*many(gpu_pod("half", fraction="0.5"), 400), *many(small, 10)])
    assert cluster.ranking(small)[0] == "b"


def test_it_keeps_a_model_for_the_pods_that_need_it():
    cluster = SmallCluster().add("a-rare", model="NVIDIA A100", replicas=1).add(*spare(100), replicas=1)
    assert cluster.ranking(gpu_pod("any"))[0] == "a-rare"
    cluster.learn([*many(gpu_pod("any"), 100), *many(gpu_pod("choosy", models="A100"), 5)])
    assert cluster.ranking(gpu_pod("any"))[-1] == "a-rare"


def test_it_keeps_the_only_node_that_a_large_pod_could_use():
    cluster = (
        SmallCluster().add("a-big", cards=8, replicas=1, cpu=128).add(*spare(20), cards=8, replicas=1, cpu=96)
    )
    usual = needing(pinned("usual", 0.5), cpu=4)
    cluster.learn([*many(usual, 100), needing(gpu_pod("large", 8), cpu=120)])
    assert cluster.ranking(usual)[-1] == "a-big"


def test_the_last_empty_node_is_kept_even_for_a_rare_multi_gpu_pod():
    hungry = needing(gpu_pod("hungry"), cpu=24)  # it strands less on an empty node
    usual = needing(gpu_pod("usual"), cpu=11)

    def best(*empty):
        cluster = SmallCluster().add(*empty, *spare(40), cards=8, replicas=1, cpu=96)
        for node in spare(40):
            cluster.place(needing(gpu_pod(f"on-{node}"), cpu=12), node)
        cluster.learn([*many(hungry, 100), *many(usual, 1000), *many(gpu_pod("eight", 8), 4)])
        return cluster.ranking(hungry)[0]

    assert best(*(f"empty-{n}" for n in range(40))).startswith("empty")
    assert best("empty").startswith("spare")


def test_it_lets_a_nearly_empty_node_drain_for_multi_gpu_pods():
    cluster = SmallCluster().add("a", "b", *spare(20), cards=8, replicas=1)
    cluster.place(gpu_pod("on-a"), "a")
    cluster.place(gpu_pod("on-b", 4), "b")
    cluster.learn([*many(gpu_pod("one"), 200), *many(gpu_pod("eight", 8), 10)])
    assert cluster.ranking(gpu_pod("p"))[:2] == ["b", "a"]


def test_draining_is_worth_more_once_pods_are_seen_to_leave():
    cluster = SmallCluster().add(*spare(20), cards=8, replicas=1)
    cluster.learn([*many(gpu_pod("one"), 20), gpu_pod("eight", 8)])
    still = cluster.engine.ranker.weights.drain_value.max()
    for pod in many(gpu_pod("brief", node="spare-000"), 21):
        cluster.ledger.put_pod(pod)
        cluster.ledger.drop_pod(pod.key)
    cluster.learn([*many(gpu_pod("more"), 20), gpu_pod("another", 8)])
    assert cluster.engine.ranker.weights.drain_value.max() == pytest.approx(7.5 * still)


def test_it_keeps_a_roomy_card_s_last_replica_for_a_large_pod():
    cluster = SmallCluster().add("a", *spare(100), replicas=2)
    small, large = gpu_pod("small", fraction="0.1"), gpu_pod("large", fraction="0.8")
    cluster.place(gpu_pod("first", fraction="0.1"), "a")
    cluster.learn([*many(small, 200), *many(large, 200)])
    assert cluster.ranking(small)[0] != "a"
    assert cluster.ranking(large)[0] == "a"


def test_where_replicas_run_out_first_small_pods_take_small_cards_and_large_pods_large_ones():
    cluster = SmallCluster().add(*(f"large{n}" for n in range(40)), memory=80000, replicas=8)
    cluster.add(*(f"small{n}" for n in range(40)), replicas=8)
    cluster.learn(gpu_pod(f"p{n}", memory=("3Gi", "5Gi", "14Gi")[n % 3]) for n in range(300))
    assert [cluster.ranking(gpu_pod("p", memory=size))[0] for size in ("3Gi", "14Gi")] == ["small0", "large0"]


def test_large_cards_are_kept_for_the_pods_that_need_them():
    cluster = SmallCluster().add(*(f"large{n}" for n in range(10)), memory=80000, replicas=8)
    cluster.add(*(f"small{n}" for n in range(10)), replicas=8)
    cluster.learn(gpu_pod(f"p{n}", memory=("4Gi", "18Gi", "70Gi")[n % 3]) for n in range(60))
    assert cluster.ranking(gpu_pod("p", memory="18Gi"))[0] == "small0"


def test_demand_counts_a_pod_once_and_forgets_the_oldest():
    demand, old, new = RecentRequests(), gpu_pod("old", memory="1Gi"), gpu_pod("new", memory="2Gi")
    for pod in (old, old, gpu_pod("cpu", 0), gpu_pod("bad", memory="lots")):
        demand.record(pod)
    assert demand.summary() == [(old.request, 1)]
    for pod in many(new, WINDOW):
        demand.record(pod)
    assert demand.summary() == [(new.request, WINDOW)]


def test_after_a_restart_demand_comes_back_from_the_ledger():
    cluster = SmallCluster().add("a", "b", replicas=8)
    for pod in [*many(gpu_pod("p", memory="2Gi", node="a"), 3), gpu_pod("q", node="b")]:
        cluster.ledger.put_pod(pod)
    cluster.engine.ranker.sync_table()
    cluster.engine.ranker.seed_demand()
    assert [(request.policy.memory, pods) for request, pods in cluster.engine.ranker.demand.summary()] == [
        (2048, 3),
        (None, 1),
    ]


def test_weights_are_learned_again_only_when_much_has_changed():
    cluster = SmallCluster().add(*spare(10))
    cluster.learn(many(gpu_pod("p"), 100))
    for pod in many(gpu_pod("q"), 10):
        cluster.engine.ranker.demand.record(pod)
    assert cluster.engine.ranker.learning_job() is None
    cluster.add("other", model="Tesla T4")
    assert cluster.ranking(gpu_pod("r", models="T4")) == ["other"], "it ranks a class that has no weights yet"
    assert cluster.engine.ranker.learning_job() is not None
