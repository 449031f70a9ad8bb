"""Clusters written by hand, as they are where gpupack runs without its chart."""

import time

from cluster import names
from cluster.objects import timestamp
from lab import caches
from lab.hardware import NodeSpec
from lab.manifests import pod
from tests.rigs.static import add_static_nodes, idle_status

OURS = "gpupack-scheduler"
SYSTEM = "gpupack-system"
PLUGIN_IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"


def ago(seconds):
    return timestamp(time.time() - seconds)


def add_node(kube, name="n1", *, pins=False, **options):
    spec = NodeSpec(name, **options)
    add_static_nodes(kube, [spec], pins=pins)
    return spec


def report(kube, spec, *devices, **status):
    """Replaces a node's readings. Each of `devices` is laid over an idle one."""
    idle = idle_status(spec)
    for device, changes in zip(idle["devices"], devices, strict=False):
        device.update(changes)
    kube.replace(kube.get("GpuNode", spec.name) | {"status": idle | status}, subresource="status")


def admitted(name, gpus=1, **options):
    """A pod as the webhook leaves it."""
    annotations = {names.ADMITTED: "true", **options.pop("annotations", {})}
    return pod(name, gpus, annotations=annotations, **{"schedulerName": OURS, **options})


def resident(kube, name, node, used, *, use=None, **options):
    """Creates a pod on a node, and returns its line for the node's report."""
    meta = kube.create(admitted(name, nodeName=node, **options))["metadata"]
    identity = {key: meta[key] for key in ("namespace", "name", "uid")}
    return {**identity, "replicas": 1, "usedMiB": used, "peakMiB": used, "utilization": 50, **(use or {})}


def holding(*uses, stray=0):
    return {"pods": list(uses), "usedMiB": stray + sum(use["usedMiB"] for use in uses)}


def hold_lease(plane, renewed=0, namespace=SYSTEM):
    plane.create_namespace(namespace)
    spec = {"holderIdentity": "a", "leaseDurationSeconds": 300, "renewTime": f"{ago(renewed)[:-1]}.000000Z"}
    plane.kube.apply({"kind": "Lease", "metadata": {"name": OURS, "namespace": namespace}, "spec": spec})


def add_settings(plane, text, namespace=SYSTEM):
    plane.create_namespace(namespace)
    metadata = {"name": "gpupack-settings", "namespace": namespace}
    plane.kube.apply({"kind": "ConfigMap", "metadata": metadata, "data": {"settings.yaml": text}})


def add_daemon_set(kube, name, *, namespace="kube-system", image=PLUGIN_IMAGE, env=None, args=(), **spec):
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    container = {"name": "main", "image": image, "env": variables, "args": list(args)}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **spec}}
    metadata = {"name": name, "namespace": namespace}
    body = {"selector": {"matchLabels": {"app": name}}, "template": template}
    kube.create({"kind": "DaemonSet", "metadata": metadata, "spec": body})


def add_failing_pod(plane, name, namespace, node, reason, message, labels=None):
    plane.create_namespace(namespace)
    plane.kube.create(pod(name, 0, namespace=namespace, nodeName=node, labels=labels))
    status = {
        "name": "main",
        "image": "simulated",
        "imageID": "",
        "ready": False,
        "restartCount": 7,
        "state": {"waiting": {"reason": reason, "message": message}},
        "lastState": {"terminated": {"exitCode": 1, "reason": "Error", "message": message}},
    }
    set_status(plane.kube, name, namespace, containerStatuses=[status])


def set_status(kube, name, namespace="default", **status):
    kube.patch("Pod", name, {"status": status}, namespace, subresource="status")


def limited_user(plane, *, everywhere=(), in_default=()):
    """The kubeconfig of someone who may read only these resources."""
    kube = plane.kube
    kube.create({"kind": "ServiceAccount", "metadata": {"name": "reader"}})
    subjects = [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}]
    for kind, resources in (("ClusterRole", everywhere), ("Role", in_default)):
        rule = {"apiGroups": ["*"], "resources": list(resources), "verbs": ["get", "list", "watch"]}
        kube.create({"kind": kind, "metadata": {"name": "reader"}, "rules": [rule] if resources else []})
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "reader"}
        binding = {"metadata": {"name": "reader"}, "roleRef": role, "subjects": subjects}
        kube.create({"kind": f"{kind}Binding", **binding})
    caches.catch_up(kube)
    return plane.write_kubeconfig(plane.token("reader", "default"))
