"""The built-in workload kinds, and Argo Rollouts, with kubectl's names for them."""

from typing import ClassVar

from pydantic import Field

from cluster.objects import Condition, Metadata, Model, Object
from cluster.scheduling import SchedulingSpec
from gpupack.survey.objects import Pod


class _Template(Model):
    metadata: Metadata = Field(default_factory=Metadata)
    spec: SchedulingSpec = Field(default_factory=SchedulingSpec)


class _JobTemplate(Model):
    spec: "_Spec"


class _Spec(Model):
    template: _Template = Field(default_factory=_Template)
    job_template: _JobTemplate | None = None
    replicas: int | None = None
    parallelism: int | None = None
    suspend: bool = False


class _Status(Model):
    conditions: list[Condition] = Field(default_factory=list)
    desired_number_scheduled: int = 0  # a DaemonSet's


class Workload(Object):
    """An object with a pod template. Its class is named after its kind."""

    group = "/apis/apps/v1"
    short_name: ClassVar[str]
    child: ClassVar[type["Workload"] | None] = None  # the kind through which it owns its pods

    spec: _Spec = Field(default_factory=_Spec)
    status: _Status = Field(default_factory=_Status)

    @property
    def title(self) -> str:
        """Return `Kind/name`."""
        return f"{type(self).__name__}/{self.metadata.name}"

    @property
    def template(self) -> Pod:
        """Return its template as a pod in its namespace, before any admission."""
        template = (self.spec.job_template.spec if self.spec.job_template else self.spec).template
        metadata = template.metadata.model_copy(update={"namespace": self.metadata.namespace})
        return Pod(metadata=metadata, spec=template.spec)

    @property
    def finished(self) -> bool:
        return self.condition("Complete") is not None or self.condition("Failed") is not None

    @property
    def wanted_pods(self) -> int:
        """Return how many pods it should have at once. A CronJob itself wants none."""
        if self.finished or self.spec.suspend or self.metadata.deletion_timestamp:
            return 0
        return self.spec.replicas or self.spec.parallelism or self.status.desired_number_scheduled

    def condition(self, kind: str) -> Condition | None:
        """Return its condition of this type, if that is true."""
        return next((c for c in self.status.conditions if c.type == kind and c.status == "True"), None)


class ReplicaSet(Workload):
    plural, short_name = "replicasets", "rs"


class Deployment(Workload):
    plural, short_name, child = "deployments", "deploy", ReplicaSet


class StatefulSet(Workload):
    plural, short_name = "statefulsets", "sts"


class DaemonSet(Workload):
    plural, short_name = "daemonsets", "ds"


class ReplicationController(Workload):
    group, plural, short_name = "/api/v1", "replicationcontrollers", "rc"


class Job(Workload):
    group, plural, short_name = "/apis/batch/v1", "jobs", "job"


class CronJob(Workload):
    group, plural, short_name, child = "/apis/batch/v1", "cronjobs", "cj", Job


class Rollout(Workload):
    group, plural, short_name, child = "/apis/argoproj.io/v1alpha1", "rollouts", "ro", ReplicaSet


KINDS = (Deployment, StatefulSet, DaemonSet, Job, CronJob, ReplicaSet, ReplicationController, Rollout)


def kind_named(word: str) -> type[Workload] | None:
    """Return the kind that kubectl takes a word for: `deploy`, `Deployment` or `deployments.v1.apps`."""
    name, _, qualifier = word.lower().partition(".")
    for kind in KINDS:
        *_, group, version = kind.group.split("/")
        names = (kind.short_name, kind.plural, kind.__name__.lower())
        if name in names and qualifier in ("", group, f"{version}.{group}"):
            return kind
    return None
