"""Makes this machine a node of the lab, with its own card, driver, processes and cgroups, but no kubelet."""

import itertools
import sys
from contextlib import ExitStack
from pathlib import Path

from agent.sources import Allocation
from bench.gpu import smi
from lab.control_plane import ControlPlane
from lab.hardware import GPU, CardModel, NodeSpec
from lab.http import probe
from lab.kube import Object
from lab.sandbox import LOOPBACK, Process
from tests.rigs.nvml.machine import container_id
from tests.rigs.nvml.pod_resources import PodResourcesServer

NAME, REPLICAS = "gpu1", 16
CGROUPS = Path("/sys/fs/cgroup")


class RealNode(ExitStack):
    def __init__(self, plane: ControlPlane) -> None:
        """Offer the first card as time-sliced replicas, and start the agent."""
        super().__init__()
        self.plane = plane
        self.uuid, model, total, reserved = smi.card("uuid", "name", "memory.total", "memory.reserved")
        card = CardModel(model, int(total) - int(reserved), int(reserved))
        plane.kube.create(NodeSpec(NAME, card, replicas=REPLICAS).manifest())

        self._kubelet = PodResourcesServer(plane.sandbox.folder)
        self._kubelet.offered = {GPU: [f"{self.uuid}::{number}" for number in range(REPLICAS)]}
        self._kubelet.start()
        self.callback(self._kubelet.stop)
        self._replicas = itertools.cycle(self._kubelet.offered[GPU])
        self._undo_pods = self.enter_context(ExitStack())

        port = plane.sandbox.free_port()
        self.url = f"http://{LOOPBACK}:{port}"
        flags = [
            f"--port={port}",
            f"--kubelet-root={plane.sandbox.folder}",
            f"--kubeconfig={plane.kubeconfig}",
        ]
        self.agent = plane.sandbox.spawn(
            "agent", [sys.executable, "-m", "gpupack", "agent", "--node", NAME, *flags]
        )
        self.agent.wait_until(lambda: probe(f"{self.url}/readyz"))

    def device(self) -> Object:
        """Return the card's entry in the GpuNode."""
        devices: list[Object] = self.plane.kube.get("GpuNode", NAME)["status"]["devices"]
        return next(device for device in devices if device["uuid"] == self.uuid)

    def run(self, mib: int, percent: int = 0) -> Process:
        """Start a process that belongs to no pod. Its CUDA context takes memory on top of `mib`."""
        process = self.plane.sandbox.spawn(
            "load", [sys.executable, "-m", "bench.gpu.load", str(mib), str(percent)]
        )
        process.wait_until(lambda: "ready" in process.logs())
        return process

    def start(self, pod: Object, mib: int, percent: int = 0) -> Process:
        """Give a bound pod a replica, and a process in a cgroup that is named as containerd would."""
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        undo = self._undo_pods
        undo.callback(self.plane.kube.delete, "Pod", name, grace=0)
        allocation = Allocation("default", name, "main", GPU, next(self._replicas))
        self._kubelet.allocations.append(allocation)
        undo.callback(self._kubelet.allocations.remove, allocation)

        cgroup = CGROUPS if (CGROUPS / "cgroup.controllers").exists() else CGROUPS / "pids"
        for part in (
            f"kubepods-pod{uid.replace('-', '_')}.slice",
            f"cri-containerd-{container_id(pod, 'main')}.scope",
        ):
            cgroup /= part
            cgroup.mkdir()
            undo.callback(cgroup.rmdir)
        process = self.run(mib, percent)
        undo.callback(process.kill)
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        return process

    def end_pods(self) -> None:
        self._undo_pods.close()
