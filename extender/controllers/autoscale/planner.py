"""Decides which placeholders should exist. No I/O.

The placeholders always stand for all the cards that are lacking, and keep off every node that has had its
chance to take the waiting pods. The autoscaler itself allows for the nodes that are on their way.
"""

from dataclasses import dataclass, field

from cluster.matching import is_condition
from extender.controllers.autoscale.shortage import Group, Shortage, Wish
from extender.ledger.pod import PodInfo, is_checked
from extender.ledger.state import NodeState
from extender.placement.engine import Engine
from extender.placement.rules.kept import place_in_line
from extender.queue.waiters import Waiters

_FIRST_PAUSE, _LONGEST_PAUSE = 300.0, 4 * 3600.0  # seconds
_EXPENDABLE_BELOW = -10  # the priority below which Cluster Autoscaler adds no node, by default
_START_UP_SECONDS = 300.0  # how long a node that offers GPUs may take to be ready, with its agent
_RETRY_SECONDS = 15.0  # how long the scheduler may take to try a pod on a new node


@dataclass(frozen=True, slots=True)
class Pause:
    """The start of a time in which some pods get no placeholder."""

    pods: list[PodInfo]
    seconds: float
    useless_node: str  # the new node that took none of them; "" if none came


@dataclass(slots=True)
class Plan:
    wishes: list[Wish]
    excluded: list[str]  # the nodes that placeholders must keep off
    pauses: list[Pause] = field(default_factory=list)


class PlaceholderPlanner:
    """Make a new one for each term as leader."""

    def __init__(self, engine: Engine, waiters: Waiters) -> None:
        self._engine, self._ledger, self._waiters = engine, engine.ledger, waiters
        self._rules = engine.ledger.settings.autoscaler
        self._waiting_since: dict[str, float] | None = None  # by UID; None before the first review
        self._served: dict[str, Group] = {}  # by UID: the waiting pods that have had a placeholder
        self._asking_since: dict[Group, float] = {}  # or since one of the group's pods was last placed
        self._pauses: dict[Group, tuple[float, float]] = {}  # the last pause's end and length
        self._tried: set[str] = set()  # nodes that have had their chance
        self._chance_ends: dict[str, float] = {}  # by node, for the others
        self._helped: set[str] = set()  # those of the others that have taken a pod

    def review(self) -> Plan:
        now = self._ledger.now()
        self._note_progress(now)
        useless = self._end_chances(now)
        paused = {group for group, (until, _) in self._pauses.items() if now < until}
        wishes = Shortage(self._engine, self._waiters).wishes(self._due(now), paused)

        plan, asking_since = Plan([], sorted(self._tried)), {}
        for group in dict.fromkeys(wish.need.group for wish in wishes):
            own = [wish for wish in wishes if wish.need.group == group]
            pods, since = [pod for wish in own for pod in wish.pods], self._asking_since.get(group, now)
            came = (each.name for each in useless if since < now and pods[0].traits.accepts(each.host.node))
            if (node := next(came, "")) or now - since >= self._rules.timeout_seconds:
                plan.pauses.append(Pause(pods, self._pause(group, now), node))
            else:
                plan.wishes += [wish for wish in own if not self._is_being_met(wish)]
                asking_since[group] = since
                self._served |= {pod.uid: group for pod in pods}
        self._asking_since = asking_since
        return plan

    def _is_being_met(self, wish: Wish) -> bool:
        """Return whether all of a wish's pods are being bound.

        They then take the card that their placeholder was meant for, so it would ask for a second one.
        A bind can fail, so the wish still counts towards a pause.
        """
        return all(self._ledger.reserved_on(pod.key) for pod in wish.pods)

    def _due(self, now: float) -> list[PodInfo]:
        """Return the pods that have been unschedulable for long enough, by priority and then by age."""
        pods = [pod for pod in self._ledger.pending.values() if self._may_need_a_node(pod)]
        if self._waiting_since is None:  # the last leader may have made placeholders for them
            self._waiting_since = {pod.uid: pod.started or now for pod in pods}
        self._waiting_since = since = {pod.uid: self._waiting_since.get(pod.uid, now) for pod in pods}
        due = (pod for pod in pods if now - since[pod.uid] >= self._rules.delay_seconds)
        return sorted(due, key=place_in_line)

    def _may_need_a_node(self, pod: PodInfo) -> bool:
        is_expendable = self._rules.placeholders == "cluster-autoscaler" and pod.priority < _EXPENDABLE_BELOW
        needs_none = pod.nominated_node or pod.leaving or pod.request.borrows or is_expendable
        return pod.unschedulable and is_checked(pod.request) and not needs_none

    def _note_progress(self, now: float) -> None:
        for uid in self._served.keys() - self._ledger.pending.keys():
            group = self._served.pop(uid)
            if (pod := self._ledger.bound(uid)) and pod.node not in self._tried:
                self._helped.add(pod.node)
                self._pauses.pop(group, None)
                if group in self._asking_since:
                    self._asking_since[group] = now
        self._pauses = {group: p for group, p in self._pauses.items() if now < p[0] + _LONGEST_PAUSE}

    def _end_chances(self, now: float) -> list[NodeState]:
        """Mark nodes as tried once their chance is over. Return the new ones that took no waiting pod."""
        nodes = {name: state for name, state in self._ledger.states.items() if state.pools}
        self._tried &= nodes.keys()
        untried = [nodes[name] for name in sorted(nodes.keys() - self._tried)]
        is_first = self._waiting_since is None
        if not (
            self._asking_since or (is_first and any(p.is_placeholder for p in self._ledger.pending.values()))
        ):
            self._tried.update(nodes)  # no node is on its way for us
        elif is_first:
            self._tried.update(node.name for node in untried if self._is_ready(node))

        def end(node: NodeState) -> float:
            seconds = _RETRY_SECONDS if self._is_ready(node) else _START_UP_SECONDS
            return min(self._chance_ends.get(node.name, now + seconds), now + seconds)

        self._chance_ends = {node.name: end(node) for node in untried if node.name not in self._tried}
        over = [name for name, time in self._chance_ends.items() if now >= time]
        useless = [nodes[name] for name in over if name not in self._helped]
        self._tried.update(over)
        self._helped &= nodes.keys() - self._tried
        return useless

    def _is_ready(self, node: NodeState) -> bool:
        has_agent = not node.stale and (node.host.pins or self._ledger.settings.pinning != "plugin")
        return has_agent and not any(map(is_condition, node.host.node.spec.taints))

    def _pause(self, group: Group, now: float) -> float:
        """Start a pause for a group, twice as long as its last, and return its seconds."""
        _, last = self._pauses.get(group, (0, _FIRST_PAUSE / 2))
        seconds = min(2 * last, _LONGEST_PAUSE)
        self._pauses[group] = now + seconds, seconds
        return seconds
