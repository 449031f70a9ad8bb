"""Decides which holder pods must be started and which must go. No I/O.

It works from the ledger's states alone, never from what it did earlier, so whatever an extender that was
killed has left behind is dealt with like anything else. Its own memory is only of how long things have been.
"""

from dataclasses import dataclass, field

from cluster import names
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.state import Card, NodeState
from extender.placement.card_choice import new_holder

_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 300.0  # seconds
_FAILURE_MEMORY_SECONDS = 600.0  # after a pause, how long a new failure still doubles the next one


@dataclass(slots=True)
class HolderPlan:
    start: list[PodInfo] = field(default_factory=list)  # reserved already
    delete: list[PodInfo] = field(default_factory=list)  # retired already; repeated until they are gone


class HolderPlanner:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rules = ledger.settings.holder
        self._nodes = set(ledger.states)  # those that may have holders, or need them
        self._since: dict[tuple[str, str], float] = {}  # when each holder was first seen idle, or starting
        self._pauses: dict[str, tuple[float, float]] = {}  # by node: the last pause's end and length
        ledger.observers.append(self._nodes.add)

    def failed(self, node: str) -> None:
        """Start no holder on a node for a while: twice as long each time, so that nothing loops."""
        now = self._ledger.now()
        until, pause = self._pauses.get(node, (0.0, _FIRST_PAUSE / 2))
        if now >= until:
            pause = min(2 * pause, _LONGEST_PAUSE)
            self._pauses[node] = now + pause, pause
            self._ledger.set_holder_failed(node, True)

    def review(self) -> HolderPlan:
        """Return the holders to create and to delete now."""
        self._end_pauses(now := self._ledger.now())
        self._ledger.refresh()
        plan = HolderPlan()
        since: dict[tuple[str, str], float] = {}
        for node in sorted(self._nodes):
            state = self._ledger.states.get(node)
            if state is None or not (
                state.unheld or self._to_park(state) or any(t.is_holder for t in self._ledger.pods(node))
            ):
                self._nodes.discard(node)
                continue
            if _may_be_recovered(state) or self._to_park(state):
                plan.start += [self._reserve(node, card) for card in _cards_to_take(state)]
            else:
                self._retire_spare_holders(state, since, now)
            plan.delete += [t for t in self._ledger.pods(node) if t.is_holder and t.leaving]
        self._since = since
        return plan

    def _to_park(self, state: NodeState) -> bool:
        """Return whether a cordoned, unshared card is free. A holder keeps it, so the others can work."""
        if not (
            state.host.cordoned_cards
            and self._ledger.settings.pinning == "plugin"
            and _may_start_holders(state)
        ):
            return False
        return any(
            card.cordoned and card.offered and card.sharing == "none" and not card.taken
            for card in state.cards
        )

    def _reserve(self, node: str, claims: str) -> PodInfo:
        self._ledger.reserve(holder := new_holder(node, self._ledger.settings, claims))
        return holder

    def _retire_spare_holders(
        self, state: NodeState, since: dict[tuple[str, str], float], now: float
    ) -> None:
        def lasted(holder: str, phase: str) -> float:
            since[holder, phase] = self._since.get((holder, phase), now)
            return now - since[holder, phase]

        wanted = self._wanted_whole()
        for card in filter(_is_idle, state.cards):
            if card.uuid in wanted or lasted(card.holder, "idle") >= self._rules.linger_seconds:
                self._ledger.retire(card.holder)
        if state.unheld.difference(card.uuid for card in state.cards):
            return  # a pinned card is out of sight, as when the plugin is away, and any of these may have it
        starting = [each.holder for each in state.starting_holders]
        for holder in (
            *starting,
            *(card.holder for card in state.cards if card.holder and card.awaits_holder),
        ):
            if lasted(holder, "starting") >= self._rules.start_timeout_seconds:
                self._ledger.retire(holder)
                self.failed(state.name)

    def _wanted_whole(self) -> set[str]:
        """Return the cards that were cleared for a pod that needs them whole, at once."""
        pending, rooms = self._ledger.pending, self._ledger.kept.rooms.items()
        cleared = (room for uid, room in rooms if room.eviction and not pending[uid].request.gpus.pinned)
        return {card for room in cleared for card in room.cards}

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
    return bool(card.holder) and (card.shared or not (card.pinned or card.cordoned))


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


def _may_start_holders(state: NodeState) -> bool:
    host = state.host
    return names.GPU in state.pools and not (
        state.stale or state.holder_failed or host.cordoned or host.maintenance
    )


def _cards_to_take(state: NodeState) -> list[str]:
    """Return what each new holder claims. The device plugin picks at random, so it takes one for each free
    card.
    """
    if not _may_start_holders(state):
        return []
    needed = [c.uuid for c in state.cards if (c.cordoned or c.uuid in state.unheld) and not c.taken]
    return (needed if state.host.dra else [""] * state.pools[names.GPU].vacant)[
        : max(state.free_pod_slots, 0)
    ]
