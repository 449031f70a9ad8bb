"""The recipe for moving from HAMi or KAI, and their forms, with every service and simulated GPUs."""

import textwrap

import pytest
import yaml

from lab.hardware import L4, NodeSpec
from lab.wait import eventually
from tests.webhook.peers import FORMS
from tests.webhook.test_reference import DOCS

_BLOCKS = [
    textwrap.dedent(each.partition("```")[0])
    for each in (DOCS / "migrating.md").read_text().split("```yaml\n")
]
VALUES, MANIFESTS = yaml.safe_load(_BLOCKS[1]), _BLOCKS[2]
pytestmark = pytest.mark.chart(**VALUES)


def reserved(installed, node):
    """The MiB reserved for each pod, on each of its cards."""
    found = {}
    for charge in (charge for card in installed.cards(node) for charge in card["charges"]):
        found.setdefault(charge["pod"].removeprefix("default/"), []).append(charge["MiB"])
    return found


def test_the_recipe_s_pods_run_with_their_sizes(installed, plane, kube, fleet, controllers):
    fleet.add(NodeSpec("gpu1", replicas=4, renamed=True))
    eventually(lambda: "nodeSelector" in kube.create(FORMS["gpumem"].pod, dry_run=True)["spec"])
    plane.run("kubectl", "apply", "-f-", stdin=MANIFESTS)

    [replica] = eventually(lambda: kube.list("Pod", labels="app=from-hami"))
    expected = {replica["metadata"]["name"]: [3000], "from-kai": [L4.memory_mib // 4]}
    assert {fleet.running(name).name for name in expected} == {"gpu1"}
    eventually(lambda: reserved(installed, "gpu1") == expected)


def test_every_form_runs(installed, kube, fleet):
    fleet.add_all([NodeSpec(f"gpu{n}", cards=2, replicas=4) for n in range(len(FORMS) // 2)], agent=False)
    eventually(lambda: "nodeSelector" in kube.create(FORMS["gpumem"].pod, dry_run=True)["spec"])
    largest_first = sorted(FORMS.values(), key=lambda form: form.policy.get("fraction") != "1")
    for number, form in enumerate(largest_first):
        kube.create(form.pod | {"metadata": form.pod["metadata"] | {"name": f"p{number}"}})
    for number, form in enumerate(largest_first):
        fleet.running(f"p{number}")
        annotations = kube.get("Pod", f"p{number}")["metadata"]["annotations"]
        assert "gpupack.io/placement" in annotations
        assert all(annotations[f"gpupack.io/{key}"] == value for key, value in form.policy.items())
