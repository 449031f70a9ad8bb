"""Events and gauges for what the ledger shows: which card a pod got, and cards that are in trouble."""

from collections.abc import Callable

from extender import metrics
from extender.controllers.base import Context
from extender.controllers.eviction.messages import to_neighbour, to_offender
from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, NodeState
from extender.placement.answers import Assignment
from extender.placement.rationale import describe
from extender.queue.room.over_size import Overrun, overrun_on

Trouble = tuple[str, str]  # an Event's reason, and a card's UUID


class Notices:
    def __init__(self, context: Context) -> None:
        self._context, self._tell = context, context.tell
        self._ledger = ledger = context.ledger
        self._unsure: dict[str, set[str]] = {}  # by node: pods whose cards were left to the plugin's choice
        self._told: dict[str, set[Trouble]] = {}  # by node: so that each trouble gets one Event
        ledger.observers.append(self._changed)

        def total(count: Callable[[NodeState], int]) -> Callable[[], float]:
            return lambda: sum(map(count, ledger.states.values()))

        metrics.STALE_NODES.set_function(total(lambda node: node.stale and bool(node.pools)))
        metrics.OVERBOOKED_CARDS.set_function(total(lambda node: sum(card.overbooked for card in node.cards)))
        metrics.OVERRUN_CARDS.set_function(total(lambda node: sum(bool(overrun_on(c)) for c in node.cards)))
        metrics.HELD_CARDS.set_function(total(lambda node: sum(bool(card.holder) for card in node.cards)))
        metrics.UNHELD_CARDS.set_function(total(lambda node: len(node.unheld)))

    def placed(self, assignment: Assignment, message: str) -> None:
        pod, cards = assignment.pod, assignment.cards
        self._tell(pod, "GpuPlaced", message)
        if pod.request.gpus.pinned or not cards:
            return
        if not self._warn_if_doubled(pod, len(cards)) and len(cards) > 1:
            self._unsure.setdefault(pod.node, set()).add(pod.key)
            self._changed(pod.node)

    def _changed(self, node: str) -> None:
        state = self._ledger.states.get(node)
        unsure, told = self._unsure.pop(node, set()), self._told.pop(node, set())
        if state is None or not self._context.leadership.active:
            return
        if unsure := {key for key in unsure if not self._landed(key, state)}:
            self._unsure[node] = unsure
        suspect = [card for card in state.cards if card.free < 0 or state.unheld]
        troubles = {(reason, card.uuid): card for card in suspect for reason in _troubles(card, state)}
        for (reason, uuid), card in troubles.items():
            if (reason, uuid) in told:
                continue
            if reason == "GpuOverrun" and (overrun := overrun_on(card)):
                self._warn_of_overrun(overrun)
            else:
                self._warn(reason, card, node)
        missing = {
            ("GpuMissing", uuid) for uuid in state.unseen - state.unheld if state.pools and not state.stale
        }
        for _, uuid in missing - told:
            self._warn_of_missing(uuid, node)
        if troubles or missing:
            self._told[node] = {*troubles, *missing}

    def _warn_of_missing(self, uuid: str, node: str) -> None:
        message = (
            f"{node} no longer has {uuid}, to which pods are pinned. Delete them, to have them placed again."
        )
        self._context.events.node(node, "GpuMissing", message, warning=True)
        for pod in (pod for pod in self._ledger.pods(node) if uuid in pod.cards):
            self._tell(pod, "GpuMissing", message, warning=True)

    def _landed(self, key: str, state: NodeState) -> bool:
        """Write an Event with a pod's cards. Return False while the agent has yet to report them."""
        if any(pod.key == key for pool in state.pools.values() for pod in pool.unreported):
            return False
        placed_pods = [(card, c.pod) for card in state.cards for c in card.charges if c.pod.key == key]
        if not placed_pods:
            return self._ledger.reservation(key, state.name) is None and self._ledger.bound(key) is None
        pod, cards = placed_pods[0][1], [card for card, _ in placed_pods]
        self._tell(pod, "GpuAssigned", f"The device plugin gave it {describe(cards, 'and')} on {state.name}.")
        self._warn_if_doubled(pod, len(cards))
        return True

    def _warn_if_doubled(self, pod: PodInfo, cards: int) -> bool:
        wanted = max(each.widest for each in pod.request.gpus.resources)
        if cards < wanted:
            message = (
                f"A container asked for {wanted} GPUs, but its replicas on {pod.node} are of only "
                f"{cards} card(s). Replicas of the same card add no memory or compute."
            )
            self._tell(pod, "GpuReplicasShareCard", message, warning=True)
        return cards < wanted

    def _warn_of_overrun(self, overrun: Overrun) -> None:
        for charge in overrun.over:
            self._tell(charge.pod, "GpuOverSize", to_offender(overrun, charge.pod), warning=True)
        for charge in overrun.hurt:
            self._tell(charge.pod, "GpuOverrun", to_neighbour(overrun, charge.pod), warning=True)

    def _warn(self, reason: str, card: Card, node: str) -> None:
        where = f"{card.uuid or 'a card'} on {node}"
        if reason == "GpuOverbooked":
            metrics.OVERBOOKINGS.inc()
            message = (
                f"The sizes on {where} add up to {card.declared} MiB, but it has {card.memory} MiB. A pod "
                "was placed without gpupack, or the device plugin chose from other counts than expected. "
                "Delete one of its pods to have it placed again."
            )
        elif reason == "GpuContested":
            message = (
                f"{where} lost its holder pod, and the device plugin gave it to another pod while pinned "
                "fractions were using it. Delete that pod, or the fractions, to have them placed again."
            )
        else:
            message = (
                f"{where} has pinned fractions but no holder pod. Whole-card pods are kept off the node."
            )
        self._context.events.node(node, reason, message, warning=True)
        if reason != "HolderLost":
            for charge in card.charges:
                self._tell(charge.pod, reason, message, warning=True)


def _troubles(card: Card, state: NodeState) -> list[str]:
    troubles = ["GpuOverbooked"] if card.overbooked else []
    if overrun_on(card):
        troubles.append("GpuOverrun")
    if card.uuid in state.unheld and card.sharing == "none":
        troubles.append("GpuContested" if state.is_contested(card) else "HolderLost")
    return troubles
