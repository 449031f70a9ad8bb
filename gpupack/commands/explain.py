"""`gpupack explain`."""

from typing import Annotated

from typer import Argument, BadParameter

from gpupack.commands.options import Kubeconfig
from gpupack.explain.inquiry import inquire
from gpupack.explain.render import render
from gpupack.explain.result import Explanation
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.screen import show


def explain(
    pod: Annotated[str, Argument(metavar="POD", help="NAME, pod/NAME or NAMESPACE/NAME.")],
    namespace: session.Namespace = None,
    all_namespaces: session.AllNamespaces = False,
    output: session.Output = "text",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Say why a pod waits, or why it went where it did, with the numbers and the next step."""
    prefix, _, name = pod.rpartition("/")
    if not session.check_name(name):
        raise BadParameter("give a pod's name")
    if prefix not in ("", "po", "pod", "pods"):
        if namespace not in (None, prefix):
            raise BadParameter(f"{pod!r} is not a pod in the namespace {namespace}. Give a pod's name")
        namespace, all_namespaces = session.check_name(prefix), False

    async def ask(client: Client) -> Explanation:
        where = None if all_namespaces else namespace or client.credentials.namespace
        return await inquire(client, name, where, config)

    show(session.run(ask, kubeconfig, context), render, output)
