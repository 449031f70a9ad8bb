"""Real Karpenter, with simulated machines."""

import pytest

from cluster import names
from lab.hardware import NodeSpec
from lab.wait import consistently, eventually
from tests.rigs.ecosystem.karpenter import Karpenter

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


@pytest.mark.parametrize(
    ("pinning", "replicas", "gpus", "resource"),
    [("none", 4, 1, names.GPU), ("plugin", 4, 1, names.PLUGIN_GPU), ("plugin", 1, 0, names.PLUGIN_GPU)],
)
def test_a_pod_that_waits_for_memory_brings_exactly_one_node(
    own_plane, install, pinning, replicas, gpus, resource
):
    karpenter, kube = Karpenter(own_plane, NodeSpec("any", replicas=replicas)), own_plane.kube
    cluster = install(pinning=pinning, autoscaler={"placeholders": "karpenter", "delaySeconds": 2})

    def run(name):
        cluster.create(name, gpus, policy={"memory": "15Gi"})
        try:
            eventually(lambda: karpenter.boot_nodes(cluster.fleet) or name in cluster.running(), timeout=180)
        finally:
            print(cluster.why(name), karpenter.process.logs()[-4000:])
        return cluster.fleet.running(name).name

    first = run("first")  # from no GPU node at all
    eventually(lambda: kube.get("Node", first)["metadata"]["labels"]["karpenter.sh/initialized"])
    eventually(
        lambda: pinning != "plugin" or kube.get("Node", first)["status"]["allocatable"][resource] != "0"
    )
    second = run("second")
    assert second != first
    assert resource in kube.get("Pod", "second")["spec"]["containers"][0]["resources"]["limits"]
    assert "asks karpenter" in cluster.event("second", "GpuNodeRequested")
    eventually(lambda: not kube.list("Pod", labels=names.PLACEHOLDER_LABEL))
    assert karpenter.launched() == 2

    # By its count of replicas both pods fit one node, and it may consolidate at once.
    eventually(lambda: all(DO_NOT_DISRUPT in node["metadata"]["annotations"] for node in kube.list("Node")))
    consistently(lambda: (karpenter.launched(), cluster.running()) == (2, {"first", "second"}), 45)

    kube.delete("Pod", "second")
    eventually(lambda: len(kube.list("Node")) == 1, timeout=180)
    assert kube.find("Node", first)
    assert karpenter.launched() == 2
