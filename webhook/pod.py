"""Admission of a new pod.

The pod may have been admitted before: the API server calls again after another webhook's change, and admitted
pods get copied. So no step is skipped because of an annotation, and every step is idempotent.
"""

from dataclasses import replace

from cluster import names
from cluster.objects import Json, Metadata
from cluster.pod_marks import own_role
from cluster.policy import FRACTION, Policy
from cluster.quantity import to_number
from cluster.request import GpuRequest, amount, gpu_request, is_gpu_resource
from cluster.settings import Settings
from webhook import advisories, budget, precedence, steering
from webhook.admission import decide
from webhook.context import Context, Denial
from webhook.demand import Demand, requested
from webhook.foreign import detect
from webhook.foreign.translate import Translated, translate
from webhook.limits import GPU_LIMIT, OWN_RESOURCES, SECTIONS, FractionalLimit, fractional_limit
from webhook.patch import Patch, lookup
from webhook.shapes import ANNOTATIONS, Template, read
from webhook.write import forget, inherit, write


def admit_pod(raw: Json, context: Context) -> Patch:
    """Return the patch for a new pod. Raises `Denial` or `PolicyError`."""
    patch, pod, settings = Patch(raw), read(Template, raw), context.settings
    annotations = pod.metadata.annotations
    if own_role(context.namespace, pod.metadata.labels, settings):
        return patch

    _strip_own_annotations(patch)
    inherited = precedence.inherited(patch, context)
    if precedence.is_ignored(annotations, inherited):
        _admit_ignored_pod(patch, pod, context)
        return patch

    limit = fractional_limit(pod, settings.resource_names)
    precedence.warn_of_slips(patch, pod, context)
    provider, translated = detect.other_provider(pod, settings), None
    if settings.translate and not provider:
        own = precedence.parse(annotations, lenient=True)
        translated = translate(patch, pod, limit.added_to(own) if limit else own, inherited, context)
        pod = read(Template, patch.result) if translated else pod

    has_size = precedence.names_a_size(pod.metadata.annotations)
    if not (limit or has_size or (translated and translated.demand) or requested(pod, settings)):
        _admit_cpu_pod(patch, pod)
    elif provider:
        _admit_foreign_pod(patch, pod, provider, limit, context)
    else:
        _admit_gpu_pod(patch, pod, limit, translated, inherited, context)
    return patch


def may_inherit(raw: Json, metadata: Metadata, settings: Settings) -> bool:
    """Return False for a pod whose admission can't depend on its workload, its namespace or the nodes."""
    if precedence.names_a_size(metadata.annotations) or GPU_LIMIT in metadata.annotations:
        return True
    # On the JSON itself: this runs before every admission, and decoding the pod twice would show.
    return any(
        quantity != "0" and (name in OWN_RESOURCES or is_gpu_resource(name, settings.resource_names))
        for group in ("containers", "initContainers")
        for index, _ in enumerate(lookup(raw, ("spec", group), list) or ())
        for section in SECTIONS
        for name, quantity in (lookup(raw, ("spec", group, index, "resources", section), dict) or {}).items()
    ) or (bool(settings.translate) and detect.asks_translated_system(read(Template, raw), settings))


def _admit_ignored_pod(patch: Patch, pod: Template, context: Context) -> None:
    annotations, settings = pod.metadata.annotations, context.settings
    if any(to_number(amount(container, names.PLUGIN_GPU)) for _, container in pod.containers()):
        raise Denial(f"a pod that gpupack ignores can't request {names.PLUGIN_GPU}. Ask for {names.GPU}")
    forget(patch, *names.FROM_ADMISSION)
    own = precedence.parse(annotations, lenient=True)
    if own.ignore is None:
        source = precedence.source_of(names.PREFIX + "ignore", context)
        patch.warn_of(advisories.no_effect(own, f"{source} has {names.PREFIX}ignore"))
    has_size = precedence.names_a_size(annotations) or GPU_LIMIT in annotations
    has_gpu = gpu_request(pod.spec, settings.resource_names)
    if has_size or has_gpu or detect.asks_translated_system(pod, settings):
        inherit(patch, Policy(ignore=True), context)  # or it would look as if it had missed the webhook
    if has_gpu:
        _hold_to_quotas(pod, has_gpu, f"it has {names.PREFIX}ignore", context)
    elif GPU_LIMIT in annotations:
        patch.warn(f"this pod gets no GPU, as gpupack ignores it and so its fraction. Ask for {names.GPU}: 1")


