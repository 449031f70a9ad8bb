"""A pod on a simulated node, from its admission to its end."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

from cluster.objects import timestamp
from lab.admission import Grant, RefusedError, lasting_containers
from lab.kube import Object
from lab.program import Program


@dataclass
class SimulatedPod:
    manifest: Object
    admitted_at: float
    program: Program = field(default_factory=Program)
    requests: Counter[str] = field(default_factory=Counter)
    grants: list[Grant] = field(default_factory=list)
    pinned: dict[str, list[str]] = field(default_factory=dict)  # by container: its pinned cards
    pids: dict[str, int] = field(default_factory=dict)  # by container, once it runs
    phase: str = "Pending"
    refusal: RefusedError | None = None
    started_at: float | None = None
    deleted_at: float | None = None  # when its deletion was asked for
    stopped: bool = False  # by that request

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.manifest["metadata"]["namespace"])

    @property
    def uid(self) -> str:
        return str(self.manifest["metadata"]["uid"])

    @property
    def active(self) -> bool:
        """Return whether the pod holds its resources."""
        return self.phase in ("Pending", "Running") and not self.stopped

    @property
    def devices(self) -> list[str]:
        """Return the UUIDs of the cards or slices that the pod was given or names, each once."""
        named = [uuid for uuids in self.pinned.values() for uuid in uuids]
        return sorted({*(grant.uuid for grant in self.grants), *named})

    def devices_of(self, container: str) -> list[str]:
        """Return the UUIDs of the devices that a container sees. Its own variable overrides the plugin's."""
        granted = {grant.uuid for grant in self.grants if grant.container == container}
        return self.pinned.get(container) or sorted(granted)

    def container_id(self, container: str) -> str:
        return hashlib.sha256(f"{self.uid}/{container}".encode()).hexdigest()

    def status(self) -> Object:
        """Return the pod's status, as its kubelet would report it."""
        if self.refusal:
            return {"phase": "Failed", "reason": self.refusal.reason, "message": str(self.refusal)}
        ready = str(self.phase == "Running")
        spec = self.manifest["spec"]
        return {
            "phase": self.phase,
            "startTime": timestamp(self.admitted_at),
            "conditions": [{"type": kind, "status": ready} for kind in ("ContainersReady", "Ready")],
            "initContainerStatuses": [self._status_of(each) for each in spec.get("initContainers", [])],
            "containerStatuses": [self._status_of(each) for each in spec["containers"]],
        }

    def _status_of(self, container: Object) -> Object:
        status = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
        if self.started_at is None:
            return status | {"ready": False, "state": {"waiting": {"reason": "ContainerCreating"}}}
        lasting = container in lasting_containers(self.manifest)
        running = lasting and self.phase == "Running"
        since = {"startedAt": timestamp(self.started_at)}
        exit_code = int(lasting and self.phase == "Failed")
        return status | {
            "containerID": f"containerd://{self.container_id(container['name'])}",
            "ready": running,
            "started": running,
            "state": {"running": since} if running else {"terminated": since | {"exitCode": exit_code}},
        }
