"""Parsing what `explain` is asked about: a pod or a workload, named as for kubectl."""

from dataclasses import dataclass

from typer import BadParameter

from gpupack.survey.session import check_name
from gpupack.survey.workloads import KINDS, Workload, kind_named

_POD = ("po", "pod", "pods")


@dataclass(frozen=True)
class Target:
    name: str
    namespace: str | None = None  # if it was part of the name
    kind: type[Workload] | None = None  # None for a pod


def parse_targets(text: str, namespace: str | None) -> list[Target]:
    """Return the readings of `[NAMESPACE/][KIND/]NAME`, in the order to try. `namespace` is that of -n.

    There are two if the first part can be a namespace or a kind, as in `jobs/train`. The pod comes first.
    """
    *prefixes, name = text.split("/")
    if not check_name(name):
        raise BadParameter("give a pod's name, or a workload's such as deploy/vllm")
    match prefixes:
        case [] | [""]:
            return [Target(name)]
        case [word] if word.lower() in _POD:
            return [Target(name)]
        case [word] if kind := kind_named(word):
            may_be_namespace = namespace in (None, word) and word.isalpha() and word.islower()
            return (
                [Target(name, word), Target(name, None, kind)]
                if may_be_namespace
                else [Target(name, None, kind)]
            )
        case [where] if namespace in (None, where):
            return [Target(name, check_name(where))]
        case [where, word] if (
            where and namespace in (None, where) and (word.lower() in _POD or kind_named(word))
        ):
            return [Target(name, check_name(where), kind_named(word))]
    kinds = ", ".join(kind.__name__.lower() for kind in KINDS)
    where = f" in the namespace {namespace}" if namespace else ""
    raise BadParameter(f"{text!r} is not a pod{where}. Give a pod's name, or KIND/NAME with one of {kinds}")
