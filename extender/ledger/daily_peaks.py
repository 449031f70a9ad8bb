"""Notes each workload's peak of the day, and says which are worth storing now. No I/O.

Any peak may raise a history. Only a proven one may start or prolong one, as a size that is too small stops
the next pod before it shows what it needs. A peak is proven once its pod has warmed up or completed.
"""

from collections.abc import Callable
from datetime import date
from itertools import islice

from cluster.history import Peak, day_of, suggested_mib
from cluster.variables import CONTEXT_MIB
from extender.ledger.ledger import Ledger
from extender.ledger.state import Card, Charge

Key = tuple[str, str]  # a namespace, and a workload's `Kind/name`
_RISE = 1.03  # the least that is worth a write
_ONLY_OPENED_MIB = 2 * CONTEXT_MIB  # an idle pod with no higher peak has only opened the card
_URGENT_WRITES = 10  # at a time, of peaks that raise a suggested size. Of the others there is one


class DailyPeaks:
    def __init__(self, ledger: Ledger, stored: Callable[[Key], list[Peak]]) -> None:
        self._ledger, self._stored = ledger, stored
        self._unwritten: dict[Key, list[Peak]] = {}  # the oldest first
        self._unproven: dict[str, tuple[Key, Peak]] = {}  # by UID
        self._today: date | None = None
        ledger.observers.append(self._look_at)

    def due(self) -> list[Key]:
        """Return the workloads to write now: one if all is steady, so that 5,000 take 5,000 calls."""
        if (today := day_of(self._ledger.now())) != self._today:
            self._today = today
            for node in self._ledger.states:
                self._look_at(node)
        self._unproven = {uid: each for uid, each in self._unproven.items() if self._ledger.bound(uid)}
        urgent = (key for key, peaks in self._unwritten.items() if _exceeds(peaks, self._stored(key)))
        return list(islice(urgent, _URGENT_WRITES)) or list(islice(self._unwritten, 1))

    def merged(self, key: Key) -> list[Peak]:
        """Return a workload's stored peaks with the new ones: the highest of each day and model."""
        peaks = sorted(
            self._known(key),
            key=lambda peak: (peak.day, suggested_mib([peak]) or 0, peak.mib),
        )
        return list({(peak.day, peak.model): peak for peak in peaks}.values())

    def written(self, key: Key, peaks: list[Peak]) -> None:
        """Note that these peaks are stored. A higher one may have come meanwhile."""
        if self.merged(key) == peaks:
            del self._unwritten[key]

    def stand_by(self) -> None:
        """Note nothing until `due` is called again."""
        self._today = None
        self._unwritten.clear()
        self._unproven.clear()

    def completed(self, uid: str) -> None:
        """Note the peak of a pod that has run to its end, however briefly: that was all that it needed."""
        if uid in self._unproven:
            self._note(*self._unproven.pop(uid))

    def _look_at(self, node: str) -> None:
        state = self._ledger.states.get(node)
        for card in state.cards if state and not state.stale and self._today else ():
            for charge in card.charges:
                if charge.peak_mib and charge.pod.traits.workload:
                    self._look_at_charge(charge, card)

    def _look_at_charge(self, charge: Charge, card: Card) -> None:
        pod, mib = charge.pod, charge.peak_mib or 0
        key, size = (pod.namespace, pod.traits.workload), pod.request.policy.size_on(card.memory or 0)
        overrun = pod.leaving and size is not None and (charge.used_mib or 0) > size
        day, filled = day_of(self._ledger.now()), pod.traits.fills_size
        peak = Peak.model_construct(day=day, model=card.model, mib=mib, overrun=overrun, filled=filled)
        has_only_opened = mib <= _ONLY_OPENED_MIB and charge.reading and charge.reading.idle_since
        if overrun or (charge.warmed_up and not has_only_opened):
            self._unproven.pop(pod.uid, None)
            self._note(key, peak)
        else:
            self._unproven[pod.uid] = key, peak
            if (known := self._known(key)) and _exceeds([peak], known):
                self._note(key, peak)

    def _known(self, key: Key) -> list[Peak]:
        return [*self._stored(key), *self._unwritten.get(key, ())]

    def _note(self, key: Key, peak: Peak) -> None:
        known = self._known(key)
        if _exceeds([peak], [each for each in known if (each.day, each.model) == (peak.day, peak.model)]):
            others = [
                each
                for each in self._unwritten.get(key, ())
                if (each.day, each.model) != (peak.day, peak.model)
            ]
            self._unwritten[key] = [*others, peak]


def _exceeds(peaks: list[Peak], known: list[Peak]) -> bool:
    return (suggested_mib(peaks) or 0) > _RISE * (suggested_mib(known) or 0)
