"""Which pods may be moved, and why each of the others must stay. Pure."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from cluster.matching import untolerated
from cluster.objects import Node, NodeSpec
from extender.ledger.pod import PodInfo
from extender.placement.engine import Engine
from extender.placement.rules.quota import QuotaCheck
from extender.queue.room.disruption_budgets import DisruptionBudgets
from extender.queue.room.plan import Scene
from gpupack.fleet.quotas import room_in_quotas
from gpupack.fleet.read import Fleet
from gpupack.survey.words import some

_CORDONED = Node(spec=NodeSpec(unschedulable=True))


class _CardKind(NamedTuple):
    resource: str
    model: str
    memory: int
    replicas: int

    def reserves(self, pod: PodInfo, replicas: int) -> int:
        """Return the MiB that a new pod would reserve here: its size or else its replicas' share."""
        share = self.memory * min(replicas, self.replicas) // self.replicas
        return pod.request.policy.size_on(self.memory) or share


class Mobility:
    def __init__(self, fleet: Fleet, engine: Engine) -> None:
        """Answer from the fleet as it was read, whatever is tried on `engine` later."""
        self._fleet, self._survey, self._ledger = fleet, fleet.survey, fleet.survey.ledger
        self._scene = Scene(
            engine, DisruptionBudgets(fleet.disruption_budgets), retried_jobs=fleet.retried_jobs
        )
        self._objects = {pod.metadata.uid: pod for pod in fleet.survey.pods}

    def comes_back(self, pod: PodInfo) -> bool:
        """Return whether a pod's controller would replace it with one that could go to another node."""
        return self._scene.comes_back(pod) and pod.traits.controller not in self._fleet.naming_a_node

    def why_it_stays(self, pod: PodInfo) -> str:
        """Return a clause on why a pod must not be moved, or "" if it may."""
        scene, spec = self._scene, self._objects[pod.uid].spec
        if not self.comes_back(pod):
            return "its template names its node" if scene.comes_back(pod) else "nothing would replace it"
        if pod.traits.opaque:
            return f"gpupack can't check its {some(spec.other_filters) or 'other devices'}"
        if pod.traits.has_host_path:
            return "it has a hostPath volume"
        if pod.request.gpus and not untolerated(_CORDONED, pod.traits.parsed_constraints.tolerations):
            return "it tolerates a cordon, and could come back to the same node"
        if why := self._why_too_large(pod) or self._why_no_quota(pod):
            return why
        if not scene.may_move(pod) or pod.request.policy.ignore:
            return "it has opted out of being moved"
        if pod.request.gpus and self._ledger.settings.exempts(pod.namespace):
            return "gpupack leaves its namespace alone"
        return "" if scene.disruption_budgets.allow([pod]) else "its PodDisruptionBudget allows no eviction"

    def smaller_nodes(self, pod: PodInfo) -> set[str]:
        """Return the nodes where a pod would reserve less than it does now, if its use is unknown."""
        if pod.request.policy.memory or not pod.request.gpus:
            return set()
        peak, replicas = self._use(pod)
        if peak is not None:
            return set()
        reserved = {kind: kind.reserves(pod, replicas) for kind in self._kinds_for(pod)}
        now = max((mib for kind, mib in reserved.items() if pod.node in self._nodes_with[kind]), default=0)
        return set().union(*(self._nodes_with[kind] for kind, mib in reserved.items() if mib < now))

    def _why_too_large(self, pod: PodInfo) -> str:
        """Return a clause if a pod's peak is above what it would reserve on some card that it could get.

        Its replacement has no peak, and the scheduler may give it any of them.
        """
        peak, replicas = self._use(pod) if pod.request.gpus else (None, 0)
        for kind in self._kinds_for(pod) if peak else ():
            if kind.reserves(pod, replicas) < (peak or 0) and any(
                pod.traits.accepts(self._ledger.states[node].host.node) for node in self._nodes_with[kind]
            ):
                return (
                    f"it uses more than its replacement would reserve on one {kind.model or 'card'}. "
                    "gpupack rightsize suggests a size"
                )
        return ""

    def _why_no_quota(self, pod: PodInfo) -> str:
        """Return a clause if a ResourceQuota would have no room for a pod's replacement."""
        room = room_in_quotas(self._objects[pod.uid], self._survey)
        if exceeded := next((limit for pods, limit in room if pods < 0), None):
            return f"its namespace is over {exceeded}, which would refuse its replacement"
        awaited = self._awaited_budgets.get(pod.namespace)
        if awaited and not awaited.isdisjoint(QuotaCheck(self._ledger, pod).left):
            return "a waiting pod would take its part of the budget"
        return ""

    def _use(self, pod: PodInfo) -> tuple[int | None, int]:
        """Return a pod's highest peak on a card in MiB, None if unknown, and its most replicas of one."""
        charges = [charge for _, charge in self._ledger.states[pod.node].charges_of(pod.uid)]
        peak = max((charge.peak_mib for charge in charges if charge.peak_mib is not None), default=None)
        return peak, max([1, *(charge.replicas for charge in charges)])

    def _kinds_for(self, pod: PodInfo) -> list[_CardKind]:
        gpus, policy = pod.request.gpus, pod.request.policy
        return [k for k in self._nodes_with if gpus.draws_on(k.resource) and policy.allows_model(k.model)]

    @cached_property
    def _nodes_with(self) -> dict[_CardKind, set[str]]:
        found: dict[_CardKind, set[str]] = defaultdict(set)
        for node, state in self._ledger.states.items():
            for resource, pool in state.pools.items():
                for card in (card for card in pool.cards if card.memory):
                    found[_CardKind(resource, card.model, card.memory or 0, card.replicas)].add(node)
        return found

    @cached_property
    def _awaited_budgets(self) -> dict[str, set[tuple[str, str]]]:
        """Return the budgets that pods wait for, by namespace, each as its quota's name and its key."""
        found: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for pod in self._ledger.pending.values():
            if not pod.request.borrows and (check := QuotaCheck(self._ledger, pod)):
                budgets = (each.budget for each in check.shortfalls_anywhere() if not each.permanent)
                found[pod.namespace].update((budget.quota, budget.key) for budget in budgets)
        return found
