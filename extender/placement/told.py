"""The annotations through which bind tells a pod's containers their size. Pure."""

from collections.abc import Sequence

from cluster import names
from cluster.policy import Policy
from cluster.settings import Settings
from cluster.variables import container_mib, told
from extender.placement.answers import Assignment


def told_size(assignment: Assignment, uuids: Sequence[str], settings: Settings) -> dict[str, str]:
    """Return figures that are safe on each card that the pod may get. `uuids` are a pinned pod's cards."""
    request, policy = assignment.request, assignment.pod.declared
    cards = assignment.cards_among(uuids)
    if not (policy.sized or policy.auto) or not cards or not all(card.memory for card in cards):
        return {}

    def part_by(policy: Policy) -> int:
        sizes = (
            policy.size_on(memory) or request.expected(card.model, memory) or memory // card.replicas
            for card in cards
            for memory in [card.memory or 0]
        )
        return container_mib(min(sizes), request.gpus.containers)

    declared = part_by(policy)
    mib = min(
        declared, part_by(request.policy)
    )  # a raised fraction reserves MiB, which may be less on a larger card
    may_limit = bool(uuids) and policy.sized
    by_driver = may_limit and settings.memory_limit == "auto" and all(card.device.can_limit for card in cards)
    # Under either limit, CUDA reports that as the card's total.
    is_limited = by_driver or (may_limit and assignment.before.has_limiter)
    total = declared if is_limited else max(card.device.total_mib or card.memory or 0 for card in cards)
    return told(mib, total) | ({names.TOLD_LIMIT: str(declared)} if by_driver else {})
