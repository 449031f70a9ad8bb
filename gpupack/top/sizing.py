"""What a pod's readings on one card say: whether it is idle, and what size would suit it. Pure."""

import math
from collections.abc import Iterable

from cluster.history import Peak, day_of, suggested_mib
from extender.ledger.state import Charge
from gpupack.survey.survey import Survey

_SIZE_STEP_MIB = 256
_MIN_SAVING_MIB = 1024


def peak_mib(charge: Charge) -> int | None:
    """Return a pod's highest reading on a card, or None if it has none."""
    return max((mib for mib in (charge.peak_mib, charge.used_mib) if mib is not None), default=None)


def size_for(peak: int, card_mib: int, survey: Survey, *, filled: bool) -> int:
    """Return the size in MiB for a peak: with `peakMargin`, rounded up to 256Mi, and at most the card.

    A pod that has `filled` its size gets no margin, since it would fill that too.
    """
    with_margin = peak * (1 + survey.settings.placement.peak_margin * (not filled))
    return min(math.ceil(with_margin / _SIZE_STEP_MIB) * _SIZE_STEP_MIB, card_mib)


def size_from_history(stored: list[Peak], charges: Iterable[Charge], survey: Survey) -> int:
    """Return the size in MiB that `auto` would give a workload, once its pods' peaks are stored too."""
    day = day_of(survey.now)
    live = (Peak(day=day, peakMiB=peak_mib(each) or 0, filled=each.pod.traits.fills_size) for each in charges)
    size = suggested_mib(peaks := [*stored, *live]) or 0
    return min(size, max(survey.largest_card_mib or size, *(each.mib for each in peaks)))


def idle_seconds(charge: Charge, survey: Survey) -> float | None:
    """Return for how long a pod has done no work, or None if it is working or that is unknown."""
    since = charge.reading.idle_since if charge.reading else None
    return survey.now - since.timestamp() if since else None


def is_idle(charge: Charge, survey: Survey) -> bool:
    """Return whether fresh readings show that a pod has done no work for `idleAfterSeconds`."""
    if charge.reading is None or _is_stale(charge, survey):
        return False
    if (seconds := idle_seconds(charge, survey)) is None:
        # A report that keeps no history still says what the pod is doing now.
        return charge.reading.utilization == 0 and charge.reading.first_used_at is None
    return seconds >= survey.settings.agent.idle_after_seconds


def peak_is_proven(charge: Charge, survey: Survey) -> bool:
    """Return whether a pod may be shrunk to its peak: it is warmed up, freshly read, and has done work.

    A notebook that has only opened the card has a peak too, far below what its first real cell will need.
    """
    reading = charge.reading
    if reading is None or not charge.warmed_up or _is_stale(charge, survey):
        return False
    if reading.idle_since is None:
        return bool(reading.utilization)
    if reading.first_used_at is None:
        return False
    worked_seconds = (reading.idle_since - reading.first_used_at).total_seconds()
    # The agent forgets a peak after `peakWindowSeconds`, and then knows only the pod's idle memory.
    peak_covers_work = survey.now - reading.idle_since.timestamp() < survey.settings.agent.peak_window_seconds
    return worked_seconds >= survey.settings.placement.warm_up_seconds and peak_covers_work


def better_size(charge: Charge, card_mib: int, survey: Survey) -> int | None:
    """Return a size in MiB for a pod that is over its size, or needs half of it at most; otherwise None."""
    if not (peak := peak_mib(charge)):
        return None
    better = size_for(peak, card_mib, survey, filled=charge.pod.traits.fills_size)
    size = charge.pod.request.policy.size_on(card_mib)
    if size is not None and peak > size:
        return better
    if stored := survey.peaks.get((charge.pod.namespace, charge.pod.traits.workload)):
        better = size_from_history(stored, [charge], survey)
    worth_it = better <= min(charge.mib // 2, charge.mib - _MIN_SAVING_MIB)
    return better if worth_it and (stored or peak_is_proven(charge, survey)) else None


def _is_stale(charge: Charge, survey: Survey) -> bool:
    return survey.ledger.states[charge.pod.node].stale
