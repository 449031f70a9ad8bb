"""Setting a GPU pod's tolerations, node selector, runtime class and scheduler."""

from cluster import settings as configured
from cluster.matching import Toleration
from cluster.names import DEFAULT_SCHEDULER
from cluster.objects import Json, Lease
from webhook.context import Context, SchedulerState
from webhook.patch import Patch
from webhook.shapes import Spec

# A standby looks at the Lease every 2 to 4.4 s, and can be late by that twice: to see the last renewal, and
# to see it lapse. Without this, each upgrade, drain or crash would open a gap in which sized pods went to the
# default scheduler, unchecked.
HANDOVER_SECONDS = 10


def scheduler_state(lease: Lease | None, now: float) -> SchedulerState:
    if lease is None:
        return "absent"
    renewed = lease.spec.renew_time or lease.spec.acquire_time
    held_for = lease.spec.lease_duration_seconds if lease.spec.holder_identity else 0
    fresh = renewed is not None and now <= renewed.timestamp() + held_for + HANDOVER_SECONDS
    return "running" if fresh else "stopped"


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


def set_runtime_class(patch: Patch, spec: Spec, context: Context, *, pinned: bool) -> None:
    settings = context.settings
    # Where the Operator uses CDI, only its own runtime reads the variable, and that isn't the default.
    name = settings.runtime_class_name or ("nvidia" if pinned and settings.pinning == "cdi" else "")
    if name and not spec.runtime_class_name:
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


def route(patch: Patch, spec: Spec, context: Context, *, pinned: bool) -> None:
    """Name our scheduler in the pod, if it is running or the pod can't do without it.

    A pod that names a stopped scheduler waits without an Event.
    """
    ours = context.settings.scheduler_name
    named = spec.scheduler_name or DEFAULT_SCHEDULER
    if bypass(spec, context.settings) or ours == DEFAULT_SCHEDULER:
        return
    if pinned or context.memory_quota or named == ours or context.scheduler == "running":
        patch.set(("spec", "schedulerName"), ours, f"have {ours} place it by GPU memory")
        if context.scheduler != "running":
            patch.warn(f"{ours} is not running, and this pod will wait until it is")
    elif context.scheduler == "stopped":
        patch.warn(f"{ours} is not running, so this pod will be placed without regard to GPU memory")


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
