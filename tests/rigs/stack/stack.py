"""The whole stack: starting it, changing its setup, and looking into its containers."""

import json
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import pynvml

from lab import caches, tools
from lab.hardware import NodeSpec
from lab.helm import NAMESPACE, RELEASE
from lab.kube import Object
from lab.wait import eventually
from tests.rigs.nvml.state import Process
from tests.rigs.realnode import namespaces
from tests.rigs.stack import dra_driver, nvidia, plugin, readme
from tests.rigs.stack.cache import step
from tests.rigs.stack.images import images
from tests.rigs.stack.node import CNI_PLUGINS, Node
from tests.rigs.stack.plane import NodePlane, NodeSandbox
from tests.rigs.stack.plugin import Plugin
from tests.rigs.stack.status import is_observed, is_ready, is_rolled_out
from tests.rigs.stack.wheel import build_wheel

HARDWARE = NodeSpec("gpu-1", cards=4)

_PATIENCE = 240  # seconds for pods to start, on a machine that has other work too
_DEBIAN_PACKAGES = {  # by a program that each provides
    "buildah": "buildah",
    "conntrack": "conntrack",
    str(CNI_PLUGINS / "bridge"): "containernetworking-plugins",
    "gcc": "gcc",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
}


def unavailable() -> str:
    """Return the reason why this machine can't run the stack, or "" if it can."""
    if reason := namespaces.unavailable():
        return reason
    if platform.machine() != "x86_64":
        return f"the stack needs x86-64, and this is {platform.machine()}"
    if missing := [package for program, package in _DEBIAN_PACKAGES.items() if not shutil.which(program)]:
        return f"the stack needs more programs: apt-get install {' '.join(missing)}"
    return ""


