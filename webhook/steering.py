"""Setting a GPU pod's tolerations, node selector, runtime class and scheduler."""

from cluster import settings as configured
from cluster.matching import Toleration
from cluster.names import DEFAULT_SCHEDULER
from cluster.objects import Json
from webhook.context import Context
from webhook.patch import Patch
from webhook.shapes import Spec


def tolerate(patch: Patch, spec: Spec, context: Context) -> None:
    for wanted in context.settings.tolerations:
        if not any(_covers(present, wanted) for present in spec.tolerations):
            taint = wanted.key + (f"={wanted.value}" if wanted.value else "")
            why = f"tolerate the taint {taint or '*'}:{wanted.effect or '*'}"
            patch.append(("spec", "tolerations"), as_json(wanted), why)


def select(patch: Patch, spec: Spec, context: Context) -> None:
    """Add the GPU nodes' labels to the nodeSelector.

    That is ANDed with the pod's own affinity, where another affinity term would be ORed.
    """
    if spec.node_name:  # it couldn't move the pod, only make the kubelet reject it
        return
    selector = context.settings.selector
    for key, value in (context.inventory.selector if selector == "auto" else selector).items():
        if key not in spec.node_selector:
            patch.set(("spec", "nodeSelector", key), value, f"select the nodes with {key}={value}")


def set_runtime_class(patch: Patch, spec: Spec, context: Context) -> None:
    if (name := context.settings.runtime_class_name) and not spec.runtime_class_name:
        patch.set(("spec", "runtimeClassName"), name, f"use the runtime class {name}")


def bypass(spec: Spec, settings: configured.Settings) -> str:
    """Return why our scheduler will never see this pod, as a clause, or "" if it can be sent there."""
    named = spec.scheduler_name or DEFAULT_SCHEDULER
    if spec.node_name:
        return "it has spec.nodeName"
    if named not in (DEFAULT_SCHEDULER, settings.scheduler_name):
        return f"its spec.schedulerName is {named}"
    if in_gang(spec) and named != settings.scheduler_name:
        return "it belongs to a pod group, whose pods must all have the same scheduler"
    return ""


def in_gang(spec: Spec) -> bool:
    return bool(spec.workload_ref or spec.scheduling_group)


def route(patch: Patch, spec: Spec, context: Context) -> None:
    """Name our scheduler in the pod, even while it is down: the pod waits, and isn't placed unchecked."""
    ours = context.settings.scheduler_name
    if ours != DEFAULT_SCHEDULER and not bypass(spec, context.settings):
        patch.set(("spec", "schedulerName"), ours, f"have {ours} place it by GPU memory")


def as_json(toleration: configured.Toleration) -> Json:
    fields = toleration.model_dump(by_alias=True)
    return {key: value for key, value in fields.items() if value not in ("", None)}


def _covers(present: Toleration, wanted: configured.Toleration) -> bool:
    """Return whether `present` tolerates every taint that `wanted` does."""
    if present.effect not in ("", wanted.effect):
        return False
    if present.operator == "Exists":
        return present.key in ("", wanted.key)
    return (present.operator or "Equal", present.key, present.value) == (
        wanted.operator,
        wanted.key,
        wanted.value,
    )
