"""How full the cards get. The real engine, with no control plane and punctual reports."""

from collections import Counter
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

from bench.shared_cards.scenario import CAPACITY_MIB, NODES, SIZES_MIB
from cluster import names
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.objects import Node, Pod
from cluster.settings import Settings
from extender.ledger.host import Host
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.engine import Engine
from lab import manifests, plugin
from lab.hardware import NodeSpec

_LOAD = 1.3  # pods come until they have asked for this many times the cluster's memory
_NOW = datetime(2026, 1, 1, tzinfo=UTC)


class Fill(NamedTuple):
    """Percentages of all cards' memory that pods' sizes add up to."""

    at_first_refusal: float
    in_the_end: float


def fill(settings: Settings, seed: int, unpinned: float = 0) -> Fill:
    """Offer pods of random sizes one at a time. None leaves, and one that is refused is not tried again.

    `unpinned` is the part of the pods that can't be pinned, although pinning is on.
    """
    cluster, sizes, kinds = _Cluster(settings, Random(f"{seed} ties")), Random(seed), Random(f"{seed} kinds")
    asked = placed = 0
    refusals = []
    while asked < _LOAD * CAPACITY_MIB:
        asked += (mib := sizes.choice(SIZES_MIB))
        pinned = settings.pinning == "plugin" and kinds.random() >= unpinned
        if cluster.place(f"pod-{asked}", mib, pinned=pinned):
            placed += mib
        else:
            refusals.append(placed)
    return Fill(100 * refusals[0] / CAPACITY_MIB, 100 * placed / CAPACITY_MIB)


class _Cluster:
    def __init__(self, settings: Settings, ties: Random) -> None:
        self._settings, self._ties = settings, ties
        self._ledger = Ledger(self._settings, _NOW.timestamp)
        self._engine = Engine(self._ledger)
        self._specs = {spec.name: spec for spec in NODES}
        self._pods: dict[str, list[PodUse]] = {d.uuid: [] for spec in NODES for d in spec.devices()}
        for spec in NODES:
            node = spec.manifest()
            node["status"]["allocatable"][names.PLUGIN_GPU] = "512" if settings.pinning == "plugin" else "0"
            self._ledger.put_host(Host.of(Node.model_validate(node), self._settings))
            self._report(spec)

    def place(self, name: str, mib: int, *, pinned: bool) -> bool:
        """Filter, rank and book a pod as the extender does. Return whether it was placed."""
        resource = names.PLUGIN_GPU if pinned else names.GPU
        manifest = manifests.pod(name, resource=resource, policy={"memory": f"{mib}Mi"})
        manifest["metadata"]["uid"] = name
        pod = PodInfo.of(Pod.model_validate(manifest), self._settings)
        if (found := self._engine.place(pod, list(self._specs))) is None:
            return False
        self._engine.reserve(found)
        spec = self._specs[found.node]
        card = found.pod.cards[0] if pinned else self._plugins_choice(spec)
        self._pods[card].append(PodUse(uid=name, replicas=int(not pinned), used_mib=0))
        self._report(spec)
        return True

    def _plugins_choice(self, spec: NodeSpec) -> str:
        in_use = Counter({device.uuid: len(self._pods[device.uuid]) for device in spec.devices()})
        return self._ties.choice(plugin.candidates(in_use, spec.replicas, spec.policy))

    def _report(self, spec: NodeSpec) -> None:
        devices = [
            Device(
                uuid=each.uuid,
                model=spec.model.name,
                resource=each.resource,
                replicas=each.replicas,
                memory_mib=each.memory_mib,
                used_mib=0,
                utilization=0,
                pods=list(self._pods[each.uuid]),
            )
            for each in spec.devices()
        ]
        self._ledger.put_report(spec.name, GpuNodeStatus(observed_at=_NOW, devices=devices))
