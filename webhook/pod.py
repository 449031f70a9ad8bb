"""What happens to a pod when it is created.

It may have been here before: the API server calls again after another webhook's change, and copies are made
of admitted pods. So nothing is skipped on the word of an annotation, and each step leaves its own result be.
"""

from dataclasses import replace

from cluster import names
from cluster.objects import Json, Metadata
from cluster.policy import FRACTION, MEMORY, Policy
from cluster.request import GpuRequest, gpu_request, is_gpu_resource
from cluster.settings import Settings
from webhook import fraction, pinning, precedence, steering
from webhook.context import Context, Refusal
from webhook.limits import GPU_LIMIT, SECTIONS, FractionalLimit, fractional_limit, gpu_amounts
from webhook.patch import Patch, lookup
from webhook.shapes import ANNOTATIONS, Template, read


def admit_pod(raw: Json, context: Context) -> Patch:
    """Raises `Refusal` or `PolicyError`."""
    patch, pod, settings = Patch(raw), read(Template, raw), context.settings
    annotations = pod.metadata.annotations
    if context.namespace == settings.namespace and names.HOLDER_LABEL in pod.metadata.labels:
        return patch

    _strip_own_annotations(patch)
    inherited = precedence.inherited(patch, context)
    ignored = precedence.is_ignored(annotations, inherited)
    limit = None if ignored else fractional_limit(pod, settings.resource_names)
    request = gpu_request(pod.spec, settings.resource_names)
    wants_gpu = bool(request or limit or precedence.names_a_size(annotations))
    if not ignored:
        precedence.warn_of_slips(patch, pod, context)

    if wants_gpu and not ignored:
        _admit_gpu_pod(patch, pod, request, limit, inherited, context)
        return patch
    patch.remove((*ANNOTATIONS, names.ADMITTED), f"remove {names.ADMITTED}, which only gpupack may write")
    if not ignored:
        patch.remove((*ANNOTATIONS, GPU_LIMIT), "forget a fraction that is no longer asked for")
        precedence.read_leniently(patch, annotations, "on a pod without a GPU")
    elif wants_gpu or GPU_LIMIT in annotations:
        _inherit(patch, Policy(ignore=True), context)  # or it would look as if it had missed the webhook
    return patch


def may_inherit(raw: Json, metadata: Metadata, settings: Settings) -> bool:
    """False for a pod whose admission can't depend on its workload, its namespace or the nodes."""
    if precedence.names_a_size(metadata.annotations) or GPU_LIMIT in metadata.annotations:
        return True
    # On the JSON itself: this runs before every admission, and decoding the pod twice would show.
    return any(
        amount != "0" and (name == names.MARKER or is_gpu_resource(name, settings.resource_names))
        for group in ("containers", "initContainers")
        for index, _ in enumerate(lookup(raw, ("spec", group), list) or ())
        for section in SECTIONS
        for name, amount in (lookup(raw, ("spec", group, index, "resources", section), dict) or {}).items()
    )


def _admit_gpu_pod(
    patch: Patch,
    pod: Template,
    request: GpuRequest,
    limit: FractionalLimit | None,
    inherited: Policy,
    context: Context,
) -> None:
    own = precedence.parse(pod.metadata.annotations)
    if limit is not None:
        if own.fraction is None:
            why = f"take {limit.resource}: {limit.text} as the pod's size"
            patch.set((*ANNOTATIONS, FRACTION), limit.text, why)
        if (limit.fraction * 1000).denominator != 1:  # only a manifest that no API server has read yet
            patch.warn(f"the API server will round {limit.resource}: {limit.text} up to thousandths")
        own = limit.added_to(own)
    if inherited.container and (request or limit):  # the resources already say which container has the GPU
        inherited = replace(inherited, container=None)
    policy = own.over(inherited)
    _inherit(patch, policy, context)

    if request.pinned and request.claims:
        raise Refusal(f"{names.MARKER} stands for a fraction, and can't go with {request.claims[0].resource}")
    pinned = (limit is not None or not request.claims) and _give_fraction(patch, pod, policy, limit, context)
    if not pinned:
        pinning.unpin(patch, pod)

    steering.tolerate(patch, pod.spec, context)
    steering.select(patch, pod.spec, context)
    steering.set_runtime_class(patch, pod.spec, context, pinned=pinned)
    steering.route(patch, pod.spec, context, pinned=pinned)
    patch.set((*ANNOTATIONS, names.ADMITTED), "true", "mark it as admitted")


def _inherit(patch: Patch, policy: Policy, context: Context) -> None:
    """The pod's own values stay as typed: the next `kubectl apply` would only put them back."""
    for key, value in policy.annotations().items():
        if patch.get((*ANNOTATIONS, key)) is None:
            why = f"take {key}: {value} from {precedence.source_of(key, context)}"
            patch.set((*ANNOTATIONS, key), value, why)


def _give_fraction(
    patch: Patch, pod: Template, policy: Policy, limit: FractionalLimit | None, context: Context
) -> bool:
    """Returns whether the pod is pinned."""
    settings = context.settings
    if not policy.sized:
        raise Refusal(
            f"the pod requests {names.MARKER} but has no size. Add {MEMORY} or {FRACTION}; "
            "for a copy made by kubectl debug, pass --keep-annotations"
        )
    marked = (c.name for _, c in pod.containers() if gpu_amounts(c, ()).get(names.MARKER))
    chosen, name = fraction.choose_container(
        pod, limit.container if limit else policy.container or next(marked, None)
    )
    if limit is not None and limit.resource.endswith(names.SHARED_SUFFIX):
        resource = limit.resource
    else:
        resource = fraction.choose_resource(policy, pod.spec, context)
    why = f"request {resource}: 1 in container {name}, for a share of one GPU"
    fraction.request_one(patch, pod, chosen, resource, settings, why)
    if resource == names.MARKER:
        pinning.pin(patch, pod, chosen, settings)
    return resource == names.MARKER


def _strip_own_annotations(patch: Patch) -> None:
    for key in names.OWN_ANNOTATIONS:
        if key != names.ADMITTED:
            patch.remove((*ANNOTATIONS, key), f"remove {key}, which only gpupack may write")
    if patch.get((*ANNOTATIONS, names.ADMITTED)) is None:
        return
    # The API server lists what the client sent in managedFields before it calls us. That is how the guard
    # tells a mark that we have checked from one that came in while we were down.
    for index in range(len(lookup(patch.result, ("metadata", "managedFields"), list) or ())):
        sent = ("metadata", "managedFields", index, "fieldsV1", "f:metadata", "f:annotations")
        patch.remove((*sent, f"f:{names.ADMITTED}"), f"take over {names.ADMITTED} from the client")
