"""Throw-away keys for the lab's servers."""

import datetime
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab.sandbox import LOOPBACK, Sandbox


@dataclass(frozen=True)
class KeyPair:
    certificate: Path
    key: Path


def loopback_key_pair(
    sandbox: Sandbox, folder: str, dns_name: str = "localhost", addresses: Sequence[str] = ()
) -> KeyPair:
    """Write `tls.crt` and `tls.key` for loopback and the IP `addresses`. The certificate is its own CA."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gpupack-lab")])
    ips = [x509.IPAddress(ipaddress.ip_address(each)) for each in (LOOPBACK, *addresses)]
    hosts = [x509.DNSName(dns_name), *ips]
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    return KeyPair(
        sandbox.write(f"{folder}/tls.crt", certificate.public_bytes(pem)),
        sandbox.write(f"{folder}/tls.key", private),
    )
