"""What keeps a long queue cheap: kube-scheduler's configuration, filter's pauses and the retrier's rounds."""

from dataclasses import replace
from random import Random

import pytest
import yaml

from cluster.errors import GpupackError
from extender.ledger.kept import KeptRoom
from extender.ledger.traits import PodTraits
from extender.placement.rules.check import Check
from extender.queue import waiters
from extender.server.scheduler_config import scheduler_flags
from gpupack.commands.scheduler_config import scheduler_config
from tests.chart.rendered import containers, documents, file_in, pod_of, template
from tests.extender.builders import SimCluster, device, gpu_pod
from tests.extender.test_quota import quota


def printed(capsys, *version):
    scheduler_config("http://127.0.0.1:8888", None, None, None, *version)
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("version", "is_long"),
    [((), False), (("1.33",), False), (("1.34",), True), (("v1.35.2-eks-1",), True), (("2.0",), True)],
)
def test_the_back_off_is_long_only_where_a_pod_need_not_sit_it_out(capsys, version, is_long):
    configuration = printed(capsys, *version)
    assert ("podMaxBackoffSeconds" in configuration) == is_long
    assert configuration["clientConnection"]["qps"] > 50


def test_a_scheduler_version_that_is_none_is_refused(capsys):
    with pytest.raises(GpupackError, match=r"such as 1\.34, not 'latest'"):
        printed(capsys, "latest")


def queue_up(sim, sizes, attempts=1):
    pods = [gpu_pod(f"p{number:03}", memory=f"{mib}Mi") for number, mib in enumerate(sizes)]
    for pod in pods:
        sim.ledger.put_pod(pod)
    for pod in pods * attempts:
        assert sim.filter(pod)[0] == []
    return pods


def full_node(waiting=100, attempts=5):
    sim = SimCluster().node(device("A", stray=15000))
    sim.run("cpu", 0)
    return sim, queue_up(sim, range(10_000, 10_000 + waiting), attempts)


def paused(sim, pod):
    return sim.waiters.pause(pod.uid, sim.now) > 0


def test_only_a_long_queue_that_is_tried_again_and_again_is_slowed():
    for waiting, attempts, expected in ((100, 5, True), (99, 5, False), (100, 4, False)):
        sim, pods = full_node(waiting, attempts)
        assert paused(sim, pods[0]) == expected
        assert not paused(sim, gpu_pod("new"))


def test_a_pod_that_has_sat_out_its_back_off_is_not_slowed():
    sim, pods = full_node()
    sim.now += 10
    assert not paused(sim, pods[0])


def test_the_queue_stays_slowed_as_cpu_pods_and_cpu_nodes_come():
    sim, pods = full_node()
    sim.node(name="cpu-node").run("here", 0)
    sim.run("there", 0, node="cpu-node")
    sim.ledger.drop_pod("there")
    assert sim.retried() == []
    assert paused(sim, pods[0])


@pytest.mark.parametrize(
    "make_room",
    [
        lambda sim: sim.ledger.drop_pod("cpu"),
        lambda sim: sim.node(device("B"), name="new"),
        lambda sim: sim.node(device("A", stray=15000), labels={"relabelled": "true"}),
    ],
    ids=["a pod ends", "a node joins", "a node changes"],
)
def test_the_queue_gets_one_quick_pass_when_room_may_have_appeared(make_room):
    sim, pods = full_node(102)
    make_room(sim)
    assert not paused(sim, pods[-1])
    assert sim.filter(pods[-1])[0] == []
    assert paused(sim, pods[-1])


@pytest.mark.parametrize("comes", [True, False])
def test_the_queue_is_not_slowed_until_a_retried_pod_comes_or_is_given_up(comes):
    sim, pods = full_node(102)
    sim.report(device("A"))
    assert sim.retried() == ["p000", "p001"]
    sim.report(device("A", stray=15000))
    for _ in range(3):
        assert sim.filter(pods[-1])[0] == []
        assert not paused(sim, pods[-1])
    if comes:
        assert [sim.filter(pod)[0] for pod in pods[:2]] == [[], []]
    else:
        sim.now += 30
        assert (sim.retried(), sim.filter(pods[-1])[0]) == ([], [])
    assert paused(sim, pods[-1])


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
    checked = []

    def counted(ledger, pod, now, **options):
        checked.append(pod.name)
        return Check(ledger, pod, now, **options)

    monkeypatch.setattr(waiters, "Check", counted)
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


@pytest.mark.parametrize(
    ("cluster", "tag", "is_long"),
    [("v1.33.9", "", False), ("v1.34.0-gke.1", "", True), ("v1.35.1", "v1.33.4", False)],
)
def test_the_chart_goes_by_the_version_of_its_own_kube_scheduler(cluster, tag, is_long):
    done = template(f"--kube-version={cluster}", values={"scheduler": {"image": {"tag": tag}}})
    assert ("podMaxBackoffSeconds" in file_in(documents(done.stdout), "gpupack-scheduler")) == is_long


@pytest.mark.parametrize(("minor", "hints_off"), [(31, False), (32, True), (33, True), (34, False)])
def test_queueing_hints_are_off_where_they_are_on_by_default_and_no_long_back_off_helps(minor, hints_off):
    pod = pod_of(documents(template(f"--kube-version=1.{minor}.2").stdout), "scheduler")
    gates = [each for each in containers(pod)["kube-scheduler"]["args"] if "feature-gates" in each]
    assert gates == scheduler_flags((1, minor))
    assert bool(gates) == hints_off
