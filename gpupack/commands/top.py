"""`gpupack top`."""

from typing import Annotated

from typer import Argument, Option

from cluster.errors import GpupackError
from gpupack.commands.options import Kubeconfig
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.read import take_survey
from gpupack.survey.screen import show
from gpupack.survey.survey import NODES
from gpupack.top.render import render
from gpupack.top.usage import Scope, usage
from gpupack.top.watch import watch


def top(
    nodes: Annotated[list[str] | None, Argument(metavar="NODE", help="Only these nodes.")] = None,
    namespace: session.Namespace = None,
    all_namespaces: session.AllNamespaces = False,
    keep_watching: Annotated[bool, Option("--watch", "-w", help="Keep it up to date, until Ctrl-C.")] = False,
    output: session.Output = "text",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Show nodes, cards and pods: the GPU memory asked for, against what is used.

    A card's figures count all of its pods. It lists the current namespace's, unless you pass -n or -A.
    """

    async def look(client: Client) -> None:
        home = namespace or client.credentials.namespace
        survey = await take_survey(client, config, home)
        survey.gaps.require(NODES)
        if unknown := sorted({*(nodes or ())} - {node.metadata.name for node in survey.gpu_nodes}):
            raise GpupackError(f"there is no GPU node {unknown[0]}. To see a namespace, pass -n")
        scope = Scope(None if all_namespaces else home, frozenset(nodes or ()))
        if keep_watching:
            await watch(client, survey, scope, output)
        else:
            show(usage(survey, scope), render, output)

    session.run(look, kubeconfig, context)
