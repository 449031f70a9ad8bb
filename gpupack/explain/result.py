"""What `explain` finds, which is also its JSON."""

from typing import Literal

from pydantic import Field

from cluster.objects import Model
from extender.placement.reasons import Reason
from gpupack.survey.client import Gap

Cause = Literal[
    # The pod has a node, or needs none.
    "placed",
    "rejected",
    "ended",
    "no-gpu-request",
    # It hasn't come before gpupack's extender.
    "gated",
    "other-scheduler",
    "missed-webhook",
    "scheduler-absent",
    "bad-policy",
    # Its workload's controller can't create it.
    "not-created",
    # What stands between it and one node, the easiest to lift first.
    "fits",
    "scheduler-refused",
    "no-memory",
    "stale-readings",
    "no-replica",
    "no-cpu-or-ram",
    "over-quota",
    "unavailable",
    "taint",
    "selector",
    "never-fits",
    # Too little could be read.
    "unknown",
]


class CardFigures(Model):
    """One card's figures. Memory is None where it is unknown."""

    name: str
    uuid: str
    model: str
    memory_mib: int | None = Field(alias="memoryMiB")
    free_mib: int | None = Field(alias="freeMiB")
    stray_mib: int = Field(alias="strayMiB")
    needed_mib: int | None = Field(alias="neededMiB")  # what is, or would be, reserved for this pod here
    replicas: int
    replicas_taken: int


class Prospect(Model):
    """One node, for one waiting pod."""

    node: str
    cause: Cause
    detail: str  # of the obstacle that is hardest to lift
    also: list[str] = Field(default_factory=list)  # the others, the hardest first
    next_step: str = ""
    reason: str = ""  # the extender's sentence, if it would refuse the node
    cards: list[CardFigures] = Field(default_factory=list)
    verdict: Reason | None = Field(default=None, exclude=True)  # the same as `reason`, for code
    only_budgets: bool = Field(default=False, exclude=True)  # nothing else stands in the way


class Answer(Model):
    cause: Cause
    summary: str
    next_step: str = ""
    command: str = ""
    details: list[str] = Field(default_factory=list)
    cards: list[CardFigures] = Field(default_factory=list)  # those that the pod is on
    nodes: list[Prospect] = Field(default_factory=list)  # nearest to taking it first
    at_risk: bool = False  # it is placed, but its card has failed, or it or a neighbour is over its size
    blocked_by: list[str] = Field(default_factory=list)  # its workload's old pods, if it needs their room


class Happening(Model):
    age_seconds: int
    warning: bool
    reason: str
    message: str


class Subject(Model):
    namespace: str
    pod: str
    phase: str
    node: str
    scheduler: str
    age_seconds: int
    asks: str


class Explanation(Answer, Subject):
    scheduler_message: str = ""
    events: list[Happening] = Field(default_factory=list)
    unchecked: list[Gap] = Field(default_factory=list)
