"""Karpenter with its kwok provider, which creates Node objects. The fleet then gives each a machine."""

import json
from dataclasses import replace

from lab.control_plane import ControlPlane
from lab.fleet import Fleet
from lab.hardware import GPU, NodeSpec
from lab.http import probe
from lab.sandbox import LOOPBACK
from tests.rigs.ecosystem import programs

_VERSION = "v1.14.1"
_CRDS = ("pkg/apis/crds/karpenter.sh_*.yaml", "kwok/apis/crds/*.yaml")


class Karpenter:
    """One NodePool with one instance type. Like a cloud's, that lists cards rather than replicas."""

    def __init__(self, plane: ControlPlane, machine: NodeSpec) -> None:
        self._kube, self._machine, sandbox = plane.kube, machine, plane.sandbox
        folder = programs.installed("sigs.k8s.io/karpenter", _VERSION, "kwok", _CRDS)
        programs.install_crds(plane.kube, folder)
        port = sandbox.free_port()
        flags = [
            f"--instance-types-file-path={sandbox.write('instance-types.json', _instance_types(machine))}",
            "--disable-leader-election",
            f"--health-probe-port={port}",
            f"--metrics-port={sandbox.free_port()}",
        ]
        env = {"KUBECONFIG": str(plane.kubeconfig)}
        self.process = sandbox.spawn("karpenter", [folder / "kwok", *flags], env)
        self.process.wait_until(lambda: probe(f"http://{LOOPBACK}:{port}/readyz"))

        node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "gpu"}
        template = {
            "nodeClassRef": node_class,
            "requirements": [],
            "taints": [{"key": GPU, "effect": "NoSchedule"}],
        }
        pool = {"template": {"spec": template}, "disruption": {"consolidateAfter": "0s"}}
        self._kube.apply({"kind": "KWOKNodeClass", "metadata": {"name": "gpu"}, "spec": {}})
        self._kube.apply({"kind": "NodePool", "metadata": {"name": "gpu"}, "spec": pool})

    def launched(self) -> int:
        """Return how many nodes it has launched, ever."""
        return self.process.logs().count('"message":"launched nodeclaim"')

    def boot_nodes(self, fleet: Fleet) -> None:
        """Start a machine for each Node that it has registered since the last call."""
        running = {node.name for node in fleet}
        for node in self._kube.list("Node", labels="karpenter.sh/registered=true"):
            if (name := node["metadata"]["name"]) not in running:
                fleet.adopt(replace(self._machine, name=name))


def _instance_types(machine: NodeSpec) -> str:
    labels = {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "lab"}
    requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    instance_type = {
        "name": "gpu.large",
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "offerings": [{"Price": 1, "Requirements": requirements}],
        "resources": {"cpu": machine.cpu, "memory": machine.memory, GPU: str(machine.cards)},
    }
    return json.dumps([instance_type])
