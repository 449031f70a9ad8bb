"""Resolving a pod's policy from the pod, its workload, its namespace and the settings, in that order."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

from cluster import names
from cluster.policy import FRACTION, MEMORY, POLICY_KEYS, Policy, PolicyError, misspelt_keys
from webhook.context import Context, Layer
from webhook.limits import GPU_LIMIT
from webhook.patch import Patch
from webhook.shapes import Template

_LONGEST_REMEMBERED = 256  # characters; an annotation can have 256 KiB
_MOST_SPELL_CHECKED = 256  # annotations of one object
_MOST_TYPOS = 5  # reported for one object, so that they don't crowd out other warnings


def names_a_size(annotations: Mapping[str, str]) -> bool:
    """Return whether the annotations have a size key, whether or not its value is valid."""
    return MEMORY in annotations or FRACTION in annotations


def ours(annotations: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in annotations.items() if key.startswith(names.PREFIX)}


def parse(annotations: Mapping[str, str], *, lenient: bool = False) -> Policy:
    """Return `Policy.parse`'s result, cached, as the pods of a workload or a namespace repeat it."""
    said = tuple((key, annotations[key]) for key in POLICY_KEYS if key in annotations)
    if any(len(value) > _LONGEST_REMEMBERED for _, value in said):
        return Policy.parse(annotations, lenient=lenient)
    return _parse(said, lenient)


@lru_cache(maxsize=1024)
def _parse(said: tuple[tuple[str, str], ...], lenient: bool) -> Policy:
    return Policy.parse(dict(said), lenient=lenient)


def layers(context: Context) -> list[Layer]:
    """Return the layers that have a policy key, the strongest first and the settings' defaults last."""
    defaults = {names.PREFIX + key: value for key, value in context.settings.defaults.items()}
    every = (*context.layers, Layer("the settings", defaults))
    return [layer for layer in every if not layer.annotations.keys().isdisjoint(POLICY_KEYS)]


def is_ignored(annotations: Mapping[str, str], from_above: Policy) -> bool:
    own = parse(annotations, lenient=True).ignore
    return bool(from_above.ignore if own is None else own)


def inherited(patch: Patch, context: Context) -> Policy:
    """Return the policy of the pod's workload, namespace and settings.

    A bad value there is skipped with a warning: it isn't this pod's mistake, and would stop many pods.
    """
    policy = Policy()
    for layer in layers(context):
        policy = policy.over(read_leniently(patch, layer.annotations, f"on {layer.source}"))
    return policy


def read_leniently(patch: Patch, annotations: Mapping[str, str], where: str) -> Policy:
    try:
        return parse(annotations)
    except PolicyError as error:
        patch.warn(f"passed over {where}: {error}")
        return parse(annotations, lenient=True)


def source_of(key: str, context: Context) -> str:
    """Return the name of the layer from which a key is inherited."""
    for layer in layers(context):
        if key in parse(layer.annotations, lenient=True).annotations():
            return layer.source
    raise LookupError(key)


def warn_of_slips(patch: Patch, pod: Template, context: Context) -> None:
    """Warn of policy keys that are misspelt, or written as labels or resources."""
    warn_of_typos(patch, pod.metadata.annotations)
    for layer in context.layers:
        warn_of_typos(patch, layer.annotations, f"on {layer.source}: ")
    limits = {name for _, container in pod.containers() for name in container.resources.limits}
    for key in POLICY_KEYS:
        if key in pod.metadata.labels or key in limits:
            patch.warn(f"gpupack reads {key} only as an annotation. Move it to metadata.annotations")


def warn_of_typos(patch: Patch, annotations: Mapping[str, str], where: str = "") -> None:
    """Warn of annotations that look like ours but aren't."""
    # The API server refuses longer keys after us.
    keys = (key for key in islice(annotations, _MOST_SPELL_CHECKED) if len(key) <= names.LONGEST_KEY)
    for warning in islice(filter(None, map(_typo, keys)), _MOST_TYPOS):
        patch.warn(where + warning)


def misspelt_size(annotations: Mapping[str, str]) -> str:
    """Return the warning for a key that was probably meant to be a size, or ""."""
    typos = (_typo(key) for key in islice(annotations, _MOST_SPELL_CHECKED) if len(key) <= names.LONGEST_KEY)
    return next((typo for typo in typos if typo.endswith((f"{MEMORY}?", f"{FRACTION}?"))), "")


@lru_cache(maxsize=4096)  # fuzzy matching costs more than all the rest of an admission
def _typo(key: str) -> str:
    if key == GPU_LIMIT or not (found := misspelt_keys({key: ""})):
        return ""
    advice = f". Did you mean {found[key]}?" if found[key] else ""
    return f"{key} is not an annotation that gpupack knows, so it has no effect{advice}"
