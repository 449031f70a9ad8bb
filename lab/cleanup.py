"""Returning a cluster to an earlier state, far quicker than starting a new one."""

import contextlib
from collections.abc import Collection, Iterator

from lab import caches
from lab.kube import Kube, NotFoundError, Object

_ADMISSION = (
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingAdmissionPolicy",
)

# In the order of deletion: first whatever could refuse a change, then owners before their pods.
KINDS = (
    *_ADMISSION,
    "CronJob",
    "Job",
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "DaemonSet",
    "ControllerRevision",
    "Pod",
    "Node",
    "GpuNode",
    "GpuHistory",
    "PodDisruptionBudget",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "ResourceQuota",
    "LimitRange",
    "NetworkPolicy",
    "Service",
    "Lease",
    "ConfigMap",
    "Secret",
    "RoleBinding",
    "Role",
    "ClusterRoleBinding",
    "ClusterRole",
    "ServiceAccount",
    "PriorityClass",
    "FlowSchema",
    "RuntimeClass",
    "Event",
    "Namespace",
)

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}


class Checkpoint:
    """A record of which objects exist. Restoring it doesn't undo changes made to those objects."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._kept = {_key(kind, metadata) for kind, metadata in self._objects()}

    def restore(self, *, sparing: Collection[str] = ()) -> None:
        """Delete at once every object that has been created since, except of the kinds spared.

        Returns when the webhooks and policies among them are no longer in force.
        """
        removed = set()
        for kind, metadata in self._objects():
            if kind not in sparing and _key(kind, metadata) not in self._kept:
                removed.add(kind)
                with contextlib.suppress(NotFoundError):
                    self._remove(kind, metadata)
        if removed.intersection(_ADMISSION):
            caches.catch_up(self._kube)

    def _objects(self) -> Iterator[tuple[str, Object]]:
        for kind in KINDS:
            with contextlib.suppress(NotFoundError):
                answer = self._kube.request("GET", self._kube.path(kind), headers=_METADATA_ONLY)
                yield from ((kind, item["metadata"]) for item in answer["items"] or [])

    def _remove(self, kind: str, metadata: Object) -> None:
        _, namespace, name = _key(kind, metadata)
        if metadata.get("finalizers"):
            self._kube.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
        self._kube.delete(kind, name, namespace, grace=0)
        if kind == "Namespace":
            # It is empty by now, and the controller that would see to this may not be running.
            emptied = {"kind": kind, "metadata": {"name": name}, "spec": {"finalizers": []}}
            self._kube.replace(emptied, subresource="finalize")


def _key(kind: str, metadata: Object) -> tuple[str, str, str]:
    return kind, metadata.get("namespace", ""), metadata["name"]
