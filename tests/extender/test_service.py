"""The extender as a process, called by hand: wire formats, bad requests, the Lease, client certificates."""

import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import urllib3

from extender.placement.reasons import Reason
from lab import manifests
from lab.hardware import L4, T4, NodeSpec
from lab.http import metric, probe
from lab.pki import loopback_key_pair
from lab.wait import consistently, eventually
from tests.rigs.proxy import FaultProxy
from tests.rigs.static import add_static_nodes

GPUPACK = [sys.executable, "-m", "gpupack"]
NODES = [NodeSpec("l4", L4, replicas=8), NodeSpec("full", L4, replicas=8), NodeSpec("t4", T4, replicas=8)]


class Service:
    def __init__(self, plane, spawn, *flags, kubeconfig=None):
        port, probes = plane.sandbox.free_port(), plane.sandbox.free_port()
        self.port, self.probes = port, f"http://127.0.0.1:{probes}"
        flags += ("--port", port, "--probe-port", probes, "--kubeconfig", kubeconfig or plane.kubeconfig)
        self.process = spawn("extender", [*GPUPACK, "extender", *map(str, flags)])
        self.process.wait_until(lambda: probe(f"{self.probes}/readyz"))

    def post(self, verb, **request):
        return urllib3.request(
            "POST", f"http://127.0.0.1:{self.port}/{verb}", retries=False, timeout=30, **request
        )

    def call(self, verb, body):
        return self.post(verb, json=body).json()

    def bind(self, pod, node, **overrides):
        meta = pod["metadata"]
        body = {"PodName": meta["name"], "PodNamespace": "default", "PodUID": meta["uid"], "Node": node}
        return self.call("bind", body | overrides)["Error"]


@pytest.fixture
def nodes(kube):
    add_static_nodes(kube, NODES)
    kube.create(manifests.pod("running", nodeName="full", policy={"memory": "20Gi"}))
    return [kube.get("Node", spec.name) for spec in NODES]


@pytest.fixture
def service(plane, spawn, nodes):
    return Service(plane, spawn)


def test_the_verbs_answer_in_the_form_that_they_were_asked_in(service, kube, nodes):
    pod = kube.create(manifests.pod("pod", policy={"memory": "16Gi"}))
    by_name = {"Pod": pod, "Nodes": None, "NodeNames": ["l4", "full", "t4", "unheard-of"]}
    assert service.call("filter", by_name) == {
        "NodeNames": ["l4"],
        "FailedNodes": {},
        "FailedAndUnresolvableNodes": {
            "full": Reason.NO_MEMORY.text,
            "t4": Reason.TOO_SMALL.text,
            "unheard-of": Reason.UNKNOWN_NODE.text,
        },
        "Error": "",
    }
    whole = {"Pod": pod, "Nodes": {"items": nodes}, "NodeNames": None}
    assert service.call("filter", whole)["Nodes"]["items"] == nodes[:1]

    for call in (by_name, whole):
        scores = {each["Host"]: each["Score"] for each in service.call("prioritize", call)}
        assert all(type(score) is int and 0 <= score <= 10 for score in scores.values())
        assert scores["l4"] > scores["full"]

    gpu_pod = kube.get("Pod", "running")
    uids = {"Pods": [{"UID": gpu_pod["metadata"]["uid"]}], "NumPDBViolations": 1}
    victims = {"Pods": [gpu_pod], "NumPDBViolations": 1}
    for form in (
        {"NodeNameToMetaVictims": dict.fromkeys(("full", "t4"), uids)},
        {"NodeNameToVictims": {"full": victims}},
    ):
        assert service.call("preempt", {"Pod": pod, **form}) == {"NodeNameToMetaVictims": {"full": uids}}

    cpu_pod = kube.create(manifests.pod("cpu", 0, policy={"strategy": "nonsense"}))
    assert service.call("filter", by_name | {"Pod": cpu_pod})["NodeNames"] == by_name["NodeNames"]
    assert service.bind(cpu_pod, "full") == ""
    assert kube.get("Pod", "cpu")["spec"]["nodeName"] == "full"


def test_bind_is_the_authority_and_can_be_repeated(service, kube):
    pods = [kube.create(manifests.pod(f"pod-{n}", policy={"memory": "7Gi"})) for n in range(8)]
    assert "gone" in service.bind(pods[0], "l4", PodUID="an-earlier-pod-of-that-name")
    with ThreadPoolExecutor(8) as pool:
        errors = list(pool.map(lambda pod: service.bind(pod, "l4"), pods))
    assert errors.count("") == 3
    assert all("no longer fits" in error for error in errors if error)

    bound = pods[errors.index("")]
    assert service.bind(bound, "l4") == ""
    assert service.bind(bound, "t4")
    assert service.bind(pods[errors.index(max(errors))], "t4") == ""


