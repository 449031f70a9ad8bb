"""A node's plugin is reconfigured, or its machine replaced, under running pods."""

from random import Random

import pytest

from extender.placement.reasons import Reason
from lab.hardware import A10, A100, GPU, L4, L40S, T4, NodeSpec
from tests.extender.in_memory import InMemoryCluster

SHARED = f"{GPU}.shared"
ON_SOME = {Reason.NO_MEMORY_ON_SOME}

either_report = pytest.mark.parametrize("released", [False, True], ids=["new-report", "released-report"])


def three_large_pods(released, seed=0, **spec):
    cluster = InMemoryCluster(NodeSpec("n", cards=4, **spec), released=released, seed=seed)
    for name in "abc":
        assert cluster.create(name, memory="16Gi", resource=cluster["n"].devices[0].resource) == "n"
    return cluster


def change(cluster, **changes):
    cluster["n"].reconfigure(**changes)
    cluster.sync()
    return cluster["n"].devices[0].resource


@either_report
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"replicas": 4}),
        ({"replicas": 2}, {"replicas": 1}),
        ({"replicas": 4}, {"renamed": True}),
        ({"replicas": 4, "renamed": True}, {"renamed": False}),
        ({}, {"replicas": 4, "renamed": True}),
        ({"nvidia_labels": False}, {"replicas": 4}),
    ],
    ids=str,
)
def test_pods_that_the_plugin_has_stopped_counting_keep_their_cards(before, after, released):
    cluster = three_large_pods(released, **before)
    resource = change(cluster, **after)

    assert sorted(card.free for card in cluster.cards("n")) == [6116, 6116, 6116, 22500]
    assert cluster.sim.reserved_by("default") == 3 * 16384
    assert cluster.create("large", memory="16Gi", resource=resource) == ON_SOME
    assert cluster.create("small", memory="4Gi", resource=resource) == "n"


@either_report
def test_more_replicas_leave_the_prediction_as_it_was(released):
    cluster = three_large_pods(released, replicas=2)
    change(cluster, replicas=8)
    assert cluster.create("large", memory="16Gi") == "n"
    assert not cluster.overbooked()


def test_with_fewer_replicas_only_the_ids_that_are_gone_stop_counting():
    outcomes = set()
    for seed in range(24):
        cluster = three_large_pods(False, seed, replicas=3)
        change(cluster, replicas=2)
        gone = any(pod.grants[0].device_id.endswith("::2") for pod in cluster["n"].pods())
        assert cluster.create("large", memory="16Gi") == (ON_SOME if gone else "n")
        outcomes.add(gone)
    assert outcomes == {True, False}


@either_report
@pytest.mark.parametrize("seed", range(12))
def test_no_series_of_changes_overbooks_a_card(seed, released):
    rng, running, placed = Random(seed), [], 0
    cluster = InMemoryCluster(
        NodeSpec("n", cards=3, plugin=rng.choice(["nvidia"] * 3 + ["gke"])), released=released
    )
    for step in range(40):
        if step % 5 == 4:
            renamed = cluster["n"].spec.plugin == "nvidia" and rng.random() < 0.3
            change(cluster, replicas=rng.choice([1, 2, 4, 8]), renamed=renamed)
        elif running and rng.random() < 0.3:
            cluster.end(running.pop(rng.randrange(len(running))))
        else:
            size, resource = rng.choice(["3Gi", "8Gi", "14Gi"]), cluster["n"].devices[0].resource
            if cluster.create(f"p{step}", memory=size, resource=resource) == "n":
                running.append(f"p{step}")
                placed += 1
        assert not cluster.overbooked()
    assert placed >= 3


@pytest.mark.parametrize("behind", ["agent", "Node"])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_change_is_allowed_for_while_only_one_side_has_told_of_it(behind, labelled):
    cluster = three_large_pods(False, nvidia_labels=labelled)
    machine = cluster.machines["n"]
    machine.has_agent = behind != "agent"
    if behind == "Node":
        machine.patch = lambda *args, **keywords: None
    change(cluster, replicas=4)
    assert cluster.create("large", memory="16Gi") == ON_SOME


@either_report
def test_an_unsized_pod_keeps_the_whole_card_that_it_was_given(released):
    cluster = InMemoryCluster(NodeSpec("n"), released=released)
    cluster.create("whole", uses_mib=500)
    change(cluster, replicas=4)
    cluster.sync(3600)
    assert cluster.sim.free("n") == [0]
    assert cluster.create("sized", memory="1Gi") == {Reason.NO_MEMORY}


