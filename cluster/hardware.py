"""What a node's labels say about its GPUs. Any of them may be missing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from cluster import names
from cluster.policy import Sharing

MIG_STATE = "nvidia.com/mig.config.state"
UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
MIG_RECONFIGURATION = "MIG reconfiguration"
_DEPLOY_PREFIX = "nvidia.com/gpu.deploy."  # one label for each of the Operator's DaemonSets
_PAUSED, _PAUSED_FOR_MIG = "paused-for-", "paused-for-mig-change"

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

    def sharing(self, replicas: int) -> Sharing:
        if self.mig:
            return "mig"
        if replicas <= 1:
            return "none"
        return "mps" if self.mps else "time-slicing"


def labelled(labels: Mapping[str, str], resource: str) -> Labelled:
    """Return what GPU Feature Discovery's labels say about the devices behind a resource name."""
    profile = resource.startswith(names.MIG_PREFIX)
    stem = resource.removesuffix(names.SHARED_SUFFIX) if profile else names.GPU
    product = labels.get(f"{stem}.product", "")

    def number(name: str) -> int | None:
        text = labels.get(f"{stem}.{name}", "")
        return (int(text) or None) if text.isdecimal() else None

    return Labelled(
        model=re.sub(r"(-MIG-.*|-SHARED)$", "", product).replace("-", " "),
        memory_mib=number("memory"),
        count=number("count"),
        replicas=number("replicas"),
        # The mig.strategy label proves nothing: the Operator sets it on cards that have no MIG at all.
        mig=profile or "-MIG-" in product,
        mps=labels.get("nvidia.com/gpu.sharing-strategy") == "mps",
    )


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
