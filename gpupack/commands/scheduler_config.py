"""`gpupack scheduler-config`."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import yaml
from typer import Option

from cluster.errors import GpupackError
from cluster.settings import Settings
from extender.server.scheduler_config import scheduler_configuration
from gpupack.commands import options


def scheduler_config(
    url: Annotated[str, Option("--url", metavar="URL", help="Where the scheduler reaches the extender.")],
    config: options.Config = None,
    kubeconfig: Annotated[
        Path | None, Option(metavar="FILE", help="For a scheduler that doesn't run in a pod.")
    ] = None,
    tls_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="For https: where the scheduler finds ca.crt, tls.crt and tls.key."),
    ] = None,
    scheduler_version: Annotated[
        str, Option(metavar="VERSION", help="Has no effect: the configuration suits every version.")
    ] = "1.30",
) -> None:
    """Print the KubeSchedulerConfiguration for a second kube-scheduler that calls the extender."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise GpupackError(f"--url takes an address such as http://127.0.0.1:8888, not {url!r}")
    configuration = scheduler_configuration(url, Settings.load(config), kubeconfig)
    if url.lower().startswith("https"):
        # Always with a CA: without one, the scheduler silently skips verification.
        folder = tls_dir or Path("/etc/gpupack/extender-client")
        files = {"caFile": "ca.crt", "certFile": "tls.crt", "keyFile": "tls.key"}
        tls = {key: str(folder / name) for key, name in files.items()}
        configuration["extenders"][0] |= {"enableHTTPS": True, "tlsConfig": tls}
    print(yaml.safe_dump(configuration, sort_keys=False), end="")
