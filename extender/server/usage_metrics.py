"""Metrics of the GPU memory that each pod and namespace reserves and uses. A standby exports them too."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cluster.quantity import MIB
from extender.interfaces import Clock, Watches
from extender.ledger.ledger import Ledger

_Labels = tuple[str, ...]


@dataclass(eq=False)  # a registry hashes it
class _Snapshot(Collector):
    """MiB, by namespace and pod, or by namespace and quota."""

    reserved: dict[_Labels, int] = field(default_factory=dict)
    used: dict[_Labels, int] = field(default_factory=dict)
    budgets: dict[_Labels, int] = field(default_factory=dict)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for kind, by_pod in (("reserved", self.reserved), ("used", self.used)):
            by_namespace: Counter[_Labels] = Counter()
            for labels, mib in by_pod.items():
                by_namespace[labels[:1]] += mib
            yield _gauge(f"pod_{kind}", f"GPU memory {kind} by a pod.", ["namespace", "pod"], by_pod)
            yield _gauge(f"team_{kind}", f"GPU memory {kind} by a namespace.", ["namespace"], by_namespace)
        yield _gauge(
            "budget", "GPU memory that a ResourceQuota allows.", ["namespace", "quota"], self.budgets
        )


def _gauge(name: str, meaning: str, label_names: list[str], values: dict[_Labels, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"gpupack_extender_{name}_bytes", meaning, labels=label_names)
    for labels, mib in values.items():
        family.add_metric(labels, mib * MIB)
    return family


async def usage_metrics(ledger: Ledger, mirror: Watches, clock: Clock) -> bytes:
    """Return the metrics as text. There are two for each pod, so other calls are served meanwhile."""
    snapshot = _Snapshot()
    for node in list(ledger.states) if mirror.synced.is_set() else ():
        ledger.refresh(clock())
        _add_node(snapshot, ledger, node)
        await asyncio.sleep(0)
    for namespace, budgets in ledger.budgets.by_namespace.items():
        for budget in sorted((each for each in budgets if each.is_memory), key=lambda each: -each.hard):
            snapshot.budgets[namespace, budget.quota] = budget.hard  # of both keys, the smaller
    registry = CollectorRegistry()
    registry.register(snapshot)
    return await asyncio.to_thread(generate_latest, registry)


def _add_node(snapshot: _Snapshot, ledger: Ledger, node: str) -> None:
    state = ledger.states.get(node)
    cards = state.cards if state and not state.stale else ()
    measured = {charge.pod.key for card in cards for charge in card.charges if charge.used_mib is not None}
    for pod, usage in ledger.usage_on(node):
        snapshot.reserved[pod.namespace, pod.name] = usage.reserved_mib
        if pod.key in measured:
            snapshot.used[pod.namespace, pod.name] = usage.used_mib
