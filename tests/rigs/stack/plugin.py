"""The configuration of NVIDIA's device plugin, and the objects that run it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from lab.hardware import GPU, NodeSpec
from lab.kube import Object
from tests.rigs.stack import nvidia
from tests.rigs.stack.images import CUDA

NAME, NAMESPACE = "nvidia-device-plugin", "kube-system"


@dataclass(frozen=True)
class Plugin:
    replicas: int = 1  # of each card; more than one turns time-slicing on
    renamed: bool = False  # renameByDefault
    one_replica_only: bool = False  # failRequestsGreaterThanOne
    id_strategy: Literal["uuid", "index"] = "uuid"
    list_strategy: str = ""  # such as "volume-mounts"; by default, the one that goes with the runtime
    labelled: bool = True  # the Node has the labels that GPU Feature Discovery would write
    env: Mapping[str, str] = field(default_factory=dict)  # further variables

    def node(self, hardware: NodeSpec) -> NodeSpec:
        """Return the spec of the node that this plugin makes of `hardware`."""
        return replace(hardware, replicas=self.replicas, renamed=self.renamed, nvidia_labels=self.labelled)

    def objects(self, runtime: nvidia.Runtime) -> list[Object]:
        """Return its ConfigMap and DaemonSet. A running pod isn't replaced until it is deleted."""
        usual = "cdi-annotations,cdi-cri" if runtime == "cdi" else "envvar"
        env = {
            "CONFIG_FILE": "/config/default",
            "DEVICE_DISCOVERY_STRATEGY": "nvml",
            "DEVICE_ID_STRATEGY": self.id_strategy,
            "DEVICE_LIST_STRATEGY": self.list_strategy or usual,
            "CDI_ANNOTATION_PREFIX": nvidia.CDI_ANNOTATION_PREFIX,
            "NVIDIA_CDI_HOOK_PATH": f"{nvidia.programs()}/nvidia-cdi-hook",
            **self.env,
        }
        daemons = daemon_set(
            NAME, nvidia.programs() / NAME, env, {"sockets": ("/var/lib/kubelet/device-plugins",) * 2}
        )
        pod = daemons["spec"]["template"]["spec"]
        pod["volumes"].append({"name": "config", "configMap": {"name": NAME}})
        pod["containers"][0]["volumeMounts"].append({"name": "config", "mountPath": "/config"})
        config = {
            "kind": "ConfigMap",
            "metadata": daemons["metadata"],
            "data": {"default": json.dumps(self._config())},
        }
        return [config, daemons]

    def _config(self) -> Object:
        slicing = {
            "renameByDefault": self.renamed,
            "failRequestsGreaterThanOne": self.one_replica_only,
            "resources": [{"name": GPU, "replicas": self.replicas}],
        }
        return {"version": "v1"} | ({"sharing": {"timeSlicing": slicing}} if self.replicas > 1 else {})


def daemon_set(
    name: str, program: Path, env: Mapping[str, str], folders: Mapping[str, tuple[str, ...]]
) -> Object:
    """Return a DaemonSet that runs one of NVIDIA's programs over the node's driver.

    `folders` has more mounts: the container's path and the node's, by volume.
    """
    # It loads NVML from /driver-root.
    env = {"NVIDIA_DRIVER_ROOT": nvidia.DRIVER_ROOT, "NVIDIA_VISIBLE_DEVICES": "void", **env}
    folders = {
        "programs": ("/programs", str(program.parent)),
        "driver": ("/driver-root", nvidia.DRIVER_ROOT),
        "nvml": (nvidia.STATE_FOLDER,) * 2,
        "cdi": ("/var/run/cdi", "/run/cdi"),
        **folders,
    }
    container = {
        "name": name,
        "image": CUDA,
        "command": [f"/programs/{program.name}"],
        "env": [{"name": key, "value": value} for key, value in env.items()],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": volume, "mountPath": inside} for volume, (inside, _) in folders.items()],
    }
    volumes = [
        {"name": volume, "hostPath": {"path": outside, "type": "DirectoryOrCreate"}}
        for volume, (_, outside) in folders.items()
    ]
    spec = {
        "selector": {"matchLabels": {"app": name}},
        "updateStrategy": {"type": "OnDelete"},
        "template": {
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [container], "volumes": volumes},
        },
    }
    return {"kind": "DaemonSet", "metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec}
