"""Checks of gpupack's own webhook and scheduler, by what they do and not by how they were deployed."""

from collections.abc import Iterator

from cluster import names
from cluster.names import DEFAULT_SCHEDULER
from cluster.request import offered
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.result import Finding, fault, note, ok, warning
from gpupack.survey.install import WEBHOOKS
from gpupack.survey.survey import Survey
from gpupack.survey.words import sentence, some

_BLIND = "placed without regard to GPU memory"


def check_services(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.installed and WEBHOOKS in evidence.survey.gaps:
        yield note("install-unknown", "There is no sign of gpupack in the little that could be read.")
        return
    if not evidence.installed:
        yield note("not-installed", "gpupack is not installed.", "docs/install.md has the steps.")
        yield _own_scheduler(evidence.survey)
        return
    yield from _webhook(evidence)
    yield from _scheduler(evidence)
    yield from _our_pods(evidence)


def managed_resources(survey: Survey) -> list[str]:
    """Return the resource names for which kube-scheduler must call the extender."""
    patterns = survey.settings.resource_names
    on_offer = {
        name
        for node in survey.gpu_nodes
        for name in offered(node.status.allocatable | node.status.capacity, patterns)
    }
    return [*sorted(on_offer), *[names.PLUGIN_GPU] * (survey.settings.pinning == "plugin")]


def _webhook(evidence: Evidence) -> Iterator[Finding]:
    survey, trial = evidence.survey, evidence.trial
    registration = survey.install.registration
    if trial and trial.audited:
        message = "The webhook answers, in audit mode: it says what it would change, and changes nothing."
        yield note("webhook-audit", message, "When its warnings look right, set `mode: enforce`.")
    elif trial and trial.answered:
        yield ok(
            "webhook", f"The webhook admitted a GPU pod, in a dry run in the namespace {trial.namespace}."
        )
    elif trial and trial.error:
        message = f"The webhook is down and fails closed, so GPU pods are refused: {sentence(trial.error)}"
        yield fault("webhook-down", message, *_webhook_remedy(evidence))
    elif trial and (registration or (WEBHOOKS in survey.gaps and survey.has_webhook)):
        message = (
            f"The webhook is down or out of reach: a GPU pod came back unchanged from a dry run in the "
            f"namespace {trial.namespace}. New GPU pods get no toleration, and are {_BLIND}."
        )
        yield fault("webhook-down", message, *_webhook_remedy(evidence))
    elif trial or (registration is None and WEBHOOKS not in survey.gaps):
        message = f"The webhook is switched off or not registered, so new GPU pods are {_BLIND}."
        yield warning("webhook-off", message, "To switch it on, run helm upgrade with webhook.enabled=true.")


def _webhook_remedy(evidence: Evidence) -> tuple[str, str]:
    survey = evidence.survey
    client = survey.install.registration.hook.client_config if survey.install.registration else None
    if client and client.url:
        return f"See that gpupack webhook runs at {client.url}, with a certificate that caBundle trusts.", ""
    command = f"kubectl logs -n {survey.settings.namespace} deployment/gpupack-webhook"
    if client and not client.ca_bundle:
        return (
            "Its caBundle is empty: the webhook, or your certificate provider, has not filled it in.",
            command,
        )
    return "See that its pods are ready, and that no firewall keeps the API server from their port.", command


def _scheduler(evidence: Evidence) -> Iterator[Finding]:
    survey, trial = evidence.survey, evidence.trial
    name, state = survey.settings.scheduler_name, survey.install.scheduler
    admitted = trial.pod if trial and trial.pod and names.ADMITTED in trial.pod.metadata.annotations else None
    routed_to = admitted.spec.scheduler_name if admitted else DEFAULT_SCHEDULER
    deployed = evidence.workload("scheduler") is not None
    logs = f"kubectl logs -n {survey.settings.namespace} deployment/gpupack-scheduler --all-containers"

    if state == "running" and admitted and routed_to == name:
        yield ok("scheduler", f"{name} holds its Lease, and GPU pods are routed to it.")
    elif state == "running" and admitted:
        message = f"{name} holds its Lease, but the webhook routes GPU pods to {routed_to}."
        yield warning("not-routed", message, "See that both have the same schedulerName in their settings.")
    elif state == "running":
        yield ok("scheduler", f"{name} holds its Lease.")
    elif state == "stopped" or (state == "absent" and (deployed or routed_to == name)):
        sign = "its Lease has run out" if state == "stopped" else "it has never taken its Lease"
        message = f"{name} is not running: {sign}. New GPU pods wait for it."
        remedy = "kube-scheduler runs only while the extender beside it is ready, so read the logs of both."
        yield fault("scheduler-down", message, remedy, logs if deployed else "")
    elif state == "absent":
        message = f"{name} has no Lease in {survey.settings.namespace}. GPU pods would wait for it."
        remedy = "Start it with leader election on. If the extender serves your own kube-scheduler, set "
        yield warning("scheduler-absent", message, remedy + f"`schedulerName: {DEFAULT_SCHEDULER}`.")

    if state in ("own", "absent") and not deployed and routed_to == DEFAULT_SCHEDULER:
        yield _own_scheduler(survey)


def _own_scheduler(survey: Survey) -> Finding:
    listed = ", ".join(managed_resources(survey)) or f"{names.GPU}, though no node offers it yet"
    message = f"If the extender serves your own kube-scheduler, its managedResources must list {listed}."
    return note("managed-resources", message)


def _our_pods(evidence: Evidence) -> Iterator[Finding]:
    """Yield a warning for each of gpupack's pods that is failing. Other checks say if its service is down."""
    for component in ("webhook", "scheduler"):
        troubles = {}
        for pod in evidence.survey.pods:
            if not evidence.is_part(pod, component):
                continue
            if container := pod.troubled:
                troubles[pod.metadata.key] = container.trouble
            elif pod.waiting and (scheduled := pod.status.condition("PodScheduled")):
                troubles[pod.metadata.key] = scheduled.message
        if troubles:
            causes = sentence(some(troubles.values(), 1))
            namespace, _, name = min(troubles).partition("/")
            remedy = image_remedy(causes) or "Its Events and its log say more."
            finding = warning("our-pods", f"A {component} pod can't run: {causes}", remedy)
            finding.command, finding.pods = f"kubectl describe pod -n {namespace} {name}", sorted(troubles)
            yield finding


def image_remedy(trouble: str) -> str:
    if "ImagePull" not in trouble and "ErrImage" not in trouble:
        return ""
    return "Build and push an image from gpupack bundle, and set image.repository (docs/install.md)."
