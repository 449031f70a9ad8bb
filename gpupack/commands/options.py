"""Flags that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cluster.text import plain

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
MetricsPort = Annotated[
    int | None,
    Option(
        "--metrics-port",
        min=0,
        max=65535,
        help="Serve the metrics that name pods and namespaces here alone, with TLS and a token.",
    ),
]
Config = Annotated[Path | None, Option("--config", metavar="FILE", help="Settings, as YAML.")]
Kubeconfig = Annotated[
    Path | None,
    Option("--kubeconfig", metavar="FILE", help="Else KUBECONFIG, ~/.kube/config, or the pod's own account."),
]
GpuNodeName = Annotated[str, Argument(metavar="NODE", help="The card's node.")]
CardName = Annotated[str, Option("--card", metavar="UUID|INDEX", help="The card, as nvidia-smi names it.")]
CordonReason = Annotated[str, Option("--reason", metavar="TEXT", help="Why, for whoever finds it cordoned.")]
Timeout = Annotated[int, Option("--timeout", metavar="SECONDS", min=1, help="How long to wait for each pod.")]


def say(line: str) -> None:
    """Print a line of progress or a warning, which is no part of a command's result."""
    print(plain(line), file=sys.stderr, flush=True)
