"""The API server's address and our credentials. Only this module imports the client library."""

import logging
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from kubernetes.aio import client, config

from cluster.errors import GpupackError
from cluster.proxy import proxy_from_environment


@dataclass(frozen=True)
class Credentials:
    """Credentials from `kubeconfig`, else `KUBECONFIG`, else our pod's account, else `~/.kube/config`."""

    kubeconfig: Path | None
    context: str | None
    namespace: str  # the context's default
    _configuration: Any

    @classmethod
    async def load(cls, kubeconfig: Path | None = None, context: str | None = None) -> Self:
        configuration, namespace = client.Configuration(), "default"
        files = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
        in_cluster = not files and not context and "KUBERNETES_SERVICE_HOST" in os.environ
        files = files or str(Path.home() / ".kube" / "config")
        if not in_cluster and not any(map(os.path.exists, files.split(os.pathsep))):
            raise GpupackError(f"no kubeconfig at {files}: pass --kubeconfig, or set KUBECONFIG")
        try:
            if in_cluster:
                config.load_incluster_config(configuration)
            else:
                with _plugin_must_work():
                    loader = await config.load_kube_config(
                        files, context, configuration, persist_config=False
                    )
                namespace = loader.current_context["context"].get("namespace", namespace)
                configuration.proxy = configuration.proxy or proxy_from_environment(configuration.host)
        except Exception as error:  # the library raises whatever a malformed file happens to cause
            source = "the pod's service account" if in_cluster else files
            cause = " ".join(str(error).split())
            if isinstance(error, TypeError | AttributeError):
                cause = "it must have a context that names a cluster and a user"
            elif context and cause.endswith("/contexts list"):
                cause = f"it has no context {context}"
            raise GpupackError(f"can't use {source}: {cause}") from error
        return cls(kubeconfig, context, namespace, configuration)

    @property
    def server(self) -> str:
        return str(self._configuration.host).rstrip("/")

    @property
    def transport(self) -> dict[str, Any]:
        """Return the proxy and TLS server name, as arguments for each aiohttp request."""
        name = self._configuration.tls_server_name if self.server.startswith("https") else None
        return {"proxy": self._configuration.proxy, "server_hostname": name}

    async def headers(self) -> dict[str, str]:
        """Return the authentication headers. Call it for every request, since tokens are rotated."""
        methods = await self._configuration.auth_settings()
        return {method["key"]: method["value"] for method in methods.values() if method["value"]}

    def tls(self) -> ssl.SSLContext:
        given = self._configuration
        try:
            context = ssl.create_default_context(cafile=given.ssl_ca_cert)
            if given.cert_file:
                context.load_cert_chain(given.cert_file, given.key_file)
        except OSError as error:
            raise GpupackError(f"can't load the certificates for {self.server}: {error}") from error
        # Python 3.13 turns this on, and so rejects older clusters' CAs for lacking key identifiers.
        # The chain and the name are checked all the same.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not given.verify_ssl:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


@contextmanager
def _plugin_must_work() -> Iterator[None]:
    """Raise GpupackError if a credential plugin fails. The library would log it and go on anonymously."""

    def fail(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise GpupackError(f"its credential plugin failed: {record.getMessage()}")
        return True

    logger = logging.getLogger(config.kube_config.__name__)
    logger.addFilter(fail)
    try:
        yield
    finally:
        logger.removeFilter(fail)
