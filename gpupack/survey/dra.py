"""The nodes on which NVIDIA's DRA driver serves the GPUs, and the resource names that DRA serves."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cluster.dra import DRIVER, DeviceClass, ResourceSlice
from cluster.request import is_gpu_resource
from gpupack.survey.client import Client, Gaps


@dataclass(frozen=True)
class Dra:
    classes: Mapping[str, str] = field(default_factory=dict)  # the DeviceClass that claims each resource name
    nodes: frozenset[str] = frozenset()  # those with devices of the driver
    sharing_nodes: frozenset[str] = frozenset()  # those where its alpha sharing is on

    def serves(self, node: str, resource: str) -> bool:
        return node in self.nodes and resource in self.classes


async def read_dra(client: Client, gaps: Gaps, patterns: tuple[str, ...]) -> Dra:
    every_class = await gaps.read("DeviceClasses", client.list(DeviceClass)) or []
    listing = {"fieldSelector": f"spec.driver={DRIVER}"}
    slices = await gaps.read("ResourceSlices", client.list(ResourceSlice, params=listing)) or []
    shared = (each.spec for each in slices if any(d.allow_multiple_allocations for d in each.spec.devices))
    return Dra(
        {
            c.extended_resource: c.metadata.name
            for c in every_class
            if is_gpu_resource(c.extended_resource, patterns)
        },
        frozenset(each.spec.node_name for each in slices),
        frozenset(spec.node_name for spec in shared),
    )
