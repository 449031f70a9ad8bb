"""A cluster at one moment, and the extender's ledger of it. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from agent.nvml.causes import lacks_hardware
from cluster import names
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.matching import selects
from cluster.request import gpu_request, is_gpu_resource
from cluster.settings import Settings
from extender.ledger._ledger import Ledger
from extender.ledger._pod import Pending, PodInfo, is_holder
from extender.ledger._state import Card
from gpupack.survey.client import Gaps
from gpupack.survey.install import DEFAULTS, Install
from gpupack.survey.objects import Node, Pod
from webhook.inventory import WELL_KNOWN_LABELS
from webhook.limits import GPU_LIMIT
from webhook.precedence import names_a_size

NODES, PODS, REPORTS, NAMESPACES = "nodes", "pods in all namespaces", "GpuNodes", "namespaces"
GKE_LABEL = "cloud.google.com/gke-accelerator"

_GPU_LABELS = ("nvidia.com/gpu.product", "nvidia.com/mig.config", GKE_LABEL)


@dataclass(frozen=True)
class Seat:
    """A card of the ledger, with the agent's line for it."""

    name: str  # "card 0" or "slice 2.1", by nvidia-smi's number for the card
    resource: str
    card: Card
    device: Device

    def use(self, pod: PodInfo) -> PodUse:
        """The agent's line for a pod, which is empty until it has one."""
        for use in self.device.pods:
            if use.uid == pod.uid or (not use.uid and f"{use.namespace}/{use.name}" == key_of(pod)):
                return use
        return PodUse()

    @property
    def guests(self) -> list[PodUse]:
        """Pods with memory here and no charge: they asked for no GPU, or are hidden from the survey."""
        charged = [self.use(charge.pod) for charge in self.card.charges]
        return [use for use in self.device.pods if use.used_mib and use not in charged]

    @property
    def stray_mib(self) -> int | None:
        """What the agent sees in use outside any pod. The ledger's figure also has the guests."""
        device = self.device
        if device.used_mib is None or device.unmatched or any(use.used_mib is None for use in device.pods):
            return None
        return max(device.used_mib - sum(use.used_mib or 0 for use in device.pods), 0)


@dataclass(frozen=True)
class Survey:
    install: Install
    now: float
    nodes: Mapping[str, Node] = field(default_factory=dict)
    pods: list[Pod] = field(default_factory=list)  # GPU pods, our own, and all that run on GPU nodes
    reports: dict[str, GpuNodeStatus] = field(default_factory=dict)
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # their labels
    gaps: Gaps = field(default_factory=Gaps)

    @cached_property
    def settings(self) -> Settings:
        """Where none were found, the pods themselves may show that pinning is on."""
        settings = self.install.settings
        if self.install.source != DEFAULTS:
            return settings
        pinned = [pod for pod in self.pods if gpu_request(pod.spec, settings.resource_names).pinned]
        cdi = any(names.CDI_PREFIX in pod.metadata.annotations.get(names.CARDS, "") for pod in pinned)
        return settings.model_copy(update={"pinning": "cdi" if cdi else "env"}) if pinned else settings

    @cached_property
    def ledger(self) -> Ledger:
        ledger = Ledger.of(self.settings, self.nodes.values(), self.pods, self.reports)
        ledger.refresh(self.now)
        return ledger

    @cached_property
    def gpu_nodes(self) -> list[Node]:
        nodes = (self.nodes[name] for name in sorted(self.nodes))
        return [n for n in nodes if is_gpu_node(n, self.reports.get(n.metadata.name), self.settings)]

    @cached_property
    def gpu_pods(self) -> list[Pod]:
        """Without holders, which are gpupack's own."""
        wanting = (p for p in self.pods if wants_gpu(p, self.settings) and not is_holder(p, self.settings))
        return sorted(wanting, key=lambda pod: pod.metadata.key)

    @cached_property
    def nominees(self) -> list[Pending]:
        """Pods that have preempted others, and wait for them to go."""
        waiting = (p for p in self.gpu_pods if p.status.nominated_node_name and not p.spec.node_name)
        return [Pending.of(pod, PodInfo.of(pod, self.settings)) for pod in waiting]

    @cached_property
    def pods_by_node(self) -> Mapping[str, list[Pod]]:
        found = defaultdict(list)
        for pod in self.pods:
            found[pod.spec.node_name].append(pod)
        return found

    @cached_property
    def has_webhook(self) -> bool:
        """Whether there is any sign of one, working or not."""
        admitted = any(names.ADMITTED in pod.metadata.annotations for pod in self.gpu_pods)
        return self.install.registration is not None or admitted

    def seats(self, node: str) -> list[Seat]:
        return self._seats.get(node, [])

    @cached_property
    def _seats(self) -> dict[str, list[Seat]]:
        return {node: list(self._seats_on(node)) for node in self.ledger.states}

    def _seats_on(self, node: str) -> Iterator[Seat]:
        devices = self.reports.get(node, GpuNodeStatus()).devices
        by_uuid = {device.uuid: device for device in devices if device.uuid}
        places = _places(devices)
        pools = self.ledger.states[node].pools.values()
        cards = ((pool.resource, card) for pool in pools for card in pool.cards)
        for number, (resource, card) in enumerate(cards):
            name = places.get(card.uuid) or f"{'slice' if card.sharing == 'mig' else 'card'} {number}"
            yield Seat(name, resource, card, by_uuid.get(card.uuid, Device()))

    def age_of_readings(self, node: str) -> float | None:
        """In seconds. None if there are none, or if the agent can't take any."""
        report = self.reports.get(node)
        if report is None or report.error or report.observed_at is None:
            return None
        return max(self.now - report.observed_at.timestamp(), 0)

    def covers(self, namespace: str) -> bool:
        """Whether the webhook is meant to see a namespace's pods."""
        if self.settings.exempts(namespace):
            return False
        registration = self.install.registration
        labels = self.namespaces.get(namespace, {"kubernetes.io/metadata.name": namespace})
        return registration is None or selects(registration.hook.namespace_selector, labels)


def key_of(pod: PodInfo) -> str:
    return f"{pod.namespace}/{pod.name}"


def wants_gpu(pod: Pod, settings: Settings) -> bool:
    """A size alone counts, although without the webhook it gets the pod nothing."""
    annotations = pod.metadata.annotations
    sized = names_a_size(annotations) or GPU_LIMIT in annotations
    return sized or bool(gpu_request(pod.spec, settings.resource_names))


def is_gpu_node(node: Node, report: GpuNodeStatus | None, settings: Settings) -> bool:
    """Whether anything says that it has GPUs, even if it offers none."""
    labels, status = node.metadata.labels, node.status
    keys = (*status.capacity, *status.allocatable, *(taint.key for taint in node.spec.taints))
    return (
        any(is_gpu_resource(key, settings.resource_names) for key in keys)
        or any(label in labels for label in _GPU_LABELS)
        or any(labels.get(key) == value for key, value in WELL_KNOWN_LABELS.items())
        or (report is not None and bool(report.devices or (report.error and not lacks_hardware(report))))
    )


def _places(devices: list[Device]) -> dict[str, str]:
    cards = list(dict.fromkeys(device.parent or device.uuid for device in devices))
    slices: dict[str, int] = defaultdict(int)
    places = {}
    for device in devices:
        index = cards.index(device.parent or device.uuid) if device.index is None else device.index
        places[device.uuid] = f"slice {index}.{slices[device.parent]}" if device.parent else f"card {index}"
        slices[device.parent] += 1
    return {uuid: place for uuid, place in places.items() if uuid}
