"""The certificate that a server presents, replaceable while it listens."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from cryptography import x509

from cluster.errors import GpupackError


class CertificateError(GpupackError):
    """A certificate, key or CA file that can't be used."""


class ServingCertificate:
    """A TLS `context` to listen with, which gives each new connection the key pair that was loaded last.

    Loading into a live context would break every handshake if the key turned out not to match,
    so each pair gets a fresh context, which the handshake switches to.
    """

    def __init__(self, client_ca: Path | None = None) -> None:
        self._client_ca = client_ca
        self._current: ssl.SSLContext | None = None
        self.expires: datetime | None = None
        self.context = self._new_context()
        self.context.sni_callback = self._switch

    def load(self, certificate_pem: bytes, key_pem: bytes) -> None:
        """Serve this chain from now on. On a `CertificateError`, the last good one stays."""
        context = self._new_context()
        try:
            leaf = x509.load_pem_x509_certificate(certificate_pem)
        except ValueError:
            raise CertificateError("tls.crt holds no PEM certificate") from None
        try:
            with _as_file(certificate_pem + b"\n" + key_pem) as path:
                # Without a password, OpenSSL would prompt for that of an encrypted key.
                context.load_cert_chain(path, password="")
        except ssl.SSLError:
            raise CertificateError("tls.key is not the unencrypted PEM key of tls.crt") from None
        self._current = context
        self.expires = leaf.not_valid_after_utc

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        # OpenSSL takes the requirement from the listening context, and the CAs from the other.
        if self._client_ca is not None:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(self._client_ca)
            except OSError as error:
                raise CertificateError(
                    f"can't read the client CA {self._client_ca}: {error.strerror}"
                ) from None
        return context

    def _switch(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _listening: object
    ) -> int | None:
        if self._current is None:
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        connection.context = self._current
        return None


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """Yield the path of a file with this content, in memory if possible: `ssl` needs a path."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("tls"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
