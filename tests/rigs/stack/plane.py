"""The lab's control plane, moved into a node's namespaces so that it and the pods can reach each other."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from lab.control_plane import CONTROLLERS, ControlPlane
from lab.pki import loopback_key_pair
from lab.sandbox import Process, Sandbox
from tests.rigs.realnode.namespaces import Namespaces
from tests.rigs.stack.cache import run

NODE_ADDRESS = "10.99.0.1"
POD_RANGE, POD_GATEWAY = "10.244.0.0/24", "10.244.0.1"

_SERVICE_RANGE, _API_SERVICE = "10.96.0.0/16", "10.96.0.1"

# The default route leads to the pods' bridge, so Service addresses resolve and nothing leaves the node.
# A bridge with no MAC address takes its lowest port's, so one pod's end could leave the others' ARP stale.
_NETWORK = f"""
busybox ip address add {NODE_ADDRESS}/32 dev lo
busybox ip link add cni0 type bridge
busybox ip link set cni0 address 02:00:0a:f4:00:01
busybox ip address add {POD_GATEWAY}/24 dev cni0
busybox ip link set cni0 up
busybox ip route add default dev cni0 src {NODE_ADDRESS}
"""


class NodeSandbox(Sandbox):
    """A sandbox whose processes run in new namespaces, and whose ports the host reaches on loopback."""

    def __init__(self) -> None:
        with ExitStack() as stack:
            self.namespaces = Namespaces(stack.enter_context(Sandbox()))
            stack.callback(self.namespaces.close)
            super().__init__()
            self._node = stack.pop_all()

    def close(self) -> None:
        try:
            self._node.close()  # first, as a container's files can't be deleted while it runs
        finally:
            super().close()

    def free_port(self) -> int:
        port = super().free_port()
        self.namespaces.expose(port)
        return port

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        process = super().spawn(name, [*self.namespaces.entering(), *command], env)
        # nsenter is outside the namespaces, and may stay stopped after a SIGCONT. They would never empty.
        self._node.callback(process.retire)
        return process

    def run(self, *command: str | Path, what: str = "") -> str:
        """Run a command on the node, and return its standard output."""
        return run(*self.namespaces.entering(), *command, what=what or str(command[0]))

    def path(self, inside: str) -> Path:
        """Return the host's path of a file on the node, whose folder is created if need be."""
        path = self.namespaces.path(inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class NodePlane(ControlPlane):
    """etcd, the API server, the controller manager and the default scheduler. It has no CRD at first."""

    def __init__(self, sandbox: NodeSandbox) -> None:
        self.sandbox = sandbox
        sandbox.run("sh", "-ec", _NETWORK)
        # A client that dials an address sends no name, and gets the certificate of the address it reached.
        for_pods = loopback_key_pair(sandbox, "api-server-for-pods", addresses=[NODE_ADDRESS, _API_SERVICE])
        self._start(
            (
                "--bind-address=0.0.0.0",
                f"--advertise-address={NODE_ADDRESS}",
                f"--tls-sni-cert-key={for_pods.certificate},{for_pods.key}:{NODE_ADDRESS}",
                f"--service-cluster-ip-range={_SERVICE_RANGE}",
                "--endpoint-reconciler-type=lease",
                "--kubelet-preferred-address-types=InternalIP",
            )
        )
        flags = [
            f"--controllers={CONTROLLERS},endpointslice,root-ca-cert-publisher,resource-claim-controller",
            f"--root-ca-file={for_pods.certificate}",
        ]
        self._start_component("kube-controller-manager", flags)
        self.start_scheduler()

    def install_crds(self) -> None:
        """Do nothing: `helm install` installs them here."""
