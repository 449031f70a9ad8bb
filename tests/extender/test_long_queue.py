"""What keeps a long queue cheap: scheduling gates, and the retrier's rounds."""

from dataclasses import replace
from random import Random

import pytest

from extender.ledger.kept import KeptRoom
from extender.ledger.traits import PodTraits
from extender.placement.engine import Engine
from extender.placement.reasons import Reason
from extender.queue import gates
from tests.extender.builders import SimCluster, device, gpu_pod
from tests.extender.test_quota import quota


def queue_up(sim, sizes, attempts=1):
    pods = [gpu_pod(f"p{number:03}", memory=f"{mib}Mi") for number, mib in enumerate(sizes)]
    for pod in pods:
        sim.ledger.put_pod(pod)
    for pod in pods * attempts:
        assert sim.filter(pod)[0] == []
    return pods


def test_pods_that_the_scheduler_would_refuse_take_no_turn_from_one_that_can_run():
    sim = SimCluster().node(device("A", stray=15000))
    pods = queue_up(sim, [8000] * 5)
    elsewhere = PodTraits(constraints='{"nodeSelector": {"pool": "other"}}')
    for pod in pods[:2]:
        sim.ledger.put_pod(replace(pod, traits=elsewhere))
    for pod in pods[2:4]:
        sim.ledger.put_pod(replace(pod, request=replace(pod.request, cpu=10**9)))
    sim.report(device("A"))
    assert sim.retried() == ["p004"]


def test_when_a_budget_is_raised_pods_that_fit_no_node_take_no_turn_from_one_that_does():
    sim = SimCluster().node(device("A", stray=6000))
    sim.ledger.budgets.put(quota("1Gi"))
    queue_up(sim, [16_000] * 20 + [12_000])
    assert sim.retried() == []
    sim.ledger.budgets.put(quota("20Gi"))
    assert sim.retried() == ["p020"]


@pytest.fixture
def checks(monkeypatch):
    """The names of the pods that the retrier has checked."""
    checked, reasons = [], Engine.reasons

    def counted(engine, pod, *arguments, **options):
        checked.append(pod.name)
        return reasons(engine, pod, *arguments, **options)

    monkeypatch.setattr(Engine, "reasons", counted)
    return checked


def test_a_change_checks_only_the_pods_that_are_small_enough(checks):
    sim = SimCluster().node(device("A", stray=15000))
    queue_up(sim, [19_000, 8000, 18_000, 17_000])
    sim.report(device("A", stray=10_000))
    assert sim.retried() == ["p001"]
    assert checks == ["p001"]


@pytest.mark.parametrize("seed", range(20))
def test_with_room_kept_the_first_pods_that_pass_are_retried_and_few_are_checked(checks, seed):
    rng, sim = Random(seed), SimCluster().node(device("A", stray=19_999))
    pods = queue_up(sim, [rng.randrange(1000, 12_000) for _ in range(200)])
    first = replace(gpu_pod("first", memory=f"{rng.randrange(14_000, 19_000)}Mi"), priority=9)
    sim.ledger.put_pod(first)
    sim.ledger.kept.decide("first", KeptRoom(node="n", cards=("A",), up_to_priority=0))
    sim.run("in-the-way", memory="7000Mi")
    sim.report(device("A"))
    passing = [pod.name for pod in pods if sim.refusal(pod) is None]
    assert sim.retried() == passing[:2]
    assert len(checks) < 20


def in_line(count, **fields):
    pods = (gpu_pod(f"p{number:03}", memory="10Gi") for number in range(count))
    return [replace(pod, unschedulable=True, started=number, **fields) for number, pod in enumerate(pods)]


@pytest.mark.parametrize(
    ("waiting", "was_long", "long"),
    [(99, False, False), (100, False, True), (50, True, True), (49, True, False)],
)
def test_the_queue_is_long_from_100_pods_until_it_is_below_50(waiting, was_long, long):
    assert gates.is_long(in_line(waiting), waiting, was_long=was_long) is long


def test_a_burst_counts_before_the_scheduler_has_tried_it_only_if_pods_are_being_refused():
    untried = [replace(pod, unschedulable=False) for pod in in_line(100)]
    assert [gates.is_long(untried, refused, was_long=False) for refused in (0, 10)] == [False, True]


def test_gates_are_lifted_from_the_first_in_line_and_from_the_first_of_each_kind():
    pods = in_line(200, gated=True)
    pods[150] = replace(pods[150], namespace="other")
    pods[199] = replace(pods[199], priority=5)
    lifted = {pod.name for pod in gates.due(pods, long=True)}
    assert lifted == {f"p{number:03}" for number in (*range(9), 150, 199)}
    assert len(gates.due(pods, long=False)) == 200


def test_a_gated_pod_has_a_reason_and_is_retried_when_it_comes_to_fit():
    sim = SimCluster().node(device("A", stray=15000))
    [pod] = in_line(1, gated=True)
    sim.ledger.put_pod(pod)
    assert list(sim.waiters.add_gated([pod])) == [(pod, Reason.NO_MEMORY)]
    assert sim.retried() == []
    sim.report(device("A"))
    assert sim.retried() == [pod.name]
