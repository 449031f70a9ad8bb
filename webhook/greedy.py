"""Recognises a container that plainly will take more than its size, from its command and variables. Pure."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from webhook.admission import Admission
from webhook.shapes import ContainerWithEnv
from webhook.variables import FRACTION_VARIABLE, FRAMEWORKS

_USE = f"$({FRACTION_VARIABLE})"
_SMALL_CARD_MIB = 22 * 1024  # assumed while no node is known
_JAX = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")


class _Server(NamedTuple):
    """A program that takes a fixed part of the card as it starts."""

    name: str
    sign: re.Pattern[str]  # in its image's name or its command
    flag: str
    otherwise: re.Pattern[str]  # another way to set its memory, which can't be checked


_SERVERS = (
    _Server(
        "vLLM",
        re.compile(r"vllm-openai|\bvllm serve\b|vllm\.entrypoints|(^|/)vllm[:@ ]"),
        "--gpu-memory-utilization",
        re.compile(r"--(kv-cache-memory|config\b|num-gpu-blocks-override)"),
    ),
    _Server(
        "SGLang",
        re.compile(r"sglang\.launch_server"),
        "--mem-fraction-static",
        re.compile(r"--(max-total-tokens|config\b)"),
    ),
)


def warnings(container: ContainerWithEnv, admission: Admission) -> Iterator[str]:
    line, has = " ".join(map(str, (*container.command, *container.args))), container.variables
    flags = line.replace("_", "-")
    for server in (each for each in _SERVERS if each.sign.search(f"{container.image} {line}")):
        if given := re.search(rf"{server.flag}[= ]+['\"]?([^\s'\"]+)", flags):
            if _exceeds(given[1], admission):
                yield (
                    f"container {container.name} takes more than its size with {server.flag}={given[1]}. "
                    f"Use {_USE}"
                )
        elif not server.otherwise.search(flags) and _exceeds("0.9", admission):
            yield (
                f"container {container.name} runs {server.name}, which takes most of the card whatever its "
                f"size. Add {server.flag}={_USE}"
            )
    for name in _JAX:
        if _exceeds(has.get(name, ""), admission):
            yield f"container {container.name} takes more than its size with {name}={has[name]}. Use {_USE}"
    for framework in admission.policy.frameworks or ():
        name, value, rivals = FRAMEWORKS[framework]
        if own := next((each for each in (name, *rivals) if each in has and value not in has[each]), None):
            yield (
                f"container {container.name} sets {own} itself, so gpupack doesn't cap {framework}. Have it "
                f"include {value}"
            )


def _exceeds(text: str, admission: Admission) -> bool:
    """Return whether this part of a card is more than the pod's size, on every card that it could get."""
    if not re.fullmatch(r"\d{0,3}\.?\d{1,9}", text):
        return False
    policy, part = admission.policy, Fraction(text)
    if policy.fraction is not None:
        return part > policy.fraction
    smallest = min(
        (offer.memory_mib for offer in admission.offers if offer.memory_mib), default=_SMALL_CARD_MIB
    )
    return part * smallest > (policy.memory or 0)
