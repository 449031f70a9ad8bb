"""`explain` never promises a start that won't come, and advises only what would help."""

import re

import pytest

from cluster import names
from cluster.hardware import UPGRADE_STATE
from cluster.quota import ResourceQuota
from extender.placement.reasons import Reason
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.pods import check_pods
from gpupack.explain.inquiry import explanation
from gpupack.explain.render import render
from gpupack.explain.summary import summarize
from gpupack.survey.screen import Screen
from lab.hardware import NodeSpec
from tests.tools.scenes import SYSTEM, ago
from tests.tools.surveys import gpu_pod, survey_with

SHARED, WHOLE = NodeSpec("n1", replicas=4), NodeSpec("n1")


def explained(spec, *manifests, **options):
    """The explanation of the last pod."""
    survey = survey_with(spec, *manifests, **options)
    return explanation(survey.pods[-1], survey, [])


def replica(name, revision, size="14Gi", *, workload="llm", ready=True, leaving=False, **options):
    manifest = gpu_pod(name, size, labels={"pod-template-hash": revision}, **options)
    owner = {"kind": "ReplicaSet", "name": f"{workload}-{revision}", "uid": revision, "controller": True}
    manifest["metadata"] |= {"ownerReferences": [owner], "deletionTimestamp": ago(0) if leaving else None}
    if "nodeName" in options:
        manifest["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    return manifest


def old(name="old", size="14Gi", **options):
    return replica(name, "v1", size, nodeName="n1", age=600, **options)


@pytest.mark.parametrize(("spec", "cause"), [(SHARED, "no-memory"), (WHOLE, "no-replica")])
def test_a_rollout_that_waits_for_its_own_old_pod_is_called_stuck(spec, cause):
    found = explained(spec, old(), replica("new", "v2"))

    assert (found.cause, found.blocked_by) == (cause, ["default/old"])
    assert "the same Deployment's old pod old, which won't go until this one is ready" in found.summary
    assert all(words in found.next_step for words in ("maxSurge: 0", "Recreate"))
    assert found.command.startswith("kubectl patch deployment -n default llm ")
    findings = check_pods(Evidence(survey_with(spec, old(), replica("new", "v2"))), None)
    assert {each.check: each.pods for each in findings} == {"stuck-rollout": ["default/new"]}


@pytest.mark.parametrize(
    ("size", "blocking", "strategy"),
    [("10Gi", 1, "maxSurge"), ("11Gi", 1, "Recreate"), ("16Gi", 2, "Recreate")],
)
def test_a_rollout_to_larger_pods_is_told_to_recreate(size, blocking, strategy):
    found = explained(SHARED, old("a", "10Gi"), old("b", "10Gi"), replica("new", "v2", size))
    assert (len(found.blocked_by), strategy in found.command) == (blocking, True)


@pytest.mark.parametrize(
    "others",
    [
        pytest.param([old(workload="other")], id="another workload's pod"),
        pytest.param([old(namespace="other")], id="another namespace's"),
        pytest.param([replica("twin", "v2", nodeName="n1", age=600)], id="a pod of the same revision"),
        pytest.param([old(leaving=True)], id="an old pod that is going"),
        pytest.param([old(), replica("twin", "v2", "1Gi", nodeName="n1", ready=False)], id="a new pod loads"),
        pytest.param([old(size="2Gi"), gpu_pod("large", "18Gi", nodeName="n1")], id="too little to give"),
    ],
)
def test_a_rollout_is_not_blamed_for_other_waits(others):
    found = explained(SHARED, *others, replica("new", "v2"))
    assert (found.cause, found.blocked_by) == ("no-memory", [])


@pytest.mark.parametrize(
    ("limits", "offers", "cause", "detail"),
    [
        ({"rdma/hca": "1"}, {}, "never-fits", "offers no rdma/hca"),
        ({"rdma/hca": "3"}, {"rdma/hca": "2"}, "never-fits", "needs 3 rdma/hca; 1 of 2 free"),
        ({"rdma/hca": "2"}, {"rdma/hca": "2"}, "no-cpu-or-ram", "needs 2 rdma/hca; 1 of 2 free"),
        ({"rdma/hca": "1"}, {"rdma/hca": "2"}, "fits", "has room"),
        ({"rdma/hca": "0"}, {}, "fits", "has room"),
        ({"hugepages-2Mi": "1Gi"}, {"hugepages-2Mi": "0"}, "never-fits", "offers no hugepages-2Mi"),
        ({"ephemeral-storage": "2Ti"}, {"ephemeral-storage": "1Ti"}, "never-fits", "needs 2097152Mi of"),
        ({}, {"pods": "1"}, "no-cpu-or-ram", "needs 1 pod slot; 0 of 1 free"),
    ],
)
def test_every_resource_is_counted(limits, offers, cause, detail):
    first = gpu_pod("first", "1Gi", nodeName="n1", limits={"rdma/hca": "1"})
    found = explained(SHARED, first, gpu_pod("p", "1Gi", limits=limits), offers=offers)
    assert (found.cause, detail in found.nodes[0].detail) == (cause, True)


TERMS = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "a"}}]}, "volume claims"),
        ({"affinity": {"podAntiAffinity": TERMS}}, "pod anti-affinity"),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, "topology spread"),
        ({"resourceClaims": [{"name": "a"}]}, "resource claims"),
        ({}, "kube-scheduler's message"),
    ],
)
def test_a_pod_that_kube_scheduler_refused_is_never_said_to_fit(spec, words):
    found = explained(SHARED, gpu_pod("p", "1Gi", refused="0/1 nodes are available: 1 whatever.", **spec))
    assert {found.cause, found.nodes[0].cause} == {"scheduler-refused"}
    assert words in found.next_step


