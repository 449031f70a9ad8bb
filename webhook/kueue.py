"""What Kueue counts against a quota: a Job's or StatefulSet's template, and other pods as admitted."""

from cluster import names
from cluster.policy import FRACTION, MEMORY
from webhook.shapes import Template

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_MANAGED_LABEL = "kueue.x-k8s.io/managed"  # on a pod that Kueue holds back itself, queue label or not

_TOPOLOGY_GATE = "kueue.x-k8s.io/topology"  # Kueue then counts a holder beside the pod's own template
COUNTED_BY_TEMPLATE = ("Job", "CronJob", "StatefulSet")

UNCOUNTED_TEMPLATE = (
    "Kueue counts the resources in the pod template, which shows no GPU, so this takes nothing from its "
    f"queue's GPU quota. Write {names.GPU}: 1 (or the name that your shared nodes offer), and give the size "
    f"in the annotation {FRACTION} or {MEMORY}"
)


def counts_pod(pod: Template) -> bool:
    """Return whether Kueue counts this pod's own resources, or places it by its own count of each node."""
    labels, gates = pod.metadata.labels, [gate.get("name") for gate in pod.spec.scheduling_gates]
    return QUEUE_LABEL in labels or labels.get(_MANAGED_LABEL) == "true" or _TOPOLOGY_GATE in gates


def uncovered(resource: str) -> str:
    """Return the warning for a resource that a ClusterQueue is unlikely to have."""
    return (
        f"Kueue will see a request for {resource}, and won't admit it unless the ClusterQueue covers that. "
        f"Otherwise write {names.GPU}: 1, and give the size in the annotation {FRACTION} or {MEMORY}"
    )
