"""`gpupack`, which kubectl also finds as the plugin `kubectl gpupack`."""

import sys
from collections.abc import Callable
from importlib import import_module, metadata
from typing import Annotated

import typer

from cluster.errors import GpupackError
from cluster.text import plain

_TOOLS, _SERVICES = "Tools", "Services"
_COMMANDS = {
    "demo": (_TOOLS, "Compare plain kube-scheduler with gpupack, on simulated GPUs."),
    "bundle": (_TOOLS, "Write the chart, the examples and all that builds the image."),
    "doctor": (_TOOLS, "Check a cluster, before or after the install."),
    "top": (_TOOLS, "Show nodes, cards and pods: asked against used."),
    "explain": (_TOOLS, "Say why a pod waits, or why it went where it did."),
    "rightsize": (_TOOLS, "Suggest a size for each workload, and write the patches."),
    "capacity": (_TOOLS, "Show the cards that are needed, and the nodes that could go."),
    "compact": (_TOOLS, "Move pods so that those nodes are empty."),
    "cordon": (_TOOLS, "Keep new pods off one card."),
    "uncordon": (_TOOLS, "Let pods onto a card again."),
    "drain": (_TOOLS, "Cordon one card, and evict its pods."),
    "ui": (_TOOLS, "Serve a live web page of cards, teams and waiting pods."),
    "mutate": (_TOOLS, "Show what the webhook would do to a manifest."),
    "replay": (_TOOLS, "Run a trace of pods through the extender's ledger and score."),
    "scheduler-config": (_TOOLS, "Print the configuration for a kube-scheduler that calls the extender."),
    "webhook": (_SERVICES, "Run the admission webhook."),
    "extender": (_SERVICES, "Run the scheduler extender."),
    "agent": (_SERVICES, "Run the node agent."),
    "check-uninstall": (_SERVICES, "Fail if an uninstall would harm pods. The chart runs this."),
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpupack {metadata.version('gpupack')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Makes shared NVIDIA GPUs on Kubernetes safe to fill."""


def _load(command: str) -> Callable[..., None]:
    name = command.replace("-", "_")
    function: Callable[..., None] = getattr(import_module(f"gpupack.commands.{name}"), name)
    return function


def _application(arguments: list[str]) -> typer.Typer:
    """Imports only the command that was named, so that the agent, say, never carries numpy."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    named = next((argument for argument in arguments if argument in _COMMANDS), None)
    for command, (panel, summary) in _COMMANDS.items():
        function = _load(command) if command == named else lambda: None
        app.command(command, short_help=summary, rich_help_panel=panel)(function)
    return app


def main() -> None:
    try:
        _application(sys.argv[1:])()
    except GpupackError as error:
        sys.exit(f"error: {plain(str(error))}")
