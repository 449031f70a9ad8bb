"""Admission under a quota. The extender enforces that at bind, so no GPU pod may go round the extender."""

from collections.abc import Iterator

from cluster import names
from cluster.policy import Policy
from cluster.quota import Budget, applying, scopes_of
from cluster.request import GpuRequest, gpu_request
from webhook.admission import Admission
from webhook.context import Context, Denial
from webhook.inventory import Offer
from webhook.shapes import Spec


def hold_unchecked_pod(spec: Spec, gpus: GpuRequest, why: str, context: Context) -> None:
    """Refuse a GPU pod that our scheduler won't place, if that would let it past a quota."""
    ours = context.settings.scheduler_name
    if quota := context.memory_quota:
        fix = "Select the node with nodeSelector" if spec.node_name else f"Set spec.schedulerName: {ours}"
        raise Denial(
            f"ResourceQuota {quota} limits this namespace's GPU memory, so {ours} must place its GPU pods, "
            f"and wouldn't place this one, as {why}. {fix}"
        )
    # Kubernetes counts the other pods, but not the pinned ones.
    for budget in (each for each in context.budgets if each.covers(scopes_of(spec))):
        wanted = sum(each.count for each in gpus.resources if each.resource == budget.resource)
        stock, pinned = _counted(budget, context)
        if wanted and pinned and stock + pinned + wanted > budget.hard:
            raise Denial(
                f"exceeded quota: {budget.quota}, requested: {budget.key}={wanted}, used: {stock + pinned} "
                f"({pinned} by pinned pods), limited: {budget.hard}"
            )


def never_allowed(admission: Admission, context: Context) -> Iterator[str]:
    """Yield a warning if the pod needs more than the whole of a budget."""
    if not context.budgets:
        return
    for budget in applying(
        context.budgets, scopes_of(admission.pod.spec), borrows=bool(admission.policy.borrow)
    ):
        if (needed := _least_needed(budget, admission)) > budget.hard:
            yield f"this pod will wait until the quota is raised: {budget.never_allows(needed)}"
            return


def _counted(budget: Budget, context: Context) -> tuple[int, int]:
    """Return the GPUs that a count quota covers: those of stock pods, and those of pinned pods."""
    stock = pinned = 0
    for pod in context.neighbours:
        if not pod.finished and budget.covers(scopes_of(pod.spec)):
            gpus = gpu_request(pod.spec, context.settings.resource_names)
            stock += sum(each.count for each in gpus.resources if each.resource == budget.resource)
            named = pod.metadata.annotations.get(names.REQUESTED, names.ANY_RESOURCE)
            pinned += gpus.pinned_cards * (
                budget.resource == (names.GPU if named == names.ANY_RESOURCE else named)
            )
    return stock, pinned


def _least_needed(budget: Budget, admission: Admission) -> int:
    gpus, policy = admission.gpus, admission.policy
    for_pinning = [offer for offer in admission.offers if offer.sharing != "mig" and gpus.pinned]
    if not budget.is_memory:  # Kubernetes itself refuses a pod that isn't pinned
        resources = {offer.resource for offer in for_pinning} or {admission.resource}
        return gpus.pinned_cards if resources == {budget.resource} else 0
    if budget.model and not (
        admission.offers and all(budget.counts(offer.model) for offer in admission.offers)
    ):
        return 0

    def least(choices: list[Offer], count: int) -> int:
        return min(_mib_on(choices, count, policy, pinned=gpus.pinned), default=policy.memory or 1)

    total = least(for_pinning, gpus.pinned_cards) if gpus.pinned else 0
    for wanted in gpus.resources:
        total += least([each for each in admission.offers if each.resource == wanted.resource], wanted.count)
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
