"""Short ways to write the pods and workloads that run in the lab."""

from collections.abc import Mapping
from typing import Any

from lab import program
from lab.hardware import GPU
from lab.kube import Object


def pod(
    name: str,
    gpus: int | str = 1,
    *,
    resource: str = GPU,
    namespace: str = "default",
    policy: Mapping[str, str] | None = None,
    uses_mib: int | str | None = None,
    utilization: int | str | None = None,
    runs_for: float | None = None,
    annotations: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    **spec: Any,
) -> Object:
    """Return a pod with one container, `main`, which asks for no GPU if `gpus` is 0.

    `policy` holds gpupack's annotations without their prefix. Other keywords go into the spec.
    """
    behaviour = {
        program.USES_MIB: uses_mib,
        program.UTILIZATION: utilization,
        program.RUNS_FOR: runs_for,
    }
    written = {
        **{f"gpupack.io/{key}": value for key, value in (policy or {}).items()},
        **{key: str(value) for key, value in behaviour.items() if value is not None},
        **(annotations or {}),
    }
    metadata = {"name": name, "namespace": namespace, "annotations": written, "labels": labels}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": {"containers": [container("main", gpus, resource)], **spec},
    }


def container(name: str, gpus: int | str = 1, resource: str = GPU, **fields: Any) -> Object:
    resources = {"resources": {"limits": {resource: str(gpus)}}} if gpus else {}
    return {"name": name, "image": "simulated", **resources, **fields}


def deployment(template: Object, replicas: int = 1) -> Object:
    """Return a Deployment of a pod, named like it. Its pods have the label `app=NAME`."""
    metadata = dict(template["metadata"])
    identity = {key: metadata.pop(key) for key in ("name", "namespace")}
    selector = {"app": identity["name"]}
    metadata["labels"] = metadata.get("labels", {}) | selector
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": identity,
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": selector},
            "template": {"metadata": metadata, "spec": template["spec"]},
        },
    }
