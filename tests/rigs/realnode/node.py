"""containerd, the kubelet, a device plugin and the agent, joined to the lab's control plane."""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from lab import tools
from lab.control_plane import ControlPlane
from lab.errors import LabError
from lab.hardware import GPU, NodeSpec
from lab.http import probe
from lab.kube import Object
from lab.sandbox import LOOPBACK, Process
from tests.rigs.nvml.state import Card, StandIn
from tests.rigs.realnode import image
from tests.rigs.realnode.containerd import base_config
from tests.rigs.realnode.device_plugin import DevicePlugin
from tests.rigs.realnode.namespaces import Namespaces, unavailable

_CONTAINERD = f"""{base_config(image.IMAGE, Path("/run/cni/bin"))}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
runtimes.runc.runtime_type = "io.containerd.runc.v2"
runtimes.nvidia.runtime_type = "io.containerd.runc.v2"  # for the runtime class; it injects nothing
"""

# A pod needs an address to start, but no network: this gives each the same one, and wires up nothing.
_ADDRESS = {
    "cniVersion": "0.3.1",
    "interfaces": [{"name": "eth0"}],
    "ips": [{"version": "4", "address": "192.0.2.1/32", "interface": 0}],
}
_CNI_PLUGIN = f"#!/bin/sh\ncat >/dev/null\necho '{json.dumps(_ADDRESS)}'\n"

KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "enableServer": False,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "oomScoreAdj": 0,
    "volumePluginDir": "/run/volume-plugins",  # the default is a folder of the host's
    "resolvConf": "",
}


class RealNode:
    """A node with the cards of `spec` on the stand-in for NVML. Use it as a context manager."""

    def __init__(self, plane: ControlPlane, spec: NodeSpec) -> None:
        if reason := unavailable():
            raise LabError(f"{reason}.")
        self.name, self._plane = spec.name, plane
        port = plane.sandbox.free_port()
        self.agent_url = f"http://{LOOPBACK}:{port}"
        self.nvml = StandIn(plane.sandbox.folder / f"real-node-{port}")
        self.nvml.install()
        with self.nvml.change():
            self.nvml.cards = [Card(device.uuid) for device in spec.devices()]
        self._ids = [device_id for device in spec.devices() for device_id in device.ids]

        with ExitStack() as stack:
            self._stack = stack
            self._namespaces = Namespaces(plane.sandbox)
            self._stack.callback(self._namespaces.close)
            self._namespaces.forward(urlsplit(plane.server).port or 443)
            self._start_containerd()
            self.plugin = DevicePlugin(self._namespaces.path("/var/lib/kubelet/device-plugins"), self._ids)
            self._stack.callback(self.plugin.close)
            self.kubelet = self._start_kubelet()
            agent = [sys.executable, "-P", "-m", "gpupack", "agent", f"--node={self.name}", f"--port={port}"]
            self._join()
            self.agent = self._spawn("agent", [*agent, f"--kubeconfig={plane.kubeconfig}"], network=False)
            self.agent.wait_until(lambda: probe(f"{self.agent_url}/readyz"))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start_kubelet(self) -> None:
        """Start the kubelet again after `kubelet.kill()`."""
        self.kubelet.start()
        self._join()

    def pid(self, pod: Object, container: str = "main") -> int:
        """Return a running container's PID on the node, which is how NVML would name it."""
        statuses = {each["name"]: each for each in pod["status"]["containerStatuses"]}
        tasks = dict(line.split()[:2] for line in self._ctr("tasks", "list").splitlines())
        return int(tasks[statuses[container]["containerID"].removeprefix("containerd://")])

    def environment(self, pod: Object, container: str = "main") -> dict[str, str]:
        text = self._namespaces.path(f"/proc/{self.pid(pod, container)}/environ").read_text()
        return dict(entry.split("=", 1) for entry in text.split("\0") if entry)

    def _start_containerd(self) -> None:
        plugin, network = (
            self._namespaces.path(f"/run/cni/{name}") for name in ("bin/loopback", "conf/lab.conf")
        )
        for file, text in (
            (plugin, _CNI_PLUGIN),
            (network, '{"cniVersion": "0.3.1", "name": "lab", "type": "loopback"}'),
        ):
            file.parent.mkdir(parents=True)
            file.write_text(text)
        plugin.chmod(0o755)
        config = self._plane.sandbox.write("containerd.toml", _CONTAINERD)
        containerd = self._spawn("containerd", ["containerd", f"--config={config}"])
        containerd.wait_until(self._namespaces.path("/run/containerd/containerd.sock").exists)
        archive = self._plane.sandbox.write("image.tar", image.archive())
        self._ctr("images", "import", "--snapshotter=native", str(archive))

    def _start_kubelet(self) -> Process:
        config = self._plane.sandbox.write("kubelet.json", json.dumps(KUBELET_CONFIG))
        flags = [f"--config={config}", f"--kubeconfig={self._plane.kubeconfig}", f"--node-ip={LOOPBACK}"]
        return self._spawn("kubelet", [tools.binary("kubelet"), *flags, f"--hostname-override={self.name}"])

    def _join(self) -> None:
        def ready() -> bool:
            status = self._plane.kube.get("Node", self.name)["status"]
            conditions = {each["type"]: each["status"] for each in status["conditions"]}
            return bool(conditions["Ready"] == "True" and status["capacity"][GPU] == str(len(self._ids)))

        self.kubelet.wait_until(self.plugin.register)
        self.kubelet.wait_until(ready)

    def _spawn(self, name: str, command: list[str | Path], *, network: bool = True) -> Process:
        prefix = self._namespaces.entering(network=network)
        process = self._plane.sandbox.spawn(name, [*prefix, *command], self.nvml.env)
        self._stack.callback(process.kill)
        return process

    def _ctr(self, *arguments: str) -> str:
        command = [*self._namespaces.entering(), "ctr", "--namespace=k8s.io", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise LabError(f"ctr {' '.join(arguments)} failed: {done.stderr.strip()}")
        return done.stdout
