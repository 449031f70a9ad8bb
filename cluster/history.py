"""GpuHistory: a workload's daily peaks of GPU memory, stored in its namespace, and the size they suggest.

The schema is also in deploy/chart/crds/. A stored object must stay readable, so a new field is optional.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime

from pydantic import Field

from cluster.gpunode import API_VERSION
from cluster.objects import Metadata, Model, Object

DAYS = 8  # so that a weekly peak is always among them
DAY_SECONDS = 24 * 3600
_MARGIN_PERCENT = 15
_AFTER_OVERRUN_PERCENT = 20  # added to a peak that was cut short by an eviction
_STEP_MIB = 64
_REPLICA_SET_OWNERS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
_SCHEDULED_JOB = re.compile(r"(.+)-\d{8}")  # a CronJob adds the minutes since 1970 to its name


class Peak(Model):
    day: date  # in UTC
    model: str = ""
    mib: int = Field(default=0, alias="peakMiB")  # of one pod on one card
    overrun: bool = False  # the pod was evicted at this figure, and may have wanted more
    filled: bool = False  # the pod took all that it was told, so a margin would compound


class GpuHistory(Object):
    group = f"/apis/{API_VERSION}"
    plural = "gpuhistories"

    workload: str = ""  # `Kind/name`
    peaks: list[Peak] = Field(default_factory=list)

    def recent(self, now: float) -> list[Peak]:
        return [peak for peak in self.peaks if 0 <= (day_of(now) - peak.day).days + 1 <= DAYS]


def recent_peaks(stored: Mapping[str, GpuHistory], namespace: str, workload: str, now: float) -> list[Peak]:
    """Return a workload's recent peaks. `stored` has the histories by `namespace/name`."""
    history = stored.get(f"{namespace}/{history_name(workload)}")
    return history.recent(now) if history else []


def day_of(seconds: float) -> date:
    return datetime.fromtimestamp(seconds, UTC).date()


def suggested_mib(peaks: Iterable[Peak]) -> int | None:
    """Return the size for a workload with these peaks: the highest plus a margin. None if there are none."""
    needs = (
        p.mib * (100 + _MARGIN_PERCENT * (not p.filled) + _AFTER_OVERRUN_PERCENT * p.overrun) / 100
        for p in peaks
        if p.mib > 0
    )
    return math.ceil(most / _STEP_MIB) * _STEP_MIB if (most := max(needs, default=0)) else None


def workload_of(pod: Metadata) -> str:
    """Return `Kind/name` of what a pod belongs to, which outlasts it. No owner need be read for that.

    A Deployment and a CronJob name what they own after themselves. A pod with no controller stands for
    itself, as a notebook does that comes back under the same name.
    """
    if (owner := pod.controller) is None:
        return f"Pod/{pod.generate_name.rstrip('-') or pod.name}"
    for label, kind in _REPLICA_SET_OWNERS.items():
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix := f"-{pod.labels.get(label)}"):
            return f"{kind}/{owner.name.removesuffix(suffix)}"
    if owner.kind == "Job" and (scheduled := _SCHEDULED_JOB.fullmatch(owner.name)):
        return f"CronJob/{scheduled[1]}"
    return f"{owner.kind}/{owner.name}"


def history_name(workload: str) -> str:
    """Return the name of a workload's GpuHistory. An owner's kind and name can be any text."""
    words = "-".join(re.findall(r"[a-z0-9]+", workload.lower()))[:200].strip("-")
    return f"{words}-{hashlib.sha256(workload.encode()).hexdigest()[:6]}".lstrip("-")
