"""What `rightsize` shows, which is also its JSON, and the patches that apply it. Pure."""

import re

from pydantic import Field

from cluster import names
from cluster.objects import Json, Model
from cluster.policy import FRACTION, MEMORY
from cluster.quantity import format_mib
from gpupack.survey.client import Gap
from gpupack.survey.screen import Cell, Screen
from gpupack.survey.survey import Survey
from gpupack.survey.words import size
from gpupack.survey.workloads import CronJob, Job, ReplicaSet, kind_named
from gpupack.top.groups import GroupUsage, by_workload
from webhook.limits import GPU_LIMIT

_CLOSE_ENOUGH = 0.05  # of a size: a smaller change isn't worth a rollout


class Sizing(Model):
    """One workload. Its size, peak and suggestion are for one pod on one card."""

    namespace: str
    workload: str
    pods: int
    size_mib: int | None = Field(alias="sizeMiB")
    peak_mib: int | None = Field(alias="peakMiB")
    suggested_mib: int | None = Field(alias="suggestedMiB")
    freed_mib: int = Field(alias="freedMiB")  # by all of its pods; negative if they need more
    note: str = ""  # why it has no patch
    patch: Json | None = None


class Sizings(Model):
    workloads: list[Sizing]  # those that free the most first
    freed_mib: int = Field(alias="freedMiB")
    unchecked: list[Gap]


def sizings(survey: Survey, namespace: str | None) -> Sizings:
    """Return the suggestions for one namespace or, with None, for all that the user may read."""
    found = [_sizing(each, survey) for each in by_workload(survey) if namespace in (None, each.namespace)]
    found.sort(key=lambda each: -each.freed_mib)
    return Sizings(
        workloads=found, freed_mib=sum(each.freed_mib for each in found), unchecked=survey.gaps.all()
    )


def _sizing(usage: GroupUsage, survey: Survey) -> Sizing:
    found = Sizing(**usage.model_dump(include=set(Sizing.model_fields)), freed_mib=0)
    pods = survey.pods_by_workload.get((usage.namespace, usage.workload), ())
    if (suggested := usage.suggested_mib) is None:
        found.note = "too little is known yet"
    elif any(names.LEARNED in pod.metadata.annotations for pod in pods):
        found.note = "its size is auto"
    elif (
        usage.size_mib
        and (usage.peak_mib or 0) <= usage.size_mib
        and abs(suggested / usage.size_mib - 1) < _CLOSE_ENOUGH
    ):
        found.note = "its size is right"
    else:
        found.freed_mib, found.patch = usage.resized_mib, _patch(usage.namespace, usage.workload, suggested)
        found.note = "" if found.patch else f"set {MEMORY} where its pods are made"
    return found


def _patch(namespace: str, workload: str, mib: int) -> Json | None:
    """Return a merge patch that gives a workload's pods this size. A Job's template can't be changed."""
    title, _, name = workload.partition("/")
    kind = kind_named(title)
    if kind is None or kind in (Job, ReplicaSet) or not re.fullmatch(names.OBJECT_NAME, name):
        return None
    annotations = {MEMORY: format_mib(mib), FRACTION: None, GPU_LIMIT: None}
    spec: Json = {"template": {"metadata": {"annotations": annotations}}}
    return {
        "apiVersion": kind.group.split("/", 2)[2],
        "kind": kind.__name__,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"jobTemplate": {"spec": spec}} if kind is CronJob else spec,
    }


def render(found: Sizings, screen: Screen) -> None:
    rows: list[list[Cell]] = [["WORKLOAD", "PODS", "SIZE", "PEAK", "SUGGESTED", "FREES", ""]]
    for each in found.workloads:
        suggested = format_mib(each.suggested_mib) if each.suggested_mib else "-"
        figures = size(each.size_mib, "-"), size(each.peak_mib), suggested, size(each.freed_mib)
        rows.append([f"{each.namespace}/{each.workload}", str(each.pods), *figures, each.note])
    if found.workloads:
        screen.table(rows, right=range(1, 6))
        screen.gap()
        screen.prose(
            f"These sizes free {size(found.freed_mib)}. gpupack capacity --rightsize says how many cards."
        )
    else:
        screen.prose("No workload here has a GPU pod or a history. Try -n or -A.")
    screen.unchecked(found.unchecked)
