"""Admission under a budget. The extender enforces that at bind, so no GPU pod may go round the extender."""

from collections.abc import Iterator

from cluster import names
from cluster.policy import Policy
from cluster.quota import Budget, scopes_of
from cluster.request import Delivery, GpuRequest, gpu_request
from webhook import fraction, steering
from webhook.context import Context, Refusal
from webhook.inventory import Offer
from webhook.patch import Patch
from webhook.shapes import Template, read


def require_our_scheduler(patch: Patch, context: Context, why_left_alone: str = "") -> None:
    """Refuse a GPU pod that, as patched, our scheduler would not place."""
    if not (quota := context.memory_quota):
        return
    spec, ours = read(Template, patch.result).spec, context.settings.scheduler_name
    if spec.node_name or (spec.scheduler_name or names.DEFAULT_SCHEDULER) != ours:
        why = steering.bypass(spec, context.settings) or why_left_alone
        fix = "Select the node with nodeSelector" if spec.node_name else f"Set spec.schedulerName: {ours}"
        raise Refusal(
            f"ResourceQuota {quota} limits this namespace's GPU memory, so {ours} must place its GPU pods, "
            f"and wouldn't place this one, as {why}. {fix}"
        )


def warn_if_never_allowed(patch: Patch, policy: Policy, context: Context) -> None:
    """Warn if the pod, as patched, needs more than the whole of a budget."""
    if not context.budgets:
        return
    pod = read(Template, patch.result)
    gpus, scopes = gpu_request(pod.spec, context.settings.resource_names), scopes_of(pod.spec)
    for budget in (each for each in context.budgets if each.covers(scopes)):
        if (needed := _least_needed(budget, pod, gpus, policy, context)) > budget.hard:
            patch.warn(f"this pod will wait until the quota is raised: {budget.never_allows(needed)}")
            return


def _least_needed(budget: Budget, pod: Template, gpus: GpuRequest, policy: Policy, context: Context) -> int:
    *_, selected = fraction.node_filters(pod.spec, context.settings)
    offers = [
        each.offer for each in context.inventory.supplies(policy, selected) if each.offer.may_hold(policy)
    ]
    named = pod.metadata.annotations.get(names.REQUESTED, names.GPU)
    for_pinning = [
        offer for offer in offers if offer.sharing != "mig" and named in (offer.resource, names.ANY_RESOURCE)
    ]
    if not budget.is_memory:  # Kubernetes itself refuses a pod that isn't pinned
        resources = {offer.resource for offer in for_pinning} or {named}
        return gpus.agent_cards if gpus.delivery is Delivery.AGENT and resources == {budget.resource} else 0

    def least(choices: list[Offer], count: int, *, pinned: bool) -> int:
        return min(_mib_on(choices, count, policy, pinned=pinned), default=policy.memory or 1)

    total = least(for_pinning, gpus.pinned_cards, pinned=True) if gpus.pinned else 0
    for wanted in gpus.resources:
        total += least(
            [each for each in offers if each.resource == wanted.resource], wanted.count, pinned=False
        )
    return total


def _mib_on(offers: list[Offer], count: int, policy: Policy, *, pinned: bool) -> Iterator[int]:
    """Yield the least MiB that `count` GPUs or replicas could reserve, for each kind of card."""
    for offer in offers:
        memory = offer.memory_mib or 0
        size = policy.size_on(memory)
        if offer.replicas == 1 and not (pinned and size):
            yield memory * count
        elif size is None:
            yield memory * count // offer.replicas
        else:
            yield size * count if pinned else size  # replicas may be of one card
