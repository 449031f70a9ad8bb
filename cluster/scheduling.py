"""A pod with the fields that say where else kube-scheduler would put it, and whether it may preempt."""

from pydantic import Field

from cluster import objects
from cluster.matching import Affinity, Constraints, Selector
from cluster.objects import Json, Model


class PodTerm(Model):
    label_selector: Selector | None = None
    topology_key: str = ""
    namespaces: list[str] | None = None
    namespace_selector: Json | None = None


class _PodTerms(Model):
    required: list[PodTerm] | None = Field(
        default=None, alias="requiredDuringSchedulingIgnoredDuringExecution"
    )


class _Affinity(Affinity):
    pod_affinity: _PodTerms | None = None
    pod_anti_affinity: _PodTerms | None = None


_NO_AFFINITY = _Affinity()


class _Volume(Model):
    persistent_volume_claim: Json | None = None
    ephemeral: Json | None = None
    host_path: Json | None = None


class _Spread(Model):
    when_unsatisfiable: str = ""


class _Gate(Model):
    name: str = ""


class _Port(Model):
    host_port: int = 0


class _Container(objects.Container):
    ports: list[_Port] | None = None


class SchedulingSpec(objects.PodSpec, Constraints):
    preemption_policy: str = ""
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = 30
    affinity: _Affinity | None = None
    containers: list[_Container] = Field(default_factory=list)  # type: ignore[assignment]
    volumes: list[_Volume] | None = None
    topology_spread_constraints: list[_Spread] | None = None
    resource_claims: list[Json] | None = None
    scheduling_gates: list[_Gate] = Field(default_factory=list)

    @property
    def other_filters(self) -> list[str]:
        """Return the kinds of constraint that the pod has and that only kube-scheduler checks."""
        affinity, spreads = self.affinity or _NO_AFFINITY, self.topology_spread_constraints or ()
        has = {
            "resource claims": self.resource_claims,
            "pod affinity": affinity.pod_affinity and affinity.pod_affinity.required,
            "pod anti-affinity": affinity.pod_anti_affinity and affinity.pod_anti_affinity.required,
            "volume claims": any(v.persistent_volume_claim or v.ephemeral for v in self.volumes or ()),
            "host ports": any(port.host_port for each in self.containers for port in each.ports or ()),
            "topology spread": any(each.when_unsatisfiable == "DoNotSchedule" for each in spreads),
        }
        return [kind for kind, found in has.items() if found]

    @property
    def gates(self) -> list[str]:
        return [gate.name for gate in self.scheduling_gates]

    @property
    def repels(self) -> list[PodTerm]:
        """Return the terms of its required anti-affinity, which keep other pods away too."""
        terms = (self.affinity or _NO_AFFINITY).pod_anti_affinity
        return (terms.required if terms else None) or []

    @property
    def needs_other_filters(self) -> bool:
        return bool(self.other_filters)


class SchedulingPod(objects.Pod):
    spec: SchedulingSpec = Field(default_factory=SchedulingSpec)
