"""What holder and placeholder pods have in common: they do nothing, and have no privileges."""

from cluster import names
from cluster.api import Api
from cluster.objects import ConfigMap, Json
from cluster.settings import Settings


def own_pod(name: str, component: str, resources: Json, settings: Settings) -> Json:
    """Return the manifest of a pod with the label `gpupack.io/COMPONENT`."""
    labels = {"app.kubernetes.io/name": "gpupack", "app.kubernetes.io/component": component}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {names.PREFIX + component: "true", **labels}},
        "spec": {
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "imagePullSecrets": [{"name": name} for name in settings.holder.image_pull_secrets],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [
                {
                    "name": component,
                    "image": settings.holder.image,
                    "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
                    "resources": resources,
                    "securityContext": {
                        "allowPrivilegeEscalation": False,
                        "readOnlyRootFilesystem": True,
                        "capabilities": {"drop": ["ALL"]},
                    },
                }
            ],
        },
    }


def owned_by(pod: Json, owner: Json | None) -> Json:
    references = [{"apiVersion": "v1", "controller": True, **owner}] if owner else []
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": references}}


async def chart_owner(api: Api, settings: Settings) -> Json | None:
    """Return a reference to the chart's ConfigMap, which an uninstall deletes, or None if there is none."""
    name = settings.holder.owner
    found = await api.get(ConfigMap, name, namespace=settings.namespace)
    return {"kind": "ConfigMap", "name": name, "uid": found.metadata.uid} if found else None
