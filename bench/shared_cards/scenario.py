"""The nodes and the pods that these benchmarks share."""

from collections.abc import Iterator
from contextlib import contextmanager

from lab.control_plane import ControlPlane
from lab.fleet import Fleet
from lab.hardware import L4, NodeSpec
from lab.install import Install
from lab.kube import Kube
from lab.wait import eventually

MODES = ("none", "plugin")
SIZES_MIB = tuple(1024 * gib for gib in (1, 2, 2, 4, 4, 6, 8, 12))
NODES = tuple(NodeSpec(f"gpu-{number}", L4, cards=8, replicas=16) for number in range(4))
CAPACITY_MIB = sum(node.cards * node.model.memory_mib for node in NODES)


@contextmanager
def installed_with(pinning: str) -> Iterator[tuple[Kube, Fleet]]:
    """Run the chart on a real control plane, with the nodes simulated and otherwise default settings."""
    with (
        ControlPlane() as plane,
        Install(plane, {"settings": {"pinning": pinning}}) as installed,
        installed.fleet() as fleet,
    ):
        fleet.add_all(NODES)

        def ready() -> bool:
            nodes = installed.ledger()["nodes"].values()
            return sum(not node["stale"] and node["pins"] == (pinning == "plugin") for node in nodes) == len(
                NODES
            )

        eventually(ready, what="the extender to have the nodes")
        yield plane.kube, fleet
