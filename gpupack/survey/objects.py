"""The fields that only a diagnosis reads, added to the services' narrow views."""

from pydantic import Field

from cluster import objects
from cluster.history import workload_of
from cluster.matching import Selector
from cluster.objects import Cause, Condition, ContainerState, Json, Metadata, Model, Object, Time
from cluster.scheduling import SchedulingSpec

# A container waits with these reasons in the ordinary course of starting.
_STARTING = ("", "ContainerCreating", "PodInitializing")
_LONGEST_QUOTE = 300  # characters


class Named(Model):
    name: str = ""


class ContainerStatus(objects.ContainerStatus):
    last_state: ContainerState = Field(default_factory=ContainerState)

    @property
    def trouble(self) -> str:
        """Return why the container isn't running, with the end of its message, or "" if all is well."""
        now: Cause | None = self.state.waiting or self.state.terminated
        if now is None or now.reason in (*_STARTING, "Completed"):
            return ""
        last = self.last_state.terminated if now.reason == "CrashLoopBackOff" else now
        words = _last_words(last.message) if last else ""
        return f"{now.reason}: {words}" if words else now.reason


def _last_words(message: str) -> str:
    """Return the end of a message, where a chain of errors has its cause, on one line and in whole words."""
    text = " ".join(message.split())
    if len(text) <= _LONGEST_QUOTE:
        return text
    end = text[-_LONGEST_QUOTE - 1 :]
    return f"... {end.partition(' ')[2] or end}"


class PodStatus(objects.PodStatus):
    init_container_statuses: list[ContainerStatus] = Field(default_factory=list)
    container_statuses: list[ContainerStatus] = Field(default_factory=list)


class Pod(objects.Pod):
    spec: SchedulingSpec = Field(default_factory=SchedulingSpec)
    status: PodStatus = Field(default_factory=PodStatus)

    @property
    def waiting(self) -> bool:
        return not (self.spec.node_name or self.finished or self.metadata.deletion_timestamp)

    @property
    def workload(self) -> str:
        return workload_of(self.metadata)

    @property
    def troubled(self) -> ContainerStatus | None:
        """Return the first container that can't start or keeps crashing."""
        statuses = (*self.status.init_container_statuses, *self.status.container_statuses)
        return next((status for status in statuses if status.trouble), None)


class ManagedFields(Model):
    time: Time | None = None
    fields_v1: Json = Field(default_factory=dict)


class NodeMetadata(Metadata):
    managed_fields: list[ManagedFields] = Field(default_factory=list)


class NodeStatus(objects.NodeStatus):
    conditions: list[Condition] = Field(default_factory=list)


class Node(objects.Node):
    metadata: NodeMetadata = Field(default_factory=NodeMetadata)
    status: NodeStatus = Field(default_factory=NodeStatus)

    @property
    def ready(self) -> bool:
        return all(each.status == "True" for each in self.status.conditions if each.type == "Ready")

    def labelled_by(self, label: str) -> float | None:
        """Return a time by which a label already had its value: the last write of whoever set it."""
        times = [
            entry.time.timestamp()
            for entry in self.metadata.managed_fields
            if entry.time and f"f:{label}" in entry.fields_v1.get("f:metadata", {}).get("f:labels", {})
        ]
        return min(times, default=None)


class Event(Object):
    plural = "events"

    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: Time | None = None

    @property
    def at(self) -> float:
        time = self.last_timestamp or self.metadata.creation_timestamp
        return time.timestamp() if time else 0


class ServiceReference(Named):
    namespace: str = ""


class ClientConfig(Model):
    url: str = ""
    service: ServiceReference | None = None
    ca_bundle: str = ""


class Rule(Model):
    operations: list[str] = Field(default_factory=list)
    resources: list[str] = Field(default_factory=list)


class MatchCondition(Named):
    expression: str = ""


class Hook(Named):
    client_config: ClientConfig = Field(default_factory=ClientConfig)
    rules: list[Rule] = Field(default_factory=list)
    namespace_selector: Selector = Field(default_factory=Selector)
    object_selector: Selector = Field(default_factory=Selector)
    match_conditions: list[MatchCondition] = Field(default_factory=list)

    @property
    def sees_new_pods(self) -> bool:
        return any({"pods", "*"} & {*r.resources} and {"CREATE", "*"} & {*r.operations} for r in self.rules)


class WebhookConfiguration(Object):
    group = "/apis/admissionregistration.k8s.io/v1"
    plural = "mutatingwebhookconfigurations"

    webhooks: list[Hook] = Field(default_factory=list)
