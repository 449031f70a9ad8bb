"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

LOOPBACK = "127.0.0.1"

Host = Annotated[str, Option("--host", help="Address to listen on.")]
Port = Annotated[int, Option("--port", min=0, max=65535, help="Port to listen on.")]
ProbeHost = Annotated[str, Option("--probe-host", help="Address for --probe-port.")]
ProbePort = Annotated[
    int | None,
    Option(
        "--probe-port", min=0, max=65535, help="Also serve /healthz, /readyz and /metrics here, without TLS."
    ),
]
Config = Annotated[Path | None, Option("--config", metavar="FILE", help="Settings, as YAML.")]
Kubeconfig = Annotated[
    Path | None,
    Option("--kubeconfig", metavar="FILE", help="Else KUBECONFIG, the pod's own account, or ~/.kube/config."),
]
