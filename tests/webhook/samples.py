"""Short ways to write and to read the objects in these tests."""

import copy
from pathlib import Path

import jsonpatch

from cluster.objects import Node
from cluster.settings import Settings
from webhook.context import Context, Layer
from webhook.inventory import Inventory, NodeOffers
from webhook.pod import admit_pod

GPU = "nvidia.com/gpu"
MARKER = "gpupack.io/shared-gpu"
PINNED = "gpupack.io/gpu"
ONE_PINNED = {PINNED: "1", GPU: "0"}  # the limits of a container that is pinned to one card
TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")

# Pods as common tools write them. The first line of each says whether it is a GPU pod.
POD_SHAPES = sorted((Path(__file__).parent / "pods").glob("*.yaml"))


def prefixed(policy):
    return {f"gpupack.io/{key}": value for key, value in (policy or {}).items()}


def policy_of(obj):
    """Its gpupack.io annotations, without the figures for its variables."""
    annotations = obj.get("metadata", {}).get("annotations") or {}
    ours = {k.removeprefix("gpupack.io/"): v for k, v in annotations.items() if k.startswith("gpupack.io/")}
    return {key: value for key, value in ours.items() if not key.startswith("container-")}


def written_policy(obj):
    """The same without what admission says of its own decisions."""
    return {
        k: v for k, v in policy_of(obj).items() if k not in ("admitted", "requested-resource", "unpinned")
    }


def gpus_of(pod, index=0):
    """A container's limits other than zero."""
    return {name: amount for name, amount in limits_of(pod, index).items() if amount != "0"}


def limits_of(pod, index=0):
    return pod["spec"]["containers"][index].get("resources", {}).get("limits", {})


def workload(kind, pod, policy=None):
    """A workload of this pod, named like it. `policy` goes on the workload itself."""
    metadata = copy.deepcopy(pod["metadata"])
    identity = {key: metadata.pop(key) for key in ("name", "namespace")}
    labels = {"app": identity["name"]}
    template = {
        "metadata": {**metadata, "labels": metadata.get("labels", {}) | labels},
        "spec": copy.deepcopy(pod["spec"]),
    }
    spec = {"template": template}
    if batch := kind in ("Job", "CronJob"):
        template["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": labels}
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}}
    return {
        "apiVersion": "batch/v1" if batch else "apps/v1",
        "kind": kind,
        "metadata": identity | ({"annotations": prefixed(policy)} if policy else {}),
        "spec": spec,
    }


def template_of(obj):
    return obj["spec"].get("jobTemplate", obj)["spec"]["template"]


def node(spec, *, agent=None, withdrawn=False):
    """A Node whose agent offers `agent` of its resource. If `withdrawn`, its device plugin offers nothing."""
    manifest = spec.manifest()
    for amounts in (manifest["status"]["capacity"], manifest["status"]["allocatable"]):
        amounts |= {name: "0" for name in amounts if withdrawn and name.startswith("nvidia.com/")}
        amounts |= {} if agent is None else {PINNED: str(agent)}
    return manifest


def inventory(*nodes, **options):
    """Of Nodes or the lab's NodeSpecs, with no agent's report."""
    manifests = (each if isinstance(each, dict) else each.manifest() for each in nodes)
    facts = (NodeOffers.of(Node.model_validate(each), Settings().resource_names) for each in manifests)
    return Inventory(((each, frozenset()) for each in facts), **options)


def context(*, nodes=(), layers=(), namespace="default", cluster=None, **settings):
    """`cluster` has the inventory's options."""
    inherited = tuple(Layer(f"layer {index}", prefixed(policy)) for index, policy in enumerate(layers))
    return Context(Settings(**settings), namespace, inherited, inventory(*nodes, **cluster or {}))


def admitted(pod, **situation):
    """The pod after its patch, applied by an independent implementation."""
    return jsonpatch.apply_patch(pod, admit_pod(pod, context(**situation)).operations)


def warnings(pod, **situation):
    return admit_pod(pod, context(**situation)).warnings


def review(obj, **request):
    group, _, version = obj.get("apiVersion", "v1").rpartition("/")
    kind = {"group": group, "version": version, "kind": obj["kind"]}
    fields = {"uid": "42", "kind": kind, "namespace": "default", "operation": "CREATE", "object": obj}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": fields | request}
