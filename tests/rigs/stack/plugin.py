"""The configuration of NVIDIA's device plugin, and the objects that run it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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
        metadata = {"name": NAME, "namespace": NAMESPACE}
        daemons = {
            "selector": {"matchLabels": {"app": NAME}},
            "updateStrategy": {"type": "OnDelete"},
            "template": {"metadata": {"labels": {"app": NAME}}, "spec": self._pod(runtime)},
        }
        return [
            {"kind": "ConfigMap", "metadata": metadata, "data": {"default": json.dumps(self._config())}},
            {"kind": "DaemonSet", "metadata": metadata, "spec": daemons},
        ]

    def _config(self) -> Object:
        slicing = {
            "renameByDefault": self.renamed,
            "failRequestsGreaterThanOne": self.one_replica_only,
            "resources": [{"name": GPU, "replicas": self.replicas}],
        }
        return {"version": "v1"} | ({"sharing": {"timeSlicing": slicing}} if self.replicas > 1 else {})

    def _pod(self, runtime: nvidia.Runtime) -> Object:
        programs = str(nvidia.programs())
        usual = "cdi-annotations,cdi-cri" if runtime == "cdi" else "envvar"
        env = {
            "CONFIG_FILE": "/config/default",
            "DEVICE_DISCOVERY_STRATEGY": "nvml",
            "DEVICE_ID_STRATEGY": self.id_strategy,
            "DEVICE_LIST_STRATEGY": self.list_strategy or usual,
            "CDI_ANNOTATION_PREFIX": nvidia.CDI_ANNOTATION_PREFIX,
            "NVIDIA_CDI_HOOK_PATH": f"{programs}/nvidia-cdi-hook",
            "NVIDIA_DRIVER_ROOT": nvidia.DRIVER_ROOT,
            "NVIDIA_VISIBLE_DEVICES": "void",  # it loads NVML from /driver-root
            **self.env,
        }
        folders = {  # the container's path and the node's, by volume
            "programs": ("/programs", programs),
            "driver": ("/driver-root", nvidia.DRIVER_ROOT),
            "sockets": ("/var/lib/kubelet/device-plugins",) * 2,
            "nvml": (nvidia.STATE_FOLDER,) * 2,
            "cdi": ("/var/run/cdi", "/run/cdi"),
        }
        container = {
            "name": NAME,
            "image": CUDA,
            "command": [f"/programs/{NAME}"],
            "env": [{"name": name, "value": value} for name, value in env.items()],
            "securityContext": {"privileged": True},
            "volumeMounts": [
                {"name": "config", "mountPath": "/config"},
                *({"name": name, "mountPath": inside} for name, (inside, _) in folders.items()),
            ],
        }
        volumes = [
            {"name": name, "hostPath": {"path": outside, "type": "DirectoryOrCreate"}}
            for name, (_, outside) in folders.items()
        ]
        return {
            "containers": [container],
            "volumes": [{"name": "config", "configMap": {"name": NAME}}, *volumes],
        }
