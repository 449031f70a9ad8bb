"""The inputs of an admission besides the object: settings, inherited policy, nodes and the scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cluster.errors import GpupackError
from cluster.quota import Budget
from cluster.settings import Settings
from webhook.inventory import Inventory

SchedulerState = Literal["running", "stopped", "absent"]


class Refusal(GpupackError):
    """The object can't be admitted. The message says what to change."""


@dataclass(frozen=True, slots=True)
class Layer:
    """The annotations of one workload or namespace from which a pod inherits policy."""

    source: str  # such as "Deployment web"
    annotations: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    namespace: str = ""
    layers: tuple[Layer, ...] = ()  # the strongest first; the settings' defaults come after them
    inventory: Inventory = field(default_factory=Inventory)
    scheduler: SchedulerState = "absent"
    warnings: tuple[str, ...] = ()  # about what couldn't be looked up
    budgets: tuple[Budget, ...] = ()  # from the namespace's ResourceQuotas

    @property
    def memory_quota(self) -> str:
        """Return the name of a ResourceQuota that limits the namespace's GPU memory, or ""."""
        return next((budget.quota for budget in self.budgets if budget.is_memory), "")
