"""Reads a survey of the whole cluster, with what says whether a pod may be moved."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import AliasPath, Field

from cluster.jobs import Job
from cluster.objects import Object
from extender.queue.room.disruption_budgets import DisruptionBudget
from gpupack.survey.client import Client
from gpupack.survey.read import take_survey
from gpupack.survey.survey import NODES, PODS, Survey

DISRUPTION_BUDGETS = "PodDisruptionBudgets"


class _Controller(Object):
    group = "/apis/apps/v1"

    node: str = Field(default="", validation_alias=AliasPath("spec", "template", "spec", "nodeName"))


class _ReplicaSet(_Controller):
    plural = "replicasets"


class _StatefulSet(_Controller):
    plural = "statefulsets"


class _Job(Job, _Controller):
    pass


@dataclass(frozen=True)
class Fleet:
    survey: Survey
    disruption_budgets: list[DisruptionBudget] = field(default_factory=list)
    retried_jobs: frozenset[str] = frozenset()  # the UIDs of the Jobs that would replace an evicted pod
    naming_a_node: frozenset[str] = frozenset()  # the UIDs of the controllers whose template has a nodeName


async def read_fleet(client: Client, config: Path | None) -> Fleet:
    """Raises GpupackError unless all nodes and pods can be read: a part of the cluster gives no answer."""
    survey = await take_survey(client, config, client.credentials.namespace, every_pod=True)
    survey.gaps.require(NODES)
    survey.gaps.require(PODS)
    budgets, jobs, replica_sets, stateful_sets = await asyncio.gather(
        survey.gaps.read(DISRUPTION_BUDGETS, client.list(DisruptionBudget)),
        survey.gaps.read("Jobs", client.list(_Job)),
        survey.gaps.read("ReplicaSets", client.list(_ReplicaSet)),
        survey.gaps.read("StatefulSets", client.list(_StatefulSet)),
    )
    controllers = (*(jobs or ()), *(replica_sets or ()), *(stateful_sets or ()))
    return Fleet(
        survey,
        budgets or [],
        frozenset(job.metadata.uid for job in jobs or () if job.outlasts_evictions),
        frozenset(each.metadata.uid for each in controllers if each.node),
    )
