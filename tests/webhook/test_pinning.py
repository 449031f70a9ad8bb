"""Pinned fractions, as far as admission goes."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lab.hardware import A100, NodeSpec
from lab.kube import ApiError
from lab.manifests import container, pod
from lab.wait import eventually
from tests.webhook.install import CONFIGURATION, Install
from tests.webhook.samples import GPU, MARKER, admitted, limits_of, policy_of
from webhook.context import Refusal

VARIABLE = "NVIDIA_VISIBLE_DEVICES"
FIELD = {"apiVersion": "v1", "fieldPath": "metadata.annotations['gpupack.io/cards']"}
CARD = {"name": VARIABLE, "valueFrom": {"fieldRef": FIELD}}
VOID = {"name": VARIABLE, "value": "void"}
ALL = {"name": VARIABLE, "value": "all"}
OTHER = {"name": "OTHER", "value": "1"}


def two_containers(**spec):
    containers = [container("proxy", 0, env=[ALL]), container("main", "0.25", env=[OTHER])]
    return pod("p", containers=containers, initContainers=[container("init", 0)], **spec)


def variables(result):
    return {c["name"]: c.get("env") for c in result["spec"]["initContainers"] + result["spec"]["containers"]}


@pytest.mark.parametrize(("pinning", "runtime_class"), [("env", None), ("cdi", "nvidia")])
def test_one_container_reads_the_card_and_the_others_see_none(pinning, runtime_class):
    result = admitted(two_containers(), pinning=pinning, scheduler="absent")
    assert variables(result) == {"init": [VOID], "proxy": [VOID], "main": [OTHER, CARD]}
    assert result["spec"]["containers"][1]["resources"] == {
        "limits": {MARKER: "1"},
        "requests": {MARKER: "1"},
    }
    assert result["spec"]["schedulerName"] == "gpupack-scheduler"
    assert result["spec"].get("runtimeClassName") == runtime_class
    assert policy_of(result) == {"fraction": "0.25", "admitted": "true"}


def test_a_sidecar_added_by_another_webhook_sees_no_card():
    first = admitted(pod("p", 0, policy={"memory": "1Gi"}, initContainers=[]), pinning="env")
    first["spec"]["containers"].insert(0, container("mesh", 0))
    second = admitted(first, pinning="env")
    assert variables(second) == {"mesh": [VOID], "main": [CARD]}
    assert (limits_of(second, 0), limits_of(second, 1)) == ({}, {MARKER: "1"})


@pytest.mark.parametrize(("field", "value"), [("schedulerName", "volcano"), ("nodeName", "gpu1")])
def test_a_pod_that_our_scheduler_would_not_see_is_refused(field, value):
    with pytest.raises(Refusal, match=f"spec.{field}"):
        admitted(two_containers(**{field: value}), pinning="env")


@pytest.mark.parametrize(
    ("manifest", "resource"),
    [
        (pod("p", policy={"memory": "1Gi"}), GPU),
        (pod("p", "0.5", policy={"sharing": "time-slicing"}), GPU),
        (pod("p", "0.5", resource=GPU + ".shared"), GPU + ".shared"),
        (pod("p", 0, policy={"memory": "1Gi", "sharing": "mig"}), "nvidia.com/mig-1g.5gb"),
    ],
)
def test_a_pod_that_asks_for_the_plugin_s_devices_is_not_pinned(manifest, resource):
    result = admitted(manifest, pinning="cdi", nodes=[NodeSpec("mig", A100, mig=["1g.5gb"])])
    assert limits_of(result) == {resource: "1"}
    assert "env" not in result["spec"]["containers"][0]
    assert "runtimeClassName" not in result["spec"]


def test_a_pinned_pod_restored_where_pinning_is_off_gets_a_replica():
    restored = admitted(admitted(two_containers(), pinning="env"), pinning="none")
    assert limits_of(restored, 1) == {GPU: "1"}
    assert variables(restored)["main"] == [OTHER]


def test_pinning_through_the_api_server(plane):
    with Install(plane, {"pinning": "cdi"}) as cluster:
        cluster.start()
        with pytest.raises(ApiError, match='RuntimeClass "nvidia" not found'):
            cluster.admit(two_containers())
        cluster.kube.create({"kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"})
        eventually(lambda: cluster.try_create(two_containers()))

        for flags in ([], ["--server-side"]):
            manifest = two_containers()
            manifest["spec"]["containers"][1]["env"].insert(0, ALL)
            first = cluster.apply(manifest, *flags)
            assert variables(first) == {"init": [VOID], "proxy": [VOID], "main": [CARD, OTHER]}
            assert cluster.apply(manifest, *flags)["spec"] == first["spec"]
            cluster.kube.delete("Pod", "p")

        # kubectl debug --copy-to drops the annotations, so only the marker brings the copy to us.
        with pytest.raises(ApiError, match="--keep-annotations"):
            cluster.admit({"kind": "Pod", "metadata": {"name": "copy"}, "spec": first["spec"]})

        with sidecar_injector(plane):
            eventually(lambda: "mesh" in variables(cluster.try_create(two_containers()) or first))
            meshed = variables(cluster.admit(two_containers()))
            assert meshed == {"init": [VOID], "mesh": [VOID], "proxy": [VOID], "main": [OTHER, CARD]}


@contextlib.contextmanager
def sidecar_injector(plane):
    """Another webhook, which is called after ours and puts a container first."""
    operations = [{"op": "add", "path": "/spec/containers/0", "value": container("mesh", 0)}]

    class Inject(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            patch = {"patchType": "JSONPatch", "patch": encode(json.dumps(operations).encode())}
            review["response"] = {"uid": review.pop("request")["uid"], "allowed": True, **patch}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(body := json.dumps(review).encode()))
            self.end_headers()
            self.wfile.write(body)

    def encode(content):
        return base64.b64encode(content).decode()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.tls.certificate, plane.tls.key)
    with HTTPServer(("127.0.0.1", 0), Inject) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, ca = f"https://127.0.0.1:{server.server_port}", encode(plane.tls.certificate.read_bytes())
        hook = {
            "name": "mesh.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": ca},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
        }
        plane.kube.create({"kind": CONFIGURATION, "metadata": {"name": "mesh"}, "webhooks": [hook]})
        try:
            yield
        finally:
            server.shutdown()