def test_a_bad_request_gets_a_4xx_that_names_the_cause(service):
    bad_quantity = manifests.pod("pod", "lots")
    cases = [
        *((verb, b"{not json", 400, "Invalid JSON") for verb in ("filter", "prioritize", "bind", "preempt")),
        ("filter", b"", 400, "Invalid JSON"),
        ("filter", b"[" * 100_000, 400, "Invalid JSON"),
        ("filter", b"[]", 400, "object"),
        ("filter", {"NodeNames": []}, 400, "Pod"),
        ("filter", {"Pod": {}}, 400, "NodeNames"),
        ("filter", {"Pod": {}, "NodeNames": "l4"}, 400, "NodeNames"),
        ("filter", {"Pod": {}, "Nodes": {"items": [{}]}}, 400, "metadata.name"),
        ("prioritize", {"Pod": bad_quantity, "NodeNames": []}, 400, "'lots'"),
        ("bind", {"PodName": "../../secrets", "PodNamespace": "a", "Node": "b"}, 400, "PodName"),
        ("bind", b" " * 100_000, 413, "larger"),
    ]
    for verb, body, status, cause in cases:
        response = service.post(verb, **{"body" if isinstance(body, bytes) else "json": body})
        assert (response.status, cause in response.data.decode()) == (status, True), (verb, response.data)

    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as connection:
        connection.sendall(b"POST /filter HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999999\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert service.post("bind", body=b" " * 2**25, headers={"Connection": "close"}).status == 413
    assert probe(f"{service.probes}/readyz")
    assert urllib3.request("POST", f"{service.probes}/bind", json={}).status == 404


def test_a_standby_writes_nothing_and_catches_up_before_it_acts(plane, spawn, kube, nodes):
    def give_lease_to(host):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {
            "holderIdentity": f"{host}_1234",
            "leaseDurationSeconds": 600,
            "renewTime": now,
            "acquireTime": now,
        }
        kube.apply({"kind": "Lease", "metadata": {"name": "leader", "namespace": "default"}, "spec": spec})

    give_lease_to(socket.gethostname() + "-other")
    first, second = (
        kube.create(manifests.pod(name, policy={"memory": "15Gi"})) for name in ("first", "second")
    )
    with FaultProxy(plane) as proxy:
        kubeconfig = plane.write_kubeconfig(server=proxy.server)
        service = Service(plane, spawn, "--lease", "default/leader", kubeconfig=kubeconfig)
        assert "standing by" in service.bind(first, "l4")
        consistently(lambda: all(request.startswith("GET") for request in proxy.requests), seconds=1)

        proxy.freeze_watches("/pods")
        kube.bind("first", "l4")  # the last leader's last act, which the standby's watch misses
        give_lease_to(socket.gethostname())
        eventually(lambda: "no longer fits" in service.bind(second, "l4"))  # never, once one has got through
        assert metric(f"{service.probes}/metrics", "gpupack_extender_leader") == 1

        give_lease_to("another")
        eventually(lambda: metric(f"{service.probes}/metrics", "gpupack_extender_leader") == 0)
        assert "standing by" in service.bind(kube.create(manifests.pod("third")), "t4")


def test_with_a_client_ca_only_its_clients_are_served(plane, spawn):
    ours, theirs = (
        loopback_key_pair(plane.sandbox, f"{name}-{time.time_ns()}") for name in ("ours", "theirs")
    )
    service = Service(plane, spawn, "--tls-dir", ours.certificate.parent, "--client-ca", ours.certificate)

    def status(pair):
        context = ssl.create_default_context(cafile=ours.certificate)
        if pair:
            context.load_cert_chain(pair.certificate, pair.key)
        with urllib3.PoolManager(ssl_context=context, retries=False) as pool:
            return pool.request("GET", f"https://127.0.0.1:{service.port}/ledger").status

    assert status(ours) == 200
    for stranger in (None, theirs):
        with pytest.raises(urllib3.exceptions.HTTPError):
            status(stranger)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["extender", "--host", "0.0.0.0"], "a client certificate is required"),
        (["extender", "--lease", "no-namespace"], "NAMESPACE/NAME"),
        (["extender", "--kubeconfig", "missing.yaml"], "no kubeconfig at missing.yaml"),
        (["extender", "--config", "missing.yaml"], "can't read missing.yaml"),
        (["scheduler-config", "--url", "localhost:8888"], "http://"),
    ],
)
def test_a_bad_command_line_stops_start_up_with_one_line(arguments, message):
    result = subprocess.run([*GPUPACK, *arguments], capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
