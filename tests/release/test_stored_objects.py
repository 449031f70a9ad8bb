"""What a release stored in a cluster is read whole, and means the same."""

import base64
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from certs import rotation
from cluster.gpunode import GpuNode
from cluster.objects import Node, Pod
from cluster.policy import Policy
from cluster.settings import Settings
from extender.ledger.dump import dump
from extender.ledger.ledger import Ledger
from webhook.preview import preview

FOLDER = Path(__file__).parent / "0.1.0" / "format-1"
STORED_AT = datetime(2026, 12, 1, 12, tzinfo=UTC)


def stored(kind):
    objects = yaml.safe_load_all((FOLDER / "objects.yaml").read_text())
    return [each for each in objects if each["kind"] == kind]


def narrowed(tree, shape):
    """Return `tree` without the keys that `shape` lacks, since a later release may add some."""
    if isinstance(shape, dict) and isinstance(tree, dict):
        return {key: narrowed(tree.get(key), part) for key, part in shape.items()}
    if isinstance(shape, list) and isinstance(tree, list) and len(tree) == len(shape):
        return list(map(narrowed, tree, shape))
    return tree


def test_a_gpu_node_loses_no_field():
    for report in stored("GpuNode"):
        read = GpuNode.model_validate(report).status.to_json()
        assert narrowed(read, report["status"]) == report["status"]


@pytest.mark.parametrize("pinning", ["env", "cdi"])
def test_pods_holders_and_reports_give_the_same_ledger(pinning):
    reports = {each["metadata"]["name"]: GpuNode.model_validate(each).status for each in stored("GpuNode")}
    nodes, pods = map(Node.model_validate, stored("Node")), map(Pod.model_validate, stored("Pod"))
    ledger = Ledger.of(Settings(pinning=pinning), nodes, pods, reports)
    ledger.refresh(STORED_AT.timestamp())

    released = yaml.safe_load((FOLDER / "ledger.yaml").read_text())
    assert narrowed(dump(ledger), released) == released


def test_a_pods_policy_is_read_whole():
    annotations = stored("Pod")[0]["metadata"]["annotations"]
    own = {"gpupack.io/admitted", "gpupack.io/placement", "gpupack.io/retry"}
    assert Policy.parse(annotations).annotations() == {k: v for k, v in annotations.items() if k not in own}


def test_a_stored_template_still_gives_its_pods_the_fraction():
    (deployment,) = stored("Deployment")
    pod = {"apiVersion": "v1", "kind": "Pod", **deployment["spec"]["template"]}
    (created,) = preview([*stored("Node"), pod], Settings(), "default")
    assert created.patch.result["metadata"]["annotations"]["gpupack.io/fraction"] == "0.25"
    assert created.patch.result["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}


def test_the_certificate_secret_is_used_as_it_is():
    (secret,) = stored("Secret")
    data = {key: base64.b64decode(value) for key, value in secret["data"].items()}
    schedule = rotation.Schedule(timedelta(days=365), timedelta(days=3650), timedelta(hours=1))
    kept = rotation.renew(data, ["gpupack-webhook.gpupack-system.svc"], STORED_AT, schedule)
    assert kept.to_secret() == data
