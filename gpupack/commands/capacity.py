"""`gpupack capacity`."""

from typing import Annotated

from typer import Option

from gpupack import manifests
from gpupack.commands.options import Kubeconfig
from gpupack.fleet.admit import pod_to_fit
from gpupack.fleet.capacity import Capacity, capacity_of, render
from gpupack.fleet.cards import require_gpu_nodes
from gpupack.fleet.read import read_fleet
from gpupack.fleet.rightsize import sizings
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.screen import show


def capacity(
    without: Annotated[
        list[str] | None, Option(metavar="NODE", help="As if this node were gone. Repeatable.")
    ] = None,
    rightsize: Annotated[bool, Option("--rightsize", help="As if every pod had its suggested size.")] = False,
    fit: Annotated[
        str | None, Option(metavar="FILE", help="Count how many more of this manifest's pod fit.")
    ] = None,
    namespace: session.Namespace = None,
    output: session.Output = "text",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Show, by model, the cards that there are, in use and needed, and the nodes that could go.

    It changes nothing, and works before gpupack is installed, as far as requests and labels allow.
    """
    objects = manifests.read(fit) if fit else []

    async def run(client: Client) -> Capacity:
        fleet = await read_fleet(client, config)
        survey, home = fleet.survey, namespace or client.credentials.namespace
        require_gpu_nodes(survey, without or [])
        suggested = sizings(survey, None).workloads if rightsize else ()
        sizes = {
            (each.namespace, each.workload): each.suggested_mib for each in suggested if each.suggested_mib
        }
        pod = await pod_to_fit(client, survey, objects, fit, home) if fit else None
        return capacity_of(fleet, list(dict.fromkeys(without or ())), sizes, pod)

    show(session.run(run, kubeconfig, context), render, output)
