"""`gpupack scheduler-config`."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import yaml
from typer import Option

from cluster.errors import GpupackError
from cluster.settings import Settings
from extender.server.scheduler_config import scheduler_configuration, scheduler_flags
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
        str,
        Option(
            metavar="VERSION",
            help="kube-scheduler's version, to tune it for long queues. The default works on any.",
        ),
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
    if not (match := re.match(r"v?([0-9]{1,3})\.([0-9]{1,3})(?![0-9])", scheduler_version.strip())):
        raise GpupackError(f"--scheduler-version takes a version such as 1.34, not {scheduler_version!r}")
    version = int(match[1]), int(match[2])
    configuration = scheduler_configuration(url, Settings.load(config), kubeconfig, version)
    if url.lower().startswith("https"):
        # Always with a CA: without one, the scheduler silently skips verification.
        folder = tls_dir or Path("/etc/gpupack/extender-client")
        files = {"caFile": "ca.crt", "certFile": "tls.crt", "keyFile": "tls.key"}
        tls = {key: str(folder / name) for key, name in files.items()}
        configuration["extenders"][0] |= {"enableHTTPS": True, "tlsConfig": tls}
    for flag in scheduler_flags(version):
        print(f"# Also give kube-scheduler {flag}")
    print(yaml.safe_dump(configuration, sort_keys=False), end="")
