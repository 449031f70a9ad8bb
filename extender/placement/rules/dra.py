"""The rule for a pod that isn't pinned, on a node that serves its resource through Dynamic Resource
Allocation.

Such a node doesn't list the resource. kube-scheduler passes it only if a DeviceClass maps the name to devices
that are free there, and it chooses the devices itself. So gpupack can neither check a policy nor object.
"""

from extender.ledger.pod import PodRequest
from extender.ledger.state import NodeState
from extender.placement.reasons import Reason
from extender.placement.rules.limits import Option, Verdict


def dra_verdict(request: PodRequest, node: NodeState) -> Verdict:
    """Return the verdict on a node that kube-scheduler has passed although it lacks the pod's resource."""
    if (node.pools and not node.host.dra) or request.gpus.pinned:
        return Reason.NO_GPU
    policy = request.policy
    if policy.sized or policy.models or policy.exclude_models or policy.sharing:
        return Reason.DRA
    return (Option(),)
