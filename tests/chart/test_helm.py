"""Helm itself against the API server. The chart's pods are scheduled and simulated, but run no program."""

import os
import subprocess
import sys

import pytest

from cluster.settings import Settings
from lab import helm, manifests, tools
from lab.hardware import GPU_TAINT, NodeSpec
from lab.kube import ApiError
from lab.wait import eventually
from tests.chart.rendered import DEPLOY, NAMESPACE, documents

CRD = "gpunodes.gpupack.io"
HELMS = {"helm3": tools.CONTROL_PLANE, "helm4": ["kubernetes-helm ==4.2.0"]}


@pytest.fixture(params=HELMS)
def run_helm(request, plane):
    """Helm, on a cluster that has never seen gpupack."""
    program = tools.binary("helm", HELMS[request.param])
    env = {"KUBECONFIG": str(plane.kubeconfig), "HOME": str(plane.sandbox.folder)}

    def run(*arguments):
        done = subprocess.run([program, "-n", NAMESPACE, *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    plane.remove_crds()
    yield run
    plane.install_crds()


def scenario_a(fleet):
    plain = {"nvidia_labels": False, "taints": [GPU_TAINT]}
    nodes = [
        NodeSpec("gpu1", cards=4, **plain),
        NodeSpec("gpu2", nvml_error="no library", **plain),
        NodeSpec("ln1", cards=0),
        NodeSpec("ln2", cards=0, taints=["node-type=production:NoSchedule"]),
    ]
    fleet.add_all(nodes, agent=False)


def manual_command(start):
    lines = (DEPLOY.parent / "docs" / "operations.md").read_text().splitlines()
    (command,) = (line.split() for line in lines if line.strip().startswith(start))
    return command


def pods(kube, component):
    return kube.list("Pod", NAMESPACE, labels=f"app.kubernetes.io/component={component}")


def certificates(kube):
    configuration = kube.get("MutatingWebhookConfiguration", "gpupack")
    bundles = [webhook["clientConfig"]["caBundle"] for webhook in configuration["webhooks"]]
    return kube.get("Secret", "gpupack-webhook-tls", NAMESPACE)["data"], bundles


@pytest.mark.usefixtures("controllers", "default_scheduler")
def test_install_upgrade_and_uninstall_leave_nothing_that_blocks_pods(run_helm, plane, kube, fleet, spawn):
    scenario_a(fleet)
    plane.create_namespace(NAMESPACE, labels={"pod-security.kubernetes.io/enforce": "privileged"})

    # No webhook answers, and gpupack's own pods and CPU pods must not care.
    notes = run_helm("install", "any-name", helm.chart_dir(), "--set=image.repository=gpupack", "--wait")
    assert "gpupack doctor" in notes
    assert kube.get("CustomResourceDefinition", CRD)
    replicas = pods(kube, "webhook") + pods(kube, "scheduler")
    assert [fleet.running(pod["metadata"]["name"], NAMESPACE).name for pod in replicas] == ["ln1"] * 4
    eventually(lambda: {pod["spec"]["nodeName"] for pod in pods(kube, "agent")} == {"gpu1", "gpu2", "ln1"})
    kube.create(manifests.pod("cpu", 0))
    with pytest.raises(ApiError, match="failed calling webhook"):
        kube.create(manifests.pod("gpu"))

    # An upgrade must leave alone what the webhook has written into two of the chart's objects.
    account = plane.write_kubeconfig(plane.token("gpupack-webhook", NAMESPACE))
    flags = [f"--kubeconfig={account}", f"--port={plane.sandbox.free_port()}"]
    webhook = spawn("webhook", [sys.executable, "-m", "gpupack", "webhook", *flags], dict(os.environ))
    issued = eventually(lambda: certificates(kube))
    webhook.stop()
    run_helm(
        "upgrade", "any-name", helm.chart_dir(), "--reset-then-reuse-values", "--set=settings.pinning=none"
    )
    assert certificates(kube) == issued
    assert "pinning: none" in kube.get("ConfigMap", "gpupack-settings", NAMESPACE)["data"]["settings.yaml"]

    # The off switch is undone by any upgrade.
    plane.run(*manual_command("kubectl delete mutatingwebhookconfiguration"))
    run_helm("upgrade", "any-name", helm.chart_dir(), "--reset-then-reuse-values")
    assert kube.get("MutatingWebhookConfiguration", "gpupack")["webhooks"][0]["failurePolicy"] == "Fail"

    owner = kube.get("ConfigMap", Settings().holder.owner, NAMESPACE)
    holder = manifests.pod("holder", namespace=NAMESPACE, nodeName="gpu1")
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    holder["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "ConfigMap", **identity}]
    kube.create(holder)
    kube.create(manifests.pod("stranded", 0, schedulerName="gpupack-scheduler"))
    kube.create(manifests.pod("placed", 0, schedulerName="gpupack-scheduler", nodeName="ln1"))
    installed = documents(run_helm("get", "manifest", "any-name"))

    run_helm("uninstall", "any-name", "--no-hooks")  # no container runs here; the stack runs the hook
    for obj in installed:
        assert not kube.find(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace", ""))
    eventually(lambda: not kube.list("Pod", NAMESPACE), what="our pods and the holder to go")
    plane.run(*manual_command("kubectl delete pods -A"))
    assert {pod["metadata"]["name"] for pod in kube.list("Pod")} == {"cpu", "placed"}
    kube.create(manifests.pod("gpu", tolerations=[{"key": "nvidia.com/gpu", "operator": "Exists"}]))
    assert fleet.running("gpu").name == "gpu1"
    assert fleet.running("cpu").name == "ln1"
