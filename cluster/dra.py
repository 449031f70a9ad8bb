"""Narrow views of Dynamic Resource Allocation's objects, as NVIDIA's driver writes them."""

import json

from pydantic import AliasPath, Field

from cluster.objects import Json, Model, Object, Taint

DRIVER = "gpu.nvidia.com"  # also the name of its DeviceClass for whole cards
API_VERSION = "resource.k8s.io/v1"


class DeviceClass(Object):
    group = f"/apis/{API_VERSION}"
    plural = "deviceclasses"

    extended_resource: str = Field(default="", validation_alias=AliasPath("spec", "extendedResourceName"))


class SliceDevice(Model):
    name: str = ""  # such as gpu-0, by the card's minor number
    uuid: str = Field(default="", validation_alias=AliasPath("attributes", "uuid", "string"))
    taints: list[Taint] = Field(default_factory=list)
    allow_multiple_allocations: bool = False  # the driver's alpha sharing is on


class SliceSpec(Model):
    driver: str = ""
    node_name: str = ""
    pool: str = Field(default="", validation_alias=AliasPath("pool", "name"))
    devices: list[SliceDevice] = Field(default_factory=list)


class ResourceSlice(Object):
    group = f"/apis/{API_VERSION}"
    plural = "resourceslices"

    spec: SliceSpec = Field(default_factory=SliceSpec)


class Allocated(Model):
    driver: str = ""
    device: str = ""
    admin_access: bool = False  # it only watches the device, and keeps it from nobody


class ResourceClaim(Object):
    group = f"/apis/{API_VERSION}"
    plural = "resourceclaims"

    results: list[Allocated] = Field(
        default_factory=list, validation_alias=AliasPath("status", "allocation", "devices", "results")
    )


class DeviceTaintRule(Model):
    selector: dict[str, str] | None = Field(
        default=None, validation_alias=AliasPath("spec", "deviceSelector")
    )
    taint: Taint = Field(default_factory=Taint, validation_alias=AliasPath("spec", "taint"))

    def selects(self, pool: str, device: str) -> bool:
        facts = {"driver": DRIVER, "pool": pool, "device": device}
        return self.selector is not None and self.selector.items() <= facts.items()


def claim_for_card(name: str, uuid: str) -> Json:
    """Return the manifest of a claim for exactly one card."""
    selector = {"cel": {"expression": f"device.attributes['{DRIVER}'].uuid == {json.dumps(uuid)}"}}
    request = {"name": "card", "exactly": {"deviceClassName": DRIVER, "selectors": [selector]}}
    spec = {"devices": {"requests": [request]}}
    return {"apiVersion": API_VERSION, "kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec}
