"""A snapshot of a cluster, and the extender's ledger of it. Pure."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from agent.nvml.causes import lacks_hardware
from cluster import names
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.history import GpuHistory, Peak
from cluster.matching import selects
from cluster.quota import ResourceQuota, memory_budgets
from cluster.request import gpu_request, is_gpu_resource
from cluster.settings import Settings
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, is_holder, is_placeholder
from extender.ledger.state import Card
from extender.placement.engine import Engine
from gpupack.survey.client import Gaps
from gpupack.survey.dra import Dra
from gpupack.survey.install import Install
from gpupack.survey.objects import Node, Pod
from webhook.inventory import WELL_KNOWN_LABELS
from webhook.limits import GPU_LIMIT
from webhook.precedence import names_a_size

NODES, PODS, REPORTS, NAMESPACES = "nodes", "pods in all namespaces", "GpuNodes", "namespaces"
QUOTAS, HISTORIES = "ResourceQuotas", "GpuHistories"
GKE_LABEL = "cloud.google.com/gke-accelerator"

_GPU_LABELS = ("nvidia.com/gpu.product", "nvidia.com/mig.config", GKE_LABEL)


@dataclass(frozen=True)
class CardView:
    """A card or MIG slice of the ledger, with its name and the agent's readings of it."""

    name: str  # "card 0" or "slice 2.1", by nvidia-smi's number for the card
    resource: str
    card: Card
    device: Device
    closed: bool = False  # its node takes no new pod
    # Its part of the pods whose cards nobody reports, as before gpupack is installed.
    assumed_replicas: int = 0
    assumed_mib: int = 0

    @property
    def replicas_taken(self) -> int:
        """Return the replicas in use. On a shared card, a pinned pod counts as one."""
        return self.card.taken + self.assumed_replicas + (len(self.card.pinned) if self.card.shared else 0)

    @property
    def in_use(self) -> bool:
        return (
            bool(self.assumed_replicas)
            or self.card.claimed
            or any(not each.pod.is_holder for each in self.card.charges)
        )

    @property
    def free_mib(self) -> int | None:
        """Return the MiB that a new pod could get: 0 if none can get the card, negative if over-committed."""
        card = self.card
        if card.memory is None:
            return None
        if (card.holder and not card.shared) or self.replicas_taken < card.replicas:
            free = card.free - min(self.assumed_mib, max(card.free, 0))
            return free if card.usable and not self.closed else min(free, 0)
        # A pod with no size is counted as all of an unshared card, so any other use would seem a shortage.
        return 0 if card.replicas == 1 and not card.declared and not card.pinned else min(card.free, 0)

    @property
    def uncounted_pods(self) -> list[PodUse]:
        """Return the pods with memory here and no reservation: they asked for no GPU, or are hidden."""
        counted = {id(charge.reading) for charge in self.card.charges}
        return [
            use
            for use in self.device.pods
            if use.used_mib and id(use) not in counted and not (self.card.claimed and use.replicas)
        ]


