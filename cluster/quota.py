"""The limits that gpupack reads from an ordinary ResourceQuota, and the pods that each one covers."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pydantic import Field

from cluster import names
from cluster.matching import Requirement, Selector, selects
from cluster.objects import Json, Model, Object, PodSpec, Quantities
from cluster.policy import MEMORY, Policy
from cluster.quantity import format_mib, to_count, to_mib, to_milli
from cluster.request import is_gpu_resource
from cluster.settings import Settings

BORROWED = names.PREFIX + "borrowed-memory"
_MEMORY_KEY = re.compile(
    rf"(limits|requests)\.(?P<resource>{re.escape(BORROWED)}|{re.escape(MEMORY)}(\.(?P<model>.+))?)"
)

_HAMI_QUOTAS = {
    "nvidia.com/gpumem": f"Write limits.{MEMORY}, with the unit Mi",
    "nvidia.com/gpumem-percentage": f"Write limits.{MEMORY}",
    "nvidia.com/gpucores": "gpupack limits only memory and the number of GPUs",
}

# The quota scopes that a pod is in, written as labels so that a scope selector matches like any other.
Scopes = tuple[tuple[str, str], ...]


class ScopeRequirement(Requirement):
    key: str = Field(default="", alias="scopeName")


class ScopeSelector(Model):
    match_expressions: list[ScopeRequirement] = Field(default_factory=list)


class ResourceQuotaSpec(Model):
    hard: Quantities = Field(default_factory=dict)
    scopes: list[str] = Field(default_factory=list)
    scope_selector: ScopeSelector = Field(default_factory=ScopeSelector)


class ResourceQuotaStatus(Model):
    used: Quantities = Field(default_factory=dict)


class ResourceQuota(Object):
    plural = "resourcequotas"

    spec: ResourceQuotaSpec = Field(default_factory=ResourceQuotaSpec)
    status: ResourceQuotaStatus = Field(default_factory=ResourceQuotaStatus)

    @property
    def selector(self) -> Selector:
        """Return what a pod's `Scopes` must match for the quota to count it."""
        scopes = [Requirement(key=scope, operator="Exists") for scope in self.spec.scopes]
        return Selector(match_expressions=[*scopes, *self.spec.scope_selector.match_expressions])


@dataclass(frozen=True, slots=True)
class Budget:
    """One key of one ResourceQuota."""

    quota: str  # its name
    key: str
    resource: str  # gpupack.io/memory, gpupack.io/borrowed-memory, or a resource of the device plugin
    hard: int  # MiB, or GPUs and replicas
    selector: Selector
    model: str = ""  # it counts only cards of this model, matched as gpupack.io/models is

    @property
    def is_memory(self) -> bool:
        return self.resource in (MEMORY, BORROWED)

    @property
    def is_general(self) -> bool:
        """Return whether it limits the GPU memory of all of its namespace's pods, on every model."""
        return self.resource == MEMORY and not (self.model or self.selector.match_expressions)

    def counts(self, model: str) -> bool:
        return not self.model or Policy(models=(self.model,)).allows_model(model)

    def covers(self, scopes: Scopes) -> bool:
        return selects(self.selector, dict(scopes))

    def format(self, amount: int) -> str:
        return format_mib(amount) if self.is_memory else str(amount)

    def never_allows(self, needed: int) -> str:
        """Return a clause that says that this amount is more than the whole budget."""
        clause = (
            f"it needs {self.format(needed)} of {self.key}, and ResourceQuota {self.quota} allows "
            f"{self.format(self.hard)} in all"
        )
        lacks_unit = self.is_memory and self.hard == 1  # any number of bytes is rounded up to this
        return (
            f"{clause}. The quota's value is in bytes unless it has a unit, as in 40Gi"
            if lacks_unit
            else clause
        )


def budgets_of(quota: ResourceQuota, resource_names: tuple[str, ...]) -> tuple[Budget, ...]:
    """Return a quota's limits on GPU memory, and on the count of each resource in `resource_names`."""
    spec, name, selector = quota.spec, quota.metadata.name, quota.selector
    found = []
    for key, value in sorted(spec.hard.items()):
        kind, _, resource = key.partition(".")
        if match := _MEMORY_KEY.fullmatch(key):
            resource = BORROWED if match["resource"] == BORROWED else MEMORY
            found.append(Budget(name, key, resource, to_mib(value), selector, match["model"] or ""))
        elif kind == "requests" and is_gpu_resource(resource, resource_names):
            found.append(Budget(name, key, resource, to_count(value), selector))
    return tuple(found)


