"""What admission writes, read by the real extender behind the real scheduler."""

import pytest

from lab.hardware import GPU_TAINT, NodeSpec
from lab.manifests import pod
from lab.wait import eventually


@pytest.mark.main_path
def test_a_pod_with_a_node_name_is_counted_at_the_size_that_it_inherits(installed, plane, kube, fleet):
    fleet.add(NodeSpec("gpu1", replicas=4, taints=[GPU_TAINT]))
    plane.create_namespace("team", annotations={"gpupack.io/memory": "20Gi"})
    placed = kube.create(pod("debug", namespace="team", nodeName="gpu1"))
    assert ("nodeName" in placed["spec"], placed["spec"]["schedulerName"]) == (False, "gpupack-scheduler")
    eventually(lambda: kube.get("Pod", "debug", "team")["status"]["phase"] == "Running")

    kube.create(pod("quarter", "0.25"))
    eventually(lambda: "too little free GPU memory" in str(kube.get("Pod", "quarter")["status"]))
    kube.delete("Pod", "debug", "team")
    eventually(lambda: kube.get("Pod", "quarter")["spec"].get("nodeName") == "gpu1")
