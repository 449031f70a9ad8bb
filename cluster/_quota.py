"""A namespace's budget of GPU memory, which is a key of an ordinary ResourceQuota."""

from collections.abc import Iterable

from pydantic import Field

from cluster.objects import Model, Object, Quantities
from cluster.policy import MEMORY
from cluster.quantity import to_mib

MEMORY_KEYS = (f"limits.{MEMORY}", f"requests.{MEMORY}")


class ResourceQuotaSpec(Model):
    hard: Quantities = Field(default_factory=dict)


class ResourceQuota(Object):
    plural = "resourcequotas"

    spec: ResourceQuotaSpec = Field(default_factory=ResourceQuotaSpec)


def memory_budgets(quotas: Iterable[ResourceQuota]) -> dict[str, int]:
    """Return the budget in MiB of each namespace that has one. Of several, the smallest holds."""
    budgets: dict[str, int] = {}
    for quota in quotas:
        for mib in (to_mib(quota.spec.hard[key]) for key in MEMORY_KEYS if key in quota.spec.hard):
            namespace = quota.metadata.namespace
            budgets[namespace] = min(mib, budgets.get(namespace, mib))
    return budgets
