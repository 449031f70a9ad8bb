"""What admission decides while a node's device plugin is away is still right when it is back."""

from dataclasses import replace

import pytest

from cluster.settings import Settings
from lab.hardware import A100, T4, NodeSpec
from lab.manifests import pod
from tests.webhook.samples import GPU, admitted, limits_of, node, warnings
from webhook.preview import preview

SHARED = GPU + ".shared"
RENAMED = NodeSpec("renamed", replicas=4, renamed=True)


def bare(capacity, allocatable=None):
    status = {"capacity": capacity, "allocatable": allocatable or dict.fromkeys(capacity, "0")}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "only"}, "status": status}


def also_listing(manifest, name):
    for amounts in (manifest["status"]["capacity"], manifest["status"]["allocatable"]):
        amounts[name] = "0"
    return manifest


@pytest.mark.parametrize(
    ("nodes", "policy", "resource"),
    [
        ([bare({SHARED: "0"})], {}, SHARED),
        ([bare({SHARED: "4"})], {}, SHARED),
        ([node(RENAMED, withdrawn=True), NodeSpec("small", T4)], {"memory": "20Gi"}, SHARED),
        (
            [node(NodeSpec("m", A100, mig=["2g.10gb"]), withdrawn=True)],
            {"sharing": "mig"},
            "nvidia.com/mig-2g.10gb",
        ),
        # What is on offer now comes first.
        ([node(RENAMED, withdrawn=True), NodeSpec("whole")], {}, GPU),
        (
            [bare({GPU: "0"}), replace(RENAMED, taints=["node.kubernetes.io/not-ready:NoSchedule"])],
            {},
            SHARED,
        ),
        # A Node also lists the names that it has given up.
        ([bare({GPU: "1", SHARED: "4"}, {GPU: "1", SHARED: "0"})], {}, GPU),
        ([bare({GPU: "1", SHARED: "0"})], {}, GPU),
        ([also_listing(node(RENAMED, withdrawn=True), GPU)], {}, SHARED),
        ([also_listing(node(NodeSpec("whole"), withdrawn=True), SHARED)], {}, GPU),
        ([also_listing(node(NodeSpec("sliced", replicas=4), withdrawn=True), SHARED)], {}, GPU),
    ],
)
def test_a_fraction_asks_for_the_name_that_its_node_will_offer_again(nodes, policy, resource):
    assert limits_of(admitted(pod("p", 0, policy={"memory": "4Gi"} | policy), nodes=nodes)) == {resource: "1"}


@pytest.mark.parametrize("resource", [GPU, SHARED])
def test_the_agent_s_last_report_tells_which_of_two_names_is_the_latest(resource):
    status = {"devices": [{"uuid": "GPU-1", "resource": resource, "replicas": 4, "memoryMiB": 22500}]}
    report = {
        "apiVersion": "gpupack.io/v1alpha1",
        "kind": "GpuNode",
        "metadata": {"name": "only"},
        "status": status,
    }
    [result] = preview([bare({GPU: "0", SHARED: "0"}), report, pod("p", "0.25")], Settings(), "default")
    assert limits_of(result.patch.result) == {resource: "1"}


def test_the_selector_does_not_shut_out_a_node_that_is_rebooting():
    nodes = [NodeSpec("labelled"), node(NodeSpec("unlabelled", nvidia_labels=False), withdrawn=True)]
    assert "nodeSelector" not in admitted(pod("p"), nodes=nodes)["spec"]


def test_with_no_gpu_node_the_settings_choose_the_name_and_the_user_is_told():
    empty = {"cluster": {"complete": True}, "resourceNames": [SHARED, GPU], "pinning": "none"}
    assert limits_of(admitted(pod("p", "0.25"), **empty)) == {SHARED: "1"}
    assert f"no GPU node, so this pod requests {SHARED}" in warnings(pod("p", "0.25"), **empty)[0]
