"""gpupack as its chart installs it, under real RBAC."""

from contextlib import ExitStack

import pytest

from cluster import names
from lab.hardware import GPU_TAINT, NodeSpec
from lab.manifests import pod
from lab.wait import consistently, eventually
from tests.rigs.nvml.machine import Machine


@pytest.fixture
def tainted_cluster(fleet):
    production = ["node-type=production:NoSchedule"]
    plain = {"taints": [GPU_TAINT], "nvidia_labels": False}
    fleet.add(NodeSpec("gpu1", cards=4, **plain))
    fleet.add(NodeSpec("gpu2", cards=4, nvml_error="NVML Shared Library Not Found", **plain))
    fleet.add_all(NodeSpec(f"ln{number}", cards=0, taints=production) for number in range(2, 6))


def webhook_calls(kube):
    """As the API server counts them."""
    lines = kube.request("GET", "/metrics")["text"].splitlines()
    prefix = "apiserver_admission_webhook_request_total{"
    return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))


def test_a_bare_gpu_pod_runs_on_the_tainted_gpu_node(installed, tainted_cluster, kube, fleet):
    created = kube.create(pod("bare"))

    assert fleet.running("bare").name == "gpu1"
    assert created["spec"]["schedulerName"] == "gpupack-scheduler"
    tolerated = {toleration.get("key") for toleration in created["spec"]["tolerations"]}
    assert tolerated == {"nvidia.com/gpu", "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}


def test_a_cpu_pod_is_unchanged_and_never_reaches_the_webhook(installed, tainted_cluster, kube):
    before = webhook_calls(kube)
    created = kube.create(pod("cpu", 0))

    assert webhook_calls(kube) == before
    assert created["spec"]["schedulerName"] == "default-scheduler"
    assert "annotations" not in created["metadata"]
    assert "nodeSelector" not in created["spec"]
    assert all(each["key"].startswith("node.kubernetes.io/") for each in created["spec"]["tolerations"])

    kube.create(pod("gpu"))
    assert webhook_calls(kube) > before


def test_a_reading_travels_from_the_library_to_the_choice_of_node(installed, plane, kube):
    """Through real pynvml and agent processes that have the chart's command line and ServiceAccount."""
    with ExitStack() as stack:
        machines = [stack.enter_context(Machine(plane, NodeSpec(name, replicas=4))) for name in ("a", "b")]
        for machine in machines:
            machine.nvml.install()
            machine.kubelet.start()
            machine.run(None, machine.nvml.cards[0], 20000)
            stack.enter_context(installed.agent(machine.spec.name, machine.proc_root, machine.nvml.env))
        eventually(lambda: all(installed.cards(name)[0]["strayMiB"] for name in ("a", "b")))
        kube.create(pod("p", policy={"memory": "8Gi"}))
        eventually(lambda: kube.get("Pod", "p")["status"]["conditions"][0]["reason"] == "Unschedulable")

        [card] = machines[1].nvml.cards
        machines[1].end(card, card.processes[0])

        assert eventually(lambda: kube.get("Pod", "p")["spec"]["nodeName"]) == "b"


def test_the_charts_own_workloads_make_no_pods(installed, controllers, kube, fleet):
    fleet.add(NodeSpec("gpu1"))
    eventually(
        lambda: kube.get("DaemonSet", "gpupack-agent", "gpupack-system")["status"]["observedGeneration"]
    )
    consistently(lambda: not kube.list("Pod"), 0.5)


def test_a_container_that_dies_is_restarted_and_one_that_is_stopped_is_not(installed, kube):
    webhook = installed.webhook
    webhook.process.kill()
    eventually(lambda: webhook.restarts == 1 and webhook.ready())

    webhook.stop()
    consistently(lambda: not webhook.process.running, 0.5)
    assert "failed calling webhook" in kube.refusal(pod("refused"))

    webhook.start()
    assert names.ADMITTED in kube.create(pod("admitted"))["metadata"]["annotations"]
    assert not installed.intact()


@pytest.mark.chart(
    scheduler={"replicas": 2}, webhook={"replicas": 2}, certificates={"provider": "cert-manager"}
)
def test_two_replicas_of_each_with_a_mounted_certificate(installed, kube, fleet):
    fleet.add(NodeSpec("gpu1"))
    installed.webhook.stop()
    kube.create(pod("p"))
    fleet.running("p")
    assert any(word.startswith("--tls-dir=") for word in installed.webhook.process.command)
    assert installed.leader() in installed.schedulers
