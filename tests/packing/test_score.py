"""What the score promises on small clusters, where people can see what it does."""

from collections import Counter

import pytest

from cluster.names import GPU, PLUGIN_GPU
from extender.ledger.expected import BIND_SECONDS
from tests.extender.builders import gpu_pod, pinned
from tests.packing.small_cluster import SmallCluster, needing


def quarters(count, **policy):
    return [gpu_pod(f"quarter-{n}", fraction="0.25", **policy) for n in range(count)]


@pytest.mark.parametrize("rule", ["distributed", "packed"])
@pytest.mark.parametrize("nodes", [4, 200])
@pytest.mark.parametrize("card", [{}, {"stray": 28}, {"utilization": None}, {"memory": 22503}])
def test_quarters_share_one_card_or_spread(rule, nodes, card):
    for strategy, used in (("pack", 1), ("spread", 4)):
        cluster = SmallCluster(rule).add(*(f"n{n}" for n in range(nodes)), **card)
        cluster.learn(gpu_pod(f"earlier-{n}", fraction="0.25") for n in range(nodes))
        assert len({cluster.place(pod) for pod in quarters(4, strategy=strategy)}) == used


@pytest.mark.parametrize("size", ["10Mi", "100Mi", "1Gi", "3Gi"])
def test_small_pods_pack_up_to_the_last_replica(size):
    cluster = SmallCluster().add("a", "b")
    assert [cluster.place(gpu_pod(f"p{n}", memory=size)) for n in range(5)] == list("aaaab")


def test_the_tightest_card_that_fits_comes_first():
    cluster = SmallCluster().add("a", "b", "c", "d")
    for node, size in (("b", "6000Mi"), ("c", "12000Mi"), ("d", "17000Mi")):
        cluster.place(gpu_pod(node, memory=size), node)
    assert cluster.ranking(gpu_pod("p", memory="4000Mi")) == ["c", "b", "a"]
    assert cluster.ranking(gpu_pod("p", memory="4000Mi", strategy="spread")) == ["a", "b", "c"]
    assert cluster.scores(gpu_pod("p", memory="4000Mi")) == {"a": 8, "b": 9, "c": 10, "d": 0}


def test_three_pods_of_any_sizes_keep_to_one_of_two_nodes():
    cluster = SmallCluster().add("a", "b", cards=2)
    assert {cluster.place(gpu_pod(size, memory=size)) for size in ("4Gi", "9Gi", "2Gi")} == {"a"}


@pytest.mark.parametrize("size", ["4Gi", "10Gi", "18Gi"])
@pytest.mark.parametrize(("resource", "replicas"), [(GPU, 4), (GPU, 1), (PLUGIN_GPU, 1)])
def test_a_pod_takes_the_smallest_card_that_will_do(size, resource, replicas):
    cluster = SmallCluster().add("a-large", memory=80000, replicas=replicas).add("b-small", replicas=replicas)
    pods = (gpu_pod(memory, resource=resource, memory=memory) for memory in (size, "75Gi"))
    assert [cluster.place(pod) for pod in pods] == ["b-small", "a-large"]


@pytest.mark.parametrize(
    ("make", "replicas"),
    [
        (gpu_pod, 4),
        (lambda name: gpu_pod(name, memory="4Gi", strategy="spread"), 4),
        (lambda name: pinned(name, 0.2, strategy="spread"), 1),
    ],
)
def test_pods_that_want_room_stay_level_across_nodes_once_every_card_has_one(make, replicas):
    cluster = SmallCluster().add("a", "b", "c", cards=2, replicas=replicas)
    assert "".join(cluster.place(make(f"p{n}")) for n in range(12)) == "abc" * 4


def test_a_node_is_judged_by_the_card_that_the_plugin_will_give():
    cluster = SmallCluster().add("a", cards=2).add("b")
    cluster.place(gpu_pod("on-a", memory="15000Mi"), "a")  # a perfect fit, but the other card is next
    cluster.place(gpu_pod("on-b", memory="8000Mi"), "b")
    assert cluster.ranking(gpu_pod("p", memory="5000Mi")) == ["b", "a"]


