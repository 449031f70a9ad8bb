"""The check that the chart's kube-scheduler has a version that suits the API server."""

import re
from collections.abc import Iterator

from gpupack.doctor.evidence import Evidence
from gpupack.doctor.result import Finding, fault, warning

_CHECK = "scheduler-version"

Version = tuple[int, int, int]


def check_scheduler_version(evidence: Evidence, server_version: str) -> Iterator[Finding]:
    """Yield a finding if our kube-scheduler's image is of another minor release, or lacks its patches."""
    deployment = evidence.workload("scheduler")
    containers = deployment.pod.containers if deployment else []
    image = next((each.image for each in containers if each.name == "kube-scheduler"), "")
    tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    ours, server = _parse(tag), _parse(server_version)
    if ours is None or server is None:
        return
    facts = f"gpupack's kube-scheduler is {tag}, and the API server is {server_version}."
    remedy = "Run helm upgrade with scheduler.image.tag=v{}.{}.{}.".format(*server)
    if ours[:2] > server[:2]:
        harm = (
            "Kubernetes doesn't support a newer scheduler: it may wait for ever for APIs that aren't served."
        )
        yield fault(_CHECK, f"{facts} {harm}", remedy)
    elif ours[:2] < server[:2]:
        harm = (
            "It ignores newer pod fields, and Kubernetes supports a scheduler only one minor release behind."
        )
        yield warning(_CHECK, f"{facts} {harm}", remedy)
    elif ours[2] == 0 < server[2]:
        harm = "It has none of that release's fixes. This is the default under Argo CD."
        yield warning(_CHECK, f"{facts} {harm}", remedy)


def _parse(text: str) -> Version | None:
    """Return the major, minor and patch numbers of a version such as `v1.33.4-eks-e386d34`."""
    match = re.match(r"v?(1)\.(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2]), int(match[3])) if match else None
