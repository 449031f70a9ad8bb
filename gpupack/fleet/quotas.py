"""The limits of ResourceQuotas that the API server itself enforces, when a pod is created. Pure."""

import math
from collections.abc import Iterator
from fractions import Fraction

from cluster.matching import selects
from cluster.quantity import to_number
from cluster.quota import scopes_of
from cluster.request import pod_total
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey


def room_in_quotas(pod: Pod, survey: Survey) -> Iterator[tuple[int, str]]:
    """Yield how many more such pods each limit admits, negative if it is exceeded, and the limit's name."""
    for quota in survey.quotas:
        is_own = quota.metadata.namespace == pod.metadata.namespace
        if is_own and selects(quota.selector, dict(scopes_of(pod.spec))):
            for key, hard in quota.spec.hard.items():
                if need := _counted(pod, key):
                    left = to_number(hard) - to_number(quota.status.used.get(key, "0"))
                    yield left // need, f"{key} of ResourceQuota {quota.metadata.name}"


def _counted(pod: Pod, key: str) -> Fraction:
    """Return what one pod counts against a key of a ResourceQuota."""
    if key in ("pods", "count/pods"):
        return Fraction(1)
    if key.startswith("limits."):
        limits = (each.resources.limits.get(key.removeprefix("limits."), "0") for each in pod.spec.containers)
        return sum(map(to_number, limits), Fraction())
    return Fraction(
        pod_total(pod.spec, key.removeprefix("requests."), lambda text: math.ceil(1000 * to_number(text))),
        1000,
    )
