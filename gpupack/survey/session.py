"""kubectl's flags, and one connection that fails with one clear line."""

import asyncio
import gc
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from typer import BadParameter, Option

from cluster.api import ApiError
from cluster.errors import GpupackError
from cluster.names import OBJECT_NAME
from gpupack.survey.client import Client, describe

R = TypeVar("R")
Format = Literal["text", "json", "yaml"]


def check_name(name: str | None) -> str | None:
    """Return a name unchanged, or raise BadParameter if it is invalid: it becomes part of a URL."""
    if name and not re.fullmatch(OBJECT_NAME, name):
        raise BadParameter(f"{name!r} is not a Kubernetes name: use lower-case letters, digits, - and .")
    return name


Namespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAME", callback=check_name, help="The pods' namespace.")
]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="Pods in every namespace.")]
Context = Annotated[str | None, Option("--context", metavar="NAME", help="The kubeconfig context to use.")]
Output = Annotated[Format, Option("--output", "-o", help="How to print the result.")]
SettingsFile = Annotated[
    Path | None, Option("--config", metavar="FILE", help="Settings, as YAML. Else the installed ones.")
]


def run(work: Callable[[Client], Awaitable[R]], kubeconfig: Path | None, context: str | None) -> R:
    """Connect to the API server and return `work`'s result."""

    async def connected() -> R:
        async with Client.connect(kubeconfig, context) as client:
            await client.greet()
            return await work(client)

    # A survey makes a million objects and next to no garbage, so collections would only double its time.
    gc.disable()
    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise GpupackError(describe(error)) from None
    finally:
        gc.freeze()
        gc.enable()