@either_report
@pytest.mark.parametrize(("size", "outcome"), [(16384, {Reason.NO_MEMORY}), (4096, "n")])
def test_an_unsized_pod_needs_half_of_a_card_that_only_looks_unused(released, size, outcome):
    cluster = InMemoryCluster(NodeSpec("n", replicas=2, renamed=True), released=released)
    cluster.create("old", memory=f"{size}Mi", resource=SHARED)
    change(cluster, replicas=1)
    assert cluster.sim.reserved_by("default") == size
    assert cluster.create("unsized") == outcome


@pytest.mark.parametrize(
    ("before", "after"), [(4, {"renamed": True}), (1, {"replicas": 4}), (4, {"replicas": 1})], ids=str
)
def test_older_pods_may_be_on_any_card_of_a_node_with_no_agent(before, after):
    cluster = InMemoryCluster(NodeSpec("n", cards=2, replicas=before))
    cluster.forget_agent("n")
    cluster.create("old", memory="16Gi")
    resource = change(cluster, **after)
    assert cluster.create("large", memory="16Gi", resource=resource) == {Reason.NO_MEMORY}
    assert cluster.create("small", memory="4Gi", resource=resource) == "n"


def test_an_older_pod_takes_no_replica_from_the_new_ones_on_a_node_with_no_agent():
    cluster = InMemoryCluster(NodeSpec("n", cards=2))
    cluster.forget_agent("n")
    cluster.create("old", memory="16Gi")
    change(cluster, replicas=2)
    outcomes = [cluster.create(name, memory="5Gi") for name in "abc"]
    assert (outcomes[0], outcomes[-1]) == ("n", {Reason.NO_MEMORY})
    assert not cluster.overbooked()


@pytest.mark.parametrize("agent", [True, False])
@pytest.mark.parametrize(
    ("before", "after", "pools"),
    [
        ({"replicas": 4}, {"renamed": True}, {SHARED: 4}),
        ({"replicas": 4, "renamed": True}, {"renamed": False}, {GPU: 4}),
        ({"model": A100}, {"mig": ["3g.20gb"] * 2}, {"nvidia.com/mig-3g.20gb": 8}),
    ],
    ids=str,
)
def test_a_name_with_only_its_capacity_left_has_no_cards(before, after, pools, agent):
    cluster = InMemoryCluster(NodeSpec("n", cards=4, **before))
    if not agent:
        cluster.forget_agent("n")
    cluster["n"].hold_capacity = True
    change(cluster, **after)
    state = cluster.sim.state("n")
    assert {name: len(pool.cards) for name, pool in state.pools.items()} == pools
    assert state.host.offers.keys() == pools.keys()


@either_report
@pytest.mark.parametrize("seconds", [1, 600])
def test_readings_of_a_replaced_machine_are_dropped(released, seconds):
    cluster = InMemoryCluster(NodeSpec("n", L40S), released=released)
    cluster.machines["n"].has_agent = False
    change(cluster, model=T4)
    cluster.sync(seconds)
    assert cluster.create("large", memory="30Gi") == {Reason.TOO_SMALL}
    assert cluster.create("small", memory="8Gi") == "n"


@either_report
@pytest.mark.parametrize(("model", "policy"), [(L40S, {"memory": "30Gi"}), (A10, {"models": "A10"})])
def test_a_larger_or_another_card_is_used_before_its_agent_is_up(released, model, policy):
    cluster = InMemoryCluster(NodeSpec("n", L4), released=released)
    cluster.machines["n"].has_agent = False
    change(cluster, model=model)
    assert cluster.create("p", policy=policy) == "n"


def test_a_replaced_machine_with_no_labels_has_unknown_memory():
    cluster = InMemoryCluster(NodeSpec("n", L40S, nvidia_labels=False))
    cluster.machines["n"].has_agent = False
    change(cluster, model=T4)
    assert cluster.create("large", memory="30Gi") == {Reason.MEMORY_UNKNOWN}


def test_a_restarted_extender_believes_the_smaller_of_old_readings_and_labels():
    cluster = InMemoryCluster(NodeSpec("n", L40S), released=True)
    old = cluster.machines["n"].status
    restarted = InMemoryCluster(NodeSpec("n", T4))
    restarted.forget_agent("n")
    restarted.sim.ledger.put_report("n", old)
    restarted.sync(600)
    assert restarted.create("large", memory="30Gi") == {Reason.TOO_SMALL}


@either_report
@pytest.mark.parametrize(("uses_mib", "outcome"), [(500, "n"), (21000, {Reason.NO_MEMORY})])
def test_turning_sharing_on_lets_an_unsized_pod_join_one_that_had_the_whole_card(released, uses_mib, outcome):
    cluster = InMemoryCluster(NodeSpec("n"), released=released)
    cluster.create("whole", uses_mib=uses_mib)
    change(cluster, replicas=2)
    assert cluster.create("unsized") == outcome
