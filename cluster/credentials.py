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
from cluster.kubeconfig import Selected, select
from cluster.objects import Json
from cluster.proxy import http_proxy


@dataclass(frozen=True)
class Credentials:
    """Credentials from `kubeconfig`, else `KUBECONFIG`, else `~/.kube/config`, else our pod's account."""

    kubeconfig: Path | None
    context: str | None
    namespace: str  # the context's default
    _configuration: Any
    _impersonation: tuple[tuple[str, str], ...] = ()

    @classmethod
    async def load(cls, kubeconfig: Path | None = None, context: str | None = None) -> Self:
        configuration = client.Configuration()
        given = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
        usual = Path.home() / ".kube" / "config"
        in_cluster = not (given or context or usual.exists()) and "KUBERNETES_SERVICE_HOST" in os.environ
        given = given or str(usual)
        paths = [kubeconfig] if kubeconfig else [Path(each) for each in given.split(os.pathsep) if each]
        if not (in_cluster or (paths := list(filter(Path.exists, paths)))):
            raise GpupackError(f"no kubeconfig at {given}: pass --kubeconfig, or set KUBECONFIG")
        try:
            if in_cluster:
                config.load_incluster_config(configuration)
                return cls(kubeconfig, context, "default", configuration)
            chosen = select(paths, context)
            with _plugin_must_work():
                await config.load_kube_config_from_dict(_as_kubeconfig(chosen), None, configuration)
            configuration.proxy = http_proxy(configuration.proxy, configuration.host)
        except Exception as error:  # the library raises whatever a malformed file happens to cause
            cause = " ".join(str(error).split())
            if isinstance(error, TypeError | AttributeError | KeyError):
                cause = "it must be a kubeconfig, with lists of named clusters, contexts and users"
            source = "the pod's service account" if in_cluster else given
            raise GpupackError(f"can't use {source}: {cause}") from error
        return cls(kubeconfig, context, chosen.namespace, configuration, tuple(chosen.impersonation))

    @property
    def server(self) -> str:
        return str(self._configuration.host).rstrip("/")

    @property
    def transport(self) -> dict[str, Any]:
        """Return the proxy and TLS server name, as arguments for each aiohttp request."""
        name = self._configuration.tls_server_name if self.server.startswith("https") else None
        return {"proxy": self._configuration.proxy, "server_hostname": name}

    async def headers(self) -> list[tuple[str, str]]:
        """Return the authentication headers. Call it for every request, since tokens are rotated."""
        methods = (await self._configuration.auth_settings()).values()
        return [
            *((each["key"], each["value"].strip()) for each in methods if each["value"]),
            *self._impersonation,
        ]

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


def _as_kubeconfig(chosen: Selected) -> Json:
    """Return a kubeconfig of just this context, for the library to get its credentials."""
    parts = {
        "cluster": chosen.cluster,
        "user": chosen.user | {"name": ""},
        "context": {"cluster": "it", "user": "it"},
    }
    return {"current-context": "it"} | {
        f"{kind}s": [{"name": "it", kind: part}] for kind, part in parts.items()
    }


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
