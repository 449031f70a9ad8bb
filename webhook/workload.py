"""A workload is checked when it is applied, and its template is touched only for `nvidia.com/gpu: 0.25`.

Controllers compare templates, and a Job's can't change at all. So the rewrite depends on the manifest alone,
never on the cluster, and the same manifest always gives the same template.
"""

from dataclasses import replace

from cluster.objects import Json, Metadata
from cluster.policy import Policy, PolicyError
from cluster.request import gpu_request
from webhook import precedence
from webhook.context import Context, Layer, Refusal
from webhook.fraction import NotOffered
from webhook.limits import GPU_LIMIT, FractionalLimit, fractional_limit
from webhook.patch import Patch, Path, lookup
from webhook.pod import admit_pod
from webhook.shapes import ANNOTATIONS, Template, read

_TEMPLATE: Path = ("spec", "template")
_JOB_TEMPLATE: Path = ("spec", "jobTemplate")

# API group and kind: where the pod template is.
TEMPLATES: dict[tuple[str, str], Path] = {
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): (*_JOB_TEMPLATE, *_TEMPLATE),
}


def admit_workload(kind: str, at: Path, raw: Json, stored: Json | None, context: Context) -> Patch:
    """Raises `Refusal` or `PolicyError`."""
    patch, patterns = Patch(raw), context.settings.resource_names
    if stored is not None and _policy_and_template(raw, at) == _policy_and_template(stored, at):
        return patch  # whatever is wrong with it, it must still be possible to scale or delete it

    own_layers = _layers(kind, raw)
    context = replace(context, layers=(*own_layers, *context.layers))
    template = read(Template, _mapping(raw, at))
    annotations = template.metadata.annotations
    if precedence.is_ignored(annotations, precedence.inherited(Patch({}), context)):
        return patch

    limit = fractional_limit(template, patterns)
    wants_gpu = limit or gpu_request(template.spec, patterns) or precedence.names_a_size(annotations)
    for layer in own_layers:
        if wants_gpu or precedence.names_a_size(layer.annotations):
            _check(layer, wants_gpu=bool(wants_gpu))

    if limit is not None:
        _record(patch, at, limit)
    elif stored is None or _mapping(raw, at) != _mapping(stored, at):
        patch.remove((*at, *ANNOTATIONS, GPU_LIMIT), "forget a fraction that is no longer asked for")
    for warning in _rehearse(raw, at, context):
        patch.warn(warning)
    return patch


def first_pod(raw: Json, kind: str, at: Path, context: Context) -> Patch:
    """What would happen to a pod of this workload."""
    return admit_pod(_mapping(raw, at), replace(context, layers=(*_layers(kind, raw), *context.layers)))


def _check(layer: Layer, *, wants_gpu: bool) -> None:
    try:
        Policy.parse(layer.annotations)
    except PolicyError as error:
        raise Refusal(f"on {layer.source}: {error}") from None
    if not wants_gpu:
        raise Refusal(
            f"{layer.source} has a size, but its pod template asks for no GPU, so its pods would get none. "
            "Move the annotation to the pod template's metadata"
        )


def _record(patch: Patch, at: Path, limit: FractionalLimit) -> None:
    """The line stays, at zero, so that the next apply shows whether the user changed or removed it."""
    why = f"keep {limit.resource}: {limit.text} in {GPU_LIMIT}, as a template takes only whole GPUs"
    resources = (*at, *limit.path, "resources")
    patch.set((*resources, "limits", limit.resource), "0", why)
    if patch.get((*resources, "requests", limit.resource)) is not None:
        patch.set((*resources, "requests", limit.resource), "0", why)
    patch.set((*at, *ANNOTATIONS, GPU_LIMIT), limit.record, why)


def _rehearse(raw: Json, at: Path, context: Context) -> list[str]:
    """Admits a pod of it, so that the user hears now what otherwise only a controller would."""
    try:
        return admit_pod(_mapping(raw, at), context).warnings
    except NotOffered as error:
        return [f"its pods will be refused for now: {error}"]


def _layers(kind: str, raw: Json) -> list[Layer]:
    metadata = read(Metadata, _mapping(raw, ("metadata",)))
    layers = [Layer(f"{kind} {metadata.name}".strip(), metadata.annotations)]
    if job := _mapping(raw, (*_JOB_TEMPLATE, "metadata")):
        layers.insert(0, Layer(f"the jobTemplate of {layers[0].source}", read(Metadata, job).annotations))
    return layers


def _policy_and_template(raw: Json, at: Path) -> object:
    return [precedence.ours(layer.annotations) for layer in _layers("", raw)], _mapping(raw, at)


def _mapping(raw: Json, path: Path) -> Json:
    return lookup(raw, path, dict) or {}
