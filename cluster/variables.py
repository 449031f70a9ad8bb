"""What a sized pod's GPU containers are told of their size. Pure.

The webhook adds variables that read annotations, and bind writes those once the card is known. That serves
pinned pods, replicas and MIG alike.
"""

from cluster import names
from cluster.quantity import MIB

CONTEXT_MIB = 512  # for the CUDA context, which no framework's cap counts


def container_mib(size_mib: int, containers: int) -> int:
    """Return one container's part of a size. A size covers the pod, so those that run together split it."""
    return max(size_mib // max(containers, 1), 1)


def told(mib: int, total_mib: int) -> dict[str, str]:
    """Return the annotations for a container that may use `mib` of the `total_mib` that CUDA reports."""
    usable = max(mib - CONTEXT_MIB, mib // 2)
    thousandths = max(1000 * usable // max(total_mib, mib), 1)
    return {
        names.TOLD_MIB: str(mib),
        names.TOLD_FRACTION: f"{thousandths / 1000:g}",
        names.TOLD_BYTES: str(usable * MIB),
    }
