"""Warnings for valid policy that will have no effect on the pod that carries it."""

from collections.abc import Iterable

from cluster import names
from cluster.policy import IDLE_TIMEOUT, Policy
from webhook import steering
from webhook.context import Context
from webhook.patch import Patch
from webhook.shapes import Template

_CONTAINER, _IGNORE = names.PREFIX + "container", names.PREFIX + "ignore"


def warn_of_all(patch: Patch, own: Policy, why: str) -> None:
    """Warn that none of the pod's own policy applies, if it has any."""
    if keys := [key for key in own.annotations() if key != _IGNORE]:
        patch.warn(f"{_listed(keys)} will have no effect, as {why}")


def warn_of_bypass(patch: Patch, pod: Template, policy: Policy, context: Context) -> None:
    """Warn that the policy can't guide placement, if our scheduler will never see the pod."""
    if not (why := steering.bypass(pod.spec, context.settings)):
        return
    if keys := [key for key in policy.annotations() if key not in (_CONTAINER, _IGNORE, IDLE_TIMEOUT)]:
        size = ". It may overfill its card; its size is reserved only once it is there" * policy.sized
        patch.warn(f"{_listed(keys)} won't be checked when this pod is placed, as {why}{size}")
    elif steering.in_gang(pod.spec) and not pod.spec.node_name:
        patch.warn(f"this pod will be placed without regard to GPU memory, as {why}")


def warn_of_cap(patch: Patch, policy: Policy, not_pinned: str, context: Context, *, pinned: bool) -> None:
    """Warn that a size won't be enforced, to a user who expects it. `not_pinned` says why, or is empty."""
    if not pinned and policy.sharing and set(policy.sharing) <= {"mig", "none"}:
        return  # the device is the pod's alone
    if why := not_pinned if context.settings.memory_limit == "auto" else "the setting memoryLimit is none":
        patch.warn(f"this pod's GPU memory is reserved, but gpupack won't enforce it as a cap, as {why}")


def warn_of_idle_timeout(patch: Patch, policy: Policy, context: Context) -> None:
    """Warn if the pod has an idle timeout, and the settings never evict idle pods."""
    if policy.idle_timeout and not context.settings.evictions.idle:
        patch.warn(f"{IDLE_TIMEOUT} will have no effect, as the setting evictions.idle is off")


def warn_of_container(patch: Patch, own: Policy, with_gpu: list[str]) -> None:
    """Warn if `container` names one that has no GPU, in a pod whose resources say which do."""
    if own.container and own.container not in with_gpu:
        patch.warn(
            f"{_CONTAINER} will have no effect, as the resources give the GPU to {_listed(with_gpu)}. "
            f"Move the request to {own.container}"
        )


def _listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
