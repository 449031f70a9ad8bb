"""An imagined change to the cluster's pods, for asking the ledger what would follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass

from extender.ledger.pod import PodInfo


@dataclass(frozen=True, slots=True)
class WhatIf:
    """It may span any number of nodes. To move a pod, remove it and add it on another node."""

    removed: frozenset[str] = frozenset()  # pod keys
    added: tuple[PodInfo, ...] = ()  # each with its node and, if it is pinned, its cards or holders

    def __bool__(self) -> bool:
        return bool(self.removed or self.added)

    def without(self, keys: Iterable[str]) -> "WhatIf":
        return WhatIf(self.removed.union(keys), self.added)

    def with_pods(self, pods: Iterable[PodInfo]) -> "WhatIf":
        """Return the change with these pods added: an assignment's, or those of `Engine.assuming`."""
        return WhatIf(self.removed, (*self.added, *pods))


NO_CHANGE = WhatIf()
