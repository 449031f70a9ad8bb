"""A pod with the fields that say where else kube-scheduler would put it, and whether it may preempt."""

from pydantic import Field

from cluster import objects
from cluster.matching import Affinity, Constraints
from cluster.objects import Json, Model


class _PodTerms(Model):
    required: list[Json] | None = Field(default=None, alias="requiredDuringSchedulingIgnoredDuringExecution")


class _Affinity(Affinity):
    pod_affinity: _PodTerms | None = None
    pod_anti_affinity: _PodTerms | None = None


class _Volume(Model):
    persistent_volume_claim: Json | None = None
    ephemeral: Json | None = None


class _Spread(Model):
    when_unsatisfiable: str = ""


class _Port(Model):
    host_port: int = 0


class _Container(objects.Container):
    ports: list[_Port] | None = None


class SchedulingSpec(objects.PodSpec, Constraints):
    preemption_policy: str = ""
    restart_policy: str = "Always"
    affinity: _Affinity | None = None
    containers: list[_Container] = Field(default_factory=list)  # type: ignore[assignment]
    volumes: list[_Volume] | None = None
    topology_spread_constraints: list[_Spread] | None = None
    resource_claims: list[Json] | None = None

    @property
    def needs_other_filters(self) -> bool:
        """Return whether a volume, claim, host port, pod affinity or spread may keep it off a node."""
        terms = (self.affinity.pod_affinity, self.affinity.pod_anti_affinity) if self.affinity else ()
        return bool(
            self.resource_claims
            or any(each and each.required for each in terms)
            or any(volume.persistent_volume_claim or volume.ephemeral for volume in self.volumes or ())
            or any(port.host_port for container in self.containers for port in container.ports or ())
            or any(s.when_unsatisfiable == "DoNotSchedule" for s in self.topology_spread_constraints or ())
        )


class SchedulingPod(objects.Pod):
    spec: SchedulingSpec = Field(default_factory=SchedulingSpec)
