"""`gpupack rightsize`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from cluster.errors import GpupackError
from cluster.objects import Json
from gpupack import manifests
from gpupack.commands.options import Kubeconfig, say
from gpupack.fleet.rightsize import Sizings, render, sizings
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.read import take_survey
from gpupack.survey.screen import show
from gpupack.survey.survey import pods_in
from gpupack.survey.words import kubectl


def rightsize(
    namespace: session.Namespace = None,
    all_namespaces: session.AllNamespaces = False,
    output: Annotated[
        Literal["text", "json", "yaml", "patch"],
        Option("--output", "-o", help="patch prints the patches as YAML."),
    ] = "text",
    patches: Annotated[
        Path | None, Option(metavar="DIR", help="Write each patch to a file in this folder.")
    ] = None,
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Show each workload's size, peak and suggested size, and write the patches. It changes nothing."""

    async def run(client: Client) -> Sizings:
        home = namespace or client.credentials.namespace
        survey = await take_survey(client, config, home)
        survey.gaps.require(pods_in(home))
        return sizings(survey, None if all_namespaces else home)

    found = session.run(run, kubeconfig, context)
    written = [each.patch for each in found.workloads if each.patch]
    if output == "patch":
        print("---\n".join(map(manifests.to_yaml, written)), end="")
    else:
        show(found, render, output)
    if patches:
        for patch in written:
            _write(patch, patches)


def _write(patch: Json, folder: Path) -> None:
    """Write a patch to its file, and print the command that applies it."""
    kind, meta = patch["kind"].lower(), patch["metadata"]
    file = folder / f"{meta['namespace']}.{kind}.{meta['name']}.yaml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(manifests.to_yaml(patch))
    except OSError as error:
        raise GpupackError(f"can't write {file}: {error.strerror}") from None
    say(kubectl("patch", kind, "-n", meta["namespace"], meta["name"], "--type=merge", f"--patch-file={file}"))
