"""The node rules' refusals that lie behind the first one, so that `explain` can give them all. Pure.

The rules stop at a node's first obstacle. Each that isn't about room is imagined away, and they run again.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cluster.settings import Settings
from extender.ledger.pod import PodRequest
from extender.ledger.state import NodeState
from extender.placement.reasons import Reason
from extender.placement.rules.limits import Shape
from extender.placement.rules.node_rules import fit_on

# Any other may only follow from the first obstacle: a node offers no GPU while its driver is upgraded.
_INDEPENDENT = {
    Reason.WRONG_MODEL,
    Reason.WRONG_SHARING,
    Reason.TOO_SMALL,
    Reason.OVER_MPS_LIMIT,
    Reason.UNHEALTHY,
    Reason.CORDONED,
    Reason.NO_REPLICA,
    Reason.NO_MEMORY,
    Reason.NO_MEMORY_ON_SOME,
}


def further_reasons(
    first: Reason, request: PodRequest, node: NodeState, settings: Settings
) -> Iterator[Reason]:
    """Yield, in turn, each reason that a node would give once those before it were lifted."""
    reason = first
    while (lifted := _lifted(reason, request, node)) != (request, node):
        request, node = lifted
        verdict = fit_on(node, Shape.of(request), settings).verdict(request)
        if not isinstance(verdict, Reason) or verdict not in _INDEPENDENT:
            return
        yield (reason := verdict)


def _lifted(reason: Reason, request: PodRequest, node: NodeState) -> tuple[PodRequest, NodeState]:
    """Return the request and the node without one obstacle, or as they are if it can't be imagined away."""
    match reason:
        case Reason.WRONG_MODEL | Reason.WRONG_MODEL_ON_SOME:
            return replace(request, policy=replace(request.policy, models=None, exclude_models=None)), node
        case Reason.WRONG_SHARING:
            return replace(request, policy=replace(request.policy, sharing=None)), node
        case Reason.MAINTENANCE:
            return request, replace(node, host=replace(node.host, maintenance=""))
        case Reason.RENAMED:
            return request, replace(node, host=replace(node.host, renamed=frozenset()))
        case Reason.NO_AGENT_PLUGIN:
            return request, replace(node, host=replace(node.host, pins=True))
        case Reason.CORDONED:
            return request, _with_every_card(node, cordoned=False)
        case Reason.UNHEALTHY | Reason.TOO_FEW_HEALTHY:
            return request, _with_every_card(node, healthy=True, offered=True)
    return request, node


def _with_every_card(node: NodeState, **changes: Any) -> NodeState:
    pools = {
        name: replace(pool, cards=tuple(replace(card, **changes) for card in pool.cards))
        for name, pool in node.pools.items()
    }
    return replace(node, pools=pools)
