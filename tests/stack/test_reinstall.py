"""An uninstall, and the README's five commands on each layout, in a namespace that keeps the Lease."""

import pytest

from cluster import names
from lab.errors import LabError
from lab.helm import NAMESPACE, RELEASE
from lab.wait import eventually
from tests.rigs.stack import readme
from tests.rigs.stack.plugin import Plugin
from tests.stack.pods import gpu_pod

UNINSTALL = f"helm uninstall {RELEASE} -n {NAMESPACE}"


def test_an_uninstall_under_a_pinned_pod_stops_and_says_what_to_do(stack, kube):
    kube.create(gpu_pod("pinned", "0.25"))
    stack.running("pinned")
    with pytest.raises(LabError, match="failed"):
        stack.shell(UNINSTALL)
    said = stack.shell(f"kubectl logs -n {NAMESPACE} -l app.kubernetes.io/component=uninstall")
    assert "default/pinned" in said
    assert "settings.pinning=none" in said
    assert kube.list("Pod", NAMESPACE, labels=names.HOLDER_LABEL)


@pytest.mark.parametrize("layout", ["legacy", "cdi"], ids=["stand-alone", "GPU Operator"])
def test_five_commands_reach_a_running_sized_pod(stack, kube, layout):
    stack.shell(f"{UNINSTALL}; kubectl delete crd gpunodes.gpupack.io; rm -r gpupack ~/site")
    eventually(
        lambda: not any(map(stack.pods, ("agent", "webhook", "scheduler"))), 120, "gpupack's pods to end"
    )
    stack.forget_values()
    stack.set_runtime(layout)
    stack.set_plugin(Plugin())
    assert stack.shell("ls").split() == [readme.commands()[0].rpartition("/")[2]]
    assert len(readme.commands()) <= 5

    stack.shell("\n".join(readme.commands()))

    [node] = stack.device_nodes(stack.running("fraction"))
    assert eventually(lambda: stack.shell("kubectl logs fraction")) == f"GPU: {node}\n"
    eventually(lambda: "fraction" in [use["name"] for card in stack.reported() for use in card["pods"]])
    eventually(lambda: "No faults" in stack.shell("gpupack doctor || true"))
    assert f'runtime: "{layout}"' in stack.shell("gpupack doctor -o values")
