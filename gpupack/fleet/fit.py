"""How many more of a manifest's pod would be placed, and what limits that."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import count

from cluster.errors import GpupackError
from cluster.matching import selects
from cluster.quantity import to_number
from cluster.request import pod_total
from extender.ledger.pod import PodInfo
from extender.placement.answers import Assignment
from gpupack.explain.resources import other_resources
from gpupack.fleet.trial import Trial
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey


def count_fitting(trial: Trial, pod: Pod) -> tuple[int, dict[str, int]]:
    """Return how many such pods would be placed, and how many nodes give each reason for no more."""
    survey, engine = trial.survey, trial.engine
    template = replace(PodInfo.of(pod, survey.settings), started=survey.now, ready=True)
    if not template.request.gpus:
        raise GpupackError("its pod asks for no GPU")
    allowed, quota = min(_allowed_by_quotas(template, pod, survey), default=(math.inf, ""))
    pods = (replace(template, name=f"fit-{number}", uid=f"fit-{number}") for number in count())
    fit, limits, repelled = 0, Counter[str](), trial.repelled_from(template)
    for node in (
        name for name, state in trial.ledger.states.items() if state.pools and trial.ledger.has_host(name)
    ):
        others = [
            (each.free // each.needed, f"had too little {each.resource}")
            for each in other_resources(pod, node, survey)
        ]
        room, why = min(
            others + [(0, "had a pod whose anti-affinity keeps it away")] * (node in repelled),
            default=(math.inf, ""),
        )
        most, why = min(fit + room, allowed), f"node(s) {why}"
        while fit < most:
            if not isinstance(place := engine.assign(next(pods), node), Assignment):
                why = place.reason.text
                break
            trial.take(place)
            fit += 1
        limits[why] += 1
    return fit, {quota: limits.total()} if fit == allowed else dict(limits.most_common())


def _allowed_by_quotas(info: PodInfo, pod: Pod, survey: Survey) -> Iterator[tuple[float, str]]:
    """Yield how many more such pods each key that Kubernetes itself enforces admits, and a sentence."""
    for quota in survey.quotas:
        if quota.metadata.namespace == info.namespace and selects(quota.selector, dict(info.scopes)):
            for key, hard in quota.spec.hard.items():
                if need := _counted(pod, key):
                    left = max(to_number(hard) - to_number(quota.status.used.get(key, "0")), Fraction())
                    yield (
                        left // need,
                        f"node(s) were ruled out by {key} of ResourceQuota {quota.metadata.name}",
                    )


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