@pytest.mark.parametrize("size", ["1Gi", "20Gi"])
def test_checks_that_only_kube_scheduler_makes_are_named_beside_any_answer(size):
    first = gpu_pod("first", "8Gi", nodeName="n1")
    found = explained(SHARED, first, gpu_pod("p", size, affinity={"podAffinity": TERMS}))
    assert "It fits" not in found.summary
    assert "It must also pass kube-scheduler's checks of its pod affinity." in found.details


@pytest.mark.parametrize(
    ("reason", "cause"),
    [(Reason.HOLDER_LOST, "fits"), (Reason.NO_MEMORY, "fits"), (Reason.HOLDER_FAILED, "unavailable")],
)
def test_only_a_holder_that_failed_is_said_to_have_failed(reason, cause):
    pinned = gpu_pod(
        "p", "1Gi", resource=names.PLUGIN_GPU, refused=f"0/1 nodes are available: 1 {reason.text}."
    )
    found = explained(WHOLE, pinned, offers={names.PLUGIN_GPU: "512"})
    assert (found.cause, "has failed" in found.summary) == (cause, cause == "unavailable")


@pytest.mark.parametrize(
    ("spec", "residents", "advised"),
    [
        (NodeSpec("n1", replicas=2), [("1Gi", {}), ("1Gi", {})], "replica count"),
        (NodeSpec("n1", replicas=2), [("10Gi", {}), ("10Gi", {})], ""),
        (WHOLE, [("1Gi", {})], "`pinning: plugin`"),
        (
            WHOLE,
            [(None, {"namespace": SYSTEM, "labels": {names.HOLDER_LABEL: "true"}})],
            "ask for a fraction",
        ),
    ],
)
def test_more_replicas_are_advised_only_where_they_would_let_the_pod_start(spec, residents, advised):
    pods = [gpu_pod(f"r{n}", size, nodeName="n1", **more) for n, (size, more) in enumerate(residents)]
    found = explained(spec, *pods, gpu_pod("p", "8Gi"), pinning="none")
    assert found.cause == "no-replica"
    assert re.findall("replica count|`pinning: plugin`|ask for a fraction", found.next_step) == (
        [advised] if advised else []
    )


def test_overbooked_means_that_sizes_exceed_the_card_and_all_memory_is_in_one_unit():
    found = explained(SHARED, *(gpu_pod(name, "14Gi", nodeName="n1") for name in "ab"))
    assert "is overbooked: its pods' sizes add up to 28672Mi" in found.details[1]

    render(found, screen := Screen())
    assert set(re.findall(r"\d ?([MG]i)", screen.text().plain)) == {"Mi"}


def test_the_summary_groups_waiting_pods_by_workload_and_answer_with_the_longest_wait_first():
    pods = [
        gpu_pod("running", "14Gi", nodeName="n1"),
        *(replica(f"llm-{n}", "v1", age=n) for n in (10, 20)),
        gpu_pod("huge", "80Gi", age=300, namespace="research"),
        gpu_pod("rdma", "14Gi", limits={"rdma/hca": "1"}),
    ]
    survey = survey_with(SHARED, *pods)

    assert [(each.workload, each.cause, each.pods) for each in summarize(survey, None).groups] == [
        ("Pod/huge", "never-fits", ["huge"]),
        ("Deployment/llm", "no-memory", ["llm-20", "llm-10"]),
        ("Pod/rdma", "never-fits", ["rdma"]),
    ]
    assert summarize(survey, "research").waiting_pods == 1


@pytest.mark.parametrize(
    ("size", "cause", "detail"),
    [
        ("4Gi", "over-quota", "gpu has 2048Mi left of 6144Mi"),
        ("8Gi", "never-fits", "gpu allows 6144Mi in all"),
    ],
)
def test_a_pod_is_told_to_wait_for_its_budget_only_if_that_could_ever_hold_it(size, cause, detail):
    survey = survey_with(SHARED, gpu_pod("first", "4Gi", nodeName="n1"), gpu_pod("p", size))
    hard = {"limits.gpupack.io/memory": "6Gi"}
    survey.quotas.append(ResourceQuota(metadata={"name": "gpu", "namespace": "default"}, spec={"hard": hard}))

    found = explanation(survey.pods[-1], survey, [])

    assert (found.cause, "budget" in found.summary, detail in found.nodes[0].detail) == (cause, True, True)


@pytest.mark.parametrize(
    ("size", "causes"),
    [("1Gi", []), ("14Gi", ["needs 14336Mi; card 0 has"]), ("30Gi", ["needs 30720Mi; its largest GPU"])],
)
def test_a_driver_upgrade_and_a_wrong_model_hide_no_other_obstacle(size, causes):
    upgrading = NodeSpec("n1", replicas=4, labels={UPGRADE_STATE: "drain-required"})
    picky = gpu_pod("p", size)
    picky["metadata"]["annotations"]["gpupack.io/models"] = "h100"

    [node] = explained(upgrading, gpu_pod("first", "14Gi", nodeName="n1"), picky).nodes

    expected = ["a driver upgrade", "has NVIDIA", *causes]
    said = sorted([node.detail, *node.also])
    assert [text[: len(start)] for text, start in zip(said, expected, strict=True)] == expected
