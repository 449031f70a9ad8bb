"""Trying the webhook as a user would: with a GPU pod, through the API server. Nothing is stored."""

from dataclasses import dataclass
from http import HTTPStatus

from cluster import names
from cluster.api import ApiError
from cluster.objects import Json
from gpupack.survey.client import Client, describe
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey

DRY_RUN = "the webhook with a dry run"

_MOST_TRIES = 4


@dataclass(frozen=True)
class Trial:
    namespace: str
    pod: Pod | None = None  # as it would have been stored
    audited: bool = False
    error: str = ""  # why our webhook made the create fail

    @property
    def answered(self) -> bool:
        marks = self.pod.metadata.annotations if self.pod else {}
        return self.audited or names.ADMITTED in marks or f"{names.PREFIX}ignore" in marks


async def try_webhook(client: Client, survey: Survey, preferred: str) -> Trial | None:
    """A namespace may refuse the pod for reasons of its own, such as a quota, so a few are tried."""
    in_use = (pod.metadata.namespace for pod in survey.gpu_pods)
    namespaces = dict.fromkeys((preferred, *in_use, "default", *survey.namespaces))
    registration, refusals = survey.install.registration, []
    for namespace in [each for each in namespaces if survey.covers(each)][:_MOST_TRIES]:
        try:
            raw, warnings = await client.dry_run(_pod(survey), namespace)
        except ApiError as error:
            if error.status in (0, HTTPStatus.UNAUTHORIZED):
                raise
            ours = registration.hook.name if registration else "pods.gpupack.io"
            if f'failed calling webhook "{ours}"' in str(error):
                return Trial(namespace, error=str(error))
            refusals.append(describe(error) if "cannot create resource" in str(error) else str(error))
        else:
            audited = any("gpupack, in audit mode" in warning for warning in warnings)
            return Trial(namespace, Pod.model_validate(raw), audited)
    survey.gaps.add(DRY_RUN, refusals[0] if refusals else "it covers none of the namespaces that were found")
    return None


def _pod(survey: Survey) -> Json:
    """It passes the restricted Pod Security profile, and a quota that wants every resource stated."""
    resource = next((name for name in survey.settings.resource_names if "*" not in name), names.GPU)
    container = {
        "name": "trial",
        "image": survey.settings.holder.image,
        "resources": {"limits": {resource: "1", "cpu": "100m", "memory": "128Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    registration = survey.install.registration
    labels = registration.hook.object_selector.match_labels if registration else {}
    return {
        "metadata": {"generateName": "gpupack-doctor-", "labels": labels},
        "spec": {
            "containers": [container],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }
