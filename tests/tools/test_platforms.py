"""`doctor` and `explain` on set-ups that differ from NVIDIA's defaults, and beside pods of any size."""

import pytest

from lab import tools
from lab.manifests import deployment, pod
from tests.tools.scenes import (
    SYSTEM,
    add_daemon_set,
    add_node,
    add_settings,
    admitted,
    hold_lease,
    set_status,
)

PLUGIN = "nvidia-device-plugin"
CDI = {"DEVICE_LIST_STRATEGY": "cdi-annotations,cdi-cri"}
ACCEPT = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"


@pytest.fixture
def pinning(plane, kube, doctor):
    """`pinning(settings)` gives doctor's finding about it, on a cluster with one GPU node."""
    add_node(kube)
    for name in ("nvidia", "nvidia-legacy"):
        kube.create({"kind": "RuntimeClass", "metadata": {"name": name}, "handler": name})

    def finding(settings):
        add_settings(plane, settings)
        return doctor()["pinning"]

    return finding


@pytest.mark.parametrize(
    "given",
    [
        {"env": CDI | {"DEVICE_ID_STRATEGY": "index"}},
        {"env": CDI, "args": ["--device-id-strategy=index"]},
        {"env": CDI, "volumes": [{"name": "configs", "configMap": {"name": "plugin"}}]},
    ],
    ids=["variable", "flag", "file"],
)
def test_cdi_pinning_is_a_fault_where_the_plugin_names_cards_by_index(kube, pinning, given):
    files = {"default": "flags: {plugin: {deviceIDStrategy: index}}"}
    kube.create({"kind": "ConfigMap", "metadata": {"name": "plugin", "namespace": "default"}, "data": files})
    add_daemon_set(kube, PLUGIN, namespace="default", **given)

    found = pinning("pinning: cdi")
    assert (found["level"], "`deviceIDStrategy: uuid`" in found["remedy"]) == ("fault", True)
    assert pinning("{pinning: env, runtimeClassName: nvidia-legacy}")["level"] == "ok"


@pytest.mark.parametrize(
    ("plugin", "settings"),
    [({}, "pinning: env"), (CDI, "pinning: cdi"), (CDI, "{pinning: env, runtimeClassName: nvidia-legacy}")],
)
def test_pinning_by_variable_is_a_fault_where_the_toolkit_ignores_it(kube, pinning, plugin, settings):
    add_daemon_set(kube, PLUGIN, env=plugin)
    add_daemon_set(kube, "elsewhere", image="toolkit", env={ACCEPT: "false"}, nodeSelector={"pool": "other"})
    add_daemon_set(kube, "lenient", image="toolkit", env={ACCEPT: "true"})
    assert pinning(settings)["level"] == "ok"

    add_daemon_set(kube, "hardened", image="toolkit", env={ACCEPT: "False"})
    found = pinning(settings)
    assert (found["level"], ACCEPT in found["message"]) == ("fault", True)


@pytest.mark.parametrize("image", ["Bottlerocket OS 1.39.1 (aws-k8s-1.31-nvidia)", "Bottlerocket (EKS Auto)"])
@pytest.mark.parametrize("chosen", ["env", "cdi"])
def test_pinning_by_variable_is_not_approved_on_bottlerocket(kube, gpupack, pinning, image, chosen):
    kube.patch("Node", "n1", {"status": {"nodeInfo": {"osImage": image}}}, subresource="status")
    if chosen == "env":  # for the cluster's other nodes; Bottlerocket's own plugin is no DaemonSet
        add_node(kube, "n2")
        add_daemon_set(kube, PLUGIN)
    found = pinning(f"pinning: {chosen}")
    assert (found["level"], "Bottlerocket" in found["message"]) == ("warning", True)
    assert gpupack("doctor", "-o", "json").json["recommendedPinning"] == "none"


def test_pinning_by_device_plugin_needs_only_the_agents_resource(kube, pinning):
    add_daemon_set(kube, "hardened", image="toolkit", env={ACCEPT: "false"})
    found = pinning("pinning: plugin")
    assert (found["level"], "n1" in found["message"]) == ("fault", True)

    offer = {"gpupack.io/gpu": "100"}
    kube.patch("Node", "n1", {"status": {"capacity": offer, "allocatable": offer}}, subresource="status")
    assert pinning("pinning: plugin")["level"] == "ok"


MINOR = tools.KUBERNETES_RELEASE[1]


@pytest.mark.parametrize(
    ("image", "level"),
    [
        (f":v1.{MINOR + 1}.0", "fault"),
        (f":v1.{MINOR - 1}.9-eks-1@sha256:{'a' * 64}", "warning"),
        (f":v1.{MINOR}.0", "warning"),
        (f":v1.{MINOR}.1", None),
        (":mirrored", None),
        (f"@sha256:{'1' * 64}", None),
    ],
    ids=["newer", "older", "no patch", "another patch", "no version", "digest"],
)
def test_the_schedulers_version_is_compared_with_the_servers(plane, kube, doctor, image, level):
    plane.create_namespace(SYSTEM)
    scheduler = pod("gpupack-scheduler", 0, namespace=SYSTEM)
    scheduler["spec"]["containers"] = [{"name": "kube-scheduler", "image": f"mirror:5000/scheduler{image}"}]
    kube.create(deployment(scheduler, 0))
    found = doctor().get("scheduler-version")
    assert (found and found["level"]) == level
    assert not found or f"scheduler.image.tag=v{tools.KUBERNETES_VERSION}" in found["remedy"]


def test_a_nominated_node_is_not_taken_for_a_preemption(plane, kube, explain):
    add_node(kube)
    hold_lease(plane)
    kube.create(admitted("binding"))
    set_status(kube, "binding", nominatedNodeName="n1")
    (said,) = (line for line in explain("binding")["details"] if "nominated" in line)
    assert said.startswith("It is nominated for n1")
    assert "It has preempted" not in said


@pytest.mark.parametrize(
    "fields", [{"resources": {"requests": {"cpu": "640"}}}, {"resources": {"limits": {"memory": "64Ti"}}}]
)
def test_a_pod_whose_pod_level_request_fits_no_node_is_not_said_to_fit(plane, kube, gpupack, fields):
    add_node(kube)
    hold_lease(plane)
    kube.create(admitted("small"))
    kube.create(admitted("large", **fields))
    assert "It fits 1 node" in gpupack("explain", "small").out
    assert "It fits" not in gpupack("explain", "large").out