class Stack:
    """The cluster after the README's `helm install`, with four unshared L4s. Use it as a context manager.

    Cards are given by their index in NVML, which differs from the N of /dev/nvidiaN.
    """

    def __init__(self, *, exact_image: bool = False, dra: bool = False) -> None:
        """Start it. With `dra`, NVIDIA's DRA driver takes the place of its device plugin and runtime."""
        tools.environment(tools.CONTROL_PLANE)
        nvidia.programs()
        self._runtime: nvidia.Runtime = "cdi" if dra else "legacy"
        self._plugin: tuple[Plugin, nvidia.Runtime] | None = None
        self._values: Object | None = None
        with ExitStack() as stack:
            self.sandbox = stack.enter_context(NodeSandbox())
            loaded = images(self.sandbox.folder, exact=exact_image)
            with step(f"Starting Kubernetes {tools.KUBERNETES_VERSION}"):
                self.plane = NodePlane(self.sandbox)
                self.kube = self.plane.kube
                stack.callback(self.kube.close)
                self.nvml = nvidia.install_driver(self.sandbox, HARDWARE)
                nvidia.configure_toolkit(self.sandbox, self._runtime)
                self.node = Node(HARDWARE.name, self.sandbox, self.plane, loaded)
                build_wheel(self.sandbox.folder / readme.FOLDER)
            with step("Starting NVIDIA's programs"), self._explaining_failure():
                self._start_dra_driver() if dra else self._start_plugin()
            with step("Running the README's install commands"), self._explaining_failure():
                *install, _example = readme.commands()
                self.shell("\n".join(install) + " --set agent.runtime=dra" * dra)
                self._first_values = json.loads(
                    self.shell(f"helm get values {RELEASE} -n {NAMESPACE} -o json")
                )
                self._first_values.pop("settings", None)  # each test gives its own
                self.wait_for_gpupack()
                caches.catch_up(self.kube)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def shell(self, script: str) -> str:
        """Return the output of a script that may call kubectl, helm and gpupack. Raise if it fails."""
        return readme.shell(self.sandbox, self.plane, script)

    # The setup. Each of these three does nothing if the setup is as asked already.

    def set_runtime(self, runtime: nvidia.Runtime) -> None:
        """Change the toolkit's layout. The plugin follows at the next `set_plugin`."""
        if runtime != self._runtime:
            nvidia.configure_toolkit(self.sandbox, runtime)
            self._runtime = runtime

    def set_plugin(self, config: Plugin) -> None:
        """Restart the device plugin with `config`, and wait until the Node offers what it should."""
        if self._plugin == (config, self._runtime):
            return
        self._plugin = None
        spec = config.node(HARDWARE)
        for each in config.objects(self._runtime):
            self.kube.apply(each)
        eventually(lambda: is_observed(self.kube.get("DaemonSet", plugin.NAME, plugin.NAMESPACE)))
        old = self.kube.get("Node", spec.name)["metadata"]["labels"]
        labels = dict.fromkeys(filter(_is_nvidias, old)) | spec.manifest()["metadata"]["labels"]
        self.kube.patch("Node", spec.name, {"metadata": {"labels": labels}})
        self.restart("plugin")
        wanted = _gpus(spec.capacity())
        eventually(
            lambda: _gpus(self.node.status()["allocatable"]) == wanted, _PATIENCE, f"{wanted} on offer"
        )
        self._plugin = config, self._runtime

    def upgrade(self, **values: object) -> None:
        """Run `helm upgrade` with the README's image and these values, and wait until they are in force."""
        if values == self._values:
            return
        first = self.sandbox.write("first-values.json", json.dumps(self._first_values))
        given = self.sandbox.write("values.json", json.dumps(values))
        self._values = None  # unknown, should the upgrade fail
        self.shell(f"helm upgrade {RELEASE} gpupack/chart -n {NAMESPACE} -f {first} -f {given}")
        self.wait_for_gpupack()
        caches.catch_up(self.kube)
        self._values = values

    def forget_values(self) -> None:
        """Make the next `upgrade` run, as the release has been changed in another way."""
        self._values = None

    # Disturbances.

    def restart(self, component: str) -> None:
        """Delete the pods of `plugin`, `agent`, `webhook` or `scheduler`, and wait for Ready new ones."""
        old = {each["metadata"]["uid"] for each in self.pods(component)}
        for each in self.pods(component):
            self.kube.delete("Pod", each["metadata"]["name"], each["metadata"]["namespace"])

        def replaced() -> bool:
            pods = self.pods(component)
            return bool(pods) and all(each["metadata"]["uid"] not in old and is_ready(each) for each in pods)

        with self._explaining_failure():
            eventually(replaced, _PATIENCE, f"a new {component} pod")

    def restart_kubelet(self) -> None:
        """Kill and start the kubelet, and wait until the device plugin has made its socket again."""
        folder = self.sandbox.path("/var/lib/kubelet/device-plugins")
        self.node.kubelet.kill()
        for socket in folder.glob("*.sock"):  # as the kubelet will
            socket.unlink()
        self.node.kubelet.start()
        self.node.kubelet.wait_until(lambda: any(folder.glob("nvidia-*.sock")))

    def reboot(self, driver_seconds: float) -> None:
        """End every container and start the kubelet again, with a driver that takes this long to load."""
        self.node.kubelet.kill()
        self.sandbox.run(
            "sh", "-c", "ctr -n k8s.io tasks list -q | xargs -n1 ctr -n k8s.io tasks kill -s KILL -a || true"
        )
        self.break_nvml(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        self.node.kubelet.start()
        time.sleep(driver_seconds)
        self.repair_nvml()

    def break_nvml(self, error: int = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH) -> None:
        """Make every NVML call on the node fail: the agent's, the plugin's and the toolkit's."""
        with self.nvml.change():
            self.nvml.failures["*"] = error

    def repair_nvml(self) -> None:
        with self.nvml.change():
            self.nvml.failures.clear()

    def start_stray(self, card: int, mib: int) -> Process:
        """Start a process on the node, outside any pod, that NVML lists with `mib` on a card."""
        return self._list(
            int(self.sandbox.run("sh", "-c", "sleep 86400 >/dev/null 2>&1 & echo $!")), card, mib
        )

    def use(self, pod: Object, mib: int, container: str = "main") -> Process:
        """Have NVML list a running container's process with `mib` on the one card that it sees."""
        [card] = self.cards_of(pod, container)
        return self._list(self.node.pid(pod, container), card, mib)

    def end(self, process: Process) -> None:
        """Kill a process of `start_stray` or `use`, unless it has ended, and take it off NVML's list."""
        self.sandbox.run("sh", "-c", f"kill -KILL {process.pid} || true")
        with self.nvml.change():
            for card in self.nvml.cards:
                card.processes = [each for each in card.processes if each is not process]

    # Looking and waiting.

    def pods(self, component: str) -> list[Object]:
        """Return the pods of `plugin`, `agent`, `webhook` or `scheduler`."""
        if app := {"plugin": plugin.NAME, "driver": dra_driver.NAME}.get(component):
            return self.kube.list("Pod", plugin.NAMESPACE, labels=f"app={app}")
        return self.kube.list("Pod", NAMESPACE, labels=f"app.kubernetes.io/component={component}")

    def running(self, name: str, namespace: str = "default") -> Object:
        """Return a pod once it is Ready."""

        def ready() -> Object | None:
            pod = self.kube.get("Pod", name, namespace)
            return pod if is_ready(pod) else None

        return eventually(ready, _PATIENCE / 2, f"pod {name} to run")

    def device_nodes(self, pod: Object, container: str = "main") -> list[str]:
        """Return the /dev/nvidiaN files of a running container."""
        dev = self.sandbox.path(f"/proc/{self.node.pid(pod, container)}") / "root/dev"
        return sorted(f"/dev/{each.name}" for each in dev.glob("nvidia[0-9]*") if each.is_char_device())

    def cards_of(self, pod: Object, container: str = "main") -> list[int]:
        """Return the indexes of the cards whose device nodes a running container has."""
        minors = [int(each.removeprefix("/dev/nvidia")) for each in self.device_nodes(pod, container)]
        return sorted(HARDWARE.cards - 1 - minor for minor in minors)

    def environment(self, pod: Object, container: str = "main") -> dict[str, str]:
        text = (self.sandbox.path(f"/proc/{self.node.pid(pod, container)}") / "environ").read_text()
        return dict(entry.split("=", 1) for entry in text.split("\0") if entry)

    def reported(self) -> list[Object]:
        """Return the cards in the agent's GpuNode."""
        return list(self.kube.get("GpuNode", HARDWARE.name)["status"]["devices"])

    def ledger_cards(self) -> list[Object]:
        """Return the cards as the leading extender has them, which trails `reported`."""
        [pod] = [each for each in self.pods("scheduler") if each["metadata"]["name"] == self._leader()]
        network = f"--net=/proc/{self.node.pid(pod, 'extender')}/ns/net"  # it listens on the pod's loopback
        text = self.sandbox.run(
            "nsenter", network, "busybox", "wget", "-qO-", "-Yoff", "127.0.0.1:8888/ledger"
        )
        pools = json.loads(text)["nodes"][HARDWARE.name]["resources"].values()
        return [card for pool in pools for card in pool["cards"]]

    def wait_for_gpupack(self) -> None:
        """Wait until the release has only Ready pods of its last revision, and one of them leads."""

        def settled() -> bool:
            for workload in (
                *self.kube.list("Deployment", NAMESPACE),
                *self.kube.list("DaemonSet", NAMESPACE),
            ):
                assert is_rolled_out(workload), f"{workload['metadata']['name']} is rolling out"
            pods = [each for part in ("agent", "webhook", "scheduler") for each in self.pods(part)]
            return all(map(is_ready, pods)) and self._leader() in [each["metadata"]["name"] for each in pods]

        with self._explaining_failure():
            eventually(settled, _PATIENCE, "gpupack's pods and Lease")

    def diagnosis(self) -> str:
        """Return the state of all pods, the recent warnings, and the end of each container's log."""
        parts = [self.shell("kubectl get pods -A; kubectl events -A --types=Warning | tail -n 30")]
        for log in sorted(self.sandbox.path("/var/log/pods").glob("*/*/*.log")):
            parts.append(f"--- {Path(*log.parts[-3:])}\n{log.read_text(errors='replace')[-1500:]}")
        return "\n".join([*parts, f"--- kubelet\n{self.node.kubelet.logs()[-3000:]}"])

    def _start_plugin(self) -> None:
        self.kube.apply({"kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"})
        self.set_plugin(Plugin())

    def _start_dra_driver(self) -> None:
        self.kube.patch("Node", HARDWARE.name, {"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}})
        labels = {"resource.kubernetes.io/admin-access": "true"}
        self.kube.create({"kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
        for each in dra_driver.objects(HARDWARE.name):
            self.kube.apply(each)
        eventually(
            lambda: "gpu-0" in self.shell("kubectl get resourceslices -o json"), what="the driver's slices"
        )

    def _leader(self) -> str:
        holder = self.kube.get("Lease", "gpupack-scheduler", NAMESPACE)["spec"]["holderIdentity"]
        return str(holder).partition("_")[0]

    def _list(self, pid: int, card: int, mib: int) -> Process:
        process = Process(pid, mib)
        with self.nvml.change():
            self.nvml.cards[card].processes.append(process)
        return process

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(self.diagnosis())
            raise


def _is_nvidias(key: str) -> bool:
    return key.startswith("nvidia.com/")


def _gpus(resources: dict[str, str]) -> dict[str, str]:
    return {name: count for name, count in resources.items() if _is_nvidias(name) and count != "0"}
