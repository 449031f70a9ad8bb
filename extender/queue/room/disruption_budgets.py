"""PodDisruptionBudgets, so that a plan's victims can all be evicted. A dry run tests only one at a time."""

from collections import Counter
from collections.abc import Iterable

from pydantic import Field

from cluster.matching import Selector, selects
from cluster.objects import Model, Object
from extender.ledger.pod import PodInfo


class _Spec(Model):
    selector: Selector | None = None  # None selects no pod, and an empty one selects all
    unhealthy_pod_eviction_policy: str = ""


class _Status(Model):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class DisruptionBudget(Object):
    group = "/apis/policy/v1"
    plural = "poddisruptionbudgets"

    spec: _Spec = Field(default_factory=_Spec)
    status: _Status = Field(default_factory=_Status)

    def is_spent_by(self, pod: PodInfo) -> bool:
        """Return whether evicting a pod counts. One that isn't ready doesn't, while enough others are."""
        has_enough = 0 < self.status.desired_healthy <= self.status.current_healthy
        return pod.ready is not False or not (
            has_enough or self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        )


class DisruptionBudgets:
    def __init__(self, budgets: Iterable[DisruptionBudget] = ()) -> None:
        self._by_namespace: dict[str, dict[str, DisruptionBudget]] = {}
        for budget in budgets:
            self.put(budget)

    def put(self, budget: DisruptionBudget) -> None:
        self._by_namespace.setdefault(budget.metadata.namespace, {})[budget.metadata.name] = budget

    def drop(self, namespace: str, name: str) -> None:
        budgets = self._by_namespace.get(namespace, {})
        budgets.pop(name, None)
        if not budgets:
            self._by_namespace.pop(namespace, None)

    def allow(self, pods: Iterable[PodInfo], besides: Iterable[PodInfo] = ()) -> bool:
        """Return whether all these pods may be evicted together, once those `besides` have been deleted.

        The API refuses a pod under two budgets.
        """
        if not self._by_namespace:
            return True
        spent = Counter(budget.metadata.key for pod in besides for budget in self._covering(pod))
        for covering in map(self._covering, pods):
            for budget in covering:
                spent[budget.metadata.key] += 1
                if len(covering) > 1 or spent[budget.metadata.key] > budget.status.disruptions_allowed:
                    return False
        return True

    def _covering(self, pod: PodInfo) -> list[DisruptionBudget]:
        return [
            budget
            for budget in self._by_namespace.get(pod.namespace, {}).values()
            if budget.spec.selector is not None and selects(budget.spec.selector, pod.traits.labels)
            if not pod.request.borrows and budget.is_spent_by(pod)
        ]
