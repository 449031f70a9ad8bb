"""Reading the status of pods and workloads."""

from lab.kube import Object


def is_ready(pod: Object) -> bool:
    """Return whether a pod is Ready and isn't being deleted."""
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def is_observed(workload: Object) -> bool:
    """Return whether a workload's controller has seen its last change."""
    return bool(workload["status"].get("observedGeneration") == workload["metadata"]["generation"])


def is_rolled_out(workload: Object) -> bool:
    """Return whether a Deployment or DaemonSet has all its pods, each Ready and of its last revision."""
    status = workload["status"]
    if workload["kind"] == "DaemonSet":
        counts = [
            status.get(key, 0) for key in ("desiredNumberScheduled", "updatedNumberScheduled", "numberReady")
        ]
    else:
        counts = [status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")]
        counts.append(workload["spec"]["replicas"])
    return is_observed(workload) and len(set(counts)) == 1
