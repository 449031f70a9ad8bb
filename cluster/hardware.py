"""What a node's labels say about its GPUs. Any of them may be missing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, cast, get_args

from cluster import names
from cluster.objects import Node
from cluster.policy import Sharing

AllocationPolicy = Literal["distributed", "packed", "any"]

MIG_STATE = "nvidia.com/mig.config.state"
UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
MIG_RECONFIGURATION = "MIG reconfiguration"
_DEPLOY_PREFIX = "nvidia.com/gpu.deploy."  # one label for each of the Operator's DaemonSets
_PAUSED, _PAUSED_FOR_MIG = "paused-for-", "paused-for-mig-change"

_GKE = "cloud.google.com/gke-"
_GKE_PLUGIN_OFF = "gke-no-default-nvidia-gpu-device-plugin"

_PLAUSIBLE_MIB = range(256, 2**20)

# A queued upgrade may wait for days, and a failed one for a person: neither is under way.
_UPGRADE_AT_REST = ("", "upgrade-done", "upgrade-required", "upgrade-failed")


@dataclass(frozen=True, slots=True)
class Labelled:
    """The devices behind one resource name."""

    model: str  # "" if unknown
    memory_mib: int | None  # of one device, the driver's reservation included
    count: int | None
    replicas: int | None  # of one device
    mig: bool
    mps: bool
    gke_sharing: bool = False  # GKE's own plugin shares the cards
    allocation_policy: AllocationPolicy | None = None  # where the labels imply or state one

    @property
    def usable_mib(self) -> int | None:
        """Return the memory less what a driver may reserve of a card. A slice's label has none of that."""
        return self.memory_mib if self.mig or not self.memory_mib else self.memory_mib * 96 // 100

    def sharing(self, replicas: int) -> Sharing:
        return sharing_mode(replicas, mig=self.mig, mps=self.mps)


def sharing_mode(replicas: int, *, mig: bool, mps: bool) -> Sharing:
    if mig:
        return "mig"
    if replicas <= 1:
        return "none"
    return "mps" if mps else "time-slicing"


def labelled(labels: Mapping[str, str], resource: str) -> Labelled:
    """Return what GPU Feature Discovery's labels, and GKE's, say about the devices behind a resource name."""
    profile = resource.startswith(names.MIG_PREFIX)
    stem = resource.removesuffix(names.SHARED_SUFFIX) if profile else names.GPU
    product = labels.get(f"{stem}.product", "")
    gke_strategy = labels.get(f"{_GKE}gpu-sharing-strategy", "").lower()

    def number(key: str) -> int | None:
        text = labels.get(key, "")
        return (int(text) or None) if text.isdecimal() else None

    # Feature discovery doesn't know of GKE's sharing, so GKE's labels come first.
    return Labelled(
        model=re.sub(r"(-MIG-.*|-SHARED)$", "", product).replace("-", " "),
        memory_mib=_in_mib(number(f"{stem}.memory")),
        count=number(f"{stem}.count"),
        replicas=number(f"{_GKE}max-shared-clients-per-gpu") or number(f"{stem}.replicas"),
        # The mig.strategy label proves nothing: the Operator sets it on cards that have no MIG at all.
        mig=profile or "-MIG-" in product or f"{_GKE}gpu-partition-size" in labels,
        mps=(gke_strategy or labels.get("nvidia.com/gpu.sharing-strategy")) == "mps",
        gke_sharing=bool(gke_strategy),
        allocation_policy=_allocation_policy(labels),
    )


def _in_mib(label: int | None) -> int | None:
    """Return a memory label in MiB, or None if it fits no card. Some releases wrote it in bytes."""
    readings = (label, label // 2**20) if label else ()
    return next((mib for mib in readings if mib in _PLAUSIBLE_MIB), None)


def _allocation_policy(labels: Mapping[str, str]) -> AllocationPolicy | None:
    stated = labels.get(names.ALLOCATION_POLICY_LABEL, "").lower()
    if stated in get_args(AllocationPolicy):
        return cast(AllocationPolicy, stated)
    on_gke = f"{_GKE}accelerator" in labels or f"{_GKE}gpu" in labels
    return "any" if on_gke and labels.get(_GKE_PLUGIN_OFF) != "true" else None


def maintenance(labels: Mapping[str, str]) -> str:
    """Return the work that the GPU Operator is doing on this node's cards, or ""."""
    label = maintenance_label(labels)
    if not label:
        return ""
    return MIG_RECONFIGURATION if label == MIG_STATE or _PAUSED_FOR_MIG in labels[label] else "driver upgrade"


def maintenance_label(labels: Mapping[str, str]) -> str:
    """Return the key of the label that shows such work, or ""."""
    if labels.get(MIG_STATE) in ("pending", "rebooting"):
        return MIG_STATE
    if labels.get(UPGRADE_STATE, "") not in _UPGRADE_AT_REST:
        return UPGRADE_STATE
    # A driver pod that restarts outside an upgrade gives no other sign before it unloads the kernel module.
    paused = (key for key, value in labels.items() if _PAUSED in value and key.startswith(_DEPLOY_PREFIX))
    return min(paused, default="")


def cordoned_cards(node: Node) -> dict[str, str]:
    """Return why each of a node's cards is cordoned, by UUID. A card's slices count as cordoned too."""
    marks = (
        (key.removeprefix(names.CORDON_PREFIX), key, why) for key, why in node.metadata.annotations.items()
    )
    return {uuid: why for uuid, key, why in marks if uuid != key}
