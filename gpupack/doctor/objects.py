"""Other people's workloads and configuration, as far as `doctor` reads them."""

from pydantic import Field

from cluster.matching import Constraints, is_condition, unselected, untolerated
from cluster.objects import Metadata, Model, Object
from gpupack.survey.objects import Named, Node


class Variable(Named):
    value: str = ""


class Container(Named):
    image: str = ""
    command: list[str] = Field(default_factory=list)
    args: list[str] = Field(default_factory=list)
    env: list[Variable] = Field(default_factory=list)

    def variable(self, name: str) -> str:
        return next((each.value for each in reversed(self.env) if each.name == name), "")


class Volume(Model):
    config_map: Named | None = None


class TemplateSpec(Constraints):
    runtime_class_name: str = ""
    containers: list[Container] = Field(default_factory=list)
    volumes: list[Volume] = Field(default_factory=list)


class Template(Model):
    metadata: Metadata = Field(default_factory=Metadata)
    spec: TemplateSpec = Field(default_factory=TemplateSpec)


class WorkloadSpec(Model):
    template: Template = Field(default_factory=Template)


class Workload(Object):
    group = "/apis/apps/v1"

    spec: WorkloadSpec = Field(default_factory=WorkloadSpec)

    @property
    def pod(self) -> TemplateSpec:
        return self.spec.template.spec

    def variable(self, name: str) -> str:
        """Return an environment variable from the first container that sets it, or ""."""
        return next(filter(None, (container.variable(name) for container in self.pod.containers)), "")


class Deployment(Workload):
    plural = "deployments"


class DaemonSet(Workload):
    plural = "daemonsets"

    def runs_on(self, node: Node) -> bool:
        """Return whether it selects and tolerates a node. Its controller tolerates node conditions."""
        taints = untolerated(node, self.pod.tolerations)
        return not unselected(node, self.pod) and all(map(is_condition, taints))


class RuntimeClass(Object):
    group = "/apis/node.k8s.io/v1"
    plural = "runtimeclasses"


class Cdi(Model):
    nri_plugin_enabled: bool = False


class ClusterPolicySpec(Model):
    cdi: Cdi = Field(default_factory=Cdi)


class ClusterPolicy(Object):
    """The GPU Operator's configuration."""

    group = "/apis/nvidia.com/v1"
    plural = "clusterpolicies"

    spec: ClusterPolicySpec = Field(default_factory=ClusterPolicySpec)
