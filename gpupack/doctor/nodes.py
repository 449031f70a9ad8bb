"""Checks of one GPU node: does it offer its cards, and can pods get to it?"""

from collections import Counter
from collections.abc import Iterator

from agent.nvml.causes import lacks_hardware
from cluster import names
from cluster.hardware import MIG_RECONFIGURATION, MIG_STATE, UPGRADE_STATE, maintenance, maintenance_label
from cluster.matching import Constraints, Toleration, is_condition, taint_text, unselected, untolerated
from gpupack.doctor.agents import check_agent, check_agent_pod
from gpupack.doctor.cards import check_books, check_health
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.plugin import is_plugin_pod
from gpupack.doctor.plugins import check_plugin
from gpupack.doctor.result import Cards, Finding, NodeSummary, fault, note, warning
from gpupack.survey.objects import Node
from gpupack.survey.survey import PODS, Survey
from gpupack.survey.words import duration, kubectl, sentence

# Seconds. A MIG change may include a reboot, and an upgrade waits for pods to end and may compile a driver.
_STUCK_AFTER = {MIG_STATE: 20 * 60, UPGRADE_STATE: 60 * 60}
_OPERATOR_PODS = {MIG_STATE: "nvidia-mig-manager", UPGRADE_STATE: "nvidia-driver-daemonset"}

_RUNTIME_CAUSE = "Most often NVML can't be loaded, because the container runtime is not NVIDIA's."
_RUNTIME_REMEDY = (
    "If nvidia-smi fails on the node, fix the driver. Otherwise install the NVIDIA Container Toolkit, make "
    "nvidia the default runtime (nvidia-ctk runtime configure --runtime=containerd --set-as-default), and "
    "restart containerd and the device plugin's pod."
)


def summarize(node: Node, survey: Survey) -> NodeSummary:
    name = node.metadata.name
    views = survey.cards_on(name)
    kinds = Counter((s.resource, s.card.model, s.card.sharing, s.card.replicas, s.card.memory) for s in views)
    age = survey.age_of_readings(name)
    return NodeSummary(
        name=name,
        cards=[
            Cards(
                resource=resource,
                model=model,
                sharing=sharing,
                count=count,
                replicas=replicas,
                memory_mib=mib,
            )
            for (resource, model, sharing, replicas, mib), count in kinds.items()
        ],
        taints=[taint_text(taint) for taint in node.spec.taints],
        readings_age_seconds=None if age is None else int(age),
    )


def check_node(node: Node, evidence: Evidence) -> Iterator[Finding]:
    """Yield a node's findings, stopping at a cause that would explain whatever else is wrong."""
    survey = evidence.survey
    if not node.ready:
        yield warning(
            "node-not-ready", "It is not Ready, so its GPUs weren't checked.", "See to its kubelet."
        )
        return
    yield from _check_maintenance(node, survey)
    if maintenance(node.metadata.labels):
        return
    if not any(offer.allocatable for offer in survey.ledger.states[node.metadata.name].host.offers.values()):
        if node.metadata.name in survey.dra.nodes:
            yield from _check_taints_and_selector(node, evidence)
            return
        yield _offers_nothing(node, evidence)
        yield from check_agent_pod(node.metadata.name, evidence)
        return
    yield from check_agent(node, evidence)
    yield from check_health(node.metadata.name, survey)
    yield from check_plugin(node.metadata.name, survey)
    if PODS not in survey.gaps:  # or unseen pods would pass for stray use, and unseen holders for lost
        yield from check_books(node.metadata.name, survey)
    yield from _check_taints_and_selector(node, evidence)


