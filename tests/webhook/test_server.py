"""`gpupack webhook --tls-dir`, as a process with no cluster."""

import json
import ssl
import subprocess
import sys

import pytest

from lab.http import fetch
from lab.manifests import pod
from lab.sandbox import Sandbox
from lab.wait import eventually
from tests.webhook.client import Client, write_pair
from tests.webhook.install import Replica
from tests.webhook.samples import TOLERATION, review


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def client(sandbox, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    ca = write_pair(directory)
    webhook = Replica(sandbox, [f"--tls-dir={directory}"], env={"KUBECONFIG": str(directory / "none")})
    return Client(webhook.wait("healthz").port, ca)


def test_with_no_credentials_it_answers_and_says_why_it_is_not_ready(client):
    assert client.admit(pod("p"))["spec"] == pod("p")["spec"] | {
        "tolerations": [TOLERATION],
        "schedulerName": "gpupack-scheduler",
    }
    status, text = client.send(None, "/readyz", "GET")
    assert (status, "no kubeconfig" in text) == (503, True)


def test_the_envelope(client):
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    assert client.answer(review(pod("p", 0))) == envelope | {"response": {"uid": "42", "allowed": True}}
    assert client.answer(review(pod("p")))["response"].keys() == {"uid", "allowed", "patch", "patchType"}
    refused = client.answer(review(pod("p", "1.5")))["response"]
    assert (refused.keys(), refused["allowed"]) == ({"uid", "allowed", "status"}, False)


@pytest.mark.parametrize(
    "other",
    [
        review(pod("p"), operation="UPDATE", oldObject=pod("p")),
        review(pod("p"), operation="DELETE", object=None),
        review(pod("p"), subResource="status"),
        review(pod("p") | {"kind": "ConfigMap"}),
        review(pod("p") | {"apiVersion": "batch.volcano.sh/v1", "kind": "Job"}),
    ],
)
def test_what_is_not_ours_to_change_passes(client, other):
    assert client.answer(other)["response"] == {"uid": "42", "allowed": True}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "invalid JSON"),
        (b'{"request": ', "invalid JSON"),
        (b"\xff\xfe", "invalid JSON"),
        (b"[" * 100_000, "invalid JSON"),
        (b"[]", "valid dictionary"),
        (b"{}", "request: Field required"),
        (b'{"request": {}}', "request.uid: Field required"),
        (json.dumps(review(pod("p"), object=None)), "request.object: it is missing"),
        (json.dumps(review(pod("p", containers="x"))), "spec.containers"),
        (json.dumps(review(pod("p", "many"))), "'many' is not a Kubernetes quantity"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_request_gets_a_400_that_names_the_cause(client, body, cause):
    status, text = client.send(body)
    assert status == 400
    assert cause in text
    assert client.admit(pod("p"))


def test_an_oversized_request_is_refused_before_it_is_sent(client):
    status, text = client.send(None, headers={"Content-Length": str(2**30)})
    assert (status, "larger than the limit" in text) == (413, True)
    assert client.send(None, method="GET")[0] == 405
    assert client.admit(pod("p", large="x" * 3 * 2**20))


def test_files_are_followed_while_the_cluster_is_unreachable(sandbox, tmp_path):
    cluster = {"name": "c", "cluster": {"server": f"https://127.0.0.1:{sandbox.free_port()}"}}
    config = {
        "clusters": [cluster],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    old_ca = write_pair(tmp_path)
    webhook = Replica(sandbox, [f"--tls-dir={tmp_path}", f"--kubeconfig={kubeconfig}"]).wait("healthz")
    eventually(lambda: "can't reach the API server" in fetch(f"{webhook.probes}/readyz")[1])

    (next_pair := tmp_path / "next").mkdir()
    new_ca = write_pair(next_pair)
    (next_pair / "tls.crt").replace(tmp_path / "tls.crt")
    eventually(lambda: "keeping the last good certificate" in webhook.process.logs())
    assert Client(webhook.port, old_ca).admit(pod("p"))

    (next_pair / "tls.key").replace(tmp_path / "tls.key")
    eventually(lambda: webhook.process.logs().count("serving the certificate") == 2)
    assert Client(webhook.port, new_ca).admit(pod("p"))
    with pytest.raises(ssl.SSLCertVerificationError):
        Client(webhook.port, old_ca).admit(pod("p"))
    assert webhook.process.stop() == 0


def test_a_directory_without_a_pair_stops_start_up_with_one_line(tmp_path):
    command = [sys.executable, "-m", "gpupack", "webhook", f"--tls-dir={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (
        1,
        f"error: {tmp_path}: can't read tls.crt: No such file or directory\n",
    )
