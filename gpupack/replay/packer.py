"""gpupack as a policy: the extender's own engine, fed as the API server would feed them.

A card has 1000 MiB. Without replicas, a fraction is pinned beside a holder, and other pods request whole
cards. With replicas, every pod has a size, and requests replicas or, with pinning, gpupack.io/gpu.
The agents' reports are never late.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from random import Random

import numpy as np

from cluster import names
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.hardware import labelled
from cluster.policy import Policy, Strategy
from cluster.request import GpuRequest, ResourceCount
from cluster.settings import Placement as PlacementSettings
from cluster.settings import Settings
from extender.ledger.host import Host, NodeResource
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo, PodRequest
from extender.ledger.traits import PodTraits
from extender.placement.engine import Engine
from extender.queue.room.goals import Defragment
from extender.queue.room.plan import Scene, finish
from extender.queue.room.search import search
from gpupack.replay.baselines import PlacementPolicy
from gpupack.replay.cluster import Choice, Placement, SimulatedCluster
from gpupack.replay.trace import CARD, Shape, TracePod

_NOW = datetime(2023, 1, 1, tzinfo=UTC)  # the clock stands still, so that no reading goes stale
_NAMESPACE = "trace"
_MOVABLE = PodTraits(controller="trace")


class PackPolicy(PlacementPolicy):
    """Places every pod as the extender does with `strategy: pack`."""

    strategy: Strategy = "pack"

    def __init__(self, cluster: SimulatedCluster, pods: Sequence[TracePod], rng: Random) -> None:
        super().__init__(cluster, pods, rng)
        settings = Settings(pinning="plugin", placement=PlacementSettings(allocation_policy="distributed"))
        self._ledger = Ledger(settings, _NOW.timestamp)
        self._engine = Engine(self._ledger)
        self._request = cache(self._request_for)
        self._names = np.array([f"{node:07}" for node in range(len(cluster.nodes))], dtype=object)
        self._devices: list[list[Device]] = []
        # Models go by number, since a policy's `A100` would also match `A100-80GB`, and a trace's may not.
        numbers: dict[str, int] = {}
        self._models = np.array([str(numbers.setdefault(m.model, len(numbers))) for m in cluster.nodes])

        replicas = cluster.replicas or 1
        for name, node, model in zip(self._names, cluster.nodes, self._models.tolist(), strict=True):
            count = node.cards * replicas
            offers = {names.GPU: NodeResource(count, count, labelled({}, names.GPU))} if count else {}
            pins = cluster.pinning or not cluster.replicas
            self._ledger.put_host(Host(name, offers, node.cpu, node.ram_mib, pins=pins))
            card = Device(
                model=model,
                resource=names.GPU,
                replicas=replicas,
                memory_mib=CARD,
                used_mib=0,
                utilization=0,
            )
            self._devices.append([card.model_copy(update={"uuid": str(n)}) for n in range(node.cards)])
            self._report(int(name))

    def choose(self, number: int, shape: Shape) -> Choice | None:
        engine = self._engine
        engine.ranker.demand.record(pod := self._pod_info(number, shape))
        engine.ranker.learn()
        candidates = set(self._names[self.cluster.has_room(shape)].tolist())
        for found in engine.assignments(pod, candidates, passed=True):
            if found.distinct:  # a trace's pod needs as many cards as it asks for, not as many replicas
                card_is_known = shape.is_fraction and pod.request.gpus.pinned and not found.new_holders
                return Choice(int(found.node), int(found.cards[0].uuid) if card_is_known else None)
        return None

    def to_move(self, number: int, shape: Shape) -> list[int]:
        plan = finish(search(Defragment(Scene(self._engine), self._pod_info(number, shape))))
        return [int(victim.name) for victim in plan.victims] if plan else []

    def placed(self, number: int, shape: Shape, placement: Placement) -> None:
        pod = self._pod_info(number, shape, placement)
        self._ledger.put_pod(pod)
        if not pod.cards:
            self._hand_out(pod, placement)
        elif self._holds(placement, 1):
            holder = self._holder(placement)
            self._ledger.put_pod(holder)
            self._hand_out(holder, placement)

    def left(self, number: int, shape: Shape, placement: Placement) -> None:
        pod = self._pod_info(number, shape, placement)
        self._ledger.drop_pod(pod.key)
        if not pod.cards:
            self._take_back(pod, placement)
        elif self._holds(placement, 0):
            holder = self._holder(placement)
            self._ledger.drop_pod(holder.key)
            self._take_back(holder, placement)

    def _holds(self, placement: Placement, pods: int) -> bool:
        """Return whether a pinned pod's card needs a holder, and has exactly this many pods."""
        return (
            not self.cluster.pinning and self.cluster.pod_counts[placement.node, placement.cards[0]] == pods
        )

    def _request_for(self, shape: Shape) -> PodRequest:
        pinned = shape.is_fraction and not self.cluster.replicas
        resources = (
            (ResourceCount(names.GPU, shape.cards, shape.cards),) if shape.cards and not pinned else ()
        )
        size = shape.share if pinned or (resources and self.cluster.replicas) else None
        models = np.unique(self._models[self.cluster.with_model(shape.models)]).tolist() or ["none"]
        policy = Policy(memory=size, models=tuple(models) if shape.models else None, strategy=self.strategy)
        is_pinned = pinned or (self.cluster.pinning and shape.cards)
        gpus = GpuRequest(pinned_cards=shape.cards) if is_pinned else GpuRequest(resources)
        return PodRequest(gpus, policy, shape.cpu, shape.ram_mib)

    def _pod_info(self, number: int, shape: Shape, placement: Placement | None = None) -> PodInfo:
        request, name = self._request(shape), str(number)
        if placement is None:
            return PodInfo(_NAMESPACE, name, name, request)
        cards = tuple(map(str, placement.cards)) if request.gpus.pinned else ()
        return PodInfo(
            _NAMESPACE, name, name, request, self._names[placement.node], cards=cards, traits=_MOVABLE
        )

    def _holder(self, placement: Placement) -> PodInfo:
        node = self._names[placement.node]
        return PodInfo.holder(f"holder-{node}-{placement.cards[0]}", node, self._ledger.settings)

    def _hand_out(self, pod: PodInfo, placement: Placement) -> None:
        """Report the pod on its cards, as the node's agent would."""
        use = PodUse(namespace=pod.namespace, name=pod.name, uid=pod.key, replicas=1, used_mib=0)
        devices = (self._devices[placement.node][card] for card in placement.cards)
        self._report_pods(placement, [[*device.pods, use] for device in devices])

    def _take_back(self, pod: PodInfo, placement: Placement) -> None:
        """Report the pod's cards without it."""
        devices = (self._devices[placement.node][card] for card in placement.cards)
        others = [[use for use in device.pods if use.uid != pod.key] for device in devices]
        self._report_pods(placement, others)

    def _report_pods(self, placement: Placement, pods: list[list[PodUse]]) -> None:
        devices = self._devices[placement.node]
        for card, listed in zip(placement.cards, pods, strict=True):
            devices[card] = devices[card].model_copy(update={"pods": listed})
        if pods:
            self._report(placement.node)

    def _report(self, node: int) -> None:
        self._ledger.put_report(
            self._names[node], GpuNodeStatus(observed_at=_NOW, devices=self._devices[node])
        )


class SpreadPolicy(PackPolicy):
    """Places every pod as the extender does with `strategy: spread`."""

    strategy = "spread"
