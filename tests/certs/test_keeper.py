"""Two replicas with no certificate given, behind the real API server, with `failurePolicy: Fail`."""

import asyncio
import base64
import ssl
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from certs.issue import new_authority, new_leaf, read_bundle, signed_by
from certs.keeper import SECRET, CertificateKeeper
from certs.rotation import Material
from certs.serving import ServingCertificate
from cluster.api import Api, ApiError
from cluster.settings import Settings
from lab import caches
from lab.manifests import pod
from lab.sandbox import LOOPBACK
from lab.service import Balancer
from tests.webhook.install import CONFIGURATION, NAMESPACE, Install
from tests.webhook.samples import policy_of


@pytest.fixture
def cluster(plane):
    with Install(plane) as install:
        caches.catch_up(plane.kube)
        yield install


@pytest.fixture
def service(cluster):
    """What the API server calls, in front of all the replicas."""
    port = cluster.plane.sandbox.free_port()
    with closing(Balancer(LOOPBACK, port, lambda: [each.port for each in cluster.replicas])) as balancer:
        cluster.register(port)
        yield balancer


def bundles(kube):
    hooks = kube.get(CONFIGURATION, "gpupack")["webhooks"]
    return [read_bundle(base64.b64decode(hook["clientConfig"].get("caBundle", ""))) for hook in hooks]


def stored(kube, key):
    secret = kube.find("Secret", SECRET, NAMESPACE) or {}
    return read_bundle(base64.b64decode(secret.get("data", {}).get(key, "")))


def served(replica):
    return x509.load_pem_x509_certificate(ssl.get_server_certificate(("127.0.0.1", replica.port)).encode())


def test_renewing_the_certificate_and_replacing_the_ca_fail_no_admission(cluster, service):
    kube = cluster.kube
    # The certificate enters its last third in 6 s, and the CA in 10 s.
    lifetimes = {"lifetimeSeconds": 3000, "caLifetimeSeconds": 6000, "overlapSeconds": 12}
    now = datetime.now(UTC)
    authority = new_authority(now, timedelta(seconds=2010))
    hosts = ["gpupack-webhook.gpupack-system.svc", "localhost", "127.0.0.1"]
    leaf = new_leaf(authority, hosts, now, timedelta(seconds=1006))
    pems = {key: pem.decode() for key, pem in Material(authority, leaf).to_secret().items()}
    kube.patch("Secret", SECRET, {"stringData": pems}, NAMESPACE)
    replicas = [cluster.spawn(certificates=lifetimes) for _ in range(2)]
    for replica in replicas:
        replica.wait()
    caches.catch_up(kube)

    def create_pods_until(done):
        deadline = time.monotonic() + 60
        while not done():
            assert time.monotonic() < deadline
            for _ in range(4):
                for replica in replicas:
                    service.hang_up(replica.port)  # so that every call is a new handshake
                assert "admitted" in policy_of(cluster.admit(pod("p")))
                time.sleep(0.06)

    def ca_has_been_replaced(old):
        current = stored(kube, "ca.crt")
        return current != old and all(bundle == current for bundle in bundles(kube))

    create_pods_until(lambda: all(served(replica) != leaf.certificate for replica in replicas))
    create_pods_until(lambda: ca_has_been_replaced([authority.certificate]))
    second_ca = stored(kube, "ca.crt")
    kube.delete("Secret", SECRET, NAMESPACE)
    create_pods_until(lambda: ca_has_been_replaced(second_ca))
    create_pods_until(lambda: all(replica.metric("admissions_total") > 20 for replica in replicas))

    assert all(signed_by(served(replica), stored(kube, "ca.crt")[0]) for replica in replicas)
    expiry = replicas[0].metric("certificate_expiry_timestamp_seconds")
    assert expiry == served(replicas[0]).not_valid_after_utc.timestamp()


def reconcile(plane, replicas=1):
    """One round by each of several new replicas, all at once. Returns their certificates' expiry."""

    async def one(api):
        serving = ServingCertificate()
        keeper = CertificateKeeper(api, serving, Settings())
        while keeper.unready():
            try:
                await keeper.reconcile()
            except ApiError as error:
                if error.status != 409:
                    raise
        return serving.expires

    async def everyone():
        async with Api.connect(plane.write_kubeconfig(plane.token("gpupack-webhook", NAMESPACE))) as api:
            return await asyncio.gather(*(one(api) for _ in range(replicas)))

    return asyncio.run(everyone())


@pytest.mark.parametrize("secret", ["empty", "absent"])
def test_replicas_that_start_together_agree_on_one_ca(cluster, secret):
    if secret == "absent":
        cluster.kube.delete("Secret", SECRET, NAMESPACE)
    cluster.kube.apply(cluster.configuration)
    expiries = reconcile(cluster.plane, replicas=5)
    [authority], [leaf] = stored(cluster.kube, "ca.crt"), stored(cluster.kube, "tls.crt")
    assert all(bundle == [authority] for bundle in bundles(cluster.kube))
    assert set(expiries) == {leaf.not_valid_after_utc}
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert x509.DNSName("gpupack-webhook.gpupack-system.svc") in names


def test_a_lost_bundle_is_put_back_and_a_right_one_is_not_written_again(cluster):
    def versions():
        objects = cluster.kube.get(CONFIGURATION, "gpupack"), cluster.kube.get("Secret", SECRET, NAMESPACE)
        return [each["metadata"]["resourceVersion"] for each in objects]

    reconcile(cluster.plane)  # before the webhook is registered, as during an install
    authority = stored(cluster.kube, "ca.crt")
    cluster.configuration["webhooks"][1]["clientConfig"]["caBundle"] = "Cg=="  # a common placeholder
    cluster.kube.apply(cluster.configuration)
    reconcile(cluster.plane)
    assert all(bundle == authority for bundle in bundles(cluster.kube))
    before = versions()
    reconcile(cluster.plane)
    assert versions() == before
