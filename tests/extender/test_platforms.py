"""Other platforms against the real scheduler. The nodes, their plugins and the GPUs are simulated."""

import json
import subprocess
import sys

import pytest

from extender.placement.reasons import Reason
from lab import dra, manifests, tools
from lab.control_plane import ControlPlane
from lab.hardware import A100, CardModel, NodeSpec
from lab.install import Install
from lab.wait import eventually
from tests.extender.driver import CHART, REPLICAS, Driver

pytestmark = pytest.mark.chart(**CHART)


@pytest.mark.chart(**REPLICAS)
def test_gkes_plugin_beside_one_without_feature_discovery(cluster):
    gke = cluster.add(NodeSpec("gke", cards=2, replicas=4, plugin="gke"))
    cluster.run("first", policy={"memory": "14Gi"}, uses_mib=14000)
    cluster.waits(cluster.create("second", policy={"memory": "14Gi"}), Reason.NO_MEMORY_ON_SOME)

    cluster.add(NodeSpec("mps", replicas=4, mps=True, nvidia_labels=False))
    assert cluster.run("wants-mps", policy={"sharing": "mps"}).name == "mps"
    cluster.waits(cluster.create("big", policy={"memory": "12Gi"}), Reason.OVER_MPS_LIMIT)
    assert [pod.name for pod in gke.pods()] == ["first"]


def test_an_xid_that_the_plugin_ignores_closes_no_node(cluster):
    node = cluster.add(NodeSpec("eight", A100, cards=8, ignored_xids=[94]))
    node.raise_xid(94)
    eventually(lambda: not node.xids, what="the agent to read it")
    cluster.run("whole")
    assert all(device["healthy"] for device in cluster.fleet.reported("eight"))


def test_after_one_failure_a_pair_goes_to_whole_cards(cluster, kube, controllers):
    cluster.add(NodeSpec("sliced", cards=2, replicas=4, one_replica_only=True), NodeSpec("whole", cards=2))
    kube.create(manifests.deployment(manifests.pod("pair", 2, policy={"memory": "8Gi"})))
    eventually(cluster.running)
    pods = kube.list("Pod", "default")
    assert sorted((pod["status"]["phase"], pod["spec"]["nodeName"]) for pod in pods) == [
        ("Failed", "sliced"),
        ("Running", "whole"),
    ]


def test_idle_unsized_pods_all_run_on_a_card_that_is_nearly_empty(cluster, kube, controllers):
    node = cluster.add(NodeSpec("home", CardModel("NVIDIA GeForce RTX 4080", 15900, 476), replicas=4))
    node.start_stray(300)
    eventually(lambda: cluster.cards("home")[0]["strayMiB"])
    kube.create(manifests.deployment(manifests.pod("media"), replicas=4))
    eventually(lambda: len(cluster.running()) == 4)


@pytest.mark.skipif(tools.KUBERNETES_RELEASE < (1, 34), reason="DRA serves resource names from 1.34")
@pytest.mark.slow
def test_a_node_that_serves_its_gpus_through_dra_takes_pods_with_no_policy():
    values = CHART | {"scheduler": {"extraArgs": [dra.FEATURE_GATE]}}
    with (
        ControlPlane(dra.FEATURE_GATE) as plane,
        Install(plane, values) as installed,
        installed.fleet() as fleet,
    ):

        def gpupack(*arguments):
            command = [
                sys.executable,
                "-m",
                "gpupack",
                *arguments,
                "--kubeconfig",
                plane.kubeconfig,
                "-o",
                "json",
            ]
            return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)

        cluster = Driver(installed, plane.kube, fleet)
        fleet.add(NodeSpec("dra", cards=2, plugin="dra"))

        assert fleet.running(cluster.create("plain")).name == "dra"
        pod = plane.kube.get("Pod", "plain")
        assert pod["spec"]["schedulerName"] == "gpupack-scheduler"
        assert pod["status"]["extendedResourceClaimStatus"]

        cluster.waits(cluster.create("sized", policy={"memory": "4Gi"}), Reason.DRA)
        assert [node["reason"] for node in gpupack("explain", "sized")["nodes"]] == [Reason.DRA.text]
        findings = {each["check"]: each["message"] for each in gpupack("doctor")["findings"]}
        assert "DRA serves the GPUs of dra" in findings["dra"]
        assert "offers-none" not in findings
