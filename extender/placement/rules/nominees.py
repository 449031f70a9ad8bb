"""The rule that keeps GPU memory for a pod that has preempted others, and waits for them to end.

kube-scheduler keeps the freed replicas for such a pod, but it knows nothing of memory. If another pod took
the memory meanwhile, the victims would have been evicted for nothing.
"""

from collections import defaultdict
from collections.abc import Iterable

from extender.ledger.expected import Why
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.reasons import Reason
from extender.placement.rules.question import NodeTest, Question


def nominees(ledger: Ledger) -> list[PodInfo]:
    return [entry.pod for entry in ledger.expected.of(Why.NOMINATED)]


def nominated_ahead_of(pod: PodInfo, others: Iterable[PodInfo]) -> dict[str, list[PodInfo]]:
    """Return, by node, the nominated pods of no lower priority. That is kube-scheduler's own rule."""
    ahead = defaultdict(list)
    for other in others:
        if other.nominated_node and other.priority >= pod.priority and other.uid != pod.uid:
            ahead[other.nominated_node].append(other)
    return ahead


def must_leave_room_for(pod: PodInfo, others: Iterable[PodInfo]) -> dict[str, list[PodInfo]]:
    """Return, by node, the nominated pods whose room this pod may not take."""
    # Two equals that wait for one node must not each give way to the other.
    own = pod.nominated_node, pod.priority
    return nominated_ahead_of(pod, (each for each in others if (each.nominated_node, each.priority) != own))


def leaves_room_for_nominees(question: Question) -> NodeTest | None:
    ahead = must_leave_room_for(question.pod, nominees(question.ledger))

    def test(node: str) -> Reason | None:
        takes_their_room = node in ahead and isinstance(question.by_node_rules(node, ahead[node]), Reason)
        return Reason.KEPT if takes_their_room else None

    return test if ahead else None
