"""What a release stored in a cluster is read whole, and means the same."""

import base64
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from certs import rotation
from cluster.gpunode import GpuNode
from cluster.objects import Node
from cluster.policy import Policy
from cluster.scheduling import SchedulingPod
from cluster.settings import Settings
from extender.ledger.dump import dump
from extender.ledger.ledger import Ledger
from webhook.preview import preview

FIRST, SECOND = FORMATS = [Path(__file__).parent / "0.1.0" / f"format-{number}" for number in (1, 2)]
STORED_AT = datetime(2026, 12, 1, 12, tzinfo=UTC)  # the first
every_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def stored(kind, folder=FIRST):
    objects = yaml.safe_load_all((folder / "objects.yaml").read_text())
    return [each for each in objects if each["kind"] == kind]


def ledger_of(folder, settings):
    reports = {
        each["metadata"]["name"]: GpuNode.model_validate(each).status for each in stored("GpuNode", folder)
    }
    nodes, pods = (
        map(Node.model_validate, stored("Node", folder)),
        map(SchedulingPod.model_validate, stored("Pod", folder)),
    )
    now = max(report.observed_at for report in reports.values()).timestamp()
    return Ledger.of(settings, nodes, pods, reports, lambda: now)


def narrowed(tree, shape):
    """Return `tree` without the keys that `shape` lacks, since a later release may add some."""
    if isinstance(shape, dict) and isinstance(tree, dict):
        return {key: narrowed(tree.get(key), part) for key, part in shape.items()}
    if isinstance(shape, list) and isinstance(tree, list) and len(tree) == len(shape):
        return list(map(narrowed, tree, shape))
    return tree


@every_format
def test_a_gpu_node_loses_no_field(folder):
    for report in stored("GpuNode", folder):
        read = GpuNode.model_validate(report).status.to_json()
        assert narrowed(read, report["status"]) == report["status"]


@every_format
@pytest.mark.parametrize("pinning", ["plugin", "none"])
def test_pods_holders_and_reports_give_the_same_ledger(folder, pinning):
    released = yaml.safe_load((folder / "ledger.yaml").read_text())
    assert narrowed(dump(ledger_of(folder, Settings(pinning=pinning))), released) == released


def test_a_waiting_pod_keeps_its_room_and_its_placeholder():
    ledger = ledger_of(SECOND, Settings())
    assert [ledger.pending[uid].name for uid in ledger.kept.rooms] == ["urgent"]
    assert sorted(pod.is_placeholder for pod in ledger.pending.values()) == [False, True]


def test_a_pods_policy_is_read_whole():
    annotations = stored("Pod")[0]["metadata"]["annotations"]
    own = {"gpupack.io/admitted", "gpupack.io/placement", "gpupack.io/retry"}
    assert Policy.parse(annotations).annotations() == {k: v for k, v in annotations.items() if k not in own}


@every_format
def test_a_stored_template_still_gives_its_pods_the_fraction(folder):
    (deployment,) = stored("Deployment", folder)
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
