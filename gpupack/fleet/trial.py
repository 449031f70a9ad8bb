"""A copy of the cluster on which pods are removed and placed through the engine. Pure."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Set
from dataclasses import replace

from cluster.gpunode import Device, PodUse
from cluster.matching import selects
from cluster.request import GpuRequest
from extender.ledger.pod import PodInfo, is_holder
from extender.ledger.traits import PodTraits
from extender.placement.answers import Assignment
from extender.placement.engine import Engine
from gpupack.fleet.mobility import Mobility
from gpupack.fleet.read import Fleet

Placed = list[tuple[PodInfo, Assignment]]  # pods, each with the place of its replacement


class Trial:
    def __init__(self, fleet: Fleet) -> None:
        self.survey = survey = fleet.survey
        self.ledger = survey.new_ledger()
        self.engine = Engine(self.ledger)
        self.engine.ranker.seed_demand()
        self.engine.ranker.learn()
        self.mobility = Mobility(fleet, self.engine)
        self._reports = dict(survey.reports)
        self._objects = {pod.metadata.uid: pod for pod in survey.pods}
        self._guests: dict[str, dict[str, PodInfo]] = defaultdict(dict)  # by node, then UID
        self._repelling = [
            pod for pod in survey.pods if pod.spec.repels and pod.spec.node_name and not pod.finished
        ]
        for pod in survey.pods:
            if (info := self.ledger.bound(pod.metadata.uid)) and not is_holder(pod, survey.settings):
                if not info.request.gpus:
                    info = replace(info, traits=PodTraits.of(pod, survey.settings))
                if not (info.leaving or info.traits.tied_to_node or info.request.borrows):
                    self._guests[info.node][info.uid] = info

    def guests(self, node: str) -> list[PodInfo]:
        """Return the pods that would need another node if this one went, CPU pods too."""
        return list(self._guests[node].values())

    def repelled_from(self, pod: PodInfo) -> set[str]:
        """Return the nodes that other pods' required anti-affinity keeps a pod off."""
        labels = (
            {name: node.metadata.labels for name, node in self.survey.nodes.items()}
            if self._repelling
            else {}
        )
        domains = {
            (term.topology_key, labels.get(other.spec.node_name, {}).get(term.topology_key))
            for other in self._repelling
            for term in other.spec.repels
            if term.label_selector and selects(term.label_selector, pod.traits.labels)
            if term.namespace_selector is not None
            or pod.namespace in (term.namespaces or [other.metadata.namespace])
        }
        return {
            name for key, value in domains if value for name, each in labels.items() if each.get(key) == value
        }

    def remove(self, pods: Iterable[PodInfo]) -> None:
        for pod in pods:
            self.ledger.drop_pod(pod.key)

    def replace(self, pod: PodInfo, among: Set[str]) -> Assignment | None:
        """Place the replacement of a removed pod where the extender would, and return that place."""
        if barred := self.repelled_from(pod) | self.mobility.smaller_nodes(pod):
            among = among - barred
        found = next(self.engine.assignments(pod.successor(self.survey.now), among), None)
        if found:
            self.take(found)
        return found

    def take(self, place: Assignment) -> None:
        """Count a pod in its place, as it would be once the agent has reported it."""
        self.engine.reserve(place)
        gpus, report = place.pod.request.gpus, self._reports.get(place.node)
        if report and not gpus.pinned and gpus.count == 1 and len(place.cards) > 1 and place.cards[0].shared:
            # Unreported, it would count on every card. The device plugin gives it one with the fewest pods.
            card = min(place.cards, key=lambda card: card.taken).uuid
            use = PodUse(uid=place.pod.uid, replicas=1)
            devices = [
                each.model_copy(update={"pods": [*each.pods, use]}) if each.uuid == card else each
                for each in report.devices
            ]
            self._report(place.node, devices)

    def undo(self, removed: Iterable[PodInfo], places: Iterable[Assignment]) -> None:
        """Take replacements away again, and put the removed pods back."""
        for place in places:
            for each in place.pods:
                self.ledger.release(each.key, each.node)
            if report := self._reports.get(place.node):
                uid = place.pod.uid
                if any(use.uid == uid for each in report.devices for use in each.pods):
                    self._report(place.node, [_without(each, {uid}) for each in report.devices])
        for pod in removed:
            self.ledger.put_pod(pod)

    def resize(self, sizes: Mapping[tuple[str, str], int]) -> None:
        """Give each pod its workload's size in MiB, by namespace and `Kind/name`, where its node allows."""
        for node, guests in self._guests.items():
            for pod in list(guests.values()):
                if pod.request.gpus and (mib := sizes.get((pod.namespace, pod.traits.workload))):
                    self.remove([pod])
                    resized = _with_size(pod, mib, pins=self.ledger.states[node].host.pins)
                    if isinstance(place := self.engine.assign(resized, node, passed=True), Assignment):
                        for each in place.pods:
                            self.ledger.put_pod(each)
                        guests[pod.uid] = place.pod
                    else:
                        self.ledger.put_pod(pod)

    def _report(self, node: str, devices: list[Device]) -> None:
        gone = {use.uid for each in devices for use in each.pods if self._has_gone(use.uid)}
        report = self._reports[node].model_copy(
            update={"devices": [_without(each, gone) for each in devices]}
        )
        self._reports[node] = report
        self.ledger.put_report(node, report)

    def _has_gone(self, uid: str) -> bool:
        return (
            uid in self._objects
            and not self.ledger.bound(uid)
            and not is_holder(self._objects[uid], self.survey.settings)
        )


def _without(device: Device, uids: Container[str]) -> Device:
    """Return a device's readings without these pods, and without the memory that they use."""
    freed = sum(use.used_mib or 0 for use in device.pods if use.uid in uids)
    used = device.used_mib and device.used_mib - freed
    return device.model_copy(
        update={"pods": [use for use in device.pods if use.uid not in uids], "used_mib": used}
    )


def _with_size(pod: PodInfo, mib: int, *, pins: bool) -> PodInfo:
    request, gpus = pod.request, pod.request.gpus
    if pins and gpus.count == 1 and not (gpus.pinned or request.policy.sized):  # a size gets it pinned
        gpus = GpuRequest(pinned_cards=1, replaces=gpus.resources[0].resource)
    policy = replace(request.policy, memory=mib, fraction=None)
    return replace(pod, request=replace(request, gpus=gpus, policy=policy), alike="", unraised=None)