def _check_maintenance(node: Node, survey: Survey) -> Iterator[Finding]:
    labels = node.metadata.labels

    def log_of(label: str) -> tuple[str, str]:
        where = f"--field-selector spec.nodeName={node.metadata.name}"
        return f"The log of the node's {_OPERATOR_PODS[label]} pod says why.", f"kubectl get pods -A {where}"

    if labels.get(MIG_STATE) == "failed":
        layout = labels.get("nvidia.com/mig.config", "unset")
        message = f"Its MIG reconfiguration has failed: {MIG_STATE}=failed, for the layout {layout}."
        why, command = log_of(MIG_STATE)
        yield fault("mig-failed", message, f"The cards may be in use, or lack that layout. {why}", command)
    if labels.get(UPGRADE_STATE) == "upgrade-failed":
        message = f"Its driver upgrade has failed: {UPGRADE_STATE}=upgrade-failed."
        why, command = log_of(UPGRADE_STATE)
        yield fault("upgrade-failed", message, f"{why} To retry, set the label to upgrade-required.", command)
    if labels.get("nvidia.com/gpu.product", "").endswith("-MIG-INVALID"):
        message = "Its MIG layout is not uniform, which the strategy `single` needs."
        yield fault("mig-invalid", message, "Give all of its cards one profile, or use the strategy `mixed`.")

    if work := maintenance(labels):
        label = maintenance_label(labels)
        kind = MIG_STATE if work == MIG_RECONFIGURATION else UPGRADE_STATE
        since, state = node.labelled_by(label), f"{label}={labels[label]}"
        if since is not None and survey.now - since > _STUCK_AFTER[kind]:
            message = f"Its {work} is stuck: {state} for {duration(survey.now - since)}. It takes no GPU pod."
            yield fault("maintenance-stuck", message, *log_of(kind))
        else:
            yield warning("maintenance", f"A {work} is under way ({state}). It takes no GPU pod until then.")


def _offers_nothing(node: Node, evidence: Evidence) -> Finding:
    survey, name = evidence.survey, node.metadata.name
    report = survey.reports.get(name)
    error = report.error if report else ""
    pod = next((pod for pod in survey.pods_by_node.get(name, ()) if is_plugin_pod(pod)), None)
    container = pod.troubled if pod else None

    if node.metadata.labels.get("nvidia.com/gpu.workload.config", "container") != "container":
        return note("offers-none", "The GPU Operator keeps its cards for virtual machines.")
    if report and report.devices and not error and not any(device.healthy for device in report.devices):
        problems = "; ".join(dict.fromkeys(device.problem or "no cause given" for device in report.devices))
        message = f"It offers no GPU, because every card is unhealthy: {sentence(problems)}"
        return fault("offers-none", message, "Drain the node and reboot it.")

    said, remedy, command = ["It looks like a GPU node, but offers no GPU."], _RUNTIME_REMEDY, ""
    if pod and container:
        said.append(f"The device plugin is failing ({container.trouble}).")
        command = kubectl(
            "logs", "-n", pod.metadata.namespace, pod.metadata.name, "-c", container.name, "--previous"
        )
    elif pod:
        command = f"kubectl logs -n {pod.metadata.namespace} {pod.metadata.name}"
    if error:
        said.append(f"The agent says: {sentence(error)}")
        if report and lacks_hardware(report):
            remedy += " If it has no GPU, remove its GPU taint and labels."
    elif report and report.devices and not survey.ledger.states[name].stale:
        said.append("The agent can read its cards, so the trouble is with the device plugin.")
        remedy = "See that NVIDIA's device plugin runs there, with NVIDIA's container runtime."
    elif pod is None and PODS not in survey.gaps:
        said.append("No pod of NVIDIA's device plugin is there.")
        remedy = "See that the plugin is installed, selects this node and tolerates its taints. It also "
        remedy += "needs the driver, and NVIDIA's container runtime."
    else:
        said.append(_RUNTIME_CAUSE)
    return fault("offers-none", " ".join(said), remedy, command)


def _check_taints_and_selector(node: Node, evidence: Evidence) -> Iterator[Finding]:
    """Yield the taints and selectors that keep a pod that asks only for a GPU off a node."""
    pod = _plain_gpu_pod(evidence)
    if node.spec.unschedulable:
        yield note("cordoned", "It is cordoned.")
    if taints := [taint_text(t) for t in untolerated(node, pod.tolerations) if not is_condition(t)]:
        message = f"gpupack adds no toleration for {', '.join(taints)}, so only pods with their own go there."
        yield warning("taint", message, "Unless that is intended, add it to the setting `tolerations`.")
    if lacking := unselected(node, pod):
        message = f"It lacks {lacking}, which every GPU pod is made to select, so none goes there."
        everywhere = all(unselected(each, pod) for each in evidence.survey.gpu_nodes)
        yield (fault if everywhere else warning)(
            "selector", message, "Label the node, or change the setting `selector`."
        )


def _plain_gpu_pod(evidence: Evidence) -> Constraints:
    """Return the tolerations and selector that the dry run got or, failing that, those of the settings."""
    trial, settings = evidence.trial, evidence.survey.settings
    if trial and trial.pod and names.ADMITTED in trial.pod.metadata.annotations:
        return trial.pod.spec
    return Constraints(
        node_selector={} if settings.selector == "auto" else settings.selector,
        tolerations=[Toleration.model_validate(each.model_dump()) for each in settings.tolerations],
    )
