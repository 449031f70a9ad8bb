"""Others that decide where GPU pods go, or how many nodes there are."""

from collections import Counter
from collections.abc import Iterator

from cluster.names import DEFAULT_SCHEDULER
from cluster.settings import Settings
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.result import Finding, note, warning
from gpupack.survey.words import count
from webhook.inventory import NodeOffers

# By a part of a workload's name or image, or of a key on a node. These bring their own device plugin.
_REPLACEMENTS = {
    "HAMi": ("hami-scheduler", "hami-device-plugin", "projecthami/", "hami.io/"),
    "Volcano's vGPU plugin": ("volcano-vgpu", "volcano-device-plugin", "volcano.sh/vgpu", "volcano.sh/gpu-"),
    "gpushare": ("gpushare-", "aliyun.com/gpu-mem"),
}
_SCHEDULERS = {
    "Volcano": ("volcano-scheduler", "/vc-scheduler"),
    "KAI Scheduler": ("kai-scheduler",),
    "Run:ai": ("runai-scheduler",),
    "Koordinator": ("koord-scheduler", "koordinator.sh/gpu"),
    "YuniKorn": ("yunikorn",),
}
_COUNTED = "gpupack counts the pods that it places, but it doesn't look at the cards, and can overfill them."


def check_neighbours(evidence: Evidence) -> Iterator[Finding]:
    survey = evidence.survey
    seen = _signs(evidence)

    for name, marks in _REPLACEMENTS.items():
        if any(mark in seen for mark in marks):
            message = (
                f"{name} is here. It shares GPUs through its own device plugin, unknown to gpupack's ledger."
            )
            remedy = "Give each its own nodes: label gpupack's, and put that label in the setting `selector`."
            if name == "HAMi" and "hami" not in survey.settings.translate:
                remedy += " Pods with HAMi's resources are left to it, and don't get that selector."
            yield warning("other-gpu-scheduler", message, remedy)

    ours = (DEFAULT_SCHEDULER, survey.settings.scheduler_name)
    others = Counter(pod.spec.scheduler_name for pod in survey.gpu_pods if not pod.finished)
    for name, marks in _SCHEDULERS.items():
        if any(mark in seen for mark in marks):
            yield note("other-gpu-scheduler", f"{name} is here. {_COUNTED}")
    for name, pods in sorted(others.items()):
        if name not in ours:
            message = (
                f"The scheduler {name} has {count(pods, 'GPU pod')}, and gpupack has no say in where they go."
            )
            yield note("other-gpu-scheduler", message)

    yield from _autoscalers(evidence)


def _signs(evidence: Evidence) -> str:
    """Return the names and images of the workloads, and the keys on the nodes, as one text."""
    signs = {each.metadata.key for each in evidence.workloads}
    signs |= {container.image for each in evidence.workloads for container in each.pod.containers}
    signs |= {
        key for n in evidence.survey.nodes.values() for key in (*n.metadata.annotations, *n.status.capacity)
    }
    return " ".join(signs)


def autoscaler(evidence: Evidence) -> str:
    """Return "Karpenter", "Cluster Autoscaler" or ""."""
    survey, seen = evidence.survey, _signs(evidence)
    nodes, patterns = survey.nodes.values(), survey.settings.resource_names
    keys = " ".join({key for node in nodes for key in node.metadata.labels})
    if "karpenter.sh" in evidence.api_groups or "karpenter" in seen or "karpenter.sh/" in keys:
        return "Karpenter"
    marked = any(NodeOffers.of(node, patterns).autoscaled for node in nodes)
    return (
        "Cluster Autoscaler" if evidence.cluster_autoscaler or "cluster-autoscaler" in seen or marked else ""
    )


def _autoscalers(evidence: Evidence) -> Iterator[Finding]:
    survey = evidence.survey
    if not (name := autoscaler(evidence)):
        return
    yield from _placeholders(name, survey.settings)
    if survey.settings.selector not in ("auto", {}):
        message = f"{name} adds no node for GPU pods unless its node templates have the labels in `selector`."
        yield warning("autoscaler", message, "Add them to the templates, or set `selector: auto`.")


def _placeholders(autoscaler: str, settings: Settings) -> Iterator[Finding]:
    wanted, mode = autoscaler.lower().replace(" ", "-"), settings.autoscaler.placeholders
    remedy = f"Set `autoscaler.placeholders: {wanted}`."
    if mode == wanted:
        yield note(
            "autoscaler", f"{autoscaler} is here, and placeholders ask it for the cards that pods lack."
        )
    elif mode != "none":
        yield warning(
            "autoscaler", f"{autoscaler} is here, but the placeholders are written for {mode}.", remedy
        )
    else:
        message = (
            f"{autoscaler} is here. It doesn't consult gpupack, so it adds no node for a pod that waits for "
            "GPU memory while replicas are free."
        )
        yield note("autoscaler", message, remedy)
        if settings.pinning != "none":
            message = f"{autoscaler} would add no node for a pinned pod, so sized pods are left unpinned."
            yield warning("autoscaler", message, remedy)
