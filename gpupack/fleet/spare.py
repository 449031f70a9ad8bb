"""Finds the GPU nodes that could go, and the moves that empty them. Pure.

The nodes with the fewest pods are tried first. A node is spare once the engine has placed a replacement for
each of its pods, in the order in which `compact` evicts them.
"""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from extender.ledger.pod import PodInfo
from extender.placement.answers import Assignment
from gpupack.fleet.trial import Placed, Trial
from gpupack.survey.survey import key_of

_RECHECKED = 100  # the last moves, for which room is tightest


@dataclass
class Repacking:
    emptied: dict[str, Placed] = field(default_factory=dict)  # by spare node, in the order of the moves
    kept: dict[str, str] = field(default_factory=dict)  # by node: the pod that must stay there, and why


def evacuate(trial: Trial, nodes: list[str]) -> tuple[Placed, list[PodInfo]]:
    """Take nodes out of the trial. Return the pods that find another place, and those that would wait."""
    pods = sorted((pod for node in nodes for pod in trial.guests(node)), key=lambda pod: _bulk(trial, pod))[
        ::-1
    ]
    trial.remove(pods)
    for node in nodes:
        trial.ledger.drop_host(node)
    places = [
        (pod, trial.replace(pod, trial.survey.nodes.keys() - nodes))
        for pod in pods
        if trial.mobility.comes_back(pod)
    ]
    return [(pod, place) for pod, place in places if place], [pod for pod, place in places if not place]


def repack(trial: Trial, occupied: Container[str] = ()) -> Repacking:
    """Empty as many nodes as can be, but for those `occupied` by earlier moves."""
    found, states = Repacking(), trial.ledger.states
    remaining = set(filter(trial.ledger.has_host, states))
    candidates = []
    for node in sorted(name for name in remaining if states[name].pools and name not in occupied):
        reasons = ((pod, trial.mobility.why_it_stays(pod)) for pod in trial.guests(node))
        if staying := next(((pod, why) for pod, why in reasons if why), None):
            found.kept[node] = f"{key_of(staying[0])}: {staying[1]}"
        else:
            candidates.append(node)
    candidates.sort(key=lambda node: _effort(trial, node))

    room, targets = _Room(trial, remaining), set[str]()
    likely = room.spare_among(candidates)  # no pod moves to one of these, only to move again
    remaining -= set(likely)
    for node in dict.fromkeys([*likely, *candidates]):
        # A node with no pod can always go, even from a cluster that is overbooked.
        if node in targets or not (node in likely or room.spare_among([node]) or not trial.guests(node)):
            continue
        remaining.discard(node)
        if (placed := _move(trial, _largest_first(trial, node), remaining)) is None:
            remaining.add(node)
            room.give_back(node)
        else:
            found.emptied[node] = placed
            targets.update(place.node for _, place in placed)
    _allow_any_order(trial, found, remaining)
    return found


def _allow_any_order(trial: Trial, found: Repacking, remaining: set[str]) -> None:
    """Give nodes back until the last moves also work smallest first: `kubectl drain` keeps no order."""
    last: list[str] = []
    for node in reversed(found.emptied):
        if found.emptied[node] and sum(len(found.emptied[each]) for each in last) < _RECHECKED:
            last.append(node)
    placed = [each for node in last for each in found.emptied[node]]
    trial.undo((pod for pod, _ in placed), (place for _, place in placed))
    while (
        last
        and _move(trial, [pod for node in last for pod in _largest_first(trial, node)[::-1]], remaining)
        is None
    ):
        remaining.add(last[0])
        del found.emptied[last.pop(0)]


def _move(trial: Trial, pods: list[PodInfo], among: set[str]) -> Placed | None:
    """Move all these pods, or return None and leave the trial as it was."""
    trial.remove(pods)
    places: list[Assignment] = []
    for pod in pods:
        if (place := trial.replace(pod, among)) is None:
            trial.undo(pods, places)
            return None
        places.append(place)
    return list(zip(pods, places, strict=True))


def _largest_first(trial: Trial, node: str) -> list[PodInfo]:
    return sorted(trial.guests(node), key=lambda pod: _bulk(trial, pod), reverse=True)


def _bulk(trial: Trial, pod: PodInfo) -> tuple[int, int, int]:
    request, mib = pod.request, trial.survey.largest_card_mib
    return request.gpus.count, request.policy.size_on(mib) or mib, request.cpu


def _effort(trial: Trial, node: str) -> tuple[int, int]:
    """Return a key that is least for the node to empty first: the fewest GPU pods, and the least capacity."""
    moves = sum(bool(pod.request.gpus) for pod in trial.guests(node))
    return moves, sum(card.memory or 0 for card in trial.ledger.states[node].cards)


class _Room:
    """What the nodes that stay have in all beyond what all pods need. It only spares the engine questions."""

    def __init__(self, trial: Trial, nodes: Iterable[str]) -> None:
        self._supply: dict[str, Counter[str]] = {}
        self._slack: Counter[str] = Counter()
        for node in nodes:
            state, guests = trial.ledger.states[node], trial.guests(node)
            uids = {pod.uid for pod in guests}
            demand = Counter(
                gpu=sum(use.reserved_mib for pod, use in trial.ledger.usage_on(node) if pod.uid in uids),
                cpu=sum(pod.request.cpu for pod in guests),
                ram=sum(pod.request.ram_mib for pod in guests),
            )
            supply = Counter(
                gpu=sum(card.memory or 0 for card in state.cards if card.usable),
                cpu=state.free_cpu + demand["cpu"],
                ram=state.free_ram_mib + demand["ram"],
            )
            self._supply[node] = Counter() if trial.survey.why_closed(node) else supply
            self._slack.update(self._supply[node])
            self._slack.subtract(demand)

    def spare_among(self, nodes: Iterable[str]) -> dict[str, None]:
        """Return those of the nodes, in turn, that the sums allow to go, and count them as gone."""
        found: dict[str, None] = {}
        for node in nodes:
            if all(amount <= max(self._slack[what], 0) for what, amount in self._supply[node].items()):
                self._slack.subtract(self._supply[node])
                found[node] = None
        return found

    def give_back(self, node: str) -> None:
        self._slack.update(self._supply[node])
