"""`gpupack top`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from cluster.errors import GpupackError
from gpupack.commands.options import Kubeconfig
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.read import take_survey
from gpupack.survey.screen import show
from gpupack.survey.survey import NODES
from gpupack.top.groups import Grouping
from gpupack.top.result import render_result, result_for
from gpupack.top.usage import Scope


def top(
    nodes: Annotated[list[str] | None, Argument(metavar="NODE", help="Only these nodes.")] = None,
    namespace: session.Namespace = None,
    all_namespaces: session.AllNamespaces = False,
    keep_watching: Annotated[bool, Option("--watch", "-w", help="Keep it up to date, until Ctrl-C.")] = False,
    output: session.Output = "text",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
    by: Annotated[
        Grouping | None, Option("--by", help="Sum up by team or by workload: budgets, waste, better sizes.")
    ] = None,
) -> None:
    """Show nodes, cards and pods: the GPU memory asked for, against what is used.

    A card's figures count all of its pods. It lists the current namespace's, unless you pass -n or -A.
    With --by it sums up every namespace that you may read, unless you pass -n.
    """
    if by and nodes:
        raise BadParameter("--by sums up whole namespaces, so it takes no NODE")

    async def run(client: Client) -> None:
        home = namespace or client.credentials.namespace
        survey = await take_survey(client, config, home)
        survey.require_nodes_or_pods()
        if nodes:
            survey.gaps.require(NODES)
        if unknown := sorted({*(nodes or ())} - {node.metadata.name for node in survey.gpu_nodes}):
            raise GpupackError(f"there is no GPU node {unknown[0]}. To see a namespace, pass -n")
        everywhere = all_namespaces or (by and not namespace)
        scope = Scope(None if everywhere else home, frozenset(nodes or ()), by)
        if keep_watching:
            from gpupack.top.watch import watch  # only now: its imports take a fifth of a second

            await watch(client, survey, scope, output, config)
        else:
            show(result_for(survey, scope), render_result, output)

    session.run(run, kubeconfig, context)
