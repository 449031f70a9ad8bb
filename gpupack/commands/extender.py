"""`gpupack extender`."""

import socket
from pathlib import Path
from typing import Annotated

from typer import Option

from certs.files import CertificateFiles
from certs.private_metrics import on_plain_port, serve_private
from certs.serving import ServingCertificate
from cluster import serve
from cluster.api import Api
from cluster.errors import GpupackError
from cluster.lease import release_if_abandoned
from cluster.settings import Settings
from extender.server.runtime import keep_pauses_short
from extender.server.service import Extender
from gpupack.commands import options


def extender(
    host: options.Host = options.LOOPBACK,
    port: options.Port = 8888,
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    lease: Annotated[
        str | None, Option(metavar="NS/NAME", help="Write only while this host holds the scheduler's Lease.")
    ] = None,
    tls_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Serve TLS with its tls.crt and tls.key.")
    ] = None,
    client_ca: Annotated[
        Path | None, Option(metavar="FILE", help="Require a client certificate signed by this CA.")
    ] = None,
    probe_host: options.ProbeHost = options.LOOPBACK,
    probe_port: options.ProbePort = None,
    release_abandoned_lease: Annotated[
        bool,
        Option("--release-abandoned-lease", help="At start-up, release the Lease if its holder has gone."),
    ] = False,
    metrics_port: options.MetricsPort = None,
) -> None:
    """Run the scheduler extender: POST /filter, /prioritize, /bind and /preempt."""
    settings, followed = Settings.load(config), _lease(lease)
    if not serve.is_loopback(host) and not (tls_dir and client_ca):
        raise GpupackError(
            f"--host {host} needs --tls-dir and --client-ca: outside loopback a client certificate is "
            "required, because anyone who can call /bind can place pods. For probes, use --probe-port"
        )
    if client_ca and not tls_dir:
        raise GpupackError("--client-ca needs --tls-dir")

    async def main() -> None:
        certificate = ServingCertificate(client_ca)
        files = CertificateFiles(tls_dir, certificate) if tls_dir else None
        if files:
            files.load()
        async with Api.connect(kubeconfig) as api:
            if followed and release_abandoned_lease:
                await release_if_abandoned(api, *followed, socket.gethostname())
            service = Extender(api, settings, followed)
            tls = certificate.context if files else None
            jobs: list[serve.Job] = [
                service.run(),
                keep_pauses_short(),
                serve.serve(service.application(), host, port, tls=tls),
            ]
            if files:
                jobs.append(files.run())
            if probe_port is not None:
                shown = on_plain_port(service.metrics, probe_host, metrics_port)
                probes = serve.application(unready=service.mirror.unready, exposition=shown)
                jobs.append(serve.serve(probes, probe_host, probe_port))
            if metrics_port is not None:
                jobs.append(serve_private(api, service.metrics, probe_host, metrics_port))
            await serve.together(*jobs)

    serve.run(main())


def _lease(text: str | None) -> tuple[str, str] | None:
    if text is None:
        return None
    namespace, _, name = text.partition("/")
    if not namespace or not name or "/" in name:
        raise GpupackError(
            f"--lease takes NAMESPACE/NAME, such as gpupack-system/gpupack-scheduler, not {text!r}"
        )
    return namespace, name
