"""The check for pods that ask HAMi or KAI Scheduler for a GPU, and that gpupack hasn't translated."""

from collections import defaultdict
from collections.abc import Iterator

from cluster import names
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.result import Finding
from gpupack.survey.objects import Pod
from gpupack.survey.words import count
from webhook.foreign.detect import asked_system
from webhook.foreign.system import System


def check_foreign_pods(evidence: Evidence, namespace: str | None) -> Iterator[Finding]:
    survey, found = evidence.survey, defaultdict(list)
    for pod in survey.pods:
        if pod.finished or namespace not in (None, pod.metadata.namespace):
            continue
        if (system := asked_system(pod)) and not _is_translated(pod, system, evidence):
            found[system].append(pod)
    for system, pods in found.items():
        # Its webhook names its scheduler in every pod that it serves.
        unserved = sum(pod.waiting or pod.spec.scheduler_name != system.scheduler for pod in pods)
        message = f"Written for {system.title}, and not translated: {count(len(pods), 'pod')}."
        if unserved:
            message += f" {system.title} hasn't given {unserved} of them a GPU."
        remedy = "To run them on gpupack, create them again"
        if system.name not in survey.settings.translate:
            remedy += f" after adding {system.name} to the setting `translate`"
        yield Finding(
            level="warning" if unserved else "note",
            check="foreign-pods",
            message=message,
            remedy=f"{remedy}.",
            pods=sorted(pod.metadata.key for pod in pods),
        )


def _is_translated(pod: Pod, system: System, evidence: Evidence) -> bool:
    """Return whether the webhook has translated the pod. That leaves its annotations, but no resource."""
    settings = evidence.survey.settings
    taken_over = names.ADMITTED in pod.metadata.annotations and pod.spec.scheduler_name != system.scheduler
    return system.name in settings.translate and taken_over and not system.resources
