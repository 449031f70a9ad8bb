"""How long the guess at an unsized pod's memory may keep other unsized pods off its card. Pure.

A guess ranks cards and protects sized pods for as long as it is charged. Against a pod that has no size and
has found no node, it holds only while the guessed pod may still be loading. Otherwise a few idle pods would
close an empty card for good.
"""

import math

from cluster.gpunode import PodUse
from cluster.settings import Placement
from extender.ledger.pod import PodInfo

LEAST_OF_SHARE = 0.5  # the part of its own share that such a pod needs free
IDLE_SECONDS = 30  # a pod that hasn't used its card by then may never do so


def guess_ends(pod: PodInfo, use: PodUse | None, rules: Placement) -> float:
    """Return the time from which only a pod's measured peak counts. `use` is the agent's entry for it."""
    if use and use.first_used_at:
        return use.first_used_at.timestamp() + rules.warm_up_seconds
    if use is None and not pod.admitted:
        return math.inf
    has_used_card = use is not None and bool(use.peak_mib or use.used_mib)
    return (pod.started or 0) + (rules.warm_up_seconds if has_used_card else IDLE_SECONDS)
