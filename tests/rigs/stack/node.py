"""The stack's node: containerd with pod networking, the kubelet and kube-proxy."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from lab import tools
from lab.kube import Object
from tests.rigs.realnode.containerd import base_config
from tests.rigs.realnode.node import KUBELET_CONFIG
from tests.rigs.stack.archive import Image, write_archive
from tests.rigs.stack.dockerfile import containerd
from tests.rigs.stack.images import PAUSE
from tests.rigs.stack.nvidia import DEFAULT_RUNTIME, NVIDIA_RUNTIME
from tests.rigs.stack.plane import NODE_ADDRESS, POD_GATEWAY, POD_RANGE, NodePlane, NodeSandbox

CNI_PLUGINS = Path("/usr/lib/cni")

_CONTAINERD = (
    base_config(PAUSE, CNI_PLUGINS)
    + "enable_cdi = true\n"
    + "".join(
        f"""
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{handler}]
runtime_type = "io.containerd.runc.v2"
container_annotations = ["nvidia.cdi.k8s.io/*"]
options.BinaryName = "{program}"
"""
        for handler, program in {"runc": DEFAULT_RUNTIME, "nvidia": NVIDIA_RUNTIME}.items()
    )
)

_POD_NETWORK = {
    "cniVersion": "0.3.1",
    "name": "lab",
    "type": "bridge",
    "bridge": "cni0",
    "isGateway": True,
    "ipam": {
        "type": "host-local",
        "subnet": POD_RANGE,
        "gateway": POD_GATEWAY,
        "routes": [{"dst": "0.0.0.0/0"}],
    },
}

# Its port, for logs and exec, is open to anyone in the node's namespace.
_KUBELET = KUBELET_CONFIG | {
    "enableServer": True,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": ["10.96.0.10"],  # nothing answers there, but without it each pod gets a warning
}

# With these at 0 it changes none of the settings that the node shares with the host.
_KUBE_PROXY = [
    "--oom-score-adj=0",
    "--conntrack-max-per-core=0",
    "--conntrack-min=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
]


class Node:
    def __init__(
        self, name: str, sandbox: NodeSandbox, plane: NodePlane, images: Mapping[str, Image]
    ) -> None:
        """Start the node's daemons with `images` loaded, and wait until the Node is Ready."""
        self.name, self._sandbox, self._kube = name, sandbox, plane.kube
        sandbox.path("/run/cni/conf/lab.conf").write_text(json.dumps(_POD_NETWORK))
        config = sandbox.write("containerd.toml", _CONTAINERD)
        self.containerd = sandbox.spawn(
            "containerd",
            ["env", f"PATH={containerd()}:{os.environ['PATH']}", "containerd", f"--config={config}"],
        )
        self.containerd.wait_until(sandbox.path("/run/containerd/containerd.sock").exists)
        archive = write_archive(sandbox.path("/run/images.tar"), images)
        self._ctr("images", "import", "/run/images.tar")
        archive.unlink()

        common = [f"--kubeconfig={plane.kubeconfig}", f"--hostname-override={name}"]
        sandbox.spawn("kube-proxy", [tools.binary("kube-proxy"), *common, *_KUBE_PROXY])
        config = sandbox.write("kubelet.json", json.dumps(_KUBELET))
        flags = [*common, f"--config={config}", f"--node-ip={NODE_ADDRESS}"]
        self.kubelet = sandbox.spawn("kubelet", [tools.binary("kubelet"), *flags])
        self.kubelet.wait_until(self._ready)

    def status(self) -> Object:
        status: Object = self._kube.get("Node", self.name)["status"]
        return status

    def pid(self, pod: Object, container: str) -> int:
        """Return the PID on the node of a running container's first process."""
        statuses = [*pod["status"].get("initContainerStatuses", []), *pod["status"]["containerStatuses"]]
        ids = {each["name"]: each.get("containerID", "").removeprefix("containerd://") for each in statuses}
        tasks = dict(line.split()[:2] for line in self._ctr("tasks", "list").splitlines())
        return int(tasks[ids[container]])

    def _ready(self) -> bool:
        return any(
            (each["type"], each["status"]) == ("Ready", "True") for each in self.status()["conditions"]
        )

    def _ctr(self, *arguments: str) -> str:
        return self._sandbox.run("ctr", "--namespace=k8s.io", *arguments)