@dataclass(frozen=True)
class Survey:
    """A cluster's objects at one moment, as far as the user may read them."""

    install: Install
    now: float
    nodes: Mapping[str, Node] = field(default_factory=dict)
    pods: list[Pod] = field(default_factory=list)  # GPU pods, our own, and all that run on GPU nodes
    reports: dict[str, GpuNodeStatus] = field(default_factory=dict)
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # their labels
    gaps: Gaps = field(default_factory=Gaps)
    only_namespace: str = ""  # the one whose pods were read, if the user may not list them in all
    quotas: list[ResourceQuota] = field(default_factory=list)
    dra: Dra = field(default_factory=Dra)
    histories: list[GpuHistory] = field(default_factory=list)

    def require_nodes_or_pods(self) -> None:
        """Raise GpupackError, with the cause, if neither could be read."""
        if NODES in self.gaps:
            self.gaps.require(pods_in(self.only_namespace))

    @property
    def settings(self) -> Settings:
        return self.install.settings

    @cached_property
    def ledger(self) -> Ledger:
        return self._ledger(None)

    def new_ledger(self) -> Ledger:
        """Return a ledger of the cluster that the caller may change."""
        return self._ledger(self.ledger)

    def _ledger(self, twin: Ledger | None) -> Ledger:
        nodes = self.nodes.values()
        ledger = Ledger.of(self.settings, nodes, self.pods, self.reports, lambda: self.now, twin)
        for quota in self.quotas:
            ledger.budgets.put(quota)
        return ledger

    @cached_property
    def peaks(self) -> Mapping[tuple[str, str], list[Peak]]:
        """Return each workload's stored peaks, by its namespace and `Kind/name`."""
        found = (((each.metadata.namespace, each.workload), each.recent(self.now)) for each in self.histories)
        return {key: peaks for key, peaks in found if peaks}

    @cached_property
    def largest_card_mib(self) -> int:
        return max(
            (card.memory or 0 for state in self.ledger.states.values() for card in state.cards), default=0
        )

    def why_closed(self, node: str) -> str:
        """Return why a node takes no new GPU pod, in a few words, or ""."""
        host = self.ledger.states[node].host
        if node in self.nodes and not self.nodes[node].ready:
            return "not ready"
        return "cordoned" if host.cordoned else host.maintenance

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.ledger)

    @cached_property
    def gpu_nodes(self) -> list[Node]:
        nodes = (self.nodes[name] for name in sorted(self.nodes))
        return [
            n
            for n in nodes
            if n.metadata.name in self.dra.nodes
            or is_gpu_node(n, self.reports.get(n.metadata.name), self.settings)
        ]

    @cached_property
    def gpu_pods(self) -> list[Pod]:
        """Return the pods that ask for a GPU, by namespace and name, leaving out gpupack's own."""
        settings = self.settings
        users = (p for p in self.pods if not (is_holder(p, settings) or is_placeholder(p, settings)))
        wanting = (p for p in users if wants_gpu(p, settings))
        return sorted(wanting, key=lambda pod: pod.metadata.key)

    @cached_property
    def workloads(self) -> Mapping[str, str]:
        """Return `Kind/name` of each GPU pod's workload, by the pod's UID."""
        return {pod.metadata.uid: pod.workload for pod in self.gpu_pods}

    @cached_property
    def budgets(self) -> Mapping[str, int]:
        """Return the GPU memory budget in MiB of each namespace that has one."""
        return memory_budgets(self.quotas)

    @cached_property
    def pods_by_node(self) -> Mapping[str, list[Pod]]:
        found = defaultdict(list)
        for pod in self.pods:
            found[pod.spec.node_name].append(pod)
        return found

    @cached_property
    def pods_by_workload(self) -> Mapping[tuple[str, str], list[Pod]]:
        """Return the GPU pods of each workload, by its namespace and `Kind/name`."""
        found = defaultdict(list)
        for pod in self.gpu_pods:
            found[pod.metadata.namespace, self.workloads[pod.metadata.uid]].append(pod)
        return found

    @cached_property
    def has_webhook(self) -> bool:
        """Return whether there is any sign of gpupack's webhook, working or not."""
        admitted = any(names.ADMITTED in pod.metadata.annotations for pod in self.gpu_pods)
        return self.install.registration is not None or admitted

    def cards_on(self, node: str) -> list[CardView]:
        """Return a node's cards and slices, in nvidia-smi's order."""
        return self._cards.get(node, [])

    def view_of(self, node: str, card: Card) -> CardView:
        return next(view for view in self.cards_on(node) if view.card is card)

    @cached_property
    def _cards(self) -> dict[str, list[CardView]]:
        return {node: sorted(self._views_on(node), key=_position) for node in self.ledger.states}

    def _views_on(self, node: str) -> Iterator[CardView]:
        card_names = _card_names(self.reports.get(node, GpuNodeStatus()).devices)
        closed, numbers = bool(self.why_closed(node)), itertools.count()
        for pool in self.ledger.states[node].pools.values():
            unreported = sum(pod.request.gpus.count for pod in pool.unreported)
            for place, card in enumerate(pool.cards):
                unnamed = f"{'slice' if card.sharing == 'mig' else 'card'} {next(numbers)}"
                view = CardView(card_names.get(card.uuid, unnamed), pool.resource, card, card.device, closed)
                if not card.uuid:  # deal the replicas out in turn, as the device plugin does
                    turns = slice(place, None, len(pool.cards))
                    mib = int(sum((*card.incoming, *card.uncertain)[turns]))
                    view = replace(view, assumed_replicas=len(range(unreported)[turns]), assumed_mib=mib)
                yield view

    def age_of_readings(self, node: str) -> float | None:
        """Return the age in seconds of a node's readings, or None if it has none or NVML can't be read."""
        report = self.reports.get(node)
        if report is None or report.error or report.observed_at is None:
            return None
        return max(self.now - report.observed_at.timestamp(), 0)

    def age_of(self, pod: Pod) -> int:
        """Return the seconds since a pod was created."""
        created = pod.metadata.creation_timestamp
        return max(int(self.now - created.timestamp()), 0) if created else 0

    def covers(self, namespace: str) -> bool:
        """Return whether the webhook is meant to see a namespace's pods."""
        if self.settings.exempts(namespace):
            return False
        registration = self.install.registration
        labels = self.namespaces.get(namespace, {"kubernetes.io/metadata.name": namespace})
        return registration is None or selects(registration.hook.namespace_selector, labels)


def pods_in(namespace: str) -> str:
    """Return the name of the gap that is recorded if a namespace's pods can't be listed."""
    return f"pods in {namespace}"


def key_of(pod: PodInfo) -> str:
    return f"{pod.namespace}/{pod.name}"


def wants_gpu(pod: Pod, settings: Settings) -> bool:
    """Return whether a pod requests a GPU or has a size, which only the webhook turns into a request."""
    annotations = pod.metadata.annotations
    sized = names_a_size(annotations) or GPU_LIMIT in annotations
    return sized or bool(gpu_request(pod.spec, settings.resource_names))


def is_gpu_node(node: Node, report: GpuNodeStatus | None, settings: Settings) -> bool:
    """Return whether a resource, label, taint or report says that a node has GPUs, even if it offers none."""
    labels, status = node.metadata.labels, node.status
    keys = (*status.capacity, *status.allocatable, *(taint.key for taint in node.spec.taints))
    return (
        any(is_gpu_resource(key, settings.resource_names) for key in keys)
        or any(label in labels for label in _GPU_LABELS)
        or any(labels.get(key) == value for key, value in WELL_KNOWN_LABELS.items())
        or (report is not None and bool(report.devices or (report.error and not lacks_hardware(report))))
    )


def _position(view: CardView) -> list[int]:
    return [int(number) for number in view.name.split()[1].split(".")]


def _card_names(devices: list[Device]) -> dict[str, str]:
    """Return "card 0" or "slice 2.1" for each device, by UUID."""
    cards = list(dict.fromkeys(device.parent or device.uuid for device in devices))
    slices: dict[str, int] = defaultdict(int)
    found = {}
    for device in devices:
        index = cards.index(device.parent or device.uuid) if device.index is None else device.index
        found[device.uuid] = f"slice {index}.{slices[device.parent]}" if device.parent else f"card {index}"
        slices[device.parent] += 1
    return {uuid: name for uuid, name in found.items() if uuid}
