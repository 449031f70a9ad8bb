"""How much of a card's reserved memory is lent. Pure.

    lent = the sum of (size - peak) over the lenders - a margin

GPU memory can't be swapped, so an owner that outgrows the margin before a borrower has left fails to
allocate. One card's owners seldom grow at once, so they share one margin. docs/performance.md has how often
it is too small.
"""

import math
from collections.abc import Sequence

from cluster.gpunode import PodUse
from extender.ledger.pod import PodInfo
from extender.ledger.state import Charge

_OF_HIGHEST_PEAK, _OF_CARD = 0.26, 0.02


def lends(pod: PodInfo, use: PodUse | None, if_used_by: float) -> bool:
    """Return whether a pod lends: it has opted in, has a size, and first used the card by this time."""
    policy = pod.request.policy
    if not (policy.lend and policy.sized and use and use.first_used_at and use.peak_mib is not None):
        return False
    return use.used_mib is not None and use.first_used_at.timestamp() <= if_used_by


def lent_mib(charges: Sequence[Charge], card_mib: int) -> int:
    peaks = [(each.mib, max(each.peak_mib or 0, each.used_mib or 0)) for each in charges if each.lends]
    if not peaks:
        return 0
    margin = _OF_HIGHEST_PEAK * max(peak for _, peak in peaks) + _OF_CARD * card_mib
    return max(sum(mib - peak for mib, peak in peaks) - math.ceil(margin), 0)
