"""The ledger as JSON, for `GET /ledger`. Equal ledgers give equal dumps."""

from cluster.objects import Json
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, NodeState


def dump(ledger: Ledger) -> Json:
    return {
        "nodes": {name: _node(state) for name, state in sorted(ledger.states.items()) if state.pools},
        "reservations": sorted(f"{_name(pod)} on {pod.node}" for pod in ledger.reservations()),
    }


def _node(state: NodeState) -> Json:
    return {
        "stale": state.stale,
        "cordoned": state.host.cordoned,
        "maintenance": state.host.maintenance,
        "pins": state.host.pins,
        "freeMilliCPU": state.free_cpu,
        "freeMemoryMiB": state.free_ram_mib,
        "unheldCards": sorted(state.unheld),
        "resources": {
            name: {
                "vacant": pool.vacant,
                "unreported": [_name(pod) for pod in pool.unreported],
                "cards": [_card(card) for card in pool.cards],
            }
            for name, pool in state.pools.items()
        },
    }


def _card(card: Card) -> Json:
    return {
        "uuid": card.uuid,
        "sharing": card.sharing,
        "healthy": card.healthy,
        "holder": card.holder,
        "load": card.load,
        "memoryMiB": card.memory,
        "strayMiB": card.stray,
        "freeMiB": None if card.memory is None else card.free,
        "charges": [
            {"pod": _name(each.pod), "replicas": each.replicas, "MiB": each.mib, "basis": each.basis}
            for each in card.charges
        ],
    }


def _name(pod: PodInfo) -> str:
    return f"{pod.namespace}/{pod.name}"
