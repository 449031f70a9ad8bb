"""Nodes of one shared card, and pinned pods, for the benchmarks that feed a ledger directly."""

from datetime import UTC, datetime

from cluster import names
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.hardware import labelled
from cluster.policy import Policy
from cluster.request import GpuRequest
from extender.ledger.host import Host, NodeResource
from extender.ledger.pod import PodInfo, PodRequest

CARD_MIB, REPLICAS = 80 * 1024, 64
EPOCH = 1_700_000_000


def one_card_host(name: str) -> Host:
    return Host(name, {names.GPU: NodeResource(REPLICAS, REPLICAS, labelled({}, names.GPU))}, pins=True)


def report(node: str, now: float, pods: list[PodUse]) -> GpuNodeStatus:
    used = sum(use.used_mib or 0 for use in pods)
    card = Device(
        uuid=node, resource=names.GPU, replicas=REPLICAS, memory_mib=CARD_MIB, used_mib=used, pods=pods
    )
    return GpuNodeStatus(observed_at=datetime.fromtimestamp(now, UTC), devices=[card])


def pinned_pod(name: str, policy: Policy, now: float) -> PodInfo:
    return PodInfo(
        "default", name, name, PodRequest(GpuRequest(pinned_cards=1), policy), started=now, ready=True
    )