def _admit_cpu_pod(patch: Patch, pod: Template) -> None:
    forget(patch, *names.FROM_ADMISSION)
    patch.remove((*ANNOTATIONS, GPU_LIMIT), "forget a fraction that is no longer asked for")
    own = precedence.read_leniently(patch, pod.metadata.annotations, "on a pod without a GPU")
    patch.warn_of(advisories.no_effect(own, "the pod asks for no GPU and has no size"))


def _admit_foreign_pod(
    patch: Patch, pod: Template, provider: str, limit: FractionalLimit | None, context: Context
) -> None:
    """Admit a pod that gets its GPU from another system. It needs only to tolerate the GPU nodes' taint."""
    if limit or any(name in OWN_RESOURCES for name in requested(pod, context.settings)):
        raise Denial(f"gpupack can't provide a part of a GPU here, as {provider}. Ask only one system for it")
    forget(patch, names.REQUESTED, names.UNPINNED)
    patch.warn_of(advisories.no_effect(precedence.parse(pod.metadata.annotations), provider))
    if gpus := gpu_request(pod.spec, context.settings.resource_names):
        _hold_to_quotas(pod, gpus, provider, context)
    steering.tolerate(patch, pod.spec, context)
    patch.set((*ANNOTATIONS, names.ADMITTED), "true", "mark it as admitted")


def _admit_gpu_pod(
    patch: Patch,
    pod: Template,
    limit: FractionalLimit | None,
    translated: Translated | None,
    inherited: Policy,
    context: Context,
) -> None:
    settings = context.settings
    demand = translated.demand if translated else None
    own = precedence.parse(pod.metadata.annotations)
    if limit is not None:
        own = _take_limit(patch, own, limit)
    if inherited.container and (limit or demand or requested(pod, settings)):  # these name the container
        inherited = replace(inherited, container=None)
    if limit is not None:
        named = limit.resource.endswith(names.SHARED_SUFFIX)
        demand = Demand({limit.path: 1}, limit.resource if named else names.ANY_RESOURCE)
        pod.metadata.annotations.setdefault(FRACTION, limit.text)

    admission = decide(pod, own.over(inherited), demand, context, patch.warn)
    if why := steering.bypass(admission.pod.spec, settings):
        budget.hold_unchecked_pod(admission.pod.spec, admission.gpus, why, context)
    write(patch, admission, context)
    patch.warn_of(advisories.about(admission, context, expects_cap=bool(translated and translated.capped)))
    patch.warn_of(budget.never_allowed(admission, context))
    patch.warn_of(context.quota_warnings)


def _hold_to_quotas(pod: Template, gpus: GpuRequest, why_left_alone: str, context: Context) -> None:
    """Hold a pod that admission doesn't route to its quotas, unless it names our scheduler itself."""
    spec, settings = pod.spec, context.settings
    if spec.node_name or (spec.scheduler_name or names.DEFAULT_SCHEDULER) != settings.scheduler_name:
        budget.hold_unchecked_pod(spec, gpus, steering.bypass(spec, settings) or why_left_alone, context)


def _take_limit(patch: Patch, own: Policy, limit: FractionalLimit) -> Policy:
    """Write a fractional limit as the pod's size, and return its own policy with that size."""
    if own.fraction is None:
        patch.set(
            (*ANNOTATIONS, FRACTION), limit.text, f"take {limit.resource}: {limit.text} as the pod's size"
        )
    if (limit.fraction * 1000).denominator != 1:  # only a manifest that no API server has read yet
        patch.warn(f"the API server will round {limit.resource}: {limit.text} up to thousandths")
    return limit.added_to(own)


def _strip_own_annotations(patch: Patch) -> None:
    """Remove what gpupack wrote about another pod. The keys that admission writes are checked later."""
    forget(patch, *names.FROM_THE_EXTENDER)
    if patch.get((*ANNOTATIONS, names.ADMITTED)) is None:
        return
    # The API server lists what the client sent in managedFields before it calls us. That is how the guard
    # tells a mark that we have checked from one that came in while we were down.
    for index in range(len(lookup(patch.result, ("metadata", "managedFields"), list) or ())):
        sent = ("metadata", "managedFields", index, "fieldsV1", "f:metadata", "f:annotations")
        patch.remove((*sent, f"f:{names.ADMITTED}"), f"take over {names.ADMITTED} from the client")
