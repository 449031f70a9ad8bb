"""Finds the pods that only a new node would let run, and packs them onto the cards to ask for. Pure."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from cluster import names
from extender.controllers.autoscale.empty_node import EmptyNode
from extender.ledger.pod import PodInfo
from extender.ledger.state import NodeState
from extender.placement.engine import Engine
from extender.placement.rules.quota import QuotaCheck
from extender.queue.waiters import Waiters

HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"

_USABLE = 0.8  # of a node's CPU and RAM. DaemonSets take some.
_WHOLE = 1 + 1e-9  # twenty floats of 1/20 add up to a little over 1


@dataclass(frozen=True, slots=True)
class Group:
    """What the pods that can share a new card have in common."""

    constraints: str  # `PodTraits.constraints`
    resource: str
    instance_types: tuple[str, ...] = ()  # those known to hold the pods; empty for any


@dataclass(frozen=True, slots=True)
class Need:
    """What one pod would take of a new node."""

    group: Group
    cards: int = 1
    replicas: int = 1  # that each of those cards has
    share: float = 0  # of one card, by whichever runs out first: memory, replicas, CPU or RAM
    budget_share: float = 0  # of what its namespace's budgets have left


@dataclass(slots=True)
class Wish:
    """New cards to ask for, and the pods that would fill them. There is one card unless a pod has several."""

    need: Need  # of its first pod
    pods: list[PodInfo] = field(default_factory=list)
    share: float = 0


class Shortage:
    """One review's answers. Make a new one once the ledger has changed."""

    def __init__(self, engine: Engine, waiters: Waiters) -> None:
        self._engine, self._ledger, self._waiters = engine, engine.ledger, waiters
        self._reachable: dict[str, list[str]] = {}  # by constraints
        self._empty: dict[object, EmptyNode] = {}  # by kind of node
        self._twins: dict[str, EmptyNode] = {}  # the same, by node
        self._seem_free: dict[object, list[str]] = {}  # by what an autoscaler sees of a pod
        self._needs: dict[object, Need | None] = {}  # by all that a pod's need depends on

    def wishes(self, pods: Iterable[PodInfo], paused: Collection[Group]) -> list[Wish]:
        """Return the cards to ask for, for waiting pods in the order in which they should be served."""
        wishes: list[Wish] = []
        promised: Counter[str] = Counter()  # thousandths of what each namespace's budgets have left
        for pod in pods:
            if (need := self._need(pod)) is None or need.group in paused:
                continue
            if promised[pod.namespace] + (thousandths := int(need.budget_share * 1000)) > 1000:
                continue
            roomy = (
                each for each in wishes if each.need.group == need.group and each.share + need.share <= _WHOLE
            )
            if (wish := next(roomy, None)) is None:
                if len(wishes) == self._ledger.settings.autoscaler.max_placeholders:
                    break
                wishes.append(wish := Wish(need))
            wish.pods.append(pod)
            wish.share += need.share
            promised[pod.namespace] += thousandths
        return wishes

    def _need(self, pod: PodInfo) -> Need | None:
        request, offered = self._engine.request_of(pod), self._waiters.offered(pod.uid)
        nodes = None if offered is None else frozenset(offered)
        keeps_room = pod.uid in self._ledger.kept.rooms
        key = (
            pod.namespace,
            pod.scopes,
            pod.priority,
            pod.traits.constraints,
            request,
            nodes,
            keeps_room,
            self._waiters.is_on_its_way(pod.uid),
        )
        if key not in self._needs:
            self._needs[key] = self._need_of_new_node(pod, nodes)
        return self._needs[key]

    def _need_of_new_node(self, pod: PodInfo, offered: frozenset[str] | None) -> Need | None:
        """Return what the pod would take of a new node, or None if it needs none, or none would help."""
        quota = QuotaCheck(self._ledger, pod)
        if not (allowed := quota.pods_allowed()) or _is_tied_to_a_node(pod):
            return None
        if not self._waits_unseen(pod, offered):
            return None
        reachable = self._reachable_by(pod)
        affordable = [node for node in reachable if not (quota and quota.refusal(node))]
        kinds = dict.fromkeys(map(self._empty_like, affordable))
        if not (holding := [(node, pool) for node in kinds if (pool := node.pool_for(pod))]):
            if reachable:
                return None
            # A pool of GPU nodes at zero. Its cards are unknown until the first one comes.
            gpus = pod.request.gpus
            group = Group(pod.traits.constraints, gpus.replaces or names.GPU)
            return Need(group, gpus.pinned_cards, budget_share=1 / allowed)

        types = {node.state.host.node.metadata.labels.get(INSTANCE_TYPE, "") for node, _ in holding}
        node, pool = min(holding, key=lambda each: (each[1].cards[0].memory or 0, each[1].resource))
        group = Group(pod.traits.constraints, pool.resource, tuple(sorted(types)) if all(types) else ())
        request, card, host = self._engine.request_of(pod), pool.cards[0], node.state.host
        count = request.gpus.pinned_cards or request.gpus.resources[0].count
        mib = request.expected(card.model, card.memory or 0)
        shares = (
            mib / card.memory if mib and card.memory else 0,
            0 if request.gpus.pinned and mib and not card.shared else 1 / card.replicas,
            1 if count > 1 else 0,
            len(pool.cards) * request.cpu / (_USABLE * host.cpu or 1),
            len(pool.cards) * request.ram_mib / (_USABLE * host.ram_mib or 1),
        )
        return Need(group, min(count, len(pool.cards)), card.replicas, max(shares), 1 / allowed)

    def _waits_unseen(self, pod: PodInfo, offered: frozenset[str] | None) -> bool:
        """Return whether the pod fits no node, for a reason that an autoscaler doesn't see."""
        states, request = self._ledger.states, pod.request
        key = request.gpus, request.cpu, request.ram_mib, pod.traits.constraints, offered
        if key not in self._seem_free:
            nodes = self._reachable_by(pod) if offered is None else offered
            self._seem_free[key] = [n for n in nodes if n in states and _seems_to_fit(pod, states[n])]
        seem_free = self._seem_free[key]
        if not request.gpus.pinned:
            return bool(seem_free) and not any(self._engine.fitting(pod, seem_free))
        # Cluster Autoscaler copies a live node, gpupack.io/gpu included, so it sees a lack of CPU or RAM.
        copies = self._ledger.settings.autoscaler.placeholders == "cluster-autoscaler"
        if copies and not seem_free and any(states[node].host.pins for node in self._reachable_by(pod)):
            return False
        # If it never reached filter, kube-scheduler has refused every node, for anti-affinity say.
        never_offered = pod.traits.opaque and offered is None and not self._waiters.is_on_its_way(pod.uid)
        return never_offered or not any(self._engine.fitting(pod, seem_free))

    def _reachable_by(self, pod: PodInfo) -> list[str]:
        if (key := pod.traits.constraints) not in self._reachable:
            states = self._ledger.states.values()
            self._reachable[key] = [s.name for s in states if s.pools and pod.traits.accepts(s.host.node)]
        return self._reachable[key]

    def _empty_like(self, node: str) -> EmptyNode:
        if node in self._twins:
            return self._twins[node]
        state = self._ledger.states[node]
        cards = tuple((c.model, c.memory, c.replicas, c.sharing) for c in state.cards)
        kind = tuple(state.pools), cards, state.host.cpu, state.host.node.metadata.labels.get(INSTANCE_TYPE)
        if kind not in self._empty:
            self._empty[kind] = EmptyNode(state, self._ledger.settings, self._ledger.now())
        return self._twins.setdefault(node, self._empty[kind])


def _seems_to_fit(pod: PodInfo, node: NodeState) -> bool:
    """Return whether a node has the replicas, CPU and RAM for a pod: all that an autoscaler counts."""
    offers_all = all(each.resource in node.pools for each in pod.request.gpus.resources)
    return offers_all and not node.is_short_for(pod.request)


def _is_tied_to_a_node(pod: PodInfo) -> bool:
    """Return whether the pod names the nodes that it may use, so that a new one is of no use to it."""
    constraints = pod.traits.parsed_constraints
    named = [
        any(
            each.key in (HOSTNAME, "metadata.name") and each.operator == "In"
            for each in (*term.match_expressions, *term.match_fields)
        )
        for term in constraints.required_terms
    ]
    return HOSTNAME in constraints.node_selector or (bool(named) and all(named))
