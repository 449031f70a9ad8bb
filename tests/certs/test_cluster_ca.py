"""Talking to a cluster whose CA is older than key identifiers."""

import asyncio
import base64
import json
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from certs.issue import KeyPair
from certs.serving import ServingCertificate
from cluster.api import Api, ApiError


def old_style(name, extension, issuer=None):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(hours=1),
        now + timedelta(hours=1),
    ).add_extension(extension, critical=False)
    return KeyPair(builder.sign(issuer.key if issuer else key, hashes.SHA256()), key)


CA, OTHER_CA = (old_style(name, x509.BasicConstraints(True, None)) for name in ("cluster", "other"))
LEAF = old_style("apiserver", x509.SubjectAlternativeName([x509.DNSName("localhost")]), CA)


@pytest.fixture(autouse=True)
def strict_by_default(monkeypatch):
    """As Python is from 3.13 on."""
    create = ssl.create_default_context

    def strict(*arguments, **keywords):
        context = create(*arguments, **keywords)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


def talk(client):
    """Runs `client(port)` against a server with the old certificate."""

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b'HTTP/1.1 200 OK\r\nContent-Length: 12\r\nConnection: close\r\n\r\n{"ok": true}')
        writer.close()

    async def both():
        serving = ServingCertificate()
        serving.load(LEAF.certificate_pem, LEAF.key_pem)
        async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=serving.context) as server:
            return await client(server.sockets[0].getsockname()[1])

    return asyncio.run(both())


def read(tmp_path, authority, name):
    async def client(port):
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "tls-server-name": name,
            "certificate-authority-data": base64.b64encode(authority.certificate_pem).decode(),
        }
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "t"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with Api.connect(kubeconfig) as api:
            return await api.read("/version")

    return talk(client)


def test_a_ca_that_strict_checking_rejects_works(tmp_path):
    strict = ssl.create_default_context(cadata=CA.certificate_pem.decode())
    with pytest.raises(ssl.SSLCertVerificationError, match="Key Identifier"):
        talk(lambda port: asyncio.open_connection("127.0.0.1", port, ssl=strict, server_hostname="localhost"))
    assert read(tmp_path, CA, "localhost") == {"ok": True}


def test_the_chain_and_the_name_are_still_checked(tmp_path):
    with pytest.raises(ApiError, match="unable to get local issuer"):
        read(tmp_path, OTHER_CA, "localhost")
    with pytest.raises(ApiError, match="Hostname mismatch"):
        read(tmp_path, CA, "elsewhere")
