"""Admission of workloads: each is checked, and its template is changed only for `nvidia.com/gpu: 0.25`.

Controllers compare templates, and a Job's can't change at all. So the rewrite depends on the manifest alone,
never on the cluster, and the same manifest always gives the same template.
"""

from dataclasses import replace

from cluster.objects import Json, Metadata
from cluster.policy import Policy, PolicyError
from webhook import kueue, precedence
from webhook.context import Context, Denial, Layer
from webhook.demand import requested
from webhook.foreign import detect
from webhook.fraction import NotOffered
from webhook.limits import GPU_LIMIT, STAND_IN, FractionalLimit, fractional_limit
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
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): (*_JOB_TEMPLATE, *_TEMPLATE),
}


def admit_workload(kind: str, at: Path, raw: Json, stored: Json | None, context: Context) -> Patch:
    """Return the patch for a workload whose pod template is at `at`. Raises `Denial` or `PolicyError`."""
    patch, patterns = Patch(raw), context.settings.resource_names
    if stored is not None and _policy_and_template(raw, at) == _policy_and_template(stored, at):
        return patch  # whatever is wrong with it, it must still be possible to scale or delete it
    if kind == "ReplicaSet" and _metadata(raw).controller:
        return patch  # its controller compares the template with its own, and nobody would read a warning

    own_layers = _layers(kind, raw)
    context = replace(context, layers=(*own_layers, *context.layers), unread="")
    template = read(Template, _mapping(raw, at))
    annotations = template.metadata.annotations
    if precedence.is_ignored(annotations, precedence.inherited(Patch({}), context)):
        return patch

    limit = fractional_limit(template, patterns)
    whole = limit is None and bool(requested(template, context.settings))
    foreign = detect.asks_translated_system(template, context.settings)
    wants_gpu = whole or foreign or limit or precedence.names_a_size(annotations)
    for layer in own_layers:
        if wants_gpu or precedence.names_a_size(layer.annotations):
            _check(layer, wants_gpu=bool(wants_gpu))

    if limit is not None:
        _record(patch, at, limit)
    elif stored is None or _mapping(raw, at) != _mapping(stored, at):
        patch.remove((*at, *ANNOTATIONS, GPU_LIMIT), "forget a fraction that is no longer asked for")
    if wants_gpu and kind in kueue.COUNTED_BY_TEMPLATE and _queue(raw):
        _warn_of_queue(patch, template, whole or limit is not None, context)
    patch.warn_of(_rehearse(_pod(raw, kind, at), context))
    return patch


def first_pod(raw: Json, kind: str, at: Path, context: Context) -> Patch:
    """Return the patch that a pod of this workload would get."""
    return admit_pod(_pod(raw, kind, at), replace(context, layers=(*_layers(kind, raw), *context.layers)))


def _pod(raw: Json, kind: str, at: Path) -> Json:
    """Return the pod that the workload would make. Kueue gives a Deployment's pods its queue label."""
    pod = Patch(_mapping(raw, at))
    if kind == "Deployment" and (queue := _queue(raw)):
        pod.set(("metadata", "labels", kueue.QUEUE_LABEL), queue, "")
    owner = {"kind": kind, "name": _metadata(raw).name, "controller": True}  # for its history
    pod.set(("metadata", "ownerReferences"), [owner], "")
    return pod.result


def _queue(raw: Json) -> str:
    """Return the name of the workload's Kueue queue, or ""."""
    job = read(Metadata, _mapping(raw, (*_JOB_TEMPLATE, "metadata")))
    return (_metadata(raw).labels | job.labels).get(kueue.QUEUE_LABEL, "")


def _warn_of_queue(patch: Patch, template: Template, whole: bool, context: Context) -> None:
    if not whole and not detect.other_provider(template, context.settings):
        patch.warn(kueue.UNCOUNTED_TEMPLATE)
    for system in detect.translated(context.settings):
        if resources := [key for key in system.requests(template) if key in system.resources]:
            patch.warn(kueue.uncovered(resources[0]))


def _check(layer: Layer, *, wants_gpu: bool) -> None:
    try:
        Policy.parse(layer.annotations)
    except PolicyError as error:
        raise Denial(f"on {layer.source}: {error}") from None
    if not wants_gpu:
        raise Denial(
            f"{layer.source} has a size, but its pod template asks for no GPU, so its pods would get none. "
            "Move the annotation to the pod template's metadata"
        )


def _record(patch: Patch, at: Path, limit: FractionalLimit) -> None:
    """Move a fractional limit into `gpupack.io/gpu-limit`, and ask for one GPU in its place.

    The resource stays, so that the next apply shows whether the user changed or removed it.
    """
    why = f"keep {limit.resource}: {limit.text} in {GPU_LIMIT}, as a template takes only whole GPUs"
    resources = (*at, *limit.path, "resources")
    patch.set((*resources, "limits", limit.resource), STAND_IN, why)
    if patch.get((*resources, "requests", limit.resource)) is not None:
        patch.set((*resources, "requests", limit.resource), STAND_IN, why)
    patch.set((*at, *ANNOTATIONS, GPU_LIMIT), limit.record, why)


def _rehearse(pod: Json, context: Context) -> list[str]:
    """Return the warnings that a pod of the workload would get, which otherwise only a controller sees."""
    try:
        return admit_pod(pod, context).warnings
    except NotOffered as error:
        return [f"its pods will be refused for now: {error}"]


def _layers(kind: str, raw: Json) -> list[Layer]:
    metadata = _metadata(raw)
    layers = [Layer(f"{kind} {metadata.name}".strip(), metadata.annotations)]
    if job := _mapping(raw, (*_JOB_TEMPLATE, "metadata")):
        layers.insert(0, Layer(f"the jobTemplate of {layers[0].source}", read(Metadata, job).annotations))
    return layers


def _policy_and_template(raw: Json, at: Path) -> object:
    return [precedence.ours(layer.annotations) for layer in _layers("", raw)], _mapping(raw, at)


def _metadata(raw: Json) -> Metadata:
    return read(Metadata, _mapping(raw, ("metadata",)))


def _mapping(raw: Json, path: Path) -> Json:
    return lookup(raw, path, dict) or {}
