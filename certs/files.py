"""Serving a certificate and key from a directory that cert-manager or OpenShift's service CA updates."""

import asyncio
import logging
from pathlib import Path

from certs.serving import CertificateError, ServingCertificate

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0


class CertificateFiles:
    """A poller that reloads `tls.crt` and `tls.key` when their content changes, as by a symlink swap."""

    def __init__(self, directory: Path, serving: ServingCertificate) -> None:
        self._directory = directory
        self._serving = serving
        self._loaded: tuple[bytes, bytes] | None = None
        self._problem: str | None = None

    def unready(self) -> str:
        return "" if self._loaded else "no certificate yet"

    def load(self) -> None:
        """Serve the files if they have changed. Raises `CertificateError` if they are unusable."""
        try:
            pair = self._read("tls.crt"), self._read("tls.key")
            if pair == self._loaded:
                return
            self._serving.load(*pair)
        except CertificateError as error:
            raise CertificateError(f"{self._directory}: {error}") from None
        self._loaded = pair
        log.info("serving the certificate in %s, until %s", self._directory, self._serving.expires)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                self.load()
            except CertificateError as error:
                if str(error) != self._problem:
                    log.warning("keeping the last good certificate: %s", error)
                self._problem = str(error)
            else:
                self._problem = None

    def _read(self, name: str) -> bytes:
        try:
            return (self._directory / name).read_bytes()
        except OSError as error:
            raise CertificateError(f"can't read {name}: {error.strerror}") from None
