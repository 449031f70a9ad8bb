"""A pod of the chart, run as local processes.

Its command lines, files and ServiceAccount are the chart's. Only addresses, ports and mount paths
change, since all replicas share one machine, and a kubeconfig stands in for the mounted token.
"""

import re
import secrets
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

import yaml

from lab import hostname, tools
from lab.container import Container
from lab.kube import Object
from lab.sandbox import LOOPBACK, Sandbox

Volumes = Mapping[str, Mapping[str, str] | Path]
"""By a volume's name: its files' contents, or a folder that exists."""

_PORT_FLAG = re.compile(r"(--(?:[a-z]+-)?port=)(\d+)")
_LOOPBACK_PORT = re.compile(rf"({re.escape(LOOPBACK)}:)(\d+)")


class Replica:
    def __init__(
        self,
        sandbox: Sandbox,
        name: str,
        spec: Object,
        volumes: Volumes,
        kubeconfig: Path,
        *,
        own_hostname: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Prepare the pod whose spec is given. `env` is added to each container's own."""
        self.name = name
        self.containers: dict[str, Container] = {}
        self._sandbox = sandbox
        self._spec = spec
        self._volumes = volumes
        self._kubeconfig = kubeconfig
        self._env = {"KUBECONFIG": str(kubeconfig), **(env or {})}
        self._prefix = hostname.command_prefix(name) if own_hostname else []
        self._folder = f"pods/{name}-{secrets.token_hex(4)}"
        self._ports: dict[int, int] = {}
        self._closed = threading.Event()

    def __getitem__(self, container: str) -> Container:
        return self.containers[container]

    def start(self) -> None:
        """Start the containers in order, each once the one before is ready, and keep them running."""
        for spec in [*self._spec.get("initContainers", []), *self._spec["containers"]]:
            self.containers[spec["name"]] = container = self._launch(spec)
            container.wait_ready()
            threading.Thread(target=self._supervise, args=[container], name=self.name, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        for container in reversed(self.containers.values()):
            container.kill()

    def _supervise(self, container: Container) -> None:
        while not self._closed.wait(0.2) and not self._sandbox.closed:
            container.supervise()

    def _launch(self, spec: Object) -> Container:
        facts = {"metadata.name": self.name, "spec.nodeName": self._spec.get("nodeName", "")}
        env = {
            each["name"]: facts[each["valueFrom"]["fieldRef"]["fieldPath"]]
            if "valueFrom" in each
            else each["value"]
            for each in spec.get("env", [])
        }
        program, *arguments = spec["command"] + spec.get("args", [])
        mounts = {each["mountPath"]: self._mount(each, program) for each in spec.get("volumeMounts", [])}
        command = [*self._program(program), *(self._translate(each, env, mounts) for each in arguments)]
        process = self._sandbox.spawn(f"{self.name}-{spec['name']}", self._prefix + command, env | self._env)

        declared = spec.get("ports", [])
        by_name = {port["name"]: self._port(port["containerPort"]) for port in declared if "name" in port}
        return Container(spec, process, dict([*self._ports.items(), *by_name.items()]))

    def _program(self, name: str) -> list[str]:
        if name == "gpupack":
            # -P keeps the working directory, which may hold any `agent` or `lab`, off the import path.
            return [sys.executable, "-P", "-m", "gpupack"]
        return [
            str(tools.binary(name)),
            f"--bind-address={LOOPBACK}",
            f"--authentication-kubeconfig={self._kubeconfig}",
            f"--authorization-kubeconfig={self._kubeconfig}",
        ]

    def _translate(self, argument: str, env: Mapping[str, str], mounts: Mapping[str, Path]) -> str:
        argument = re.sub(r"\$\((\w+)\)", lambda match: env.get(match[1], match[0]), argument)
        flag, _, value = argument.partition("=")
        for inside, outside in mounts.items():
            if value and Path(value).is_relative_to(inside):
                return f"{flag}={outside / Path(value).relative_to(inside)}"
            if value and Path(inside).parent == Path(value):
                return f"{flag}={outside.parent}"
        return _PORT_FLAG.sub(self._moved_port, argument.replace("=0.0.0.0", f"={LOOPBACK}"))

    def _mount(self, mount: Object, program: str) -> Path:
        volume = self._volumes[mount["name"]]
        if isinstance(volume, Path):
            return volume
        folder = f"{self._folder}{mount['mountPath']}"
        for name, text in volume.items():
            if program == "kube-scheduler":
                config = yaml.safe_load(_LOOPBACK_PORT.sub(self._moved_port, text))
                config.setdefault("clientConnection", {})["kubeconfig"] = str(self._kubeconfig)
                text = yaml.safe_dump(config)
            self._sandbox.write(f"{folder}/{name}", text)
        return self._sandbox.folder / folder

    def _moved_port(self, match: re.Match[str]) -> str:
        return f"{match[1]}{self._port(int(match[2]))}"

    def _port(self, charted: int) -> int:
        if charted not in self._ports:
            self._ports[charted] = self._sandbox.free_port()
        return self._ports[charted]
