"""`gpupack doctor`."""

from typer import Exit

from gpupack.commands.options import Kubeconfig
from gpupack.doctor.diagnose import diagnose
from gpupack.doctor.evidence import gather
from gpupack.doctor.render import render
from gpupack.doctor.result import Diagnosis
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.screen import show


def doctor(
    namespace: session.Namespace = None,
    all_namespaces: session.AllNamespaces = False,
    output: session.Output = "text",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Check a cluster, before or after the install, and say how to fix what is broken.

    It changes nothing, and exits 1 on a fault. It checks the pods of every namespace, unless you pass -n.
    """

    async def examine(client: Client) -> Diagnosis:
        evidence = await gather(client, config, namespace or client.credentials.namespace)
        only = None if all_namespaces else namespace or None
        return diagnose(evidence, only, client.credentials.server, client.version)

    diagnosis = session.run(examine, kubeconfig, context)
    show(diagnosis, render, output)
    if not diagnosis.healthy:
        raise Exit(1)
