"""Warnings about a pod that is admitted: policy that has no effect, and ways in which it escapes its size."""

from collections.abc import Iterable, Iterator

from cluster import names
from cluster.policy import IDLE_TIMEOUT, Policy
from cluster.settings import Settings
from cluster.unpinned import Unpinned
from webhook import greedy, steering
from webhook.admission import Admission
from webhook.context import Context
from webhook.pinning import has_own_device
from webhook.shapes import ContainerWithEnv

_CONTAINER, _IGNORE = names.PREFIX + "container", names.PREFIX + "ignore"


def no_effect(own: Policy, why: str) -> Iterator[str]:
    """Yield that none of the pod's own policy applies, if it has any."""
    if keys := [key for key in own.annotations() if key != _IGNORE]:
        yield f"{_listed(keys)} will have no effect, as {why}"


def about(admission: Admission, context: Context, *, expects_cap: bool) -> Iterator[str]:
    """Yield the warnings for a GPU pod. `expects_cap` says that it was written for a system with caps."""
    policy, settings, demand, reason = (
        admission.policy,
        context.settings,
        admission.demand,
        admission.unpinned,
    )
    with_gpu = [container.name for _, container in admission.gpu_containers]
    if demand and policy.container and policy.container not in with_gpu:
        yield (
            f"{_CONTAINER} will have no effect, as the resources give the GPU to {_listed(with_gpu)}. "
            f"Move the request to {policy.container}"
        )
    if (
        reason
        and demand
        and demand.is_fraction
        and context.inventory.complete
        and not context.inventory.has_gpus
    ):
        yield (
            f"the cluster has no GPU node, so this pod requests {admission.resource}. If the nodes will "
            "offer "
            "another name, put that first in the setting resourceNames"
        )
    if reason and reason.remedy and reason is not Unpinned.NOT_OURS:
        yield f"the device plugin chooses this pod's card, as {reason.why}. {reason.remedy}"
    if policy.sized and (expects_cap or settings.memory_limit == "auto"):
        yield from _of_cap(admission, settings)
    yield from _of_bypass(admission, settings)
    if policy.idle_timeout and not settings.evictions.idle:
        yield f"{IDLE_TIMEOUT} will have no effect, as the setting evictions.idle is off"
    if not (policy.sized or policy.auto):
        yield from no_effect(
            Policy(frameworks=policy.frameworks, lend=policy.lend or None), "the pod has no size"
        )
    for _, container in admission.gpu_containers:
        yield from _of_other_cards(container) if admission.pinned else ()
        yield from greedy.warnings(container, admission) if policy.sized else ()


def _of_bypass(admission: Admission, settings: Settings) -> Iterator[str]:
    """Yield that the policy can't guide placement, if our scheduler will never see the pod."""
    spec, policy = admission.pod.spec, admission.policy
    if not (why := steering.bypass(spec, settings)):
        return
    if keys := [key for key in policy.annotations() if key not in (_CONTAINER, _IGNORE, IDLE_TIMEOUT)]:
        size = ". It may overfill its card; its size is reserved only once it is there" * policy.sized
        yield f"{_listed(keys)} won't be checked when this pod is placed, as {why}{size}"
    elif steering.in_gang(spec) and not spec.node_name:
        yield f"this pod will be placed without regard to GPU memory, as {why}"


def _of_cap(admission: Admission, settings: Settings) -> Iterator[str]:
    """Yield that a size won't be enforced, to a user who expects it."""
    why = admission.unpinned.why if admission.unpinned else ""
    if settings.memory_limit == "none" and not settings.limiter_library:
        why = "the setting memoryLimit is none"
    if why and not (admission.demand and has_own_device(admission.demand, admission.policy)):
        yield f"this pod's GPU memory is reserved, but gpupack won't enforce it as a cap, as {why}"


def _of_other_cards(container: ContainerWithEnv) -> Iterator[str]:
    """Yield the ways in which a pinned pod's container could use a card that it wasn't given."""
    if names.VISIBLE_DEVICES in container.variables:
        yield f"{names.VISIBLE_DEVICES} is removed, as it would override the cards chosen for this pod"
    if container.privileged is True:
        yield (
            f"container {container.name} is privileged, so it sees every card of its node. Have it use those "
            f"in the annotation {names.CARDS}, as through CUDA_VISIBLE_DEVICES"
        )
    if any(isinstance(source, dict) and not source.get("prefix") for source in container.env_from):
        yield (
            f"container {container.name} has envFrom. If that sets {names.VISIBLE_DEVICES}, it overrides the "
            "cards chosen for this pod"
        )


def _listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
