import pytest

from lab import caches, helm, manifests
from lab.cleanup import Checkpoint
from lab.hardware import A100, NodeSpec
from lab.kube import ApiError
from lab.wait import eventually
from tests.rigs.static import add_static_nodes


def test_a_service_account_gets_only_what_rbac_grants(plane, kube):
    client = plane.client(plane.token("default", "default"))
    with pytest.raises(ApiError, match="cannot list resource") as refusal:
        client.list("Secret")
    assert refusal.value.status == 403


def test_a_token_bound_to_a_pod_names_its_node(plane, kube):
    pod = kube.create(manifests.pod("agent", 0, nodeName="gpu1"))
    client = plane.client(plane.token("default", "default", bound_to=pod))
    user = client.create({"kind": "SelfSubjectReview", "metadata": {}})["status"]["userInfo"]
    assert user["extra"]["authentication.kubernetes.io/node-name"] == ["gpu1"]


def test_a_deployment_gets_pods_and_they_get_a_node(kube, controllers, default_scheduler):
    add_static_nodes(kube, [NodeSpec("gpu1", cards=2)])
    kube.create(manifests.deployment(manifests.pod("web"), replicas=2))
    eventually(lambda: [pod["spec"]["nodeName"] for pod in kube.list("Pod")] == ["gpu1", "gpu1"])


def test_static_nodes_come_with_their_readings(kube):
    add_static_nodes(kube, [NodeSpec("mig", A100, mig=["3g.20gb"] * 2), NodeSpec("cpu", cards=0)])
    [gpu_node] = kube.list("GpuNode")
    assert [device["memoryMiB"] for device in gpu_node["status"]["devices"]] == [20096, 20096]
    assert kube.get("Node", "mig")["status"]["allocatable"]["nvidia.com/mig-3g.20gb"] == "2"


def test_a_checkpoint_removes_what_came_after_it_and_nothing_else(plane, kube):
    kube.create(manifests.pod("before"))
    checkpoint = Checkpoint(kube)
    plane.create_namespace("team")
    stubborn = manifests.pod("after", namespace="team", nodeName="gone")
    stubborn["metadata"]["finalizers"] = ["example.com/never"]
    kube.create(stubborn)

    checkpoint.restore()

    assert [pod["metadata"]["name"] for pod in kube.list("Pod")] == ["before"]
    assert kube.find("Namespace", "team") is None


def test_a_policy_is_in_force_after_catching_up_and_not_after_a_checkpoint_removes_it(kube):
    forged = manifests.pod("p", policy={"cards": "GPU-1"})
    checkpoint = Checkpoint(kube)
    for obj in helm.render():
        if obj["metadata"]["name"] == "gpupack-pods":
            kube.create(obj)

    caches.catch_up(kube)
    assert "only gpupack may write" in kube.refusal(forged)
    assert len(kube.list("ValidatingAdmissionPolicy")) == 1

    checkpoint.restore()
    assert kube.refusal(forged) == ""


def test_objects_outlive_a_restart_of_the_api_server(plane, kube):
    uid = kube.create(manifests.pod("kept"))["metadata"]["uid"]
    pid = plane.api_server.pid
    plane.restart_api_server()
    assert plane.api_server.pid != pid
    assert kube.get("Pod", "kept")["metadata"]["uid"] == uid
