"""Finds the node where room for a waiting pod costs least."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from operator import itemgetter

from extender.ledger.pod import BORROWERS_PRIORITY, PodInfo, PodRequest
from extender.ledger.state import NodeState
from extender.queue.room.goals import Cost, Goal
from extender.queue.room.plan import Plan, Purpose, Scene, Steps
from extender.queue.room.victims import NodePlanner

_MOST_ESTIMATED = 100  # nodes that can have room; kube-scheduler's own preemption stops at as many
_MOST_PROVED = 8
_MOST_COMPARED = 2  # of those, once there is a plan
_NODES_PER_STEP = 16


def search(goal: Goal, shunned: Collection[str] = ()) -> Steps[Plan | None]:
    """Return the best plan found for a goal, on any node but those `shunned`, or None."""
    ledger = goal.scene.ledger
    request, levels = goal.scene.engine.request_of(goal.pod), []
    for nodes in _batches(node for node in list(ledger.states) if node not in shunned):
        for state in filter(None, map(ledger.states.get, nodes)):
            if (level := _lowest_level(goal, request, state)) is not None:
                levels.append((level, state.name))
        yield
    return (yield from _best_among([node for _, node in sorted(levels)], goal, partial(planner_on, goal)))


def add_victims(goal: Goal, victims: Mapping[str, Collection[str]]) -> Steps[Plan | None]:
    """Return the best plan on one of these nodes, given the UIDs that kube-scheduler preempts on each."""

    def planner(node: str) -> NodePlanner | None:
        state = goal.scene.ledger.states.get(node)
        return NodePlanner(goal, state, victims[node]) if state and goal.scene.may_evict_on(state) else None

    return _best_among(victims, goal, planner)


def _best_among(
    candidates: Iterable[str], goal: Goal, planner_for: Callable[[str], NodePlanner | None]
) -> Steps[Plan | None]:
    estimates: list[tuple[Cost, str]] = []
    for nodes in _batches(candidates):
        for node in nodes:
            if (planner := planner_for(node)) and planner.estimate is not None:
                estimates.append((goal.cost(planner.estimate), node))
        if len(estimates) >= _MOST_ESTIMATED:
            break
        yield

    best: Plan | None = None
    hopeful = (each for each in sorted(estimates, key=itemgetter(0)) if not _is_hopeless(goal, each[1]))
    for tried, (cost, node) in enumerate(islice(hopeful, _MOST_PROVED)):
        if best and (goal.cost(best.victims) <= cost or tried >= _MOST_COMPARED):
            break
        plan = (yield from planner.plan()) if (planner := planner_for(node)) else None
        if plan and (best is None or goal.cost(plan.victims) < goal.cost(best.victims)):
            best = plan
    return best


def plan_on(goal: Goal, node: str) -> Steps[Plan | None]:
    planner = planner_on(goal, node)
    return (yield from planner.plan()) if planner else None


def planner_on(goal: Goal, node: str) -> NodePlanner | None:
    """Return a planner for a node, unless the pod can't use it, or an eviction would go by old readings."""
    state = goal.scene.ledger.states.get(node)
    if state is None or not (
        goal.purpose in (Purpose.WAIT, Purpose.RECLAIM) or goal.scene.may_evict_on(state)
    ):
        return None
    may_go_there = _scheduler_accepts(goal.scene, goal.pod, state) and _is_within_quota(goal, node)
    return NodePlanner(goal, state) if may_go_there else None


def fits_now(scene: Scene, pod: PodInfo, shunned: Collection[str] = ()) -> Steps[bool]:
    """Return whether a waiting pod needs only to be tried again."""
    for nodes in _batches(node for node in list(scene.ledger.states) if node not in shunned):
        fitting = scene.engine.fitting(pod, nodes)
        if any(_scheduler_accepts(scene, pod, scene.ledger.states[node]) for node in fitting):
            return True
        yield
    return False


def _scheduler_accepts(scene: Scene, pod: PodInfo, state: NodeState) -> bool:
    """Return whether kube-scheduler's own filters would pass a node, once it had room for the pod.

    The nodes that it offered to filter did pass. It offers none that lacks a replica, CPU or RAM, and for
    those we can only check selectors and taints, which is not enough for a pod with a volume, say.
    """
    offered, room = scene.offered(pod.uid), scene.ledger.kept.rooms.get(pod.uid)
    has_passed = (offered and state.name in offered) or (room and room.node == state.name)
    is_short = state.is_short_for(pod.request)
    # kube-scheduler can't preempt on a held card, so nobody else would. The evictor checks the volumes first.
    may_pass = (
        is_short and any(card.holder for card in state.cards)
        if pod.traits.opaque
        else offered is None or is_short
    )
    return bool(has_passed or may_pass) and pod.traits.accepts(state.host.node)


def _is_within_quota(goal: Goal, node: str) -> bool:
    """Return whether the pod's namespace has the budget now. If not, it has no place in line."""
    return goal.scene.ledger.has_host(node) and not (goal.quota and goal.quota.refusal(node))


def _lowest_level(goal: Goal, request: PodRequest, state: NodeState) -> float | None:
    """Return the lowest level of the pods that may leave a node, or None if they free too little anywhere.

    This runs for every pod in the cluster, so it asks only what is quick to answer.
    """
    lowest, has_room, evicted, level_of = math.inf, False, goal.scene.evicted, goal.quick_level
    for pool in state.pools.values():
        if pool.unreported:
            return min(lowest, 0)
        for card in pool.cards:
            free = card.free
            for charge in card.charges:
                pod = charge.pod
                goes = pod.leaving or pod.uid in evicted
                level = -math.inf if goes else BORROWERS_PRIORITY if pod.request.borrows else level_of(charge)
                if level is not None:
                    free += charge.mib
                    if level < lowest:
                        lowest = level
            has_room = has_room or free >= (request.expected(card.model, card.memory or 0) or 0)
    return lowest if has_room and lowest < math.inf else None


def _is_hopeless(goal: Goal, node: str) -> bool:
    refusal = goal.scene.engine.reasons(goal.pod, [node], passed=True).get(node)
    return refusal is not None and refusal.hopeless


def _batches(nodes: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(nodes)
    while batch := list(islice(rest, _NODES_PER_STEP)):
        yield batch
