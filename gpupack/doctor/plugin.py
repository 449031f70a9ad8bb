"""NVIDIA's device plugin: finding it, and reading its options as it would. Pure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import yaml

from cluster import files
from gpupack.doctor.objects import DaemonSet
from gpupack.survey.objects import Node, Pod

_CONFIG_LABEL = "nvidia.com/device-plugin.config"
# GPU Feature Discovery and the MPS daemon run from the plugin's image, and its chart names them after it.
_COMPANIONS = ("feature-discovery", "mps-control", "validator")


def names_the_plugin(name: str, images: list[str]) -> bool:
    if any(companion in name for companion in _COMPANIONS):
        return False
    return ("nvidia" in name and "device-plugin" in name) or any("k8s-device-plugin" in i for i in images)


def is_plugin_pod(pod: Pod) -> bool:
    return names_the_plugin(pod.metadata.name, [container.image for container in pod.spec.containers])


def is_plugin(daemons: DaemonSet) -> bool:
    return names_the_plugin(daemons.metadata.name, [container.image for container in daemons.pod.containers])


@dataclass(frozen=True)
class Plugin:
    daemons: DaemonSet
    configs: Mapping[str, str] | None = field(default_factory=dict)  # its files; None if they can't be read

    @property
    def name(self) -> str:
        return self.daemons.metadata.key

    @property
    def is_gkes(self) -> bool:
        return any("nvidia-gpu-device-plugin" in each.image for each in self.daemons.pod.containers)

    def option(self, flag: str, default: str, node: Node | None) -> str | None:
        """Return an option from its flag, else its variable, else the node's file; None if unreadable."""
        containers = self.daemons.pod.containers
        line = " ".join(word for container in containers for word in (*container.command, *container.args))
        if given := re.search(rf"--{flag}[= ]['\"]?([-\w,]+)", line):
            return given[1]
        if value := self.daemons.variable(flag.upper().replace("-", "_")):
            return value
        if self.configs is None:
            return None
        key = re.sub(r"-(.)", lambda letter: letter[1].upper(), flag).replace("Id", "ID")
        try:
            value = files.load(self._file(self.configs, node))["flags"]["plugin"][key]
        except (yaml.YAMLError, KeyError, TypeError):
            return default
        return ",".join(map(str, value)) if isinstance(value, list) else str(value or default)

    def _file(self, configs: Mapping[str, str], node: Node | None) -> str:
        labelled = node.metadata.labels.get(_CONFIG_LABEL, "") if node else ""
        mounted = self.daemons.variable("CONFIG_FILE").rpartition("/")[2]
        for name in (labelled, self.daemons.variable("DEFAULT_CONFIG"), "default", mounted):
            if name in configs:
                return configs[name]
        return next(iter(configs.values())) if len(configs) == 1 else ""
