"""What the cluster's nodes offer, and the two choices that rest on it: a selector and a resource name."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from cluster import names
from cluster.device_plugin import DevicePlugin, layout, mps_share
from cluster.gpunode import GpuNode
from cluster.hardware import labelled
from cluster.objects import Metadata, Node, NodeSpec
from cluster.policy import Policy, Sharing
from cluster.request import is_gpu_resource, offered

# Only labels with one fixed value: one that names a model would shut out the next node pool.
WELL_KNOWN_LABELS = {
    "nvidia.com/gpu.present": "true",
    "feature.node.kubernetes.io/pci-10de.present": "true",
    "feature.node.kubernetes.io/pci-0302_10de.present": "true",
    "feature.node.kubernetes.io/pci-0300_10de.present": "true",
    "kubernetes.azure.com/accelerator": "nvidia",
}
# The signs of an autoscaler: its API, its ConfigMap, and what it puts on nodes.
KARPENTER_API = "/apis/karpenter.sh"
AUTOSCALER_STATUS = "cluster-autoscaler-status"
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
    mps_known: bool = False  # the agent has seen whether MPS is on
    exclusive: bool = False  # its compute mode allows only one process
    static_cpus: bool | None = None  # its node gives whole CPUs to Guaranteed pods; None if unknown
    offered_by_agent: bool = False  # the agent says that it serves gpupack.io/gpu, which the Node shows later
    dra_cards: int = 0  # the number of its node's cards, if DRA serves them
    needs_pinning: bool = False  # only a pinned pod can get it: nothing on its node serves the stock name

    @property
    def largest_size(self) -> int:
        """Return the most MiB that one pod can have on one device, or 0 if that is unknown."""
        memory = self.memory_mib or 0
        return mps_share(memory, self.replicas) if self.sharing == "mps" else memory

    def may_hold(self, policy: Policy) -> bool:
        """Return whether one device could hold the policy's size. If unknown: yes for a card, no for MIG."""
        if self.memory_mib is None:
            return self.sharing != "mig"
        return (policy.size_on(self.memory_mib) or 0) <= self.largest_size


@dataclass(frozen=True, slots=True)
class Supply:
    """An offer as one node has it. Nodes with equal supplies differ only in their labels and taints."""

    offer: Offer
    devices: int  # cards or slices, not replicas
    withdrawn: bool  # the node offers no GPU just now, as after a reboot, and is expected to offer this again
    has_agent: bool  # the node lists gpupack.io/gpu. At 0, its agent is expected back


@dataclass(frozen=True, slots=True)
class NodeOffers:
    node: Node  # only its name and, if it has GPUs, its labels and taints
    offers: frozenset[Offer]
    has_gpus: bool
    autoscaled: bool
    # Its GPU resources and gpupack.io/gpu, with those at 0.
    capacity: Mapping[str, int] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, node: Node, patterns: tuple[str, ...]) -> Self:
        """Return the facts in a Node object, without its agent's report."""
        labels, status = node.metadata.labels, node.status
        allocatable = offered(status.allocatable, patterns)
        listed = (*patterns, names.PLUGIN_GPU)
        capacity = {name: 0 for name in status.capacity | status.allocatable if is_gpu_resource(name, listed)}
        capacity |= offered(status.allocatable, listed) | offered(status.capacity, listed)
        keys = (*labels, *node.metadata.annotations, *(taint.key for taint in node.spec.taints))
        well_known = {key: value for key, value in WELL_KNOWN_LABELS.items() if labels.get(key) == value}
        metadata = Metadata(name=node.metadata.name, labels=labels if capacity else well_known)
        return cls(
            node=Node(metadata=metadata, spec=node.spec if capacity else NodeSpec()),
            offers=frozenset(_labelled_offer(labels, name, capacity[name]) for name in allocatable),
            has_gpus=bool(capacity),
            autoscaled=any(key.startswith(_AUTOSCALER_KEYS) for key in keys),
            capacity=capacity,
        )


def measured_offers(report: GpuNode) -> frozenset[Offer]:
    """Return the offers in an agent's report. Where it can't tell MPS, the node's labels do later."""
    reported = report.status.plugin
    plugin = DevicePlugin.of(labelled({}, names.GPU), reported)
    dra_cards = sum(not each.parent for each in report.status.devices) if report.status.through_dra else 0
    return frozenset(
        Offer(
            device.resource,
            plugin.sharing(device.replicas, mig=bool(device.parent)),
            device.model,
            device.memory_mib,
            max(device.replicas, 1),
            mps_known=reported is not None and reported.mps is not None,
            exclusive=bool(device.exclusive),
            static_cpus=report.status.static_cpus,
            offered_by_agent=bool(report.status.offering),
            dra_cards=dra_cards,
            needs_pinning=bool(dra_cards and reported and not reported.extended_resource),
        )
        for device in report.status.devices
    )


