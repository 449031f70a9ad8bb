"""A simulated machine: its cards, how the plugin offers them, and the Node that results."""

import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from lab import tools
from lab.errors import LabError
from lab.kube import Object
from lab.plugin import AllocationPolicy

GPU = "nvidia.com/gpu"
GPU_TAINT = "nvidia.com/gpu:NoSchedule"


@dataclass(frozen=True)
class CardModel:
    name: str
    memory_mib: int  # usable
    reserved_mib: int = 0  # the driver's, which the label `gpu.memory` includes
    slice_mib: Mapping[str, int] = field(default_factory=dict)  # by MIG profile


T4 = CardModel("Tesla T4", 14912, 448)
L4 = CardModel("NVIDIA L4", 22500, 534)
A10 = CardModel("NVIDIA A10", 22502, 526)
L40S = CardModel("NVIDIA L40S", 45458, 610)
A100 = CardModel(
    "NVIDIA A100-SXM4-40GB",
    40338,
    622,
    {"1g.5gb": 4864, "1g.10gb": 9856, "2g.10gb": 9984, "3g.20gb": 20096, "7g.40gb": 40192},
)
H100 = CardModel("NVIDIA H100 80GB HBM3", 81008, 551, {"1g.10gb": 9984, "2g.20gb": 20096, "3g.40gb": 40320})


@dataclass(frozen=True)
class Device:
    """A device that the plugin offers: a card, or a MIG slice of one."""

    uuid: str
    resource: str
    replicas: int
    memory_mib: int
    index: int  # its card's
    parent: str = ""
    profile: str = ""

    @property
    def ids(self) -> list[str]:
        if self.replicas == 1:
            return [self.uuid]
        return [f"{self.uuid}::{number}" for number in range(self.replicas)]


@dataclass(frozen=True)
class NodeSpec:
    name: str
    model: CardModel = L4
    cards: int = 1  # 0 makes a CPU node
    replicas: int = 1  # of each device; more than one means time-slicing, or MPS
    mps: bool = False
    renamed: bool = False  # replicas are offered as `nvidia.com/gpu.shared`
    mig: Sequence[str] = ()  # the profiles that a MIG card is cut into
    mig_cards: int | None = None  # how many of the cards are; all by default
    mig_strategy: Literal["single", "mixed"] = "mixed"
    policy: AllocationPolicy = "distributed"
    one_replica_only: bool = False  # the plugin's `failRequestsGreaterThanOne`; MPS implies it
    nvml_error: str = ""  # NVML can't be loaded, so the plugin offers nothing
    nvidia_labels: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[str] = ()  # as kubectl writes them: `key[=value]:Effect`
    cpu: str = "64"
    memory: str = "512Gi"
    max_pods: int = 250
    plugin: Literal["nvidia", "gke", "dra"] = "nvidia"  # what serves `nvidia.com/gpu`; see `lab/dra.py`
    ignored_xids: Sequence[int] = ()  # NVIDIA's DP_DISABLE_HEALTHCHECKS

    def __post_init__(self) -> None:
        if unknown := set(self.mig) - set(self.model.slice_mib):
            raise LabError(f"{self.model.name} has no MIG profile {min(unknown)}.")

    @property
    def sharing(self) -> str:
        return "none" if self.replicas == 1 else "mps" if self.mps else "time-slicing"

    @property
    def offers_nothing(self) -> bool:
        """Return whether no device plugin offers its cards."""
        return bool(self.nvml_error) or self.plugin == "dra"

    def heeds(self, xid: int) -> bool:
        """Return whether its plugin withdraws a device for an Xid."""
        return xid == 48 if self.plugin == "gke" else xid not in (13, 31, 43, 45, 68, 109, *self.ignored_xids)

    def card_uuid(self, index: int) -> str:
        return f"GPU-{_uuid(self.name, index)}"

    def devices(self) -> list[Device]:
        suffix = ".shared" if self.renamed and self.replicas > 1 else ""
        found = []
        for index in range(self.cards):
            card = self.card_uuid(index)
            if not self.mig or (self.mig_cards is not None and index >= self.mig_cards):
                found.append(Device(card, GPU + suffix, self.replicas, self.model.memory_mib, index))
                continue
            for place, profile in enumerate(self.mig):
                resource = GPU if self.mig_strategy == "single" else f"nvidia.com/mig-{profile}"
                name, mib = f"MIG-{_uuid(card, place, profile)}", self.model.slice_mib[profile]
                found.append(Device(name, resource + suffix, self.replicas, mib, index, card, profile))
        return found

    def capacity(self) -> dict[str, str]:
        offered = Counter(device.resource for device in self.devices() if not self.offers_nothing)
        gpus = {resource: str(count * self.replicas) for resource, count in offered.items()}
        return {"cpu": self.cpu, "memory": self.memory, "pods": str(self.max_pods), **gpus}

    def manifest(self) -> Object:
        """Return the Node, with the status that its kubelet would report."""
        labels = {
            "kubernetes.io/hostname": self.name,
            "kubernetes.io/os": "linux",
            **_platform_labels(self),
            **self.labels,
        }
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"taints": [_taint(text) for text in self.taints]},
            "status": {
                "capacity": self.capacity(),
                "allocatable": self.capacity(),
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
                "nodeInfo": {
                    "kubeletVersion": f"v{tools.KUBERNETES_VERSION}",
                    "systemUUID": str(_uuid(self.name, self.model.name)),
                },
            },
        }


