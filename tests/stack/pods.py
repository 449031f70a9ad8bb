"""Pods that run on the stack, and what they are waiting for."""

from lab.manifests import container, pod
from tests.rigs.stack.images import CUDA


def gpu_pod(name, gpus=1, memory=None, **keywords):
    """Return a pod whose container `main` sleeps. The keywords are those of `lab.manifests.pod`."""
    resource = {"resource": keywords.pop("resource")} if "resource" in keywords else {}
    defaults = {
        "policy": {"memory": memory} if memory else {},
        "containers": [container("main", gpus, image=CUDA, **resource)],
        "terminationGracePeriodSeconds": 1,
    }
    return pod(name, **defaults | keywords)


def why_waiting(kube, name):
    """Return the scheduler's message for a pod that it couldn't place, or ""."""
    conditions = kube.get("Pod", name)["status"].get("conditions", [])
    return next((each["message"] for each in conditions if each.get("reason") == "Unschedulable"), "")
