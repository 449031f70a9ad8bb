"""`gpupack webhook`."""

import logging
import math
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

from starlette.routing import Route
from typer import Option

from certs.files import CertificateFiles
from certs.keeper import CertificateKeeper
from certs.serving import ServingCertificate
from cluster.api import Api
from cluster.errors import GpupackError
from cluster.names import DEFAULT_SCHEDULER
from cluster.serve import application, run, serve, together
from cluster.settings import Settings
from gpupack.commands import options
from webhook import metrics
from webhook.server import Webhook
from webhook.view import ClusterView, NoCluster

log = logging.getLogger(__name__)

TlsDir = Annotated[
    Path | None,
    Option(
        "--tls-dir",
        metavar="DIR",
        help="Serve tls.crt and tls.key from here, following changes. Without it, gpupack keeps its own CA.",
    ),
]


def webhook(
    host: options.Host = options.LOOPBACK,
    port: options.Port = 8443,
    tls_dir: TlsDir = None,
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    probe_host: options.ProbeHost = options.LOOPBACK,
    probe_port: options.ProbePort = None,
) -> None:
    """Run the admission webhook: POST /mutate, over TLS."""
    settings = Settings.load(config)

    async def service() -> None:
        serving = ServingCertificate()
        async with AsyncExitStack() as stack:
            view: ClusterView | NoCluster
            certificates: CertificateFiles | CertificateKeeper
            if tls_dir is not None:
                certificates = CertificateFiles(tls_dir, serving)
                certificates.load()
            try:
                api = await stack.enter_async_context(Api.connect(kubeconfig))
            except GpupackError as error:
                if tls_dir is None or kubeconfig is not None:
                    raise
                log.warning("running without a cluster, so with no selector and no routing: %s", error)
                view = NoCluster(settings, str(error))
            else:
                view = ClusterView(api, settings)
                if tls_dir is None:
                    certificates = CertificateKeeper(api, serving, settings)

            def unready() -> str:
                return certificates.unready() or view.unready()

            metrics.READY.set_function(lambda: not unready())
            metrics.ROUTING.set_function(lambda: settings.scheduler_name != DEFAULT_SCHEDULER)
            metrics.CERTIFICATE_EXPIRY.set_function(
                lambda: serving.expires.timestamp() if serving.expires else math.nan
            )
            mutate = Route("/mutate", Webhook(view, settings).mutate, methods=["POST"])
            servers = [serve(application([mutate], unready=unready), host, port, tls=serving.context)]
            if probe_port is not None:
                servers.append(serve(application(unready=unready), probe_host, probe_port))
            await together(view.run(), certificates.run(), *servers)

    run(service())
