"""What `doctor` finds, which is also its JSON."""

from typing import Literal

from pydantic import Field

from cluster.objects import Model
from cluster.policy import Sharing
from gpupack.survey.client import Gap

# A fault stops GPU pods from running, or lets them be placed blindly. A warning may be intended, or may pass.
Level = Literal["fault", "warning", "note", "ok"]
Area = Literal["install", "nodes", "pods", "cluster"]


class Finding(Model):
    level: Level
    check: str  # a stable name, for scripts
    message: str
    remedy: str = ""
    command: str = ""
    node: str = ""
    pods: list[str] = Field(default_factory=list)
    area: Area = "install"


class Cards(Model):
    """A node's devices of one kind."""

    resource: str
    model: str
    sharing: Sharing
    count: int
    replicas: int  # of each
    memory_mib: int | None = Field(alias="memoryMiB")


class NodeSummary(Model):
    name: str
    cards: list[Cards]
    taints: list[str]
    readings_age_seconds: int | None


class Diagnosis(Model):
    healthy: bool  # there is no fault
    server: str
    version: str
    settings_from: str
    managed_resources: list[str]  # for a kube-scheduler of one's own
    recommended_pinning: Literal["plugin"] = "plugin"
    nodes: list[NodeSummary]
    findings: list[Finding]
    unchecked: list[Gap]


def fault(check: str, message: str, remedy: str, command: str = "") -> Finding:
    return Finding(level="fault", check=check, message=message, remedy=remedy, command=command)


def warning(check: str, message: str, remedy: str = "", command: str = "") -> Finding:
    return Finding(level="warning", check=check, message=message, remedy=remedy, command=command)


def note(check: str, message: str, remedy: str = "", command: str = "") -> Finding:
    return Finding(level="note", check=check, message=message, remedy=remedy, command=command)


def ok(check: str, message: str) -> Finding:
    return Finding(level="ok", check=check, message=message)
