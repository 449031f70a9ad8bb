"""The rule for a node that serves a GPU resource through Dynamic Resource Allocation.

Such a node doesn't list the resource. kube-scheduler passes it only if a DeviceClass maps the name to devices
that are free there, and it chooses the devices itself. So gpupack can neither check a policy nor object.
"""

from extender.fit._reasons import Reason
from extender.fit._room import Option, Verdict
from extender.ledger._pod import PodRequest
from extender.ledger._state import NodeState


def dra_verdict(request: PodRequest, node: NodeState) -> Verdict:
    """Return the verdict on a node that kube-scheduler has passed although it lacks the pod's resource."""
    if node.pools or request.gpus.pinned:
        return Reason.NO_GPU
    policy = request.policy
    if policy.sized or policy.models or policy.exclude_models or policy.sharing:
        return Reason.DRA
    return (Option(),)
