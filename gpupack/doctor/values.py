"""The chart's values for one cluster, each with its reason. Pure."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from cluster import names
from cluster.matching import Toleration, is_condition, taint_text, untolerated
from cluster.objects import Json, Taint
from cluster.request import offered
from cluster.settings import Settings
from cluster.text import plain
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.neighbours import autoscaler
from gpupack.survey.survey import GKE_LABEL
from gpupack.survey.words import some

_OVERLAYS = ("calico-node", "cilium", "kube-flannel", "weave-net")


class Value(NamedTuple):
    path: str  # with dots
    value: object
    why: str


def values_for(evidence: Evidence) -> list[Value]:
    return [*_runtime(evidence), *_taints(evidence), *_platform(evidence), *_companions(evidence)]


def as_yaml(values: list[Value], server: str) -> str:
    lines = [f"# Values for gpupack's chart on {plain(server)}. Add image.repository."]
    opened: list[str] = []
    for path, value, why in sorted(values, key=lambda each: each.path):
        *parents, key = path.split(".")
        for depth, parent in enumerate(parents):
            if opened[: depth + 1] != parents[: depth + 1]:
                lines.append(f"{'  ' * depth}{parent}:")
        opened, indent = parents, "  " * len(parents)
        lines += [f"{indent}# {plain(why)}", f"{indent}{key}: {json.dumps(value)}"]
    return "\n".join(lines)


def _runtime(evidence: Evidence) -> Iterator[Value]:
    survey, plugins = evidence.survey, evidence.plugins
    nodes = {node.metadata.name: node.metadata.labels for node in survey.gpu_nodes}
    dra = {
        name
        for name in survey.dra.nodes & nodes.keys()
        if not offered(survey.nodes[name].status.allocatable, survey.settings.resource_names)
    }
    label = "Label the release's namespace resource.kubernetes.io/admin-access=true."
    if dra and dra == nodes.keys():
        yield Value("agent.runtime", "dra", f"NVIDIA's DRA driver serves the GPUs. {label}")
        if not all(labels.get("nvidia.com/gpu.present") == "true" for labels in nodes.values()):
            yield Value(
                "agent.nodeSelector", {"nvidia.com/gpu.present": "true"}, "Give every GPU node this label."
            )
        return
    if dra:
        selector = {"gpupack.io/dra": "true"}
        yield Value(
            "agent.draNodeSelector",
            selector,
            f"Give {some(sorted(dra), 20)} this label: they have DRA. {label}",
        )
    uses_cdi = any("cdi" in (each.option("device-list-strategy", "envvar", None) or "") for each in plugins)
    needed = next(filter(None, (each.daemons.pod.runtime_class_name for each in plugins)), "")
    if evidence.nri:
        yield Value("agent.runtime", "nri", "The GPU Operator hands cards over through NRI.")
    elif uses_cdi and "nvidia" in (evidence.runtime_classes or ()):
        yield Value("agent.runtime", "cdi", "The device plugin hands cards over through CDI.")
    elif any(each.is_gkes for each in plugins) or (
        not plugins and any(GKE_LABEL in each for each in nodes.values())
    ):
        yield Value("agent.runtime", "host", "GKE keeps the driver in a folder of the node's.")
    else:
        yield Value(
            "agent.runtime", "legacy", "The agent gets NVML from NVIDIA's runtime, or from the node's driver."
        )
        if needed and not uses_cdi:
            why = f"The device plugin needs the runtime class {needed}"
            yield Value("agent.runtimeClassName", needed, f"{why}, and so does the agent.")
            yield Value("settings.runtimeClassName", needed, f"{why}, and so do GPU pods.")


def _taints(evidence: Evidence) -> Iterator[Value]:
    usual = [Toleration.model_validate(each.model_dump()) for each in Settings().tolerations]
    by_node = [
        [t for t in untolerated(node, usual) if not is_condition(t)] for node in evidence.survey.gpu_nodes
    ]
    taints = list(
        {taint_text(t): t for each in by_node for t in each if not t.key.endswith("Autoscaler")}.values()
    )
    first = {"key": names.GPU, "operator": "Exists"}
    if taints:
        why = "The agent must run on every GPU node, whatever its taints."
        yield Value("agent.tolerations", [first, *map(_toleration, taints)], why)
    # A taint that only some GPU nodes have may keep them for one team.
    if common := [
        t for t in taints if (t.key, t.value) == ("sku", "gpu") or all(t in each for each in by_node)
    ]:
        why = "Every GPU pod gets these, as the taints are on all GPU nodes, or are AKS's for GPUs."
        yield Value(
            "settings.tolerations", [first | {"effect": "NoSchedule"}, *map(_toleration, common)], why
        )


def _toleration(taint: Taint) -> Json:
    match = {"value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **match, "effect": taint.effect}


def _platform(evidence: Evidence) -> Iterator[Value]:
    labels = " ".join({key for node in evidence.survey.nodes.values() for key in node.metadata.labels})
    daemons = {each.metadata.name for each in evidence.workloads}
    if "security.openshift.io" in evidence.api_groups or "node.openshift.io/" in labels:
        yield Value("openshift.enabled", True, "This is OpenShift.")
    if "cloud.google.com/gke-" in labels:
        yield Value(
            "webhook.port",
            10250,
            "A private GKE cluster's firewall lets the API server reach only this port.",
        )
    if (
        "eks.amazonaws.com/" in labels
        and "aws-node" not in daemons
        and any(name.startswith(_OVERLAYS) for name in daemons)
    ):
        yield Value("webhook.hostNetwork", True, "EKS's API server can't reach an overlay network.")
    if "microk8s.io/" in labels:
        yield Value("agent.kubeletRoot", "/var/snap/microk8s/common/var/lib/kubelet", "This is MicroK8s.")
    if "k0sproject.io/" in labels or "k0s.k0sproject.io" in evidence.api_groups:
        yield Value("agent.kubeletRoot", "/var/lib/k0s/kubelet", "This is k0s.")


def _companions(evidence: Evidence) -> Iterator[Value]:
    if name := autoscaler(evidence):
        why = f"{name} is here, and needs placeholders to add nodes for sized pods."
        yield Value("settings.autoscaler.placeholders", name.lower().replace(" ", "-"), why)
    if "monitoring.coreos.com" in evidence.api_groups:
        why = "The Prometheus Operator is here. Add the labels that your Prometheus selects by."
        yield Value("monitoring.serviceMonitor.enabled", True, why)
        yield Value("monitoring.alerts.enabled", True, why)
    if any("grafana" in each.metadata.name for each in evidence.workloads):
        yield Value("monitoring.dashboard.enabled", True, "Grafana is here.")
