"""Fleets in memory, whose pods are pinned and belong to Deployments."""

import time

from cluster import names
from cluster.gpunode import GpuNodeStatus
from cluster.settings import Settings
from gpupack.fleet.read import Fleet
from gpupack.survey.install import Install
from gpupack.survey.objects import Node, Pod
from gpupack.survey.survey import Survey
from tests.rigs.static import idle_status
from tests.tools.scenes import admitted, ago


def pod_on(spec, name, gib=None, *, card=0, cpu="0", owner="ReplicaSet", policy=None, **more):
    """A pod of this size, or a CPU pod. With no `spec`, it waits."""
    policy = ({"memory": f"{gib}Gi"} if gib else {}) | (policy or {})
    cards = {names.CARDS: spec.card_uuid(card)} if gib and spec else {}
    where = {"nodeName": spec.name} if spec else {}
    pod = admitted(
        name, int(bool(gib)), resource=names.PLUGIN_GPU, policy=policy, annotations=cards, **where | more
    )
    pod["spec"]["containers"][0].setdefault("resources", {})["requests"] = {"cpu": cpu}
    owners = [{"kind": owner, "name": name, "uid": f"of-{name}", "controller": True}] if owner else []
    pod["metadata"] |= {"uid": name, "creationTimestamp": ago(3600), "ownerReferences": owners}
    return pod


def fleet_of(specs, pods, *, installed=True, budgets=(), edit=lambda nodes, reports: None, **more):
    nodes = {spec.name: spec.manifest() for spec in specs}
    reports = {spec.name: idle_status(spec) for spec in specs if installed and spec.cards}
    for name in reports:
        nodes[name]["status"]["allocatable"][names.PLUGIN_GPU] = "512"
    edit(nodes, reports)
    survey = Survey(
        Install(Settings(), scheduler="running"),
        time.time(),
        {name: Node.model_validate(each) for name, each in nodes.items()},
        [Pod.model_validate(each) for each in pods],
        {name: GpuNodeStatus.model_validate(each) for name, each in reports.items()},
        **more,
    )
    return Fleet(survey, list(budgets))
