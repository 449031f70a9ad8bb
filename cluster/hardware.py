"""What a node's labels say about its GPUs. Any of them may be missing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from cluster import names
from cluster.policy import Sharing

MIG_STATE = "nvidia.com/mig.config.state"
UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"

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
    """Return the maintenance that the GPU Operator is doing on this node's cards, or "" if none."""
    if labels.get(MIG_STATE) in ("pending", "rebooting"):
        return "MIG reconfiguration"
    if labels.get(UPGRADE_STATE, "") not in _UPGRADE_AT_REST:
        return "driver upgrade"
    return ""
