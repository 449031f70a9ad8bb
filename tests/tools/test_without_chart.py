"""The services as plain processes, with the webhook registered by URL under another name."""

import base64
import sys

import pytest

from lab.hardware import GPU_TAINT
from lab.http import probe
from lab.manifests import pod
from lab.pki import loopback_key_pair
from lab.wait import eventually
from tests.tools.scenes import add_node, hold_lease


@pytest.fixture
def start_webhook(plane, kube, spawn, tmp_path):
    def start(settings="", failure_policy="Ignore"):
        pair = loopback_key_pair(plane.sandbox, "own-webhook")
        (tmp_path / "tls.crt").write_bytes(pair.certificate.read_bytes())
        (tmp_path / "tls.key").write_bytes(pair.key.read_bytes())
        (tmp_path / "settings.yaml").write_text(settings)
        port, probes = plane.sandbox.free_port(), plane.sandbox.free_port()
        flags = [f"--port={port}", f"--probe-port={probes}", f"--tls-dir={tmp_path}"]
        flags += [f"--kubeconfig={plane.kubeconfig}", f"--config={tmp_path / 'settings.yaml'}"]
        process = spawn("webhook", [sys.executable, "-m", "gpupack", "webhook", *flags])
        process.wait_until(lambda: probe(f"http://127.0.0.1:{probes}/readyz"))
        bundle = base64.b64encode(pair.certificate.read_bytes()).decode()
        hook = {
            "name": "hook.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{port}/mutate", "caBundle": bundle},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": failure_policy,
        }
        kube.create(
            {"kind": "MutatingWebhookConfiguration", "metadata": {"name": "mine"}, "webhooks": [hook]}
        )
        return process

    return start


def test_a_working_set_up_is_no_fault_and_a_dead_webhook_is(plane, kube, start_webhook, doctor):
    add_node(kube, taints=[GPU_TAINT], pins=True)
    hold_lease(plane)
    # The first namespace refuses any pod, so the dry run must try another.
    plane.create_namespace("team")
    kube.delete("ServiceAccount", "default", "team")
    webhook = start_webhook()

    eventually(lambda: "webhook" in doctor("-n", "team"))
    found = doctor()
    assert {each["level"] for each in found.values()} == {"ok", "note"}
    assert "routed to it" in found["scheduler"]["message"]
    assert kube.list("Pod") == []

    webhook.kill()
    kube.create(pod("missed"))
    found = doctor()
    assert "https://127.0.0.1" in found["webhook-down"]["remedy"]
    assert found["missed-and-stranded"]["pods"] == ["default/missed"]


def test_audit_mode_is_told_from_a_webhook_that_fails_closed(kube, start_webhook, doctor):
    add_node(kube, pins=True)
    webhook = start_webhook("mode: audit", "Fail")

    eventually(lambda: "webhook-audit" in doctor())
    assert all(each["level"] != "fault" for each in doctor().values())

    webhook.kill()
    assert "fails closed" in doctor()["webhook-down"]["message"]
