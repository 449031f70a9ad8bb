"""The inputs of an admission besides the object: settings, inherited policy, nodes and quotas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cluster.errors import GpupackError
from cluster.history import Peak
from cluster.objects import Pod
from cluster.policy import MEMORY
from cluster.quota import Budget
from cluster.settings import Settings
from cluster.unpinned import Unpinned
from webhook.inventory import Inventory


class Denial(GpupackError):
    """The object can't be admitted. The message says what to change."""


@dataclass(frozen=True, slots=True)
class Layer:
    """The annotations of one workload or namespace from which a pod inherits policy."""

    source: str  # such as "Deployment web"
    annotations: Mapping[str, str]

    @property
    def is_namespace(self) -> bool:
        return self.source.startswith("namespace ")


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    namespace: str = ""
    layers: tuple[Layer, ...] = ()  # the strongest first; the settings' defaults come after them
    inventory: Inventory = field(default_factory=Inventory)
    unread: str = ""  # why some of the layers could not be read
    budgets: tuple[Budget, ...] = ()  # from the namespace's ResourceQuotas
    # What reads the namespace's GPU requests by the stock name, and so would miss a pinned pod's.
    reads_stock_name: Unpinned | None = None
    neighbours: Sequence[
        Pod
    ] = ()  # the namespace's pods, read only to hold an unchecked pod to a count quota
    quota_warnings: tuple[str, ...] = ()  # about keys that nothing enforces
    queue_is_long: bool = False
    history_of: Callable[[str], list[Peak]] = lambda _: []  # a workload's recent peaks, by `Kind/name`

    @property
    def memory_quota(self) -> str:
        """Return the name of a ResourceQuota that limits the namespace's GPU memory, or ""."""
        return next((budget.quota for budget in self.budgets if budget.resource == MEMORY), "")
