"""What the cluster's nodes offer, and the two choices that rest on it: a selector and a resource name."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from cluster import names
from cluster.gpunode import GpuNode
from cluster.hardware import labelled
from cluster.objects import Metadata, Node, NodeSpec
from cluster.policy import Policy, Sharing
from cluster.request import offered

# Only labels with one fixed value: one that names a model would shut out the next node pool.
WELL_KNOWN_LABELS = {
    "nvidia.com/gpu.present": "true",
    "feature.node.kubernetes.io/pci-10de.present": "true",
    "feature.node.kubernetes.io/pci-0302_10de.present": "true",
    "feature.node.kubernetes.io/pci-0300_10de.present": "true",
    "kubernetes.azure.com/accelerator": "nvidia",
}
_AUTOSCALER_KEYS = (
    "karpenter.sh/",
    "cluster-autoscaler.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
)


@dataclass(frozen=True, slots=True)
class Offer:
    """One kind of device behind one resource name."""

    resource: str
    sharing: Sharing
    model: str = ""
    memory_mib: int | None = None
    replicas: int = 1

    def may_hold(self, policy: Policy) -> bool:
        """A card of unknown size may well do, but a profile's name is no guide to what a slice holds."""
        if self.memory_mib is None:
            return self.sharing != "mig"
        most = self.memory_mib // self.replicas if self.sharing == "mps" else self.memory_mib
        return (policy.size_on(self.memory_mib) or 0) <= most


@dataclass(frozen=True, slots=True)
class NodeFacts:
    node: Node  # only its name and, if it has GPUs, its labels and taints
    offers: frozenset[Offer]
    has_gpus: bool
    autoscaled: bool

    @classmethod
    def of(cls, node: Node, patterns: tuple[str, ...]) -> Self:
        """What the Node alone says."""
        labels = node.metadata.labels
        allocatable = offered(node.status.allocatable, patterns)
        has_gpus = bool(allocatable or offered(node.status.capacity, patterns))
        keys = (*labels, *node.metadata.annotations, *(taint.key for taint in node.spec.taints))
        metadata = Metadata(name=node.metadata.name, labels=labels if has_gpus else {})
        return cls(
            node=Node(metadata=metadata, spec=node.spec if has_gpus else NodeSpec()),
            offers=frozenset(_labelled_offer(labels, name, count) for name, count in allocatable.items()),
            has_gpus=has_gpus,
            autoscaled=any(key.startswith(_AUTOSCALER_KEYS) for key in keys),
        )


def measured_offers(report: GpuNode) -> frozenset[Offer]:
    """What a node's agent says. It can't tell MPS from time-slicing; the labels do."""
    return frozenset(
        Offer(
            device.resource,
            "mig" if device.parent else "time-slicing" if device.replicas > 1 else "none",
            device.model,
            device.memory_mib,
            max(device.replicas, 1),
        )
        for device in report.status.devices
    )


class Inventory:
    """A snapshot of every node. With none given, nothing is known."""

    def __init__(self, nodes: Iterable[tuple[NodeFacts, frozenset[Offer]]] = (), *, autoscaled: bool = False):
        self._nodes_by_offer: dict[Offer, list[Node]] = {}
        gpu_nodes = []
        for facts, measured in nodes:
            autoscaled |= facts.autoscaled
            if facts.has_gpus:
                gpu_nodes.append(facts.node.metadata.labels)
            for offer in _best_known(facts, measured):
                self._nodes_by_offer.setdefault(offer, []).append(facts.node)
        # An autoscaler's node templates lack these labels, so it would never add a node for the pod.
        self.selector = {} if autoscaled else _common_label(gpu_nodes)

    def offers(self, policy: Policy, reaches: Callable[[Node], bool]) -> list[Offer]:
        """Those that a pod may use, the most common first."""
        allowed = [
            offer
            for offer, nodes in self._nodes_by_offer.items()
            if policy.allows_sharing(offer.sharing)
            and policy.allows_model(offer.model)
            and any(map(reaches, nodes))
        ]
        return sorted(allowed, key=lambda offer: (-len(self._nodes_by_offer[offer]), offer.resource))


def _labelled_offer(labels: Mapping[str, str], resource: str, allocatable: int) -> Offer:
    devices = labelled(labels, resource)
    replicas = devices.replicas or allocatable // (devices.count or allocatable)
    if resource.endswith(names.SHARED_SUFFIX):
        replicas = max(replicas, 2)
    return Offer(resource, devices.sharing(replicas), devices.model, devices.memory_mib, max(replicas, 1))


def _best_known(node: NodeFacts, measured: frozenset[Offer]) -> Iterable[Offer]:
    """The Node says which resources are on offer; NVML, where it has been read, says what they hold."""
    for guess in node.offers:
        devices = [device for device in measured if device.resource == guess.resource]
        for device in devices:
            sharing = device.sharing if guess.sharing == "none" or device.sharing == "mig" else guess.sharing
            model, memory_mib = device.model or guess.model, device.memory_mib or guess.memory_mib
            yield replace(device, sharing=sharing, model=model, memory_mib=memory_mib)
        if not devices:
            yield guess


def _common_label(gpu_nodes: list[dict[str, str]]) -> dict[str, str]:
    for key, value in WELL_KNOWN_LABELS.items():
        if gpu_nodes and all(labels.get(key) == value for labels in gpu_nodes):
            return {key: value}
    return {}
