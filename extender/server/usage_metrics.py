"""Metrics of the GPU memory that each card, pod and namespace reserves and uses, also on a standby."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cluster.quantity import MIB
from extender.ledger.ledger import Ledger
from extender.ledger.state import Card, NodeState
from extender.watches.mirror import Mirror

_POD, _TEAM, _CARD = ("namespace", "pod", "model"), ("namespace", "model"), ("node", "uuid", "model")
GAUGES: dict[str, tuple[tuple[str, ...], str]] = {
    "pod_reserved_bytes": (_POD, "GPU memory reserved by a pod."),
    "pod_used_bytes": (_POD, "GPU memory used by a pod."),
    "team_reserved_bytes": (_TEAM, "GPU memory reserved by a namespace."),
    "team_used_bytes": (_TEAM, "GPU memory used by a namespace."),
    "team_borrowed_bytes": (_TEAM, "The part of the reserved that its borrowers have."),
    "team_reserved_cards": (_TEAM, "What a namespace reserves, in cards."),
    "budget_bytes": (("namespace", "quota"), "GPU memory that a ResourceQuota allows."),
    "card_reserved_bytes": (_CARD, "GPU memory reserved on a card, borrowers aside."),
    "card_unusable": ((*_CARD, "state"), "1 for a card that is unhealthy or cordoned."),
    "cards": (("model", "state"), "Cards that are free, in_use, cordoned or unhealthy."),
    "lent_bytes": (("model",), "Reserved GPU memory that borrowers may use."),
    "borrowed_bytes": (("model",), "GPU memory that borrowers have."),
}


class _Snapshot(Collector):
    def __init__(self) -> None:
        self.values: dict[str, dict[tuple[str, ...], float]] = {name: defaultdict(float) for name in GAUGES}

    def add(self, name: str, value: float, *labels: str) -> None:
        """Add to a series. Memory is given in MiB."""
        self.values[name][labels] += value * (MIB if name.endswith("_bytes") else 1)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, (label_names, meaning) in GAUGES.items():
            family = GaugeMetricFamily(f"gpupack_extender_{name}", meaning, labels=label_names)
            for labels, value in self.values[name].items():
                family.add_metric(labels, value)
            yield family


async def usage_metrics(ledger: Ledger, mirror: Mirror) -> bytes:
    """Return the metrics as text. There are two for each pod, so other calls are served meanwhile."""
    snapshot = _Snapshot()
    for node in list(ledger.states) if mirror.synced.is_set() else ():
        if state := ledger.states.get(node):
            _add_cards(snapshot, state)
            _add_pods(snapshot, ledger, state)
        await asyncio.sleep(0)
    for namespace, budgets in ledger.budgets.by_namespace.items():
        # Of a quota's several keys, the smallest that counts every pod.
        for each in sorted((b for b in budgets if b.is_memory), key=lambda b: (b.is_general, -b.hard)):
            snapshot.values["budget_bytes"][namespace, each.quota] = each.hard * MIB
    registry = CollectorRegistry()
    registry.register(snapshot)
    return await asyncio.to_thread(generate_latest, registry)


def _add_cards(snapshot: _Snapshot, node: NodeState) -> None:
    for card in node.cards:
        charges = [each for each in card.charges if not (each.pod.is_holder or each.borrows)]
        snapshot.add(
            "card_reserved_bytes", sum(map(card.reserved_mib, charges)), node.name, card.uuid, card.model
        )
        snapshot.add("cards", 1, card.model, state := _state_of(card, node))
        if not card.usable:
            snapshot.add("card_unusable", 1, node.name, card.uuid, card.model, state)
        snapshot.add("lent_bytes", card.lent, card.model)
        snapshot.add("borrowed_bytes", card.borrowed, card.model)


def _state_of(card: Card, node: NodeState) -> str:
    if not card.healthy:
        return "unhealthy"
    if card.cordoned or node.host.cordoned:
        return "cordoned"
    return "in_use" if card.charges or card.unknown_pods else "free"


def _add_pods(snapshot: _Snapshot, ledger: Ledger, node: NodeState) -> None:
    places = {charge.pod.key: (card, charge) for card in node.cards for charge in card.charges}
    for pod, usage in ledger.usage_on(node.name):
        card, charge = places.get(pod.key) or (next(node.cards, None), None)
        model = card.model if card else ""
        snapshot.add("pod_reserved_bytes", usage.reserved_mib, pod.namespace, pod.name, model)
        snapshot.add("team_reserved_bytes", usage.reserved_mib, pod.namespace, model)
        snapshot.add("team_borrowed_bytes", usage.reserved_mib * pod.request.borrows, pod.namespace, model)
        if card and card.memory:
            snapshot.add("team_reserved_cards", usage.reserved_mib / card.memory, pod.namespace, model)
        if charge and charge.used_mib is not None and not node.stale:
            snapshot.add("pod_used_bytes", usage.used_mib, pod.namespace, pod.name, model)
            snapshot.add("team_used_bytes", usage.used_mib, pod.namespace, model)
