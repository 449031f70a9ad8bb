"""`gpupack mutate`."""

import json
import sys
from enum import StrEnum
from typing import Annotated

from typer import Argument, Exit, Option

from cluster.settings import Settings
from cluster.text import plain
from gpupack import manifests
from gpupack.commands import options
from webhook.preview import Preview, preview


class Output(StrEnum):
    YAML = "yaml"
    JSON = "json"
    PATCH = "patch"


def mutate(
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Manifests, as YAML or JSON; - for standard input.")
    ],
    output: Annotated[
        Output, Option("--output", "-o", help="The mutated objects, or one JSON Patch for each.")
    ] = Output.YAML,
    namespace: Annotated[str, Option("--namespace", "-n", help="For objects that name none.")] = "default",
    config: options.Config = None,
) -> None:
    """Show what the webhook would do to pods and workloads, and why. Exits 1 if it would refuse one.

    It needs no cluster. Namespaces, Nodes and GpuNodes among the manifests are taken into account.
    """
    settings = Settings.load(config)
    previews = preview([each for file in files for each in manifests.read(file)], settings, namespace)
    if settings.mode == "audit":
        options.say("note: the settings say mode: audit, so the webhook would only report what follows")
    for each in previews:
        for warning in each.patch.warnings:
            options.say(f"warning: {each.title}: {warning}")
        if each.error:
            options.say(f"error: {each.title}: {each.error}")
    if any(each.error for each in previews):
        raise Exit(1)  # with no output, so that a pipe to kubectl applies nothing
    _print(previews, output)


def _print(previews: list[Preview], output: Output) -> None:
    results = [each.patch.result for each in previews]
    if output is Output.YAML:
        comments = ("".join(f"# {line}\n" for line in _reasons(each)) for each in previews)
        text = "---\n".join(c + manifests.to_yaml(r) for c, r in zip(comments, results, strict=True))
        sys.stdout.buffer.write(text.encode())  # kubectl reads UTF-8, whatever the locale
        return
    for each in previews:
        for line in _reasons(each):
            options.say(line)
        if output is Output.PATCH:
            print(json.dumps(each.patch.operations), flush=True)
    if output is Output.JSON:
        whole = results[0] if len(results) == 1 else {"apiVersion": "v1", "kind": "List", "items": results}
        print(json.dumps(whole, indent=2))


def _reasons(each: Preview) -> list[str]:
    lines = [f"{each.title}: gpupack would" if each.patch.reasons else f"{each.title}: unchanged"]
    lines += [f"  - {reason}" for reason in each.patch.reasons]
    if each.for_its_pods:
        lines += ["For each of its pods, gpupack would", *(f"  - {reason}" for reason in each.for_its_pods)]
    return [plain(line) for line in lines]
