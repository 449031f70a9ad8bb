"""A node whose agent is the real process, reading real pynvml, a /proc and a pod-resources socket.

Nothing happens on it by itself: the caller plays the kubelet, and says what each pod runs.
"""

import hashlib
import itertools
import json
import shutil
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from agent.sources import Allocation
from lab.control_plane import ControlPlane
from lab.hardware import NodeSpec
from lab.http import probe, series
from lab.kube import Object
from lab.sandbox import LOOPBACK
from lab.sandbox import Process as Command
from tests.rigs.nvml.pod_resources import PodResourcesServer
from tests.rigs.nvml.state import Card, Process, StandIn


class Machine:
    def __init__(self, plane: ControlPlane, spec: NodeSpec) -> None:
        """Create the Node. `start` starts its agent."""
        self.plane, self.spec = plane, spec
        self.agent: Command | None = None
        self._port = plane.sandbox.free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        self._folder = plane.sandbox.folder / f"machine-{self._port}"
        self.settings: Object = {}  # for `start`, beside the `agent` section
        self.kubelet_root, self.cgroup_root = self._folder, self._folder / "cgroup"
        self.proc_root = self._folder / "proc"
        self.proc_root.mkdir(parents=True)
        self.nvml = StandIn(self._folder / "nvml")
        self.kubelet = PodResourcesServer(self._folder)
        self._pids = itertools.count(1000)
        plane.kube.create(spec.manifest())
        self.refit(spec)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.agent is not None:
            self.agent.kill()
        self.kubelet.stop()

    def start(self, *, driver: bool = True, kubelet: bool = True, **agent_settings: float) -> Self:
        """Start the agent, and wait until it has written its GpuNode."""
        if driver:
            self.nvml.install()
        if kubelet:
            self.kubelet.start()
        settings = self._folder / "settings.yaml"
        settings.write_text(json.dumps(self.settings | {"agent": agent_settings}))
        command: list[str | Path] = [
            *(
                sys.executable,
                "-P",
                "-m",
                "gpupack",
                "agent",
                "--node",
                self.spec.name,
                "--port",
                str(self._port),
            ),
            *("--proc-root", self.proc_root, "--kubelet-root", self.kubelet_root),
            *("--cgroup-root", self.cgroup_root),
            *("--config", settings, "--kubeconfig", self.plane.kubeconfig),
        ]
        self.agent = self.plane.sandbox.spawn(f"agent-{self.spec.name}", command, self.nvml.env)
        self.agent.wait_until(self.ready)
        return self

    def ready(self) -> bool:
        return probe(f"{self.url}/readyz")

    def refit(self, spec: NodeSpec) -> None:
        """Replace the cards with those of `spec`, with no process on them, and offer their device IDs."""
        model, offered = spec.model, defaultdict[str, list[str]](list)
        with self.nvml.change() as nvml:
            nvml.cards = [
                Card(
                    spec.card_uuid(index),
                    model.name,
                    model.memory_mib,
                    model.reserved_mib,
                    exclusive=spec.mps,
                )
                for index in range(spec.cards)
            ]
            for device in spec.devices():
                offered[device.resource] += device.ids
                if device.parent:
                    piece = Card(device.uuid, f"{model.name} MIG {device.profile}", device.memory_mib, 0)
                    nvml.cards[device.index].slices.append(piece)
        self.kubelet.offered = {} if spec.nvml_error else dict(offered)
        if spec != self.spec:
            node = self.plane.kube.get("Node", spec.name)
            self.plane.kube.replace(node | {"status": spec.manifest()["status"]}, subresource="status")
            self.spec = spec

    def admit(self, pod: Object, *device_ids: str, container: str = "main") -> Object:
        """Create a pod on this node unless it exists, allocate it these device IDs, and return it."""
        if "uid" not in pod["metadata"]:
            pod = self.plane.kube.create(pod | {"spec": pod["spec"] | {"nodeName": self.spec.name}})
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        for device_id in device_ids:
            resource = next(each for each, ids in self.kubelet.offered.items() if device_id in ids)
            self.kubelet.allocations.append(Allocation(namespace, name, container, resource, device_id))
        return pod

    def run(
        self, pod: Object | None, card: Card, mib: int | None, utilization: int = 0, **how: str
    ) -> Process:
        """Start a process on a card: a pod's, or with None the host's. `how`: container, lists, name."""
        process = Process(next(self._pids), mib, utilization, how.get("lists", "c"))
        cgroup = self.cgroup(pod, how.get("container", "main")) if pod else "system.slice/sshd.service"
        folder = self.proc_root / str(process.pid)
        folder.mkdir()
        (folder / "cgroup").write_text(f"0::/{cgroup}\n")
        (folder / "comm").write_text(f"{how.get('name', 'python')[:15]}\n")
        with self.nvml.change():
            card.processes.append(process)
        return process

    def cgroup(self, pod: Object, container: str = "main") -> str:
        """Return a container's cgroup, relative to `cgroup_root`."""
        pod_slice = f"kubepods-besteffort-pod{pod['metadata']['uid'].replace('-', '_')}.slice"
        scope = f"cri-containerd-{container_id(pod, container)}.scope"
        return f"kubepods.slice/kubepods-besteffort.slice/{pod_slice}/{scope}"

    def end(self, card: Card, process: Process) -> None:
        with self.nvml.change():
            card.processes.remove(process)
        shutil.rmtree(self.proc_root / str(process.pid))

    def status(self) -> Object:
        """Return the GpuNode's status, as the API server has it."""
        status: Object = self.plane.kube.get("GpuNode", self.spec.name)["status"]
        return status

    def series(self, name: str, /, **labels: str) -> list[tuple[Mapping[str, str], Any]]:
        """Return the labels and value of each of the agent's series that match."""
        return series(f"{self.url}/metrics", name, **labels)


def container_id(pod: Object, container: str) -> str:
    return hashlib.sha256(f"{pod['metadata']['uid']}/{container}".encode()).hexdigest()
