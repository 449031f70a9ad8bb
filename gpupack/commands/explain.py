"""`gpupack explain`."""

from typing import Annotated

from typer import Argument

from gpupack.commands.options import Kubeconfig
from gpupack.explain.inquiry import inquire
from gpupack.explain.render import render
from gpupack.explain.render_groups import render_summary, render_workload
from gpupack.explain.result import Explanation
from gpupack.explain.summary import Summary, summarize
from gpupack.explain.target import Target, parse_targets
from gpupack.explain.workload import WorkloadExplanation, inquire_workload
from gpupack.survey import session
from gpupack.survey.client import Client, Gaps
from gpupack.survey.objects import Pod
from gpupack.survey.read import take_survey
from gpupack.survey.screen import show
from gpupack.survey.survey import pods_in

_HELP = "A pod, or a workload such as deploy/vllm, also after NAMESPACE/. With none, every waiting pod."


def explain(
    pod: Annotated[str | None, Argument(metavar="POD|KIND/NAME", help=_HELP)] = None,
    namespace: session.Namespace = None,
    all_namespaces: session.AllNamespaces = False,
    output: session.Output = "text",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
    name: Annotated[str | None, Argument(metavar="NAME", help="After a kind, as in: deploy vllm.")] = None,
) -> None:
    """Say why a pod or a workload waits, or why it went where it did, with the numbers and the next step."""
    targets = [] if pod is None else parse_targets(pod if name is None else f"{pod}/{name}", namespace)

    async def ask(client: Client) -> Explanation | WorkloadExplanation | Summary:
        default = namespace or client.credentials.namespace
        if not targets:
            survey = await take_survey(client, config, default)
            survey.gaps.require(pods_in(default))
            return summarize(survey, None if all_namespaces else namespace)
        target = await _choose(client, targets)
        where = target.namespace or (None if all_namespaces else default)
        if target.kind is None:
            return await inquire(client, target.name, where, config)
        return await inquire_workload(client, target.kind, target.name, where, config)

    match session.run(ask, kubeconfig, context):
        case Summary() as summary:
            show(summary, render_summary, output)
        case WorkloadExplanation() as workload:
            show(workload, render_workload, output)
        case found:
            show(found, render, output)


async def _choose(client: Client, targets: list[Target]) -> Target:
    """Return the first reading of the name that is a pod which the user can see, or else the last."""
    for target in targets[:-1]:
        if await Gaps().read("a pod", client.get(Pod, target.name, namespace=target.namespace or "")):
            return target
    return targets[-1]
