"""The manual's recipes, from the page's own YAML, with every service and simulated GPUs."""

import re

import pytest
import yaml

from lab.hardware import NodeSpec
from lab.wait import eventually
from tests.extender.driver import Driver
from tests.tools.test_docs import DOCS

pytestmark = pytest.mark.chart(settings={"lending": {"afterSeconds": 1}})

HUB, VLLM, BATCH, LENDING = re.findall(r"```yaml\n(.*?)```", (DOCS / "recipes.md").read_text(), re.DOTALL)


@pytest.fixture
def cluster(installed, kube, fleet):
    return Driver(installed, kube, fleet)


def notebook(name, namespace="default"):
    """The pod that KubeSpawner makes of the GPU profile's overrides."""
    profile = yaml.safe_load(HUB)["singleuser"]["profileList"][1]["kubespawner_override"]
    limits, annotations = profile["extra_resource_limits"], profile["extra_annotations"]
    container = {"name": "notebook", "image": "notebook", "resources": {"limits": limits}}
    return {
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "annotations": annotations | {"lab/uses-mib": "1024"},
        },
        "spec": {
            "schedulerName": profile["scheduler_name"],
            "restartPolicy": "OnFailure",
            "containers": [container],
        },
    }


def test_five_notebooks_share_a_card_and_a_sixth_waits_its_turn(cluster, kube):
    cluster.add(NodeSpec("gpu1"))
    users = [f"jupyter-{number}" for number in range(6)]
    for name in users:
        kube.create(notebook(name))

    [last] = cluster.settles(users, 5, "GPU memory")
    kube.delete("Pod", min(cluster.running()), grace=0)
    cluster.fleet.running(last)


def test_vllm_replicas_stay_apart_through_a_rollout_on_full_cards(cluster, plane, kube, controllers):
    cluster.add(NodeSpec("gpu1", cards=2, replicas=4), NodeSpec("gpu2", replicas=4))

    def nodes_after_applying(manifest):
        plane.run("kubectl", "apply", "-f-", stdin=manifest)
        plane.run("kubectl", "rollout", "status", "deploy/vllm", "--timeout=90s")
        return {name: cluster.fleet.running(name).name for name in cluster.running()}

    first = nodes_after_applying(VLLM)
    second = nodes_after_applying(VLLM.replace(":latest", ":next"))

    assert sorted(first.values()) == ["gpu1", "gpu2"]
    assert sorted(node for name, node in second.items() if name not in first) == ["gpu1", "gpu2"]


def test_an_urgent_job_runs_before_the_rest_of_a_sweep(cluster, kube, controllers):
    cluster.add(NodeSpec("gpu1", replicas=8))
    priority, sweep, urgent = yaml.safe_load_all(BATCH)

    def pods_of(job):
        return [each["metadata"]["name"] for each in kube.list("Pod", labels=f"job-name={job}")]

    kube.create(priority)
    kube.create(sweep)
    eventually(lambda: len(pods_of("sweep")) == 4)
    cluster.settles(pods_of("sweep"), 2, "GPU memory")
    kube.create(urgent)
    [evaluation] = eventually(lambda: pods_of("release-eval"))
    eventually(lambda: cluster.running() == {evaluation})

    cluster.fleet.running(evaluation).finish(evaluation)
    eventually(lambda: len(cluster.running() & set(pods_of("sweep"))) == 2)


def test_a_batch_job_runs_in_what_notebooks_lend(cluster, plane, kube, controllers):
    cluster.add(NodeSpec("gpu1"))
    namespace, job = yaml.safe_load_all(LENDING)
    plane.create_namespace("notebooks")
    kube.apply(namespace)
    eventually(
        lambda: (
            "gpupack.io/lend"
            in kube.create(notebook("trial", "notebooks"), dry_run=True)["metadata"]["annotations"]
        )
    )
    for number in range(5):
        kube.create(notebook(f"jupyter-{number}", "notebooks"))
        cluster.fleet.running(f"jupyter-{number}", "notebooks")

    kube.create(job)

    eventually(lambda: len([name for name in cluster.running() if name.startswith("backfill")]) == 3)
