"""Decides which holder pods must be started and which must go. No I/O, and the clock is passed in.

It works from the ledger's states alone, never from what it did earlier, so whatever an extender that was
killed has left behind is dealt with like anything else. Its own memory is only of how long things have been.
"""

import secrets
from dataclasses import dataclass, field

from cluster import names
from cluster.request import Delivery
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, NodeState

_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 300.0  # seconds
_FAILURE_MEMORY_SECONDS = 600.0  # after a pause, how long a new failure still doubles the next one


@dataclass(slots=True)
class HolderPlan:
    start: list[PodInfo] = field(default_factory=list)  # reserved already
    delete: list[PodInfo] = field(default_factory=list)  # retired already; repeated until they are gone


def reserve_holder(ledger: Ledger, node: str) -> PodInfo:
    """Reserve a card on a node for a new holder, and return the holder for the caller to create."""
    holder = PodInfo.holder(f"gpupack-holder-{secrets.token_hex(6)}", node, ledger.settings)
    ledger.reserve(holder)
    return holder


class HolderPlanner:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rules = ledger.settings.holder
        self._nodes = set(ledger.states)  # those that may have holders, or need them
        self._since: dict[tuple[str, str], float] = {}  # when each holder was first seen idle, or starting
        self._pauses: dict[str, tuple[float, float]] = {}  # by node: the last pause's end and length
        ledger.observers.append(self._nodes.add)

    def failed(self, node: str, now: float) -> None:
        """Start no holder on a node for a while: twice as long each time, so that nothing loops."""
        until, pause = self._pauses.get(node, (0.0, _FIRST_PAUSE / 2))
        if now >= until:
            pause = min(2 * pause, _LONGEST_PAUSE)
            self._pauses[node] = now + pause, pause
            self._ledger.set_holder_failed(node, True)

    def review(self, now: float) -> HolderPlan:
        """Return the holders to create and to delete now."""
        self._end_pauses(now)
        self._ledger.refresh(now)
        plan = HolderPlan()
        since: dict[tuple[str, str], float] = {}
        for node in sorted(self._nodes):
            state = self._ledger.states.get(node)
            if state is None or not (state.unheld or any(t.is_holder for t in self._ledger.pods(node))):
                self._nodes.discard(node)
                continue
            if _may_be_recovered(state):
                plan.start += [reserve_holder(self._ledger, node) for _ in range(_cards_to_take(state))]
            else:
                self._retire_spare_holders(state, since, now)
            plan.delete += [t for t in self._ledger.pods(node) if t.is_holder and t.leaving]
        self._since = since
        return plan

    def _retire_spare_holders(
        self, state: NodeState, since: dict[tuple[str, str], float], now: float
    ) -> None:
        def lasted(holder: str, phase: str) -> float:
            since[holder, phase] = self._since.get((holder, phase), now)
            return now - since[holder, phase]

        for card in state.cards:
            if _is_idle(card) and lasted(card.holder, "idle") >= self._rules.linger_seconds:
                self._ledger.retire(card.holder)
        if state.unheld.difference(card.uuid for card in state.cards):
            return  # a pinned card is out of sight, as when the plugin is away, and any of these may have it
        for starting in state.starting_holders:
            if lasted(starting.holder, "starting") >= self._rules.start_timeout_seconds:
                self._ledger.retire(starting.holder)
                self.failed(state.name, now)

    def _end_pauses(self, now: float) -> None:
        for node, (until, _) in list(self._pauses.items()):
            state = self._ledger.states.get(node)
            forgotten = now >= until + _FAILURE_MEMORY_SECONDS
            if forgotten or (now >= until and state is not None and state.holder_failed):
                self._ledger.set_holder_failed(node, False)
            if forgotten:
                del self._pauses[node]


def _is_idle(card: Card) -> bool:
    """Return whether a card has a holder that none of its pods needs, as once the card is shared."""
    unneeded = (card.shared and pod.request.gpus.delivery is Delivery.AGENT for pod in card.pinned)
    return bool(card.holder) and all(unneeded)


def _may_be_recovered(state: NodeState) -> bool:
    """Return whether a card that lost its holder may be free, or taken by a holder not yet reported.

    Until that is settled every holder stays, because letting a wrong card go would only get it back.
    """
    if not state.unheld:
        return False
    return state.stale or any(
        card.uuid in state.unheld and card.offered and card.sharing == "none" and not card.taken
        for card in state.cards
    )


def _cards_to_take(state: NodeState) -> int:
    """Return how many holders to start: one for each free card, since the plugin picks cards at random."""
    pool = state.pools.get(names.GPU)
    host = state.host
    if pool is None or state.stale or state.holder_failed or host.cordoned or host.maintenance:
        return 0
    return pool.vacant