def test_unsized_pods_go_three_to_a_card():
    cluster = SmallCluster().add("a", "b", memory=22500)
    nodes = [cluster.place(gpu_pod(f"p{n}"), used=582, utilization=99) for n in range(6)]
    assert Counter(nodes) == {"a": 3, "b": 3}


def test_an_unsized_pod_goes_where_the_most_memory_is_free():
    cluster = SmallCluster().add("small").add("large", memory=80000, stray=40000).add("in-use", stray=9000)
    assert cluster.ranking(gpu_pod("p")) == ["large", "small", "in-use"]


def test_whole_card_pods_pack_so_that_whole_nodes_stay_free():
    cluster = SmallCluster().add("a", "b", "c", cards=4, replicas=1)
    cluster.place(gpu_pod("first"), "b")
    assert [cluster.place(gpu_pod(f"p{n}")) for n in range(4)] == list("bbba")


def test_whole_card_pods_spread_on_request():
    cluster = SmallCluster().add("a", "b", "c", cards=4, replicas=1)
    assert [cluster.place(gpu_pod(f"p{n}", strategy="spread")) for n in range(3)] == list("abc")


def test_a_whole_card_pod_avoids_a_card_that_something_else_is_using():
    cluster = SmallCluster().add("a", replicas=1, stray=4000).add("b", replicas=1, stray=300, cards=8)
    assert cluster.ranking(gpu_pod("p")) == ["b", "a"]


def test_a_fraction_prefers_a_shared_card_and_an_unsized_pod_one_of_its_own():
    cluster = SmallCluster().add("shared", utilization=100).add("whole", replicas=1)
    assert cluster.ranking(gpu_pod("p", fraction="0.9")) == ["shared", "whole"]
    assert cluster.ranking(gpu_pod("p")) == ["whole", "shared"]


@pytest.mark.parametrize("policy", [{}, {"memory": "1Gi"}, {"memory": "1Gi", "strategy": "spread"}])
def test_several_replicas_prefer_distinct_cards(policy):
    cluster = SmallCluster().add("one", memory=80000).add("uneven", cards=2).add("two", cards=2, stray=5000)
    cluster.place(gpu_pod("earlier", memory="1Gi"), "uneven")
    pod = gpu_pod("p", 2, **policy)
    assert cluster.ranking(pod)[0] == "two"
    assert [node for node in cluster.devices if cluster.assign(pod, node).distinct] == ["two"]


@pytest.mark.parametrize("policy", [{}, {"memory": "4Gi"}, {"memory": "4Gi", "strategy": "spread"}])
def test_nodes_without_fresh_readings_rank_last(policy):
    cluster = SmallCluster().add("a-stale")
    cluster.now += 3600
    cluster.add("b-unmeasured", used_mib=None).add("c-busy", utilization=100, stray=9000)
    cluster.node(name="a-silent", offers={GPU: 4}, labels={"gpu.memory": "20000", "gpu.replicas": "4"})
    cluster.devices["a-silent"] = []
    pod = gpu_pod("p", **policy)
    assert len(cluster.ranking(pod)) == 4
    assert cluster.scores(pod) == {"c-busy": 10, "a-stale": 0, "b-unmeasured": 0, "a-silent": 0}


def test_with_no_fresh_readings_anywhere_pods_still_pack():
    cluster = SmallCluster().add("a", "b")
    cluster.place(gpu_pod("first", memory="4Gi"), "b")
    cluster.now += 3600
    assert cluster.scores(gpu_pod("p", memory="4Gi")) == {"a": 9, "b": 10}


@pytest.mark.parametrize("policy", [{}, {"memory": "4Gi"}])
def test_unknown_utilization_is_not_idle(policy):
    cluster = (
        SmallCluster()
        .add("a-unknown", utilization=None)
        .add("b-quiet", utilization=20)
        .add("c-busy", utilization=95)
    )
    assert cluster.ranking(gpu_pod("p", **policy)) == ["b-quiet", "a-unknown", "c-busy"]


