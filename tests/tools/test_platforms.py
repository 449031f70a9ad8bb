"""`doctor` and `explain` on set-ups that differ from NVIDIA's defaults, and beside pods of any size."""

import pytest

from lab import tools
from lab.manifests import deployment, pod
from tests.tools.scenes import (
    SYSTEM,
    add_node,
    add_settings,
    admitted,
    hold_lease,
    set_status,
)


def test_pinning_needs_only_the_agents_resource(plane, kube, doctor):
    add_node(kube)
    add_settings(plane, "{}")
    found = doctor()["pinning"]
    assert (found["level"], "n1" in found["message"]) == ("fault", True)

    offer = {"gpupack.io/gpu": "100"}
    kube.patch("Node", "n1", {"status": {"capacity": offer, "allocatable": offer}}, subresource="status")
    assert doctor()["pinning"]["level"] == "ok"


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
