"""A simulated machine: the actual state of its pods and cards, and the ways that a test can change it."""

import contextlib
import dataclasses
import itertools
import threading
import time
from collections import Counter
from dataclasses import dataclass
from random import Random
from typing import Any

from agent.plugin.server import SLOTS
from cluster.names import PLUGIN_GPU
from lab import admission, pinning
from lab.admission import RefusedError
from lab.hardware import Device, NodeSpec
from lab.kube import Kube, NotFoundError, Object
from lab.pod import SimulatedPod
from lab.program import Program, value_at

MPS_SERVER_MIB = 28

DeviceRef = int | str
"""A card or slice: its UUID, or its place in `NodeSpec.devices()`, which without MIG is its index."""


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    device: str
    wanted_mib: int
    utilization: float = 0
    pod: SimulatedPod | None = None
    container: str = ""


class SimulatedNode:
    """One simulated node's kubelet, device plugin and cards. It is safe to use from any thread."""

    def __init__(self, kube: Kube, spec: NodeSpec, seed: int) -> None:
        self.spec = spec
        self.name = spec.name
        self.lock = threading.RLock()
        self.hold_deletions = False
        """While set, terminating pods keep running."""
        self.hold_admissions = False
        """While set, the kubelet doesn't look at new pods. It then takes them oldest first."""
        self.hold_readings = False
        """While set, the agent keeps getting its last readings, so the GpuNode lags the truth."""
        self.hold_capacity = False
        """While set, a resource that is no longer offered keeps its capacity, and has 0 allocatable.

        A real kubelet does so for five minutes.
        """
        self.devices = spec.devices()
        self.unhealthy_ids: set[str] = set()
        self.lost_cards: set[str] = set()
        self.xids: list[tuple[str, int]] = []  # by card, until the agent has read them
        self._kube = kube
        self._rng = Random(f"{seed}/{spec.name}")
        self._pids = itertools.count(1000)
        self._pods: dict[str, SimulatedPod] = {}  # by UID
        self._arrivals: dict[str, Object] = {}  # by UID: bound here, and not yet admitted
        self._strays: dict[int, GpuProcess] = {}  # by PID
        self._capacity = self._allocatable = spec.capacity()
        self._agent_plugin: bool | None = None  # whether it runs; None until it has registered once

    # The truth

    def device(self, ref: DeviceRef) -> Device:
        return self.devices[ref] if isinstance(ref, int) else {d.uuid: d for d in self.devices}[ref]

    def pods(self, *, ended: bool = False) -> list[SimulatedPod]:
        """Return the pods that hold resources here, and maybe those that did, in the order of admission."""
        with self.lock:
            return [pod for pod in self._pods.values() if pod.active or ended]

    def pod(self, name: str, namespace: str = "default") -> SimulatedPod:
        return {(pod.namespace, pod.name): pod for pod in self.pods()}[namespace, name]

    def pods_on(self, device: DeviceRef) -> list[SimulatedPod]:
        uuid = self.device(device).uuid
        return [pod for pod in self.pods() if uuid in pod.devices]

    def wanted_mib(self, device: DeviceRef) -> int:
        """Return the MiB that a device's processes try to use now. Above its memory, some would crash."""
        uuid = self.device(device).uuid
        return sum(process.wanted_mib for process in self.processes() if process.device == uuid)

    def processes(self) -> list[GpuProcess]:
        """Return the processes on the cards now, oldest first."""
        with self.lock:
            found = list(self._strays.values())
            if self.spec.sharing == "mps":
                found += [GpuProcess(100 + d.index, d.uuid, MPS_SERVER_MIB) for d in self.devices]
            for pod in self.pods():
                age = time.time() - (pod.started_at or 0)
                mib, busy = int(value_at(pod.program.uses_mib, age)), value_at(pod.program.utilization, age)
                found += [
                    GpuProcess(pid, uuid, mib, busy, pod, container)
                    for container, pid in pod.pids.items()
                    for uuid in pod.devices_of(container)
                    if mib or busy
                ]
            return sorted(found, key=lambda process: process.pid)

    # What can happen to it

    def start_stray(self, mib: int, device: DeviceRef = 0, utilization: float = 0) -> int:
        """Start a process that belongs to no pod, and return its PID."""
        with self.lock:
            pid = next(self._pids)
            self._strays[pid] = GpuProcess(pid, self.device(device).uuid, mib, utilization)
            return pid

    def end_stray(self, pid: int) -> None:
        with self.lock:
            del self._strays[pid]

    def finish(self, name: str, namespace: str = "default", *, phase: str = "Succeeded") -> None:
        with self.lock:
            self.pod(name, namespace).phase = phase

    def raise_xid(self, code: int = 79, device: DeviceRef = 0) -> None:
        """Report an Xid. A plugin that heeds it withdraws one ID, however many the card has."""
        with self.lock:
            struck = self.device(device)
            self.xids.append((struck.parent or struck.uuid, code))
            if self.spec.heeds(code):
                self.unhealthy_ids.add(struck.ids[-1])
        self._update_node(self.spec)

    def lose_card(self, device: DeviceRef = 0) -> None:
        """Make a card fall off the bus, unnoticed by the plugin."""
        with self.lock:
            self.lost_cards.add(self.device(device).parent or self.device(device).uuid)

    def repair(self) -> None:
        """Reset the cards and restart the plugin."""
        with self.lock:
            self.unhealthy_ids.clear()
            self.lost_cards.clear()
        self._update_node(self.spec)

    def reconfigure(self, **changes: Any) -> None:
        """Change fields of the spec, such as `replicas` or `model`. Running pods keep their devices."""
        with self.lock:
            before, self.spec = self.spec, dataclasses.replace(self.spec, **changes)
            self.devices = self.spec.devices()
        self._update_node(before)

    def set_agent_plugin(self, running: bool) -> None:
        """Start or stop the agent's device plugin, which offers gpupack.io/gpu. A `Fleet` calls this."""
        if running or self._agent_plugin:
            self._agent_plugin = running
            self._update_node(self.spec)

    # Its kubelet

    def observe(self, manifest: Object) -> None:
        """Record a new or changed pod that is bound to this node."""
        uid = manifest["metadata"]["uid"]
        with self.lock:
            if uid in self._pods:
                self._update(uid, manifest)
            else:
                self._arrivals[uid] = manifest
            if not self.hold_admissions:
                self._admit_arrivals()

    def forget(self, uid: str) -> None:
        with self.lock:
            self._pods.pop(uid, None)
            self._arrivals.pop(uid, None)

    def advance(self, now: float) -> list[SimulatedPod]:
        """Start, finish and stop the pods whose time has come, and return every known pod."""
        with self.lock:
            if not self.hold_admissions:
                self._admit_arrivals()
            for pod in self._pods.values():
                if pod.deleted_at is not None:
                    due = now >= pod.deleted_at + pod.program.stops_after and not self.hold_deletions
                    pod.stopped |= due or not pod.active
                elif pod.phase == "Pending" and now >= pod.admitted_at + pod.program.starts_after:
                    self._start(pod, now)
                if pod.phase == "Running" and now >= (pod.started_at or now) + pod.program.runs_for:
                    pod.phase = "Succeeded"
            return list(self._pods.values())

    def _admit_arrivals(self) -> None:
        for manifest in sorted(self._arrivals.values(), key=lambda pod: pod["metadata"]["creationTimestamp"]):
            pod = SimulatedPod(manifest, time.time())
            try:
                self._admit(pod)
            except RefusedError as refusal:
                pod.phase, pod.refusal = "Failed", refusal
            self._pods[pod.uid] = pod
            self._update(pod.uid, manifest)
        self._arrivals.clear()

    def _admit(self, pod: SimulatedPod) -> None:
        if pod.manifest["status"]["phase"] in ("Succeeded", "Failed"):
            return
        others = self.pods()
        # The kubelet keeps allocations by resource, so those under an earlier name take no ID of today's.
        resources = {device.resource for device in self.devices}
        allocated = {
            grant.device_id for other in others for grant in other.grants if grant.resource in resources
        }
        grants = admission.allocate(pod.manifest, self.spec, allocated | self.unhealthy_ids, self._rng)
        pod.requests = admission.effective_requests(pod.manifest)
        requested: Counter[str] = Counter()
        for other in others:
            requested.update(other.requests)
        admission.check_fit(pod.requests, requested, self._allocatable)
        if pod.requests[PLUGIN_GPU]:
            pinned = [other for other in others if other.requests[PLUGIN_GPU]]
            pod.pinned = pinning.allocate(pod, pinned, self.spec, self.unhealthy_ids)
        pod.grants = grants
        for container in admission.lasting_containers(pod.manifest):
            if cards := admission.named_cards(container):
                pod.pinned[container["name"]] = cards

    def _update(self, uid: str, manifest: Object) -> None:
        pod = self._pods[uid]
        pod.manifest = manifest
        if manifest["status"]["phase"] in ("Succeeded", "Failed"):
            pod.phase = manifest["status"]["phase"]
        if "deletionTimestamp" in manifest["metadata"] and pod.deleted_at is None:
            pod.deleted_at = time.time()
        try:
            pod.program = Program.of(manifest["metadata"].get("annotations", {}))
        except ValueError as error:
            pod.phase, pod.refusal = "Failed", RefusedError("InvalidLabAnnotation", str(error))

    def _start(self, pod: SimulatedPod, now: float) -> None:
        named = {uuid for uuids in pod.pinned.values() for uuid in uuids}
        if unknown := named - {device.uuid for device in self.devices}:
            pod.phase, pod.refusal = "Failed", RefusedError("StartError", f"unknown device {min(unknown)}")
            return
        pod.phase, pod.started_at = "Running", now
        pod.pids = {each["name"]: next(self._pids) for each in admission.lasting_containers(pod.manifest)}

    def _update_node(self, before: NodeSpec) -> None:
        with self.lock:
            # A kubelet never removes a resource that it once reported; it sets it to 0.
            capacity = dict.fromkeys(self._allocatable, "0") | self.spec.capacity()
            withdrawn = Counter(
                d.resource for d in self.devices for each in d.ids if each in self.unhealthy_ids
            )
            self._allocatable = capacity | {
                resource: str(max(0, int(capacity.get(resource, 0)) - count))
                for resource, count in withdrawn.items()
            }
            self._capacity = self._capacity | self.spec.capacity() if self.hold_capacity else capacity
            if self._agent_plugin is not None:
                has_cards = any(not device.parent for device in self.devices) and not self.spec.nvml_error
                self._capacity = self._capacity | {PLUGIN_GPU: str(SLOTS)}
                self._allocatable[PLUGIN_GPU] = str(SLOTS if self._agent_plugin and has_cards else 0)
            status = {"capacity": self._capacity, "allocatable": self._allocatable}
            old, new = before.manifest(), self.spec.manifest()
            status["nodeInfo"] = new["status"]["nodeInfo"]
        labels = dict.fromkeys(old["metadata"]["labels"]) | new["metadata"]["labels"]
        with contextlib.suppress(NotFoundError):
            change = {"metadata": {"labels": labels}, "status": status}
            self._kube.patch("Node", self.name, change, subresource="status")
            if old["spec"] != new["spec"]:
                self._kube.patch("Node", self.name, {"spec": new["spec"]})
