"""`explain` tells every cause apart, and gives its numbers."""

from functools import partial

import pytest

from cluster.names import HOLDER_LABEL
from extender.placement.reasons import Reason
from gpupack.explain.advice import ADVICE
from lab.hardware import A100, GPU_TAINT, NodeSpec
from lab.manifests import pod
from lab.wait import eventually
from tests.tools.scenes import (
    SYSTEM,
    add_node,
    admitted,
    ago,
    hold_lease,
    holding,
    report,
    resident,
    set_status,
)

PINNED = "gpupack.io/gpu"


def affinity(*terms):
    required = {"nodeSelectorTerms": [{"matchExpressions": list(term)} for term in terms]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def requirement(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def hungry():
    manifest = admitted("p")
    manifest["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "100"
    return manifest


def two_resources():
    manifest = admitted("p", 1)
    manifest["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/mig-1g.5gb"] = "1"
    return manifest


# The node, its card's readings, the pod; then the cause, and words that the text must have.
CASES = {
    "gated": ({}, {}, admitted("p", schedulingGates=[{"name": "a.io/queue"}]), "gated", "a.io/queue"),
    "volcano": ({}, {}, admitted("p", schedulerName="volcano"), "other-scheduler", "volcano"),
    "unrouted": ({}, {}, admitted("p", schedulerName="default-scheduler"), "other-scheduler", "not running"),
    "missed": ({"taints": [GPU_TAINT]}, {}, pod("p"), "missed-webhook", GPU_TAINT),
    "taint": ({"taints": ["a=b:NoSchedule"]}, {}, admitted("p"), "taint", "a=b:NoSchedule"),
    "selector": ({}, {}, admitted("p", nodeSelector={"zone": "b"}), "selector", "zone=b"),
    "affinity": (
        {},
        {},
        admitted("p", affinity=affinity([requirement("z", "In", "b")])),
        "selector",
        "z In b",
    ),
    "memory": (
        {"replicas": 4},
        holding(stray=20064),
        admitted("p", policy={"fraction": "0.5"}),
        "no-memory",
        "needs 11250Mi; card 0 has 2500Mi free of 22500Mi (20000Mi is used outside any pod)",
    ),
    "one full card": (
        {"replicas": 4, "cards": 2},
        holding(stray=20064),
        admitted("p", policy={"memory": "6Gi"}),
        "no-memory",
        "must fit every card",
    ),
    "too large": ({}, {}, admitted("p", policy={"memory": "40Gi"}), "never-fits", "holds 22500Mi"),
    "too large, and tainted": (
        {"taints": [GPU_TAINT]},
        {},
        admitted("p", policy={"memory": "40Gi"}),
        "never-fits",
        "needs 40960Mi",
    ),
    "too many": ({"cards": 2}, {}, admitted("p", 3), "never-fits", "needs 3 nvidia.com/gpu; 2 of 2 free"),
    "model": ({}, {}, admitted("p", policy={"models": "A100"}), "never-fits", "has NVIDIA L4"),
    "sharing": ({}, {}, admitted("p", policy={"sharing": "mps"}), "never-fits", "mode is none"),
    "resource": (
        {"model": A100, "mig": ["3g.20gb"]},
        {},
        admitted("p"),
        "never-fits",
        "nvidia.com/mig-3g.20gb",
    ),
    "mps limit": (
        {"replicas": 4, "mps": True},
        {},
        admitted("p", policy={"memory": "8Gi"}),
        "never-fits",
        "MPS limits each of 4 replicas to 5625Mi",
    ),
    "two resources": ({}, {}, two_resources(), "never-fits", "offers nvidia.com/gpu"),
    "cpu": ({}, {}, hungry(), "never-fits", "needs 100000m of CPU"),
    "unhealthy": ({}, {"healthy": False, "problem": "Xid 79"}, admitted("p"), "unavailable", "Xid 79"),
    "maintenance": (
        {"labels": {"nvidia.com/mig.config.state": "pending"}},
        {},
        admitted("p"),
        "unavailable",
        "MIG reconfiguration",
    ),
    "no plugin": ({"nvml_error": "no library"}, {}, admitted("p"), "unavailable", "gpupack doctor"),
    "bad policy": ({}, {}, admitted("p", policy={"memory": "6000"}), "bad-policy", "Did you mean 6000Mi"),
    "fits": ({"replicas": 2}, {}, admitted("p", policy={"memory": "20000Mi"}), "fits", "2500Mi to spare"),
    "ignored": ({}, {}, admitted("p", 2, policy={"ignore": "true"}), "never-fits", "1 of 1 free"),
    "other name": (
        {},
        {},
        admitted("p", resource="example.com/a100", policy={"memory": "6Gi"}),
        "no-gpu-request",
        "resourceNames",
    ),
    "cpu pod": ({}, {}, pod("p", 0), "no-gpu-request", "no GPU"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_cause_is_told_apart(plane, kube, gpupack, explain, case):
    node, readings, manifest, cause, words = CASES[case]
    hold_lease(plane)
    report(kube, add_node(kube, **node), readings)
    kube.create(manifest)

    found = explain("p")

    assert found["cause"] == cause
    assert found["nextStep"] or cause == "no-gpu-request"
    assert words in gpupack("explain", "p").out


def test_every_reason_of_the_extender_has_advice():
    assert set(ADVICE) == set(Reason)


def test_no_replica_outranks_nodes_that_could_never_take_the_pod(plane, kube, explain):
    hold_lease(plane)
    add_node(kube, "a-small", model=A100, mig=["1g.5gb"], mig_strategy="single")
    add_node(kube, "b-tainted", taints=["a=b:NoSchedule"])
    add_node(kube, "c-full")
    resident(kube, "first", "c-full", 100)
    kube.create(admitted("p", policy={"memory": "8Gi"}))

    found = explain("p")

    assert found["cause"] == "no-replica"
    assert [node["cause"] for node in found["nodes"]] == ["no-replica", "taint", "never-fits"]
    assert found["nodes"][0]["detail"] == "needs 1 nvidia.com/gpu; 0 of 1 free"


def test_room_that_is_kept_for_a_preemptor_is_not_called_free(plane, kube, explain):
    hold_lease(plane)
    report(kube, add_node(kube, replicas=4))
    for name in ("urgent", "p"):
        kube.create(admitted(name, policy={"memory": "15Gi"}))
    set_status(kube, "urgent", nominatedNodeName="n1")

    assert explain("urgent")["cause"] == "fits"
    assert "preempted pods on n1" in explain("urgent")["details"][0]
    assert explain("p")["cause"] == "no-memory"
    assert "kept for default/urgent" in explain("p")["nodes"][0]["detail"]


def test_a_holder_that_is_starting_or_has_failed_or_has_the_card_is_named(plane, kube, explain):
    hold_lease(plane)
    spec = add_node(kube, pins=True)
    kube.create(admitted("p", resource=PINNED, policy={"fraction": "0.5"}))
    holder = resident(kube, "holder", "n1", 0, namespace=SYSTEM, labels={HOLDER_LABEL: "true"})
    assert "a holder pod is taking a card on n1" in explain("p")["summary"]

    message = f"0/1 nodes are available: 1 {Reason.HOLDER_FAILED.text}."
    set_status(kube, "p", conditions=[{"type": "PodScheduled", "status": "False", "message": message}])
    assert (explain("p")["cause"], "HolderFailed" in explain("p")["command"]) == ("unavailable", True)

    report(kube, spec, holding(holder))
    kube.create(admitted("whole"))
    assert explain("whole")["nodes"][0]["detail"].endswith("(1 held for pinned fractions)")


def test_gpus_that_the_agent_does_not_report_are_not_called_hopeless(plane, kube, explain, doctor):
    hold_lease(plane)
    report(kube, add_node(kube, nvidia_labels=False), devices=[], observedAt=ago(-3600))
    kube.create(admitted("p", policy={"memory": "8Gi"}))
    assert explain("p")["cause"] == "stale-readings"
    assert {"unreported", "clock"} <= doctor().keys()


def test_stale_readings_are_the_cause_only_where_they_stand_in_the_way(plane, kube, explain):
    hold_lease(plane)
    report(kube, add_node(kube, "full", replicas=4), holding(stray=20000), observedAt=ago(600))
    report(kube, add_node(kube, "whole", pins=True), observedAt=ago(600))
    kube.create(NodeSpec("bare", nvidia_labels=False).manifest())
    for name, node, options in (
        ("on-full", "full", {}),
        ("on-bare", "bare", {}),
        ("pinned", "whole", {"resource": PINNED}),
        ("on-whole", "whole", {}),
    ):
        selector = {"kubernetes.io/hostname": node}
        kube.create(admitted(name, policy={"memory": "8Gi"}, nodeSelector=selector, **options))

    assert [explain(name)["cause"] for name in ("on-full", "on-bare", "pinned")] == ["stale-readings"] * 3
    assert explain("on-full")["nodes"][0]["detail"].startswith("its readings are stale, 10m old")
    assert explain("on-whole")["cause"] == "fits"
    resident(kube, "placed", "whole", 100)
    assert "stale" in explain("placed")["details"][-1]


def test_a_scheduler_is_absent_unless_it_holds_its_lease_or_has_tried_the_pod(plane, kube, explain):
    add_node(kube)
    kube.create(admitted("p", 2))
    assert explain("p")["cause"] == "scheduler-absent"

    set_status(kube, "p", conditions=[{"type": "PodScheduled", "status": "False", "message": "0/1 nodes"}])
    assert explain("p")["cause"] == "never-fits"

    hold_lease(plane, renewed=600)
    assert explain("p")["cause"] == "scheduler-absent"


def test_the_clusters_own_scheduler_is_ours_if_it_gives_the_extenders_reasons(kube, explain):
    report(kube, add_node(kube, replicas=4), holding(stray=20000))
    kube.create(admitted("p", policy={"memory": "8Gi"}, schedulerName="default-scheduler"))
    message = f"0/1 nodes are available: 1 {Reason.NO_MEMORY.text}."
    set_status(kube, "p", conditions=[{"type": "PodScheduled", "status": "False", "message": message}])
    assert explain("p")["cause"] == "no-memory"


def test_a_pod_that_the_kubelet_turned_away(kube, explain, doctor):
    add_node(kube)
    kube.create(admitted("p", nodeName="n1"))
    assert "gpupack didn't place it" in explain("p")["details"][0]

    set_status(kube, "p", phase="Failed", reason="UnexpectedAdmissionError", message="Allocate failed")

    assert "Allocate failed" in explain("p")["summary"]
    assert doctor()["rejected"]["pods"] == ["default/p"]


def test_taints_and_selectors_are_judged_as_kube_scheduler_judges_them(kube, default_scheduler, explain):
    taints = ["a=1:NoSchedule", "soft:PreferNoSchedule"]
    add_node(kube, cards=1, replicas=50, taints=taints, labels={"zone": "x", "size": "5"})
    anything = [{"operator": "Exists"}]
    tolerations = [
        [],
        anything,
        [{"key": "a", "operator": "Exists"}],
        [{"key": "a", "value": "1", "effect": "NoSchedule"}],
        [{"key": "a", "value": "2"}],
        [{"key": "a", "operator": "Exists", "effect": "NoExecute"}],
    ]
    terms = [
        [[requirement("zone", "In", "y")], [requirement("size", "Gt", "4")]],
        [[requirement("zone", "In", "x"), requirement("size", "Lt", "5")]],
        [[requirement("other", "NotIn", "x"), requirement("other", "DoesNotExist")]],
        [[requirement("other", "Exists")]],
        [[requirement("zone", "Gt", "1")]],
        [[]],
    ]
    specs = [{"tolerations": each} for each in tolerations]
    specs += [{"tolerations": anything, "affinity": affinity(*each)} for each in terms]
    for number, spec in enumerate(specs):
        kube.create(pod(f"real-{number}", **spec))
        kube.create(admitted(f"twin-{number}", **spec))

    def verdict(name):
        [tried] = kube.get("Pod", name)["status"]["conditions"]
        assert "no nodes available" not in tried.get("message", ""), "the scheduler has yet to see the node"
        return tried["status"]

    for number in range(len(specs)):
        placed = eventually(partial(verdict, f"real-{number}")) == "True"
        assert (explain(f"twin-{number}")["nodes"][0]["cause"] == "fits") == placed, number
