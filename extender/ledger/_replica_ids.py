"""Which of a running pod's replicas the device plugin still counts. Pure.

A pod keeps its device IDs when the plugin's sharing or resource name changes, but the plugin chooses among
the IDs that it offers now. It may therefore take a card that is full of older pods for an empty one.
"""

from typing import NamedTuple

from cluster.gpunode import PodUse


class Held(NamedTuple):
    """One pod's replicas on one device."""

    replicas: int
    outdated: int = 0  # of those, the plugin doesn't count these
    unsure: int = 0  # and may not count these
    whole_card: bool = False  # it got the device unshared, and sharing has been turned on since

    @property
    def counted(self) -> int:
        """Return how many the plugin is sure to count."""
        return self.replicas - self.outdated - self.unsure


def as_reported(replicas: int, use: PodUse) -> Held:
    """Return what the agent says, which has compared the pod's IDs with those on offer."""
    return Held(replicas, min(use.outdated_replicas or 0, replicas), whole_card=bool(use.whole_card))


def after_change(held: Held, then: int, now: int) -> Held:
    """Return what follows from a device having had `then` replicas when the pod got its IDs.

    An unshared device's ID is `GPU-…`, and a shared one's are `GPU-…::0` and up.
    """
    if then != now and 1 in (then, now):
        return Held(held.replicas, held.replicas, whole_card=then == 1)
    return in_doubt(held) if then > now else held


def in_doubt(held: Held) -> Held:
    return held._replace(unsure=held.replicas - held.outdated)