def _platform_labels(spec: NodeSpec) -> dict[str, str]:
    if spec.plugin != "gke":
        return _nvidia_labels(spec) if spec.nvidia_labels and spec.cards else {}
    labels = {"gpu": "true", "accelerator": spec.model.name.lower().replace(" ", "-")}
    if spec.replicas > 1:
        labels["gpu-sharing-strategy"] = "mps" if spec.mps else "time-sharing"
        labels["max-shared-clients-per-gpu"] = str(spec.replicas)
    if spec.mig:
        labels["gpu-partition-size"] = spec.mig[0]
    return {f"cloud.google.com/gke-{key}": value for key, value in labels.items()}


def _nvidia_labels(spec: NodeSpec) -> dict[str, str]:
    """Return the labels that the GPU Operator and its feature discovery would write."""
    product = spec.model.name.replace(" ", "-")
    shared = "-SHARED" if spec.replicas > 1 and not spec.renamed else ""
    slices = Counter(device.profile for device in spec.devices() if device.profile)
    labels: dict[str, object] = {
        "gpu.present": "true",
        "gpu.product": product + shared,
        "gpu.memory": spec.model.memory_mib + spec.model.reserved_mib,
        "gpu.count": spec.cards,
        "gpu.replicas": spec.replicas,
        "gpu.sharing-strategy": spec.sharing,
        "mig.capable": "true" if spec.model.slice_mib else "false",
        "mig.strategy": spec.mig_strategy if slices else "single",
        "mps.capable": "true" if spec.sharing == "mps" else "false",
    }
    for profile, count in slices.items():
        prefix = "gpu" if spec.mig_strategy == "single" else f"mig-{profile}"
        labels[f"{prefix}.product"] = f"{product}-MIG-{profile}{shared}"
        labels[f"{prefix}.memory"] = spec.model.slice_mib[profile]
        labels[f"{prefix}.count"] = count
        labels[f"{prefix}.replicas"] = spec.replicas
    if spec.mig_strategy == "mixed" and all(device.parent for device in spec.devices()):
        labels |= {"gpu.product": product, "gpu.replicas": 0}
    return {f"nvidia.com/{key}": str(value) for key, value in labels.items()}


def _taint(text: str) -> dict[str, str]:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


def _uuid(*parts: object) -> uuid.UUID:
    """Return the same UUID in every run, so that a seed gives the same choices."""
    return uuid.uuid5(uuid.NAMESPACE_OID, repr(parts))
