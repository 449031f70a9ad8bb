"""Checks of a node's readings, and of the agent that should be taking them."""

from collections.abc import Iterator

from cluster.gpunode import ErrorCode, GpuNodeStatus
from cluster.matching import is_condition, taint_text, unselected, untolerated
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.result import Finding, fault, ok, warning
from gpupack.doctor.services import image_remedy
from gpupack.survey.objects import Node, Pod
from gpupack.survey.survey import PODS, REPORTS, Survey
from gpupack.survey.words import count, duration, sentence, some

_FALLBACK = "so it ranks last, and its live use is unknown"
_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
_RUNTIME_REMEDY = (
    "The container runtime can't set up its container. If nvidia-smi fails on the node, fix the driver, "
    "and the agent starts by itself. Otherwise see that the chart's agent.runtime suits the node."
)


def check_agents(evidence: Evidence) -> Iterator[Finding]:
    survey = evidence.survey
    nodes = [name for name in survey.nodes if survey.ledger.states[name].pools]
    if not evidence.installed or REPORTS in survey.gaps or not nodes:
        return
    if not survey.reports and evidence.agents is None:
        message = "No agent reports, so pods are placed by their declared sizes alone."
        yield warning("no-agents", message, "Install the CRD, and run gpupack agent on every GPU node.")
    elif not any(survey.ledger.states[name].stale or _failing_pod(name, evidence) for name in nodes):
        which = f"all {len(nodes)} GPU nodes" if len(nodes) > 1 else count(len(nodes), "GPU node")
        yield ok("agents", f"The readings of {which} are fresh.")


def check_agent(node: Node, evidence: Evidence) -> Iterator[Finding]:
    """Yield what is wrong with the readings of a node that offers GPUs."""
    survey, name = evidence.survey, node.metadata.name
    report, age = survey.reports.get(name), survey.age_of_readings(name)
    if REPORTS in survey.gaps or not (survey.reports or evidence.agents):
        return
    if report and report.error:
        message = f"The agent can't read its GPUs, {_FALLBACK}. It says: {sentence(report.error)}"
        yield fault("nvml", message, _nvml_remedy(report), _logs_command(name, evidence))
        yield from check_agent_pod(name, evidence)
    elif survey.ledger.states[name].stale:
        sign = "It has no readings" if age is None else f"Its readings are stale, {duration(age)} old"
        cause, remedy, command = _why_no_readings(node, evidence)
        yield fault("no-readings", f"{sign}, {_FALLBACK}. {cause}".strip(), remedy, command)
    elif report:
        yield from check_agent_pod(name, evidence)
        yield from _check_fresh_readings(name, report, survey)
        for lack in report.warnings:
            yield warning("agent", f"The agent says: {sentence(lack)}", "docs/agent.md says what it needs.")


def check_agent_pod(node: str, evidence: Evidence) -> Iterator[Finding]:
    """Yield an agent that can't start or keeps crashing, without waiting for its readings to go stale."""
    if pod := _failing_pod(node, evidence):
        yield fault("agent-down", *_why_failing(pod))


def _failing_pod(node: str, evidence: Evidence) -> Pod | None:
    pods = evidence.survey.pods_by_node.get(node, ())
    agents = (pod for pod in pods if evidence.is_part(pod, "agent") and not pod.metadata.deletion_timestamp)
    return next((pod for pod in agents if pod.troubled), None)


def _why_failing(pod: Pod) -> tuple[str, str, str]:
    """Return the cause, the remedy and a command for an agent's pod that has a troubled container."""
    container = pod.troubled
    assert container is not None
    states = (container.state.waiting, container.state.terminated, container.last_state.terminated)
    if any(state and state.reason in ("StartError", "RunContainerError") for state in states):
        remedy = _RUNTIME_REMEDY
    else:
        remedy = image_remedy(container.trouble) or "Its Events and its log say more."
    command = f"kubectl describe pod -n {pod.metadata.namespace} {pod.metadata.name}"
    return f"The agent can't run: {sentence(container.trouble)}", remedy, command


def _nvml_remedy(report: GpuNodeStatus) -> str:
    if report.error_code in (ErrorCode.NVML_FAILED, ErrorCode.DRIVER_NOT_LOADED):
        return "Run nvidia-smi on the node. docs/agent.md has the remedy for each error."
    remedy = "The device plugin works there, so see that the chart's agent.runtime suits the node"
    return f"{remedy} (docs/install.md)."


def _check_fresh_readings(node: str, report: GpuNodeStatus, survey: Survey) -> Iterator[Finding]:
    """Yield what is wrong with readings that count as fresh."""
    ahead = report.observed_at.timestamp() - survey.now if report.observed_at else 0
    if ahead > survey.settings.placement.stale_after_seconds:
        message = f"Its readings are dated {duration(ahead)} ahead, so they go stale that much too late."
        yield warning("clock", message, "Set the node's clock right.")
    if unread := [view.resource for view in survey.cards_on(node) if not view.card.uuid]:
        message = f"It offers {some(unread)}, but the agent reports no such GPU, so live use is unknown."
        yield warning("unreported", message, "Compare gpupack agent --once with nvidia-smi there.")


def _why_no_readings(node: Node, evidence: Evidence) -> tuple[str, str, str]:
    survey, agents, name = evidence.survey, evidence.agents, node.metadata.name
    namespace = survey.settings.namespace
    pod = next((pod for pod in survey.pods_by_node.get(name, ()) if evidence.is_part(pod, "agent")), None)
    if pod and pod.troubled:
        return _why_failing(pod)
    if pod:
        return (
            "",
            "Read the agent's log, and see that the node's clock is right.",
            _logs_command(name, evidence),
        )
    if agents is None or PODS in survey.gaps:
        remedy = "See that gpupack agent runs there, and that the node's clock is right."
        return "", f"{remedy} After an uninstall, delete the GpuNode CRD.", ""
    if taints := [taint_text(t) for t in untolerated(node, agents.pod.tolerations) if not is_condition(t)]:
        return f"The agent doesn't tolerate {', '.join(taints)}.", "Add that to agent.tolerations.", ""
    if lacking := unselected(node, agents.pod):
        return f"The agent selects {lacking}.", "Label the node, or change agent.nodeSelector.", ""
    if survey.namespaces.get(namespace, {}).get(_SECURITY_LABEL, "privileged") != "privileged":
        command = f"kubectl label namespace {namespace} {_SECURITY_LABEL}=privileged --overwrite"
        return "Pod Security keeps the agent out of its namespace.", "Let it in:", command
    command = f"kubectl describe daemonset -n {namespace} {agents.metadata.name}"
    return "It has no agent pod.", "The DaemonSet's Events say why.", command


def _logs_command(node: str, evidence: Evidence) -> str:
    pods = (
        pod.metadata for pod in evidence.survey.pods_by_node.get(node, ()) if evidence.is_part(pod, "agent")
    )
    return next((f"kubectl logs -n {meta.namespace} {meta.name}" for meta in pods), "")
