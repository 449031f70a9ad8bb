"""Filter, bind, retry, preempt and `explain` give one answer. No cluster."""

from dataclasses import replace

import pytest

from cluster.names import GPU
from extender.ledger.pod import PodInfo
from extender.ledger.what_if import NO_CHANGE
from extender.placement.reasons import Reason
from extender.placement.rules import check, node_rules
from extender.placement.rules.limits import Limit
from extender.server.preemption import nodes_worth_preempting
from gpupack.explain.prospects import prospects
from gpupack.survey.install import Install
from gpupack.survey.objects import Node, Pod
from gpupack.survey.survey import Survey
from lab import manifests
from tests.extender.builders import NOW, SETTINGS, SimCluster, at, device, gpu_pod, use

TRIAL = Reason.HOLDER_FAILED  # any reason that this node would not otherwise give


def as_node_rule(monkeypatch):
    def at_most_8_gib(shape, node, settings):
        return [Limit(TRIAL, shape.larger_than(8192, card)) for card in node.cards]

    monkeypatch.setattr(node_rules, "NODE_RULES", (*node_rules.NODE_RULES, at_most_8_gib))


def as_cluster_rule(monkeypatch):
    def at_most_8_gib(question):
        return (lambda node: TRIAL) if question.request.policy.size_on(20000) > 8192 else None

    monkeypatch.setattr(check, "CLUSTER_RULES", (*check.CLUSTER_RULES, at_most_8_gib))


def explained(sim, pod):
    status = {"capacity": {GPU: "4"}, "allocatable": {GPU: "4"}}
    nodes = {"n": Node.model_validate({"metadata": {"name": "n"}, "status": status})}
    reports = {"n": sim.reports["n"]}
    (prospect,) = prospects(pod, Survey(Install(SETTINGS), NOW, nodes, [pod], reports))
    return prospect.reason


@pytest.mark.parametrize("add_rule", [as_node_rule, as_cluster_rule])
@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    ("size", "allowed"),
    [
        ({"memory": "8192Mi"}, True),
        ({"memory": "8193Mi"}, False),
        ({"fraction": "0.4096"}, True),
        ({"fraction": "0.40965"}, False),
    ],
)
def test_a_rule_added_in_one_place_binds_all_five_callers(monkeypatch, add_rule, cached, size, allowed):
    add_rule(monkeypatch)
    sim = SimCluster().node(device("A"))
    manifest = manifests.pod("p", policy=size)
    manifest["metadata"] |= {"uid": "p", "creationTimestamp": at(NOW)}
    pod = PodInfo.of(Pod.model_validate(manifest), SETTINGS)
    sim.ledger.put_pod(pod)
    for small in ({"memory": "1Mi"}, {"fraction": "0.01"}) if cached else ():
        assert sim.engine.choose(gpu_pod("small", **small), ["n"]).nodes

    assert bool(nodes_worth_preempting(sim.engine, pod, {"n": ["cpu-pod"]})) is allowed
    assert explained(sim, Pod.model_validate(manifest)) == ("" if allowed else TRIAL.text)
    sim.waiters.add(pod, ["n"])
    assert sim.retried() == (["p"] if allowed else [])
    assert sim.filter(pod) == ((["n"], {}) if allowed else ([], {"n": TRIAL}))
    assert (sim.book(pod) is not TRIAL) is allowed


def test_bind_keeps_a_nominated_pods_memory_from_a_pod_that_passed_filter_earlier():
    sim, late = SimCluster().node(device("A")), gpu_pod("late", memory="10Gi")
    assert sim.filter(late)[0] == ["n"]
    sim.ledger.put_pod(replace(gpu_pod("urgent", memory="15Gi"), priority=9, nominated_node="n"))
    assert sim.book(late) is Reason.KEPT


def test_a_what_if_moves_a_pod_between_nodes_with_its_cpu_and_ram():
    sim = SimCluster().node(device("A", use("big", 9000))).node(device("B"), name="m")
    big = gpu_pod("big", node="n", memory="15Gi")
    big = replace(big, request=replace(big.request, cpu=6000, ram_mib=20480))
    cpu_pod = replace(
        gpu_pod("cpu", 0, node="n"), request=replace(big.request, gpus=gpu_pod("c", 0).request.gpus)
    )
    sim.ledger.put_pod(big)
    sim.ledger.put_pod(cpu_pod)
    move = sim.engine.assuming([big], "m", NO_CHANGE.without(["big", "cpu"]))

    assert sim.engine.reasons(gpu_pod("p", memory="10Gi"), ["n", "m"], move) == {"m": Reason.NO_MEMORY}
    states = (sim.ledger.state_if(move, node) for node in "nm")
    assert [(state.free_cpu, state.free_ram_mib) for state in states] == [(0, 0), (-6000, -20480)]
    assert (sim.state().free_cpu, sim.free(), sim.free("m")) == (-12000, [4640], [20000])
