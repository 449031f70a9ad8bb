"""Counts the cards that today's pods would take if they were packed afresh, by first-fit decreasing. Pure.

Each pod keeps its model, and needs a node that it accepts and that has its CPU and RAM. This is arithmetic:
only `spare.py` proves its moves with the engine.
"""

from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from cluster.arrays import Mask
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState
from gpupack.fleet.trial import Trial

_NO_LIMIT = 2**31


class _Item(NamedTuple):
    cards: int
    mib: int  # on each
    model: str
    pod: PodInfo


def cards_needed(trial: Trial) -> Counter[str]:
    """Return the number of cards by model."""
    ledger = trial.ledger
    states = [state for name, state in ledger.states.items() if state.pools and ledger.has_host(name)]
    packing, items = _Packing(states), []
    for number, state in enumerate(states):
        on = {charge.pod.key: card for card in state.cards for charge in card.charges}
        for pod, usage in ledger.usage_on(state.name):
            gpus = pod.request.gpus
            drawn = (pool.cards[0] for name, pool in state.pools.items() if gpus.draws_on(name))
            if not (pod.leaving or pod.request.borrows) and (card := on.get(pod.key) or next(drawn, None)):
                count = min(gpus.count, sum(1 for _ in state.cards))
                mib = usage.reserved_mib // count if card.memory else 1
                items.append((_Item(count, min(mib, card.memory or 1), card.model, pod), number))
                packing.free_cpu[number] += pod.request.cpu
                packing.free_ram[number] += pod.request.ram_mib

    def is_fixed(item: _Item) -> bool:
        return item.pod.traits.opaque or item.pod.traits.tied_to_node

    extra = Counter(card.model for state in states for card in state.cards if card.claimed)
    for item, node in sorted(items, key=lambda each: (is_fixed(each[0]), *each[0][:2]), reverse=True):
        if not packing.put(item, node if is_fixed(item) else None):
            extra[item.model] += item.cards
    return extra + Counter(packing.models[packing.used].tolist())


class _Packing:
    """Empty cards, as arrays by card number, on nodes that keep their CPU pods."""

    def __init__(self, states: list[NodeState]) -> None:
        self._states = states
        self._cards = [
            (number, name, card)
            for number, state in enumerate(states)
            for name, pool in state.pools.items()
            for card in pool.cards
            if card.usable and not card.claimed
        ]
        self._node = np.array([number for number, _, _ in self._cards], dtype=int)
        self.models = np.array([card.model for _, _, card in self._cards], dtype=str)
        self._shared = np.array([card.shared for _, _, card in self._cards], dtype=bool)
        self._free = np.array([card.memory or card.replicas for _, _, card in self._cards], dtype=int)
        self._slots = np.array([card.replicas if card.shared else _NO_LIMIT for _, _, card in self._cards])
        self.used = np.zeros(len(self._cards), dtype=bool)
        self.free_cpu = np.array([state.free_cpu for state in states], dtype=int)
        self.free_ram = np.array([state.free_ram_mib for state in states], dtype=int)
        self._accepted: dict[object, Mask] = {}
        self._of_model = cache(lambda model: self.models == model)

    def put(self, item: _Item, only_on: int | None) -> bool:
        """Put a pod on the first cards in use that take it, or else on the node with the most CPU free."""
        request = item.pod.request
        roomy = (self.free_cpu >= request.cpu) & (self.free_ram >= request.ram_mib)
        fits = self._of_model(item.model) & self._accepts(item.pod) & roomy[self._node]
        fits &= (self._free >= item.mib) & (self._slots > 0)
        if not request.gpus.pinned:
            fits &= self._shared | ~self.used
        if only_on is not None:
            fits &= self._node == only_on
        if item.cards > 1:
            fits &= (np.bincount(self._node[fits], minlength=len(self._states)) >= item.cards)[self._node]
        if not (places := np.flatnonzero(fits)).size:
            return False
        in_use = places[self.used[places]]
        node = self._node[in_use[0] if in_use.size else places[self.free_cpu[self._node[places]].argmax()]]
        here = places[self._node[places] == node]
        chosen = here[np.argsort(~self.used[here], kind="stable")[: item.cards]]
        self.used[chosen] = True
        self._free[chosen] -= item.mib
        self._slots[chosen] -= np.where(self._shared[chosen] | request.gpus.pinned, 1, _NO_LIMIT)
        self.free_cpu[node] -= request.cpu
        self.free_ram[node] -= request.ram_mib
        return True

    def _accepts(self, pod: PodInfo) -> Mask:
        gpus, policy = pod.request.gpus, pod.request.policy
        if (key := (pod.traits.constraints, gpus, policy.sharing)) not in self._accepted:
            nodes = [pod.traits.accepts(state.host.node) for state in self._states]
            self._accepted[key] = np.array(
                [
                    nodes[n] and gpus.draws_on(name) and policy.allows_sharing(c.sharing)
                    for n, name, c in self._cards
                ],
                dtype=bool,
            )
        return self._accepted[key]
