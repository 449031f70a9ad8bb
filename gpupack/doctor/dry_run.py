"""Trying the webhook as a user would: with a GPU pod, through the API server. Nothing is stored."""

from dataclasses import dataclass
from http import HTTPStatus

from cluster import names
from cluster.api import ApiError
from cluster.objects import Json
from gpupack.survey.client import Client, Gaps, describe
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey
from webhook.fraction import usual_resource
from webhook.review import AUDIT_PREFIX

DRY_RUN = "the webhook with a dry run"

_MOST_TRIES = 4
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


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
    """Return the result of a dry run, or None. A few namespaces are tried, since a quota may refuse it."""
    in_use = (pod.metadata.namespace for pod in survey.gpu_pods)
    namespaces = dict.fromkeys((preferred, *in_use, "default", *survey.namespaces))
    registration, refusals = survey.install.registration, []
    tried = [each for each in namespaces if survey.covers(each)][:_MOST_TRIES]
    for namespace in tried:
        try:
            raw, warnings = await client.dry_run(_pod(survey), namespace)
        except ApiError as error:
            if error.status in (0, HTTPStatus.UNAUTHORIZED):
                raise
            ours = registration.hook.name if registration else "pods.gpupack.io"
            # The API server names the webhook that failed only in this sentence.
            if f'failed calling webhook "{ours}"' in str(error):
                return Trial(namespace, error=str(error))
            refusals.append(error)
        else:
            audited = any(AUDIT_PREFIX in warning for warning in warnings)
            return Trial(namespace, Pod.model_validate(raw), audited)
    if not refusals:
        survey.gaps.add(DRY_RUN, "it covers none of the namespaces that were found")
    elif await _may_create_pods(client, tried[0]):  # a quota or a policy answers 403 too
        survey.gaps.add(DRY_RUN, str(refusals[0]))
    else:
        survey.gaps.add(DRY_RUN, describe(refusals[0]), denied=True)
    return None


async def _may_create_pods(client: Client, namespace: str) -> bool:
    review = {"spec": {"resourceAttributes": {"verb": "create", "resource": "pods", "namespace": namespace}}}
    answer = await Gaps().read("the user's rights", client.create(_ACCESS_REVIEWS, review))
    return bool(answer and answer["status"]["allowed"])


def _pod(survey: Survey) -> Json:
    """Return a GPU pod that passes restricted Pod Security, and a quota that wants every resource stated."""
    resource = usual_resource(survey.settings)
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
