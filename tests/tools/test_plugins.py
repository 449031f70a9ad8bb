"""What `doctor` and `explain` say about DRA, and about strict, mixed or reconfigured device plugins."""

from dataclasses import replace

from cluster import names
from extender.placement.reasons import Reason
from gpupack.doctor.diagnose import diagnose
from gpupack.doctor.evidence import Evidence
from gpupack.explain.prospects import prospects
from gpupack.explain.waiting import why_waiting
from gpupack.survey.dra import Dra
from lab.hardware import GPU, NodeSpec
from tests.tools.scenes import (
    add_daemon_set,
    add_node,
    admitted,
    hold_lease,
    holding,
    report,
    resident,
    set_status,
)
from tests.tools.surveys import gpu_pod, survey_with

REFUSED = (
    "Pod was rejected: Allocate failed due to rpc error: code = Unknown desc = "
    "request for 'nvidia.com/gpu: 2' too large: maximum request size for shared resources is 1"
)


def test_a_plugins_refusal_of_several_replicas_is_explained(plane, kube, doctor, explain):
    hold_lease(plane)
    add_node(kube, cards=2, replicas=4)
    kube.create(admitted("failed", 2, nodeName="n1"))
    set_status(kube, "failed", phase="Failed", reason="UnexpectedAdmissionError", message=REFUSED)
    kube.create(admitted("next", 2))

    [node] = explain("next")["nodes"]

    assert node["reason"] == Reason.ONE_REPLICA_ONLY.text
    assert "asks for 2 replicas" in node["detail"]
    assert doctor()["one-replica-only"]["node"] == "n1"


def test_pods_from_before_a_rename_are_named_and_the_old_name_has_no_cards(plane, kube, doctor, explain):
    hold_lease(plane)
    spec = add_node(kube, cards=2, replicas=4, renamed=True)
    kube.patch(
        "Node", "n1", {"status": {"capacity": {GPU: "8"}, "allocatable": {GPU: "0"}}}, subresource="status"
    )
    report(kube, spec, holding(resident(kube, "old", "n1", 16000, policy={"memory": "16Gi"})))
    kube.create(admitted("new", resource=f"{GPU}.shared", policy={"memory": "16Gi"}))
    kube.create(admitted("old-name"))

    found = doctor()

    assert found["plugin-reconfigured"]["pods"] == ["default/old"]
    assert "withdrawn" not in found
    assert "was reconfigured" in explain("new")["nodes"][0]["detail"]
    assert explain("old-name")["nodes"][0]["detail"] == f"offers {GPU}.shared, and the pod asked for {GPU}"


def test_the_allocation_policy_is_compared_node_by_node(kube, doctor):
    add_node(kube, "gke", cards=2, replicas=4, plugin="gke")
    add_node(kube, "packed", cards=2, replicas=4, labels={"pool": "packed"})
    gke_image = "gke.gcr.io/nvidia-gpu-device-plugin:1"
    add_daemon_set(
        kube, "nvidia-gpu-device-plugin", image=gke_image, nodeSelector={"kubernetes.io/hostname": "gke"}
    )
    env = {"SHARED_DEVICES_ALLOCATION_POLICY": "packed"}
    add_daemon_set(kube, "nvidia-device-plugin", env=env, nodeSelector={"pool": "packed"})
    assert doctor()["allocation-policy"]["level"] == "ok"
    kube.patch("Node", "packed", {"metadata": {"labels": {names.ALLOCATION_POLICY_LABEL: "distributed"}}})
    assert "On packed a pod" in doctor()["allocation-policy"]["message"]

    kube.patch("Node", "packed", {"metadata": {"labels": {names.ALLOCATION_POLICY_LABEL: "packed"}}})

    assert doctor()["allocation-policy"]["level"] == "ok"


def test_an_unsized_pod_on_a_full_card_is_told_to_give_a_size():
    waiting = gpu_pod("p", refused="0/1 nodes are available")
    survey = survey_with(NodeSpec("n", replicas=2), gpu_pod("model", "20000Mi", nodeName="n"), waiting)

    [node] = prospects(survey.pods[1], survey)

    assert "needs 5625Mi" in node.detail
    assert "It has no size" in node.next_step


def test_a_node_that_uses_dra_is_not_taken_for_one_whose_plugin_is_failing():
    survey = survey_with(NodeSpec("n", plugin="dra"), gpu_pod("plain"), gpu_pod("sized", "4Gi"))
    survey = replace(survey, dra=Dra({GPU: "gpu.nvidia.com"}, frozenset({"n"})))

    plain, sized = (why_waiting(pod, survey) for pod in survey.pods)

    assert (plain.cause, sized.nodes[0].reason) == ("fits", Reason.DRA.text)
    findings = {each.check: each.message for each in diagnose(Evidence(survey), None, "", "v1.36.0").findings}
    assert "DRA serves the GPUs of n" in findings["dra"]
    assert "offers-none" not in findings
