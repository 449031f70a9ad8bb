"""kube-scheduler's own filters, as far as the ledger can apply them: resources, taints and selectors.

Filter and bind skip them, since kube-scheduler has run them. Whatever imagines a placement needs them.
Volumes, host ports and pod affinity are not among them: see `PodTraits.opaque`.
"""

from collections.abc import Iterator

from cluster.matching import unselected, untolerated
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState
from extender.placement.reasons import Reason
from extender.placement.rules.question import NodeTest, Question


def scheduler_objections(pod: PodInfo, node: NodeState) -> Iterator[Reason]:
    """Yield each reason for which kube-scheduler would refuse a node, the hardest to lift first."""
    constraints = pod.traits.parsed_constraints
    if unselected(node.host.node, constraints):
        yield Reason.SELECTOR
    if untolerated(node.host.node, constraints.tolerations):
        yield Reason.TAINT
    yield from shortages(pod, node)


def shortages(pod: PodInfo, node: NodeState) -> Iterator[Reason]:
    """Yield those of the objections that other pods' going could lift."""
    if node.free_pod_slots < 1 or not node.has_cpu_and_ram(pod.request):
        yield Reason.NO_CPU_OR_RAM
    if pod.request.policy.ignore:  # for any other pod, the node rules count the replicas
        for wanted in pod.request.gpus.resources:
            if (pool := node.pools.get(wanted.resource)) is None:
                yield Reason.NO_GPU
            elif pool.vacant < wanted.count:
                yield Reason.NO_REPLICA


def passes_stock_scheduler(question: Question) -> NodeTest:
    return lambda node: next(scheduler_objections(question.pod, question.state(node)), None)
