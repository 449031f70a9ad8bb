"""The manual's recipes, from the page's own YAML, with every service and simulated GPUs."""

import re

import pytest
import yaml

from extender.placement.reasons import Reason
from lab.hardware import NodeSpec
from lab.wait import eventually
from tests.extender.driver import PLUGIN_PINNING, Driver
from tests.tools.test_docs import DOCS

pytestmark = pytest.mark.chart(**PLUGIN_PINNING)

HUB, VLLM, BATCH = re.findall(r"```yaml\n(.*?)```", (DOCS / "recipes.md").read_text(), re.DOTALL)


@pytest.fixture
def cluster(installed, kube, fleet):
    return Driver(installed, kube, fleet)


def notebook(name, extra_resource_limits, extra_annotations, scheduler_name):
    """The pod that KubeSpawner makes of a profile's overrides."""
    container = {"name": "notebook", "image": "notebook", "resources": {"limits": extra_resource_limits}}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "annotations": extra_annotations},
        "spec": {"schedulerName": scheduler_name, "restartPolicy": "OnFailure", "containers": [container]},
    }


def test_five_notebooks_share_a_card_and_a_sixth_waits_its_turn(cluster, kube):
    cluster.add(NodeSpec("gpu1"))
    profile = yaml.safe_load(HUB)["singleuser"]["profileList"][1]["kubespawner_override"]
    users = [f"jupyter-{number}" for number in range(6)]
    for name in users:
        kube.create(notebook(name, **profile))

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
    node = cluster.add(NodeSpec("gpu1", replicas=8))
    priority, sweep, urgent = yaml.safe_load_all(BATCH)

    def pods_of(job):
        return [each["metadata"]["name"] for each in kube.list("Pod", labels=f"job-name={job}")]

    kube.create(priority)
    kube.create(sweep)
    eventually(lambda: len(pods_of("sweep")) == 4)
    waiting = cluster.settles(pods_of("sweep"), 2, "GPU memory")
    first, second = cluster.running()
    kube.create(urgent)
    [evaluation] = eventually(lambda: pods_of("release-eval"))
    eventually(lambda: "gpupack.io/kept-room" in kube.get("Pod", evaluation)["metadata"]["annotations"])

    node.finish(first)
    [newest] = eventually(lambda: set(pods_of("sweep")) - {first, second, *waiting})
    cluster.waits(newest, Reason.KEPT_IN_LINE)
    node.finish(second)

    eventually(lambda: cluster.running() == {evaluation})
