"""Placeholders against the real API server and scheduler. The test plays the autoscaler."""

import signal
import subprocess

import pytest

from cluster import names
from extender.placement.reasons import Reason
from lab import tools
from lab.hardware import NodeSpec
from lab.helm import NAMESPACE
from lab.kube import ApiError
from lab.wait import consistently, eventually
from tests.extender.driver import CHART
from tests.manual import blocks_in

AUTOSCALER = {"placeholders": "cluster-autoscaler", "delaySeconds": 1}
pytestmark = pytest.mark.chart(settings=CHART["settings"] | {"autoscaler": AUTOSCALER})

BIG = {"policy": {"memory": "15Gi"}}
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def placeholders(kube):
    return kube.list("Pod", NAMESPACE, labels=names.PLACEHOLDER_LABEL)


def protected(kube):
    nodes = (node["metadata"] for node in kube.list("Node"))
    return {node["name"] for node in nodes if NO_SCALE_DOWN in node.get("annotations", {})}


def test_a_placeholder_asks_for_a_node_never_runs_and_goes_when_its_pod_does(cluster, kube):
    cluster.add(NodeSpec("old", replicas=4))
    cluster.run("first", **BIG)
    cluster.create("second", **BIG)
    eventually(lambda: "affinity" in placeholders(kube)[0]["status"]["conditions"][0]["message"])
    assert "asks cluster-autoscaler" in cluster.event("second", "GpuNodeRequested")
    assert cluster.installed.extender.metric("gpupack_extender_waiting_pods") == 1

    cluster.add(NodeSpec("useless", replicas=4, taints=["other-team:NoSchedule"]))
    (placeholder,) = placeholders(kube)
    refused = cluster.call("filter", {"Pod": placeholder, "NodeNames": ["useless"]})
    assert refused["FailedAndUnresolvableNodes"] == {"useless": Reason.PLACEHOLDER.text}
    assert "can't take a placeholder" in cluster.bind(placeholder, "useless")

    cluster.add(NodeSpec("new", replicas=4))
    assert cluster.fleet.running("second").name == "new"
    eventually(lambda: not placeholders(kube))


def test_a_node_is_kept_while_its_pods_fit_nowhere_else_and_a_users_mark_stays(cluster, kube, plane):
    cluster.add(NodeSpec("a", replicas=4), NodeSpec("b", replicas=4))
    cluster.add(NodeSpec("users", cards=0))
    kube.patch("Node", "users", {"metadata": {"annotations": {NO_SCALE_DOWN: "true"}}})
    for name in ("first", "second"):
        cluster.run(name, **BIG)
    eventually(lambda: protected(kube) == {"a", "b", "users"})

    cluster.installed.extender.process.send(signal.SIGSTOP)
    try:
        env = {
            "HOME": str(plane.sandbox.folder),
            "KUBECONFIG": str(plane.kubeconfig),
            "PATH": f"{tools.binary('kubectl').parent}:/usr/bin:/bin",
        }
        script = blocks_in("autoscaling.md", "Scale-down", "sh")[0]
        subprocess.run(["sh", "-ec", script], env=env, check=True, cwd=plane.sandbox.folder)
        assert protected(kube) == {"users"}
    finally:
        cluster.installed.extender.process.send(signal.SIGCONT)
    eventually(lambda: protected(kube) == {"a", "b", "users"})

    kube.delete("Pod", "second", grace=0)
    eventually(lambda: protected(kube) == {"users"})
    consistently(lambda: protected(kube) == {"users"})


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"pool": "x"}}},
        {"metadata": {"labels": None}},
        {"spec": {"unschedulable": True}},
    ],
)
def test_the_extender_may_change_nothing_else_on_a_node(cluster, plane, patch):
    cluster.add(NodeSpec("a"), agent=False)
    extender = plane.client(plane.token("gpupack-scheduler", NAMESPACE))
    extender.patch("Node", "a", {"metadata": {"labels": {names.TRIED_LABEL: "true"}}})
    with pytest.raises(ApiError, match="only a node's marks"):
        extender.patch("Node", "a", patch)
