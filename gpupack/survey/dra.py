"""GPUs that Dynamic Resource Allocation serves under a device plugin's resource name."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import Field

from cluster.objects import Model, Object
from cluster.request import is_gpu_resource
from gpupack.survey.client import Client, Gaps

_GROUP = "/apis/resource.k8s.io/v1"


class _ClassSpec(Model):
    extended_resource_name: str = ""


class DeviceClass(Object):
    group = _GROUP
    plural = "deviceclasses"

    spec: _ClassSpec = Field(default_factory=_ClassSpec)


class _SliceSpec(Model):
    driver: str = ""
    node_name: str = ""


class ResourceSlice(Object):
    group = _GROUP
    plural = "resourceslices"

    spec: _SliceSpec = Field(default_factory=_SliceSpec)


@dataclass(frozen=True)
class Dra:
    classes: Mapping[str, str] = field(default_factory=dict)  # the DeviceClass that claims each resource name
    nodes: frozenset[str] = frozenset()  # those with devices of NVIDIA's DRA driver, if any name is claimed

    def serves(self, node: str, resource: str) -> bool:
        return node in self.nodes and resource in self.classes


async def read_dra(client: Client, gaps: Gaps, patterns: tuple[str, ...]) -> Dra:
    """Return the GPU resource names that a DeviceClass claims, and the nodes that can serve them."""
    classes = {
        each.spec.extended_resource_name: each.metadata.name
        for each in await gaps.read("DeviceClasses", client.list(DeviceClass)) or ()
        if is_gpu_resource(each.spec.extended_resource_name, patterns)
    }
    slices = await gaps.read("ResourceSlices", client.list(ResourceSlice)) if classes else None
    gpus = (each.spec for each in slices or () if each.spec.driver == "gpu.nvidia.com")
    return Dra(classes, frozenset(spec.node_name for spec in gpus))