class Inventory:
    """A snapshot of the nodes. Unless it is `complete`, an empty one means that nothing is known."""

    def __init__(
        self,
        nodes: Iterable[tuple[NodeOffers, frozenset[Offer]]] = (),
        *,
        autoscaled: bool = False,
        complete: bool = False,
    ):
        self._nodes_by_supply: dict[Supply, list[Node]] = {}
        gpu_nodes, unlisted = [], []
        for facts, measured in nodes:
            autoscaled |= facts.autoscaled
            if facts.has_gpus or any(offer.dra_cards and offer.offered_by_agent for offer in measured):
                gpu_nodes.append(facts.node.metadata.labels)
            elif measured or facts.node.metadata.labels:  # it may serve its GPUs through DRA
                unlisted.append(facts.node.metadata.labels)
            for supply in _supplies(facts, measured):
                self._nodes_by_supply.setdefault(supply, []).append(facts.node)
        offers = [supply.offer for supply in self._nodes_by_supply if supply.offer.resource == names.GPU]
        self.needs_pinning = bool(offers) and all(offer.needs_pinning for offer in offers)
        # By its agent or labels, a node has cards that it doesn't list.
        self.may_have_dra = bool(unlisted) or any(offer.dra_cards for offer in offers)
        self.autoscaled, self.complete, self.has_gpus = autoscaled, complete, bool(gpu_nodes)
        # An autoscaler's node templates lack these labels, so it would never add a node for the pod.
        self.selector = {} if autoscaled or not gpu_nodes else _common_label([*gpu_nodes, *unlisted])

    def supplies(self, policy: Policy, reaches: Callable[[Node], bool]) -> list[Supply]:
        """Return the supplies that the policy allows, on nodes that the pod can reach."""
        return [
            supply
            for supply, nodes in self._nodes_by_supply.items()
            if policy.allows_sharing(supply.offer.sharing)
            and policy.allows_model(supply.offer.model)
            and any(map(reaches, nodes))
        ]

    def offers(self, policy: Policy, reaches: Callable[[Node], bool], withdrawn: bool = False) -> list[Offer]:
        """Return the present offers that a pod may use, or the withdrawn ones, the most common first."""
        nodes: Counter[Offer] = Counter()
        for supply in self.supplies(policy, reaches):
            if supply.withdrawn == withdrawn:
                nodes[supply.offer] += len(self._nodes_by_supply[supply])
        return sorted(nodes, key=lambda offer: (-nodes[offer], offer.resource))


def _supplies(facts: NodeOffers, measured: frozenset[Offer]) -> Iterable[Supply]:
    for offer in _best_known(facts.offers or _withdrawn_offers(facts, measured), measured):
        devices = offer.dra_cards or facts.capacity.get(offer.resource, 0) // offer.replicas
        has_agent = names.PLUGIN_GPU in facts.capacity or offer.offered_by_agent
        yield Supply(
            replace(offer, offered_by_agent=False),
            max(devices, 1),
            not (facts.offers or offer.dra_cards),
            has_agent,
        )


def _withdrawn_offers(facts: NodeOffers, measured: frozenset[Offer]) -> frozenset[Offer]:
    """Return what a node that offers nothing will offer when its device plugin is back.

    A Node lists every name that it ever had, at 0. The agent's last report, the capacity or the labels tell
    the latest from those that were given up.
    """
    labels = facts.node.metadata.labels
    listed = [name for name in facts.capacity if name != names.PLUGIN_GPU]
    renamed = (labelled(labels, names.GPU).replicas or 1) > 1 and not any(
        value.endswith("-SHARED") for value in labels.values()
    )
    latest = (
        [offer.resource for offer in measured if offer.resource]
        or [name for name in listed if facts.capacity[name]]
        or [name for name in listed if labelled(labels, name).model and _is_renamed(name) == renamed]
        or listed
    )
    return frozenset(_labelled_offer(labels, name, facts.capacity.get(name, 0)) for name in latest)


def _is_renamed(resource: str) -> bool:
    return resource.endswith(names.SHARED_SUFFIX)


def _labelled_offer(labels: Mapping[str, str], resource: str, capacity: int) -> Offer:
    devices = labelled(labels, resource)
    _, replicas = layout(devices, resource, capacity or (devices.count or 1) * (devices.replicas or 1))
    sharing = DevicePlugin.of(devices).sharing(replicas, mig=devices.mig)
    return Offer(resource, sharing, devices.model, devices.usable_mib, replicas)


def _best_known(guesses: frozenset[Offer], measured: frozenset[Offer]) -> Iterable[Offer]:
    """Yield the Node's offers, with the model and memory that NVML measured wherever it has."""
    for guess in guesses:
        devices = [device for device in measured if device.resource == guess.resource]
        for device in devices:
            agent_knows = device.mps_known or device.sharing == "mig" or guess.sharing == "none"
            sharing = device.sharing if agent_knows else guess.sharing
            model, memory_mib = device.model or guess.model, device.memory_mib or guess.memory_mib
            yield replace(device, sharing=sharing, model=model, memory_mib=memory_mib, mps_known=False)
        if not devices:
            yield guess


def _common_label(gpu_nodes: list[dict[str, str]]) -> dict[str, str]:
    for key, value in WELL_KNOWN_LABELS.items():
        if gpu_nodes and all(labels.get(key) == value for labels in gpu_nodes):
            return {key: value}
    return {}
