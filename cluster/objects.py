"""Narrow, read-only views of Kubernetes objects.

They name only the fields that gpupack reads, which makes them some thirty times quicker to decode than the
client library's. The rest is dropped, so never write one back: patch instead. For more fields, subclass.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, AliasPath, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from cluster.names import DEFAULT_SCHEDULER

CLOCK_SKEW_SECONDS = 60  # that is allowed for between our clock and the one that has dated an object

Json = dict[str, Any]
Quantities = dict[str, str]
Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


def timestamp(seconds: float) -> str:
    """Return seconds since the epoch as a Kubernetes timestamp."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, coerce_numbers_to_str=True)


class OwnerReference(Model):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Model):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    owner_references: list[OwnerReference] = Field(default_factory=list)

    @property
    def key(self) -> str:
        """Return `namespace/name`, or the name alone for an object that has no namespace."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Object(Model):
    """An object that the API server stores. A subclass sets its API group and plural name."""

    group: ClassVar[str] = "/api/v1"
    plural: ClassVar[str]

    metadata: Metadata = Field(default_factory=Metadata)

    @classmethod
    def path(cls, name: str = "", *, namespace: str = "") -> str:
        """Return the URL path of one object or, with no name, of the collection."""
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{cls.group}{scope}/{cls.plural}" + (f"/{name}" if name else "")


class Resources(Model):
    requests: Quantities = Field(default_factory=dict)
    limits: Quantities = Field(default_factory=dict)


class Container(Model):
    name: str = ""
    image: str = ""
    restart_policy: str = ""  # "Always" makes an init container a sidecar
    resources: Resources = Field(default_factory=Resources)


class PodSpec(Model):
    node_name: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    priority: int = 0
    containers: list[Container] = Field(default_factory=list)
    init_containers: list[Container] = Field(default_factory=list)
    resources: Resources | None = None  # CPU and memory for the whole pod
    overhead: Quantities | None = None  # from its RuntimeClass
    # For a ResourceQuota's scopes.
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    pod_affinity: Json | None = Field(default=None, validation_alias=AliasPath("affinity", "podAffinity"))
    pod_anti_affinity: Json | None = Field(
        default=None, validation_alias=AliasPath("affinity", "podAntiAffinity")
    )


class Condition(Model):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class Cause(Model):
    reason: str = ""
    message: str = ""


class ContainerState(Model):
    """At most one of the three is set."""

    waiting: Cause | None = None
    terminated: Cause | None = None
    running: Json | None = None


class ContainerStatus(Model):
    name: str = ""
    container_id: str = Field(default="", alias="containerID")
    state: ContainerState = Field(default_factory=ContainerState)


class PodStatus(Model):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""  # where it is waiting for the pods that it has preempted to go
    start_time: Time | None = None
    conditions: list[Condition] = Field(default_factory=list)

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)


class Pod(Object):
    plural = "pods"

    spec: PodSpec = Field(default_factory=PodSpec)
    status: PodStatus = Field(default_factory=PodStatus)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class Taint(Model):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Model):
    unschedulable: bool = False
    taints: list[Taint] = Field(default_factory=list)


class _SystemInfo(Model):
    system_uuid: str = Field(default="", alias="systemUUID")
    os_image: str = ""


class NodeStatus(Model):
    capacity: Quantities = Field(default_factory=dict)
    allocatable: Quantities = Field(default_factory=dict)
    node_info: _SystemInfo = Field(default_factory=_SystemInfo)


class Node(Object):
    plural = "nodes"

    spec: NodeSpec = Field(default_factory=NodeSpec)
    status: NodeStatus = Field(default_factory=NodeStatus)


class Namespace(Object):
    plural = "namespaces"


class ConfigMap(Object):
    plural = "configmaps"

    data: dict[str, str] = Field(default_factory=dict)


class LeaseSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = 15
    acquire_time: Time | None = None
    renew_time: Time | None = None


class Lease(Object):
    group = "/apis/coordination.k8s.io/v1"
    plural = "leases"

    spec: LeaseSpec = Field(default_factory=LeaseSpec)

    def holder(self, now: float) -> str:
        """Return the holder's identity, or "" if the Lease was released or has expired."""
        renewed = self.spec.renew_time or self.spec.acquire_time
        if renewed is None or now > renewed.timestamp() + self.spec.lease_duration_seconds:
            return ""
        return self.spec.holder_identity
