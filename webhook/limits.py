"""Fractional GPU limits such as `nvidia.com/gpu: 0.25`, which the API server accepts only once rewritten."""

from dataclasses import dataclass, replace
from fractions import Fraction

from cluster import names
from cluster.objects import Container
from cluster.policy import _SMALLEST_FRACTION, FRACTION, MEMORY, Policy, _format
from cluster.quantity import to_number
from cluster.request import is_gpu_resource
from webhook.context import Denial
from webhook.patch import Path
from webhook.shapes import Template

GPU_LIMIT = names.PREFIX + "gpu-limit"  # on a template: `CONTAINER=0.25`, in place of the limit
# What a template's limit becomes. It counts as one GPU for Kueue, in audit mode and after an uninstall. The
# API server keeps the sign, so a later `nvidia.com/gpu: 1` shows that the user now wants a whole one.
STAND_IN = "+1"
SECTIONS = ("limits", "requests")
OWN_RESOURCES = (names.MARKER, names.PLUGIN_GPU)  # what pinned pods request


@dataclass(frozen=True, slots=True)
class FractionalLimit:
    path: Path  # the container's
    container: str
    resource: str
    fraction: Fraction

    @property
    def text(self) -> str:
        return _format(self.fraction)

    @property
    def record(self) -> str:
        """Return the value of `gpupack.io/gpu-limit` for this limit, such as `main=0.25`."""
        return f"{self.container}={self.text}"

    def added_to(self, own: Policy) -> Policy:
        """Return the pod's own policy with this fraction as its size. Raises `Denial` if they disagree."""
        if own.memory is not None or own.auto or own.fraction not in (None, self.fraction):
            key = FRACTION if own.fraction else MEMORY
            raise Denial(f"{self.resource}: {self.text} and {key} both give a size. Keep one of them")
        if own.container not in (None, self.container):
            raise Denial(
                f"{names.PREFIX}container names {own.container!r}, but {self.resource}: {self.text} "
                f"is on the container {self.container!r}. Remove the annotation"
            )
        return replace(own, fraction=self.fraction)


def gpu_amounts(container: Container, patterns: tuple[str, ...]) -> dict[str, Fraction]:
    """Return a container's GPU resources and their amounts, with zeros and gpupack's own resources."""
    resources, amounts = container.resources, {}
    for name in {**resources.limits, **resources.requests}:
        if name not in OWN_RESOURCES and not is_gpu_resource(name, patterns):
            continue
        limit = to_number(resources.limits.get(name, "0"))
        request = to_number(resources.requests.get(name, "0"))
        if min(limit, request) < 0:
            raise Denial(f"container {container.name!r}: {name} can't be negative. Examples: 1, 0.25")
        if limit and request and limit != request:
            raise Denial(f"container {container.name!r}: the request for {name} must equal its limit")
        amounts[name] = limit or request
    return amounts


def fractional_limit(pod: Template, patterns: tuple[str, ...]) -> FractionalLimit | None:
    """Return the part of a GPU that the resources ask for, as typed or as recorded in a template."""
    listed = [
        FractionalLimit(path, container.name, resource, amount)
        for path, container in pod.containers()
        for resource, amount in gpu_amounts(container, patterns).items()
    ]
    asked, containers = [each for each in listed if each.fraction], dict(pod.containers())
    if not asked:  # 0.1.0 left a zero in the template
        return _recorded(pod, listed)
    if len(asked) == 1 and containers[asked[0].path].resources.limits.get(asked[0].resource) == STAND_IN:
        return _recorded(pod, asked)
    limit = next((each for each in asked if each.fraction.denominator != 1), None)
    if limit is None:
        return None

    what = f"container {limit.container!r} asks for {limit.resource}: {limit.text}"
    if limit.resource.startswith(names.MIG_PREFIX) or limit.resource in OWN_RESOURCES:
        raise Denial(f"{what}, which can't be divided. Ask for 1, and give the size in {MEMORY}")
    if not _SMALLEST_FRACTION <= limit.fraction < 1:
        raise Denial(f"{what}. Ask for a whole number of GPUs, or for a part of one, such as 0.25")
    if other := next((each for each in asked if each is not limit), None):
        raise Denial(
            f"{what}, and container {other.container!r} for {other.resource}: {other.text}. A fraction "
            f"must be the pod's only GPU request. Ask for 1 in each, and give the size in {FRACTION}"
        )
    return limit


def _recorded(pod: Template, kept: list[FractionalLimit]) -> FractionalLimit | None:
    """Return the fraction in `gpupack.io/gpu-limit`, if its container still has the resource as we left it.

    So removing the resource from the manifest takes the GPU away, though the annotation stays.
    """
    annotations = pod.metadata.annotations
    name, _, text = annotations.get(GPU_LIMIT, "").partition("=")
    divisible = (each for each in kept if not each.resource.startswith(names.MIG_PREFIX))
    if (limit := next((each for each in divisible if name and each.container == name), None)) is None:
        return None
    fraction = Policy.parse({FRACTION: text}, lenient=True).fraction
    if fraction is None:
        raise Denial(f"{GPU_LIMIT} is written by gpupack. Remove it, and set {limit.resource}: 0.25")
    own = Policy.parse(annotations, lenient=True)
    superseded = own.sized and own.fraction != fraction  # by a size that the user has added since
    return None if superseded else replace(limit, fraction=fraction)
