"""All that the ledger has been told about one node. `account.py` turns it into a `NodeState`."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from cluster.gpunode import GpuNodeStatus, PodUse
from cluster.settings import Placement
from extender.ledger.host import Host, labels_name_other_cards
from extender.ledger.pod import PodInfo


@dataclass(slots=True)
class NodeFacts:
    host: Host
    report: GpuNodeStatus | None = None
    received: float = math.inf  # when that came, by our clock
    lapsed: bool = False  # the GpuNode has gone or has no readings, and `report` is the last that had any
    orphaned: bool = False  # the Node has been deleted since `report`, so it may be another machine's
    pods: dict[str, PodInfo] = field(default_factory=dict)  # its GPU pods, bound or being bound, by key
    others: set[str] = field(default_factory=set)  # the UIDs of its other pods, which may yet use a card
    requested_cpu: int = 0  # millicores, by all of its pods
    requested_ram_mib: int = 0
    ended: set[str] = field(default_factory=set)  # the UIDs of pods that have ended since the report
    uncertain: set[str] = field(default_factory=set)  # pods that the plugin may have placed from other counts
    holder_failed: bool = False
    relabelled: bool = False  # the labels' model or memory has changed since `report`
    replicas_when_listed: dict[str, int] = field(default_factory=dict)  # of its card, by a pod's UID
    refuses_several_until: float = -math.inf  # its plugin has failed a container with several replicas
    last_capacity: dict[str, int] = field(default_factory=dict)  # by resource, from when it last had any
    before_reconfiguration: set[str] = field(default_factory=set)  # pods from before that last changed

    def put_host(self, host: Host) -> None:
        if self.host.labelled_card != host.labelled_card and self.last_capacity:
            self.relabelled = True
        if capacity := {resource: offer.capacity for resource, offer in host.offers.items()}:
            if self.last_capacity and capacity != self.last_capacity:
                self.before_reconfiguration = set(self.pods)
            self.last_capacity = capacity
        self.host = host

    def put_report(self, report: GpuNodeStatus, now: float) -> None:
        self.received = now
        self.report, self.lapsed, self.orphaned, self.relabelled = report, False, False, False
        self.ended.clear()
        known = self.replicas_when_listed
        self.replicas_when_listed = {
            use.uid: known.get(use.uid, device.replicas)
            for device in report.devices
            for use in device.pods
            if use.uid in known or (use.uid and device.resource and "replicas" in device.model_fields_set)
        }

    def report_is_of_another_machine(self, *, stale: bool) -> bool:
        """Return whether the Node's machine, or its cards, have been replaced since the report.

        Labels can be old too. So where it isn't known which is the newer, the smaller card is believed.
        """
        host, report = self.host, self.report
        if report is None:
            return False
        if report.system_uuid and host.system_uuid and report.system_uuid != host.system_uuid:
            return True
        if self.relabelled or self.orphaned:
            return labels_name_other_cards(host, report)
        return stale and labels_name_other_cards(host, report, smaller=True)

    def next_expiry(self, rules: Placement, now: float) -> float:
        """Return the time after which the node's state changes with no news, or infinity."""
        times = self.fresh_until(rules), self.refuses_several_until
        return min((time for time in times if time >= now), default=math.inf)

    def add(self, pod: PodInfo) -> None:
        self.requested_cpu += pod.request.cpu
        self.requested_ram_mib += pod.request.ram_mib
        if pod.request.gpus:
            self.pods[pod.key] = pod
        else:
            self.others.add(pod.uid)

    def remove(self, pod: PodInfo) -> None:
        self.requested_cpu -= pod.request.cpu
        self.requested_ram_mib -= pod.request.ram_mib
        self.pods.pop(pod.key, None)
        self.others.discard(pod.uid)

    def changed(self, removed: Collection[PodInfo], added: Collection[PodInfo]) -> "NodeFacts":
        """Return a copy in which some pods have ended and others have come.

        The order of those events is unknown, so every unreported pod may be on any card.
        """
        ended = self.ended.union(pod.uid for pod in removed)
        copy = replace(self, pods=dict(self.pods), others=set(self.others), ended=ended)
        for pod in removed:
            copy.remove(pod)
        for pod in added:
            copy.add(pod)
        copy.uncertain = set(copy.pods)
        return copy

    def fresh_until(self, rules: Placement) -> float:
        """Return the time at which the readings go stale, or minus infinity if there are none."""
        if self.report is None or self.lapsed or self.report.error or self.report.observed_at is None:
            return -math.inf
        # A clock that is ahead must not hide a dead agent.
        return min(self.report.observed_at.timestamp(), self.received) + rules.stale_after_seconds

    def pod(self, use: PodUse) -> PodInfo | None:
        """Return the live GPU pod that an entry of the report is about."""
        if (known := self.pods.get(use.uid)) is not None:
            return known
        # The kubelet names pods without their UID, and a holder has none until it is created.
        for pod in self.pods.values():
            if (pod.is_holder or not use.uid) and pod.name == use.name and pod.namespace == use.namespace:
                return pod
        return None

    def report_lists(self, pod: PodInfo) -> bool:
        devices = self.report.devices if self.report else ()
        return any(use.uid == pod.uid for device in devices for use in device.pods)