@pytest.mark.parametrize(
    ("first", "reading", "second", "together"),
    [
        ({}, 95, {}, False),
        ({}, 60, {"compute": "60"}, False),
        ({"compute": "70"}, 0, {"compute": "70"}, False),
        ({}, 5, {}, True),
        ({}, 0, {"compute": "90"}, True),
        ({}, 100, {"compute": "0"}, True),
        ({"compute": "40"}, 40, {"compute": "40"}, True),
    ],
)
def test_busy_pods_keep_apart_and_idle_ones_pack(first, reading, second, together):
    cluster = SmallCluster().add("a", "b")
    cluster.place(gpu_pod("first", memory="8Gi", **first), "b", utilization=reading)
    assert (cluster.place(gpu_pod("second", memory="4Gi", **second)) == "b") == together


def test_five_pinned_pods_of_three_tenths_use_two_cards():
    cluster = SmallCluster().add("a", "b", cards=3, replicas=1)
    assert {cluster.place(pinned(f"p{n}", 0.3)) for n in range(5)} == {"a"}
    assert cluster.held() == 2


@pytest.mark.parametrize(("policy", "cards"), [({}, 1), ({"strategy": "spread"}, 3), ({"compute": "80"}, 3)])
def test_pinned_pods_open_a_new_card_only_to_keep_apart(policy, cards):
    cluster = SmallCluster().add("a", cards=3, replicas=1)
    for n in range(3):
        cluster.place(pinned(f"p{n}", 0.3, **policy))
    assert cluster.held() == cards


@pytest.mark.parametrize("need", [{"cpu": 14}, {"ram_gib": 56}])
def test_a_hungry_pod_does_not_strand_gpus(need):
    cluster = (
        SmallCluster()
        .add("a-lean", cards=4, replicas=1, cpu=16, ram=64)
        .add("b-rich", cards=4, replicas=1, cpu=64, ram=256)
    )
    cluster.learn(needing(gpu_pod(f"usual-{n}"), cpu=4, ram_gib=16) for n in range(10))
    assert cluster.ranking(needing(gpu_pod("usual"), cpu=4, ram_gib=16))[0] == "a-lean"
    assert cluster.ranking(needing(gpu_pod("hungry"), **need))[0] == "b-rich"


@pytest.mark.parametrize(
    "make", [lambda n, **p: gpu_pod(n, fraction="0.25", **p), lambda n, **p: pinned(n, 0.25, **p)]
)
@pytest.mark.parametrize(("strategy", "nodes"), [("pack", "aaaab"), ("spread", "abcd")])
def test_in_a_burst_filters_overtake_binds(make, strategy, nodes):
    cluster = SmallCluster().add(*"abcd", replicas=1 if make("p").request.gpus.pinned else 8)
    chosen = ""
    for n in range(len(nodes)):
        pod = make(f"p{n}", strategy=strategy)
        chosen += cluster.ranking(pod)[0]
        cluster.ledger.expect_bind(pod, chosen[-1])
    assert chosen == nodes


def test_an_assumed_pod_refuses_nobody_and_is_soon_forgotten():
    cluster, first, second = (
        SmallCluster().add("a", "b"),
        gpu_pod("first", fraction="1"),
        gpu_pod("second", fraction="1"),
    )
    cluster.ledger.expect_bind(first, "a")
    assert cluster.ranking(second) == ["b", "a"]
    assert cluster.ranking(first) == ["a", "b"], "a pod is not in its own way"
    cluster.ledger.expect_bind(first, "a")
    cluster.now += BIND_SECONDS + 1
    assert cluster.ranking(second) == ["a", "b"]


def test_an_assumed_pod_is_not_counted_twice_once_it_is_booked():
    cluster, first = SmallCluster().add("a", "b"), gpu_pod("first", fraction="0.5")
    cluster.ledger.expect_bind(first, "b")
    cluster.book(first, "b")
    assert cluster.ranking(gpu_pod("second", fraction="0.5")) == ["b", "a"]


def test_booked_pods_count_before_the_agent_says_which_cards_they_got():
    cluster = SmallCluster().add("a", "b", cards=2)
    assert cluster.count_booked(quarters(2), "a") == 2
    assert cluster.ranking(gpu_pod("p", fraction="0.25", strategy="spread")) == ["b", "a"]


@pytest.mark.parametrize("pod", [gpu_pod("cpu", 0), gpu_pod("left-alone", memory="1Gi", ignore="true")])
def test_some_pods_get_no_opinion(pod):
    assert SmallCluster().add("a", "b").scores(pod) == {"a": 0, "b": 0}
