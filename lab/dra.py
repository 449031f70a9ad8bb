"""The objects by which NVIDIA's DRA driver serves a simulated node's cards as `nvidia.com/gpu`."""

from lab.hardware import GPU, NodeSpec
from lab.kube import Object

FEATURE_GATE = "--feature-gates=DRAExtendedResource=true"
"""For the API server and every kube-scheduler. It exists from Kubernetes 1.34, and is on from 1.36."""

_API_VERSION, _DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"


def objects(spec: NodeSpec) -> list[Object]:
    """Return the cluster's DeviceClass and the node's ResourceSlice."""
    selector = {"cel": {"expression": f"device.driver == '{_DRIVER}'"}}
    devices = {
        "driver": _DRIVER,
        "nodeName": spec.name,
        "pool": {"name": spec.name, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": f"gpu-{index}"} for index in range(spec.cards)],
    }
    return [
        _object("DeviceClass", _DRIVER, {"extendedResourceName": GPU, "selectors": [selector]}),
        _object("ResourceSlice", spec.name, devices),
    ]


def _object(kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
