"""Simulated nodes in a real cluster, each with a kubelet, a device plugin and the real agent."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from cluster.settings import Settings
from lab import dra
from lab.agents import Agents
from lab.control_plane import ControlPlane
from lab.errors import LabError
from lab.hardware import NodeSpec
from lab.kube import Object
from lab.kubelets import Kubelets
from lab.node import SimulatedNode
from lab.wait import eventually


class Fleet:
    """A set of simulated nodes, as a context manager. Closing it stops them, and leaves their objects."""

    def __init__(
        self,
        plane: ControlPlane,
        *,
        seed: int = 0,
        settings: Settings | None = None,
        credentials: Callable[[Object], Path] | None = None,
    ) -> None:
        """Start an empty fleet. `credentials` gives a Node's agent its kubeconfig (default: the admin's)."""
        self._kube = plane.kube
        self._seed = seed
        self._credentials = credentials or (lambda _: plane.kubeconfig)
        self._nodes: dict[str, SimulatedNode] = {}
        self._kubelets = Kubelets(plane.kube)
        self._settings = settings or Settings()
        self._agents = Agents(self._settings, plane.sandbox.free_port())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> SimulatedNode:
        return self._nodes[name]

    def __iter__(self) -> Iterator[SimulatedNode]:
        return iter(list(self._nodes.values()))

    def close(self) -> None:
        self._kubelets.close()
        self._agents.close()

    def add(self, spec: NodeSpec, *, agent: bool = True) -> SimulatedNode:
        """Add a node and, if it has cards and is to have an agent, wait for its GpuNode."""
        return self.add_all([spec], agent=agent)[0]

    def add_all(self, specs: Iterable[NodeSpec], *, agent: bool = True) -> list[SimulatedNode]:
        added = [SimulatedNode(self._kube, spec, self._seed) for spec in specs]
        reporting = [node.name for node in added if agent and node.spec.cards]
        for node in added:
            self._kube.create(node.spec.manifest())
            for each in dra.objects(node.spec) if node.spec.plugin == "dra" else ():
                self._kube.apply(each)
            self._nodes[node.name] = node
            self._kubelets.add(node)
        self.start_agents(*reporting)
        return added

    def adopt(self, spec: NodeSpec) -> SimulatedNode:
        """Start a machine for a Node that an autoscaler has created, and wait for its GpuNode."""
        node, manifest = SimulatedNode(self._kube, spec, self._seed), spec.manifest()
        self._kube.patch("Node", spec.name, {"metadata": manifest["metadata"]})
        self._kube.patch("Node", spec.name, {"status": manifest["status"]}, subresource="status")
        self._nodes[node.name] = node
        self._kubelets.add(node)
        self.start_agents(node.name)
        return node

    def remove(self, name: str) -> None:
        """Switch a node off and delete its Node. Its pods are left to the controller manager."""
        self._agents.stop(name)
        self._kubelets.remove(name)
        del self._nodes[name]
        self._kube.delete("Node", name)

    def start_agents(self, *names: str) -> None:
        """Start or restart these nodes' agents, and wait for their first reports."""
        for name in names:
            self._agents.start(self[name], self._credentials(self._kube.get("Node", name)))
        try:
            eventually(lambda: not any(map(self._agents.unready, names)))
        except TimeoutError:
            late = next(filter(self._agents.unready, names), names[0])
            raise LabError(f"The agent of {late} hasn't reported: {self._agents.unready(late)}") from None
        for name in names:
            self[name].set_agent_plugin(self._settings.pinning == "plugin")

    def stop_agent(self, name: str) -> None:
        """Stop a node's agent, so that its GpuNode goes stale and it offers no gpupack.io/gpu."""
        self._agents.stop(name)
        self[name].set_agent_plugin(False)

    def metrics_url(self, name: str) -> str:
        return self._agents.metrics_url(name)

    def running(self, name: str, namespace: str = "default", timeout: float = 60) -> SimulatedNode:
        """Wait until a pod is Running, and return its node."""

        def node() -> SimulatedNode:
            pod = self._kube.get("Pod", name, namespace)
            if pod["status"]["phase"] != "Running":
                raise LookupError(pod["status"])
            return self[pod["spec"]["nodeName"]]

        return eventually(node, timeout, f"pod {name} to run")

    def reported(self, name: str) -> list[Object]:
        """Return the devices in a node's GpuNode."""
        return list(self._kube.get("GpuNode", name)["status"].get("devices", []))
