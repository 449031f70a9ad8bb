"""Pods and nodes with the largest quantities that the API server stores hurt no verb and no command."""

import json
import subprocess
import sys

import urllib3

from lab.hardware import NodeSpec
from lab.manifests import pod
from lab.wait import eventually

HUGE = [("memory", "1e1002"), ("cpu", str(2**63 - 1)), ("cpu", "1e1002"), ("memory", str(2**63 - 1))]


def huge(name, resource, amount, gpus=1, **options):
    manifest = pod(name, gpus, **options)
    resources = manifest["spec"]["containers"][0].setdefault("resources", {})
    resources.setdefault("requests", {})[resource] = amount
    return manifest


def test_huge_requests_hurt_no_other_pod_and_no_command(installed, fleet, plane, kube):
    fleet.add(NodeSpec("gpu", replicas=4))
    # No kubelet runs this node, so the pods that name it stay.
    vast = NodeSpec("vast", replicas=4).manifest()
    for amounts in ("capacity", "allocatable"):
        vast["status"][amounts] |= {"cpu": "1e1002", "memory": "1e1002"}
    kube.create(vast)
    bypass = {"policy": {"ignore": "true"}}
    for n, (resource, amount) in enumerate(HUGE):
        kube.create(huge(f"bound-cpu-{n}", resource, amount, 0, nodeName="vast"))
        kube.create(huge(f"bound-gpu-{n}", resource, amount, nodeName="vast", **bypass))
        kube.create(huge(f"waiting-cpu-{n}", resource, amount, 0, schedulerName="none"))
        kube.create(huge(f"waiting-{n}", resource, amount, schedulerName="gpupack-scheduler", **bypass))
    kube.create(pod("bound-many", str(2**63 - 1), nodeName="vast", **bypass))
    kube.create(pod("waiting-many", str(2**63 - 1), schedulerName="gpupack-scheduler", **bypass))
    victim = kube.get("Pod", "bound-gpu-0")["metadata"]["uid"]

    kube.create(pod("ordinary", policy={"memory": "2Gi"}))
    assert fleet.running("ordinary").name == "gpu"
    eventually(lambda: "bound-many" in json.dumps(installed.ledger()))
    for resource, amount in HUGE:
        asking = huge("by-hand", resource, amount)
        candidates = {"Pod": asking, "NodeNames": ["gpu", "vast"]}
        victims = {"Pod": asking, "NodeNameToMetaVictims": {"vast": {"Pods": [{"UID": victim}]}}}
        for verb, body in (("filter", candidates), ("prioritize", candidates), ("preempt", victims)):
            assert urllib3.request("POST", installed.extender.url(f"/{verb}", 8888), json=body).status == 200
    for command in (["doctor"], ["top", "-A"], ["explain", "waiting-0"], ["explain", "waiting-many"]):
        line = [sys.executable, "-m", "gpupack", *command, "-o", "json", f"--kubeconfig={plane.kubeconfig}"]
        done = subprocess.run(line, capture_output=True, text=True, timeout=120)
        assert (done.stderr, bool(json.loads(done.stdout))) == ("", True)
    assert "Traceback" not in installed.extender.logs()
