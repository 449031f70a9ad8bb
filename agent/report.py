"""The result of one round of readings, from which both the GpuNode and the metrics are made."""

from dataclasses import dataclass
from datetime import UTC, datetime

from agent.limits import Limit
from agent.offers import Offering, Outdated
from agent.pods import LocalPod
from agent.sources import MIB, Gpu
from cluster.gpunode import Device, PluginReport, PodUse, stray_memory


@dataclass(slots=True)
class ContainerReport:
    name: str
    used_bytes: int | None
    utilization: float | None  # smoothed, in percent


@dataclass(slots=True)
class PodReport:
    info: LocalPod
    replicas: int
    containers: list[ContainerReport]
    used_bytes: int | None
    utilization: float | None
    peak_mib: int | None
    size_mib: int | None
    first_used_at: float | None
    idle_since: float | None
    limit: Limit | None = None
    outdated: Outdated | None = None

    def published(self) -> PodUse:
        return PodUse(
            namespace=self.info.namespace,
            name=self.info.name,
            uid=self.info.uid,
            replicas=self.replicas,
            used_mib=used_mib(self.used_bytes),
            peak_mib=self.peak_mib,
            utilization=_rounded(self.utilization),
            first_used_at=moment(self.first_used_at),
            idle_since=moment(self.idle_since),
            limit_mib=self.limit.mib if self.limit else None,
            limited_by=self.limit.by if self.limit else None,
            outdated_replicas=self.outdated.replicas if self.outdated else None,
            whole_card=True if self.outdated and self.outdated.whole_card else None,
        )


@dataclass(slots=True)
class DeviceReport:
    gpu: Gpu
    offer: Offering
    problem: str
    utilization: float | None
    unmatched: bool
    pods: list[PodReport]
    xid: int | None = None  # the fatal Xid, if that is the problem
    mps: bool = False

    @property
    def stray_bytes(self) -> int | None:
        """Return the bytes in use outside any pod, or None if unknown."""
        used_by_pods = (pod.used_bytes for pod in self.pods)
        return stray_memory(self.gpu.used_bytes, used_by_pods, unmatched=self.unmatched)

    def published(self) -> Device:
        gpu = self.gpu
        return Device(
            uuid=gpu.uuid,
            parent=gpu.parent,
            index=gpu.index,
            model=gpu.model,
            resource=self.offer.resource,
            replicas=self.offer.replicas,
            healthy=not self.problem,
            problem=self.problem,
            xid=self.xid,
            memory_mib=None if gpu.memory_bytes is None else gpu.memory_bytes // MIB,
            used_mib=used_mib(gpu.used_bytes),
            utilization=_rounded(self.utilization),
            unmatched=self.unmatched,
            exclusive=True if gpu.exclusive and not self.mps else None,
            can_limit=None if gpu.limits is None else True,
            total_mib=None if gpu.total_bytes is None else gpu.total_bytes // MIB,
            nvlink_group=gpu.nvlink_group,
            numa_node=gpu.numa_node,
            pods=[pod.published() for pod in self.pods],
        )


@dataclass(frozen=True, slots=True)
class Report:
    at: float
    cards: tuple[Gpu, ...] = ()  # those in MIG mode too, for their power and temperature
    devices: tuple[DeviceReport, ...] = ()
    driver: str = ""
    error: str = ""
    hardware: bool = True
    paused: bool = False  # NVML was let go of on purpose
    kubelet_error: str = ""
    plugin: PluginReport | None = None


def used_mib(used_bytes: int | None) -> int | None:
    return None if used_bytes is None else -(-used_bytes // MIB)


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(int(seconds), UTC)


def _rounded(percent: float | None) -> int | None:
    return None if percent is None else round(percent)
