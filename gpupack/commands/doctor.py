"""`gpupack doctor`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from gpupack.commands.options import Kubeconfig
from gpupack.doctor.dependents import read_dependents, render_dependents
from gpupack.doctor.diagnose import diagnose
from gpupack.doctor.evidence import gather
from gpupack.doctor.render import render
from gpupack.doctor.result import Diagnosis
from gpupack.doctor.values import as_yaml, values_for
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.screen import show


def doctor(
    namespace: session.Namespace = None,
    all_namespaces: session.AllNamespaces = False,
    output: Annotated[
        Literal["text", "json", "yaml", "values"],
        Option(
            "--output",
            "-o",
            help="How to print the result. values prints the chart's values for this cluster.",
        ),
    ] = "text",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
    dependents: Annotated[
        bool, Option("--dependents", help="Instead, list the workloads that an uninstall would affect.")
    ] = False,
) -> None:
    """Check a cluster, before or after the install, and say how to fix what is broken.

    It changes nothing, and exits 1 on a fault. It checks the pods of every namespace, unless you pass -n.
    """
    only = None if all_namespaces else namespace or None
    if output == "values":
        print(session.run(lambda client: _values(client, config), kubeconfig, context))
        return
    if dependents:
        found = session.run(lambda client: read_dependents(client, config, only), kubeconfig, context)
        show(found, render_dependents, output)
        raise Exit(int(any(each.breaks for each in found.dependents)))

    async def examine(client: Client) -> Diagnosis:
        evidence = await gather(client, config, namespace or client.credentials.namespace)
        return diagnose(evidence, only, client.credentials.server, client.version)

    diagnosis = session.run(examine, kubeconfig, context)
    show(diagnosis, render, output)
    if not diagnosis.healthy:
        raise Exit(1)


async def _values(client: Client, config: Path | None) -> str:
    evidence = await gather(client, config, client.credentials.namespace)
    unread = (f"\n# Not checked: {gap.what}." for gap in evidence.survey.gaps.all())
    return as_yaml(values_for(evidence), client.credentials.server) + "".join(unread)