def applying(budgets: Iterable[Budget], scopes: Scopes, *, borrows: bool) -> list[Budget]:
    """Return the budgets that hold a pod. A borrower that has one of its own is under no other of memory."""
    covering = [each for each in budgets if each.covers(scopes)]
    has_own = borrows and any(each.resource == BORROWED for each in covering)
    return [each for each in covering if each.resource != (MEMORY if has_own else BORROWED)]


def unread_keys(quota: ResourceQuota, settings: Settings) -> Iterator[str]:
    """Yield a warning for each key that looks like a limit on GPUs, and that nothing enforces."""
    for key in quota.spec.hard:
        resource = key.removeprefix("limits.").removeprefix("requests.")
        if "gpupack.io" in key and not _MEMORY_KEY.fullmatch(key) and key != f"requests.{names.PLUGIN_GPU}":
            known = f"limits.{MEMORY}, limits.{MEMORY}.MODEL and limits.{BORROWED}"
            yield (
                f"ResourceQuota {quota.metadata.name} has {key}, which limits nothing. gpupack reads {known}"
            )
        elif "hami" in settings.translate and (resource in _HAMI_QUOTAS or key == f"limits.{names.GPU}"):
            instead = _HAMI_QUOTAS.get(resource, f"Write requests.{names.GPU}")
            yield (
                f"ResourceQuota {quota.metadata.name} has {key}, which translated pods don't count against. "
                f"{instead}"
            )


class Budgets:
    """Every namespace's budgets, as a watch of ResourceQuotas shows them."""

    def __init__(self, resource_names: tuple[str, ...]) -> None:
        self.by_namespace: dict[str, tuple[Budget, ...]] = {}  # without those that have none
        self._resource_names = resource_names

    def of(self, namespace: str) -> tuple[Budget, ...]:
        return self.by_namespace.get(namespace, ())

    def put(self, quota: ResourceQuota) -> None:
        namespace = quota.metadata.namespace
        self.drop(namespace, quota.metadata.name)
        if budgets := budgets_of(quota, self._resource_names):
            self.by_namespace[namespace] = (*self.of(namespace), *budgets)

    def drop(self, namespace: str, name: str) -> None:
        if others := tuple(each for each in self.by_namespace.pop(namespace, ()) if each.quota != name):
            self.by_namespace[namespace] = others


def memory_budgets(quotas: Iterable[ResourceQuota]) -> dict[str, int]:
    """Return the MiB that all of a namespace's pods may reserve: its smallest budget that has no scope."""
    smallest: dict[str, int] = {}
    for quota in quotas:
        namespace = quota.metadata.namespace
        for budget in budgets_of(quota, ()):
            if budget.is_general:
                smallest[namespace] = min(budget.hard, smallest.get(namespace, budget.hard))
    return smallest


def scopes_of(spec: PodSpec) -> Scopes:
    """Return the scopes that Kubernetes' own quota puts a pod in."""
    stated = [each.resources for each in (*spec.init_containers, *spec.containers)]
    stated += [spec.resources] if spec.resources else []
    has_cpu_or_ram = any(
        to_milli(amounts.get(resource, "0"))
        for each in stated
        for amounts in (each.requests, each.limits)
        for resource in ("cpu", "memory")
    )
    scopes = {
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating": "",
        "NotBestEffort" if has_cpu_or_ram else "BestEffort": "",
    }
    if spec.priority_class_name:
        scopes["PriorityClass"] = spec.priority_class_name
    if any(map(_crosses_namespaces, (spec.pod_affinity, spec.pod_anti_affinity))):
        scopes["CrossNamespacePodAffinity"] = ""
    return tuple(scopes.items())


def _crosses_namespaces(affinity: Json | None) -> bool:
    if not affinity:
        return False
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or ()
    preferred = affinity.get("preferredDuringSchedulingIgnoredDuringExecution") or ()
    terms = (*required, *(each.get("podAffinityTerm") or {} for each in preferred))
    return any(term.get("namespaces") or term.get("namespaceSelector") is not None for term in terms)
