"""Surveys built in memory, for tests that need no control plane."""

import time

from cluster.gpunode import GpuNodeStatus
from cluster.settings import Settings
from gpupack.survey.install import Install
from gpupack.survey.objects import Node, Pod
from gpupack.survey.survey import Survey
from tests.rigs.static import idle_status
from tests.tools.scenes import admitted, ago


def gpu_pod(name, size=None, *, gpus=1, limits=None, age=0, refused=None, **options):
    """An admitted pod. `refused` is what its scheduler last said of it."""
    manifest = admitted(name, gpus, policy={"memory": size} if size else {}, **options)
    manifest["metadata"] |= {"uid": name, "creationTimestamp": ago(age)}
    manifest["spec"]["containers"][0]["resources"]["limits"] |= limits or {}
    if refused:
        tried = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": refused}
        manifest["status"] = {"conditions": [tried]}
    return manifest


def survey_with(spec, *manifests, offers=None, **settings):
    """One node, whose first card has the pods that are bound to it."""
    node, status = spec.manifest(), idle_status(spec)
    node["status"]["allocatable"] |= offers or {}
    pods = [Pod.model_validate(each) for each in manifests]
    bound = [pod.metadata.uid for pod in pods if pod.spec.node_name]
    status["devices"][0]["pods"] = [{"uid": uid, "replicas": 1, "usedMiB": 0} for uid in bound]
    install = Install(Settings.model_validate(settings), "a test", scheduler="running")
    reports = {spec.name: GpuNodeStatus.model_validate(status)}
    return Survey(install, time.time(), {spec.name: Node.model_validate(node)}, pods, reports)
