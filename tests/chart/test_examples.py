"""Everything in deploy/examples, applied as the manual says."""

import socket

import pytest
import yaml

from cluster import names
from cluster.settings import Settings
from extender.server.scheduler_config import scheduler_configuration
from lab import tools
from lab.hardware import A100, GPU_TAINT, T4, NodeSpec
from lab.install import Install
from lab.manifests import pod
from lab.replica import Replica
from lab.wait import eventually
from tests.chart.rendered import DEPLOY, NAMESPACE, documents, named

EXAMPLES = DEPLOY / "examples"
OWN = EXAMPLES / "own-scheduler"

NODES = [
    NodeSpec("whole", cards=2, taints=[GPU_TAINT]),
    NodeSpec("sliced", cards=2, replicas=4, taints=[GPU_TAINT]),
    NodeSpec("mps", T4, replicas=2, mps=True, taints=[GPU_TAINT]),
    NodeSpec("mig", A100, mig=["1g.5gb", "2g.10gb", "3g.20gb"], taints=[GPU_TAINT]),
]

# By example: how many pods it has, where they may land, and what each asks for in the end.
PINNED = {names.PLUGIN_GPU: "1", names.GPU: "0"}
EXPECTED = {
    "fraction": (1, {"whole", "sliced", "mps"}, PINNED),
    "mig": (1, {"mig"}, {"nvidia.com/mig-2g.10gb": "1"}),
    "mps": (1, {"mps"}, PINNED),
    "time-slicing": (3, {"sliced"}, PINNED),
    "whole-card": (1, {"whole"}, {names.GPU: "1"}),
}


@pytest.mark.usefixtures("controllers")
def test_every_example_runs_in_its_sharing_mode_and_no_service_lacks_a_right(installed, plane, kube, fleet):
    assert {file.stem for file in EXAMPLES.glob("*.yaml")} == set(EXPECTED)
    fleet.add_all(NODES)
    eventually(lambda: not kube.refusal(documents((EXAMPLES / "mig.yaml").read_text())[0]))
    for _ in range(2):
        assert plane.run("kubectl", "apply", "-f", EXAMPLES).stderr == ""

    eventually(lambda: len(kube.list("Pod", "default")) == sum(count for count, _, _ in EXPECTED.values()))
    for example, (count, nodes, limits) in EXPECTED.items():
        pods = [each for each in kube.list("Pod", "default") if each["metadata"]["name"].startswith(example)]
        assert len(pods) == count
        for each in pods:
            assert fleet.running(each["metadata"]["name"]).name in nodes
            assert each["spec"]["schedulerName"] == "gpupack-scheduler"
            assert each["spec"]["containers"][0]["resources"]["limits"] == limits
    assert not [each.name for each in installed.containers() if "is forbidden: User" in each.logs()]


def test_ones_own_scheduler_calls_the_extender_as_ours_does():
    (own,) = yaml.safe_load((OWN / "kube-scheduler.yaml").read_text())["extenders"]
    (ours,) = scheduler_configuration("http://127.0.0.1:8888", Settings())["extenders"]
    assert {"name": names.PLUGIN_GPU} in own.pop("managedResources")
    assert own.pop("weight") >= ours.pop("weight")
    assert own == ours


def start_own_extender(plane, installed):
    plane.run("kubectl", "apply", "-f", OWN / "extender.yaml")
    spec = plane.kube.get("DaemonSet", "gpupack-extender", NAMESPACE)["spec"]["template"]["spec"]
    volumes = {"settings": named(installed.objects, "ConfigMap", "gpupack-settings")["data"]}
    kubeconfig = plane.write_kubeconfig(plane.token(spec["serviceAccountName"], NAMESPACE))
    replica = Replica(plane.sandbox, "own-extender", spec, volumes, kubeconfig)
    replica.start()
    return replica


def start_own_scheduler(plane, spawn, extender_port):
    text = (OWN / "kube-scheduler.yaml").read_text()
    text = text.replace(":8888", f":{extender_port}").replace(
        "/etc/kubernetes/scheduler.conf", str(plane.kubeconfig)
    )
    config = plane.sandbox.write("own-scheduler.yaml", text)
    spawn("kube-scheduler", [tools.binary("kube-scheduler"), f"--config={config}", "--secure-port=0"])

    def leader():
        return plane.kube.get("Lease", "kube-scheduler", "kube-system")["spec"]["holderIdentity"]

    assert eventually(leader).startswith(socket.gethostname())


def test_the_extender_in_ones_own_scheduler_places_gpu_pods_and_cpu_pods_never_need_it(plane, kube, spawn):
    values = yaml.safe_load((OWN / "values.yaml").read_text())
    with Install(plane, values) as installed, installed.fleet() as fleet:
        assert not installed.schedulers
        fleet.add_all([NodeSpec("shared", replicas=4), NodeSpec("whole")])
        replica = start_own_extender(plane, installed)
        try:
            start_own_scheduler(plane, spawn, replica["extender"].port(8888))
            large = {"memory": "16Gi", "sharing": "time-slicing"}
            assert kube.create(pod("first", policy=large))["spec"]["schedulerName"] == "default-scheduler"
            assert fleet.running("first").name == "shared"
            kube.create(pod("second", policy=large))
            eventually(
                lambda: "GPU memory" in kube.get("Pod", "second")["status"]["conditions"][0]["message"]
            )
            kube.create(pod("pinned", "0.25"))
            assert fleet.running("pinned").pod("pinned").pinned
            assert kube.warnings == []
        finally:
            replica.close()

        kube.create(pod("cpu", 0))
        fleet.running("cpu")
