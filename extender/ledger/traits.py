"""What keeping room for a GPU pod, or evicting one, depends on besides its request."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

from cluster import names
from cluster.history import workload_of
from cluster.matching import Constraints, unselected, untolerated
from cluster.objects import Node, Pod
from cluster.policy import read_duration
from cluster.request import is_gpu_resource
from cluster.scheduling import SchedulingSpec
from cluster.settings import Settings

_AUTOSCALER = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DESCHEDULER = "descheduler.alpha.kubernetes.io/prefer-no-eviction"

_JOB_INDEX = "batch.kubernetes.io/job-completion-index"

_TIED_TO_THE_NODE = ("DaemonSet", "Node")  # controllers whose replacement would come back to the same one
_COUNTED = ("cpu", "memory", "ephemeral-storage", names.MARKER, names.PLUGIN_GPU)
_CONSTRAINTS = {"node_selector": True, "tolerations": True, "affinity": {"node_affinity"}}
_NO_SPEC = SchedulingSpec()


@dataclass(frozen=True, slots=True)
class PodTraits:
    may_preempt: bool = True  # its preemptionPolicy is not Never
    finite: bool = False  # it runs to completion: its restartPolicy is not Always
    grace_seconds: int = 30
    controller: str = ""  # the UID of the controller that would replace it
    workload: str = ""  # `Kind/name`, which outlasts it
    fills_size: bool = False  # its program takes all that it is told
    tied_to_node: bool = False  # its replacement would come back to the same node
    has_host_path: bool = False  # its data may be on this node alone
    needs_peers: bool = False  # it may be one of a distributed job's workers, which end only together
    undisturbed_seconds: float = 0  # from its start, by the do-not-disrupt annotations; often infinite
    constraints: str = "{}"  # its selector, node affinity and tolerations, as JSON that like pods share
    opaque: bool = False  # only kube-scheduler can tell which nodes suit it, as with a volume
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)  # for disruption budgets

    @classmethod
    def of(cls, pod: Pod, settings: Settings) -> Self:
        """Return a pod's traits. Those from its spec need a `SchedulingSpec`, or have their defaults."""
        spec = pod.spec if isinstance(pod.spec, SchedulingSpec) else _NO_SPEC
        owner, annotations = pod.metadata.controller, pod.metadata.annotations
        return cls(
            may_preempt=spec.preemption_policy != "Never",
            finite=spec.restart_policy != "Always",
            grace_seconds=spec.termination_grace_period_seconds,
            controller=owner.uid if owner else "",
            workload=sys.intern(workload_of(pod.metadata)),
            fills_size=names.FILLS_SIZE in annotations,
            tied_to_node=owner is not None and owner.kind in _TIED_TO_THE_NODE,
            has_host_path=any(each.host_path for each in spec.volumes or ()),
            needs_peers=owner is not None and (owner.kind != "Job" or _JOB_INDEX in annotations),
            undisturbed_seconds=_undisturbed_seconds(annotations),
            constraints=_constraints(spec),
            opaque=spec.needs_other_filters or _requests_other_resources(pod, settings),
            labels=pod.metadata.labels,
        )

    @property
    def parsed_constraints(self) -> Constraints:
        return _parse(self.constraints)

    def accepts(self, node: Node) -> bool:
        """Return whether the pod's selector, node affinity and tolerations let it onto a node."""
        constraints = self.parsed_constraints
        return not (untolerated(node, constraints.tolerations) or unselected(node, constraints))


NO_TRAITS = PodTraits()


def _constraints(spec: SchedulingSpec) -> str:
    if not (spec.node_selector or spec.tolerations or spec.affinity):
        return "{}"
    return sys.intern(spec.model_dump_json(include=_CONSTRAINTS, exclude_defaults=True))  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _parse(constraints: str) -> Constraints:
    return Constraints.model_validate_json(constraints)


def _requests_other_resources(pod: Pod, settings: Settings) -> bool:
    return any(
        name not in _COUNTED and not is_gpu_resource(name, settings.resource_names)
        for container in (*pod.spec.init_containers, *pod.spec.containers)
        for name in container.resources.limits
    )


def _undisturbed_seconds(annotations: Mapping[str, str]) -> float:
    """Return for how long a pod has opted out of being moved. An unreadable value opts out for good."""
    if _DESCHEDULER in annotations or annotations.get(_AUTOSCALER, "true").strip().lower() != "true":
        return math.inf
    if (value := annotations.get(names.DO_NOT_DISRUPT, "false").strip().lower()) == "false":
        return 0
    try:
        return read_duration(value)
    except ValueError:
        return math.inf
