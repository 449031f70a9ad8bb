"""How many more of a manifest's pod would be placed, and what limits that."""

import math
from collections import Counter
from dataclasses import replace
from itertools import count

from cluster.errors import GpupackError
from extender.ledger.pod import PodInfo
from extender.placement.answers import Assignment
from gpupack.explain.resources import other_resources
from gpupack.fleet.quotas import room_in_quotas
from gpupack.fleet.trial import Trial
from gpupack.survey.objects import Pod


def count_fitting(trial: Trial, pod: Pod) -> tuple[int, dict[str, int]]:
    """Return how many such pods would be placed, and how many nodes give each reason for no more."""
    survey, engine = trial.survey, trial.engine
    template = replace(PodInfo.of(pod, survey.settings), started=survey.now, ready=True)
    if not template.request.gpus:
        raise GpupackError("its pod asks for no GPU")
    room_left, quota = min(room_in_quotas(pod, survey), default=(math.inf, ""))
    allowed = max(room_left, 0)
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
    return fit, {f"node(s) were ruled out by {quota}": limits.total()} if fit == allowed else dict(
        limits.most_common()
    )
