"""Whether a GPU pod went through the webhook and, if not, whether it should have. Pure."""

from typing import Literal

from cluster import names
from cluster.matching import selects
from cluster.policy import Policy
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey

Admission = Literal["admitted", "ignored", "no webhook", "excluded", "audited", "older", "missed"]


def admission(pod: Pod, survey: Survey) -> Admission:
    """Return "admitted", or why the webhook left a pod unchanged. Only "missed" is a fault."""
    meta, registration = pod.metadata, survey.install.registration
    if names.ADMITTED in meta.annotations:
        return "admitted"
    if Policy.parse(meta.annotations, lenient=True).ignore:
        return "ignored"
    if not survey.covers(meta.namespace):
        return "excluded"
    if survey.settings.mode == "audit":
        return "audited"
    if not survey.has_webhook:
        return "no webhook"
    if registration is None:
        return "missed"
    if not selects(registration.hook.object_selector, meta.labels):
        return "excluded"
    created = meta.creation_timestamp
    return "older" if created and created.timestamp() < registration.since else "missed"
