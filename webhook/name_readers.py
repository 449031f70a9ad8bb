"""Objects that govern GPU requests by the stock resource name, and so would miss a pinned pod's."""

from collections.abc import Iterable

from pydantic import AliasPath, Field

from cluster.objects import Json, Model, Object, Quantities
from cluster.request import is_gpu_resource
from cluster.settings import Settings
from cluster.unpinned import Unpinned


class _LimitRangeSpec(Model):
    limits: list[Json] = Field(default_factory=list)


class LimitRange(Object):
    plural = "limitranges"

    spec: _LimitRangeSpec = Field(default_factory=_LimitRangeSpec)

    def names_a_gpu(self, settings: Settings) -> bool:
        bounds = (bound for item in self.spec.limits for bound in item.values() if isinstance(bound, dict))
        return any(is_gpu_resource(str(name), settings.resource_names) for bound in bounds for name in bound)


class ClusterResourceQuota(Object):
    """OpenShift's quota over several namespaces."""

    group = "/apis/quota.openshift.io/v1"
    plural = "clusterresourcequotas"

    hard: Quantities = Field(default_factory=dict, validation_alias=AliasPath("spec", "quota", "hard"))
    namespaces: list[Json] | None = Field(default=None, validation_alias=AliasPath("status", "namespaces"))

    def limits_gpus_in(self, settings: Settings) -> list[str]:
        """Return the namespaces in which it counts a GPU resource."""
        counts = any(
            is_gpu_resource(key.removeprefix("requests."), settings.resource_names) for key in self.hard
        )
        return [each["namespace"] for each in self.namespaces or ()] if counts else []


def by_namespace(
    ranges: Iterable[LimitRange], quotas: Iterable[ClusterResourceQuota], settings: Settings
) -> dict[str, Unpinned]:
    """Return, for each namespace that such an object governs, why its pods stay unpinned."""
    return {name: Unpinned.CLUSTER_QUOTA for each in quotas for name in each.limits_gpus_in(settings)} | {
        each.metadata.namespace: Unpinned.LIMIT_RANGE for each in ranges if each.names_a_gpu(settings)
    }
