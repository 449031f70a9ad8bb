"""gpupack installed from its rendered chart, with local processes in place of the chart's pods."""

import base64
import copy
import json
import socket
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

import yaml

from cluster import names
from cluster.settings import Settings
from lab import caches, helm, hostname, http, manifests
from lab.container import Container
from lab.control_plane import ControlPlane
from lab.errors import LabError
from lab.fleet import Fleet
from lab.kube import ApiError, NotFoundError, Object
from lab.pki import loopback_key_pair
from lab.replica import Replica, Volumes
from lab.service import Balancer
from lab.wait import eventually

_WEBHOOK, _SCHEDULER, _AGENT = "gpupack-webhook", "gpupack-scheduler", "gpupack-agent"
_VERBS_PORT = 8888


class Install:
    """A running install, as a context manager. Closing it ends the processes, and leaves the objects."""

    def __init__(
        self, plane: ControlPlane, values: Object | None = None, *, extender_server: str | None = None
    ) -> None:
        """Install, and wait until a GPU pod would be mutated and scheduled.

        There is one replica of each Deployment unless `values` ask for more. The extenders reach the
        API server at `extender_server`, if that is given.
        """
        values = dict(values or {})
        for part in ("webhook", "scheduler"):
            values[part] = {"replicas": 1, **values.get(part, {})}
        self.plane, self._extender_server = plane, extender_server
        self.objects = helm.render(values)
        self.webhooks: list[Replica] = []
        self.schedulers: list[Replica] = []
        settings = self._rendered("ConfigMap", "gpupack-settings")["data"]["settings.yaml"]
        self.settings = Settings.model_validate(yaml.safe_load(settings))
        self._secrets: dict[str, Path] = {}  # by name: the folder that stands in for it
        with ExitStack() as stack:
            self._apply_objects(stack)
            caches.catch_up(plane.kube)
            self._start_replicas(stack)
            self._wait_until_effective()
            self._installed = self._versions()
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    @property
    def webhook(self) -> Container:
        """Return the first replica's webhook container. `extender` and `scheduler` do likewise."""
        return self.webhooks[0]["webhook"]

    @property
    def extender(self) -> Container:
        return self.schedulers[0]["extender"]

    @property
    def scheduler(self) -> Container:
        return self.schedulers[0]["kube-scheduler"]

    def containers(self) -> list[Container]:
        return [each for replica in self.webhooks + self.schedulers for each in replica.containers.values()]

    def leader(self) -> Replica | None:
        """Return the scheduler replica that the Lease names."""
        lease = self.plane.kube.find("Lease", self.settings.scheduler_name, helm.NAMESPACE) or {}
        host = lease.get("spec", {}).get("holderIdentity", "").rpartition("_")[0]
        if len(self.schedulers) == 1:
            return self.schedulers[0] if host == socket.gethostname() else None
        return next((replica for replica in self.schedulers if replica.name == host), None)

    def ledger(self, extender: Container | None = None) -> Object:
        """Return an extender's ledger (default: the first replica's), which trails the API server."""
        ledger: Object = json.loads(http.fetch((extender or self.extender).url("/ledger", _VERBS_PORT))[1])
        return ledger

    def cards(self, node: str) -> list[Object]:
        """Return a node's cards in that ledger."""
        return [card for pool in self.ledger()["nodes"][node]["resources"].values() for card in pool["cards"]]

    def intact(self) -> bool:
        """Return whether no process has stopped and none of the chart's objects has been changed."""
        healthy = all(not each.disturbed and each.ready() for each in self.containers())
        return healthy and self._versions() == self._installed

    def fleet(self, seed: int = 0) -> Fleet:
        """Return an empty fleet, whose agents have the chart's settings and ServiceAccount."""
        return Fleet(self.plane, seed=seed, settings=self.settings, credentials=self._agent_kubeconfig)

    @contextmanager
    def agent(self, name: str, proc_root: Path, env: Mapping[str, str]) -> Iterator[Container]:
        """Run the DaemonSet's pod, with stand-ins for NVML (`env`), /proc and the kubelet's socket."""
        node = self.plane.kube.get("Node", name)
        spec = copy.deepcopy(self._rendered("DaemonSet", _AGENT)["spec"]["template"]["spec"])
        spec["nodeName"] = name
        spec["containers"][0]["args"].append(f"--proc-root={proc_root}")  # what hostPID would give
        volumes = dict(self._volumes(spec)) | {
            each: proc_root.with_name(each) for each in ("pod-resources", "device-plugins")
        }
        kubeconfig, name = self._agent_kubeconfig(node), f"{_AGENT}-{name}"
        with closing(Replica(self.plane.sandbox, name, spec, volumes, kubeconfig, env=dict(env))) as pod:
            pod.start()
            yield pod["agent"]

    def _agent_kubeconfig(self, node: Object) -> Path:
        account = self._rendered("DaemonSet", _AGENT)["spec"]["template"]["spec"]["serviceAccountName"]
        return self.plane.write_kubeconfig(self.plane.token(account, helm.NAMESPACE, bound_to=node))

    def _rendered(self, kind: str, name: str) -> Object:
        return {(each["kind"], each["metadata"]["name"]): each for each in self.objects}[kind, name]

    def _apply_objects(self, stack: ExitStack) -> None:
        self.plane.create_namespace(helm.NAMESPACE)
        port = self.plane.sandbox.free_port()
        bundle = self._issue_mounted_certificate()
        for rendered in self.objects:
            # A kind that isn't served belongs to an operator that isn't here, such as cert-manager.
            with suppress(NotFoundError):
                applied = self.plane.kube.apply(_adapted(rendered, port, bundle))
                if (applied["kind"], applied["metadata"]["name"]) == ("Service", _WEBHOOK):
                    self._service = Balancer(applied["spec"]["clusterIP"], port, self._webhook_ports)
                    stack.callback(self._service.close)

    def _issue_mounted_certificate(self) -> str:
        """Issue the certificate that cert-manager or OpenShift would, if any, and return its CA bundle."""
        with suppress(KeyError):
            for volume in self._rendered("Deployment", _WEBHOOK)["spec"]["template"]["spec"]["volumes"]:
                if secret := volume.get("secret", {}).get("secretName"):
                    pair = loopback_key_pair(self.plane.sandbox, secret, f"{_WEBHOOK}.{helm.NAMESPACE}.svc")
                    self._secrets[secret] = pair.certificate.parent
                    return base64.b64encode(pair.certificate.read_bytes()).decode()
        return ""

    def _webhook_ports(self) -> list[int]:
        containers = [each for replica in self.webhooks for each in replica.containers.values()]
        return [each.port("https") for each in containers if each.serving]

    def _start_replicas(self, stack: ExitStack) -> None:
        deployments = {
            each["metadata"]["name"]: each for each in self.objects if each["kind"] == "Deployment"
        }
        for name, replicas in ((_WEBHOOK, self.webhooks), (_SCHEDULER, self.schedulers)):
            for number in range(deployments[name]["spec"]["replicas"] if name in deployments else 0):
                replicas.append(self._replica(deployments[name], number))
                stack.callback(replicas[-1].close)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Replica.start, self.webhooks + self.schedulers))
        for webhook in (replica["webhook"] for replica in self.webhooks):
            webhook.on_held_down = partial(self._service.hang_up, webhook.port("https"))

    def _replica(self, deployment: Object, number: int) -> Replica:
        name, spec = deployment["metadata"]["name"], deployment["spec"]["template"]["spec"]
        own_hostname = name == _SCHEDULER and deployment["spec"]["replicas"] > 1
        if own_hostname and not hostname.available():
            raise LabError(
                "Several scheduler replicas need a hostname each, and this machine allows no UTS "
                "namespace. Run as root, or allow unprivileged user namespaces."
            )
        token = self.plane.token(spec["serviceAccountName"], helm.NAMESPACE)
        server = self._extender_server if name == _SCHEDULER else None
        return Replica(
            self.plane.sandbox,
            f"{name}-{number}",
            spec,
            self._volumes(spec),
            self.plane.write_kubeconfig(token),
            own_hostname=own_hostname,
            # Only gpupack reads this variable; kube-scheduler goes by its configuration.
            env={"KUBECONFIG": str(self.plane.write_kubeconfig(token, server=server))},
        )

    def _volumes(self, spec: Object) -> Volumes:
        return {
            volume["name"]: self._secrets[volume["secret"]["secretName"]]
            if "secret" in volume
            else self._rendered("ConfigMap", volume["configMap"]["name"])["data"]
            for volume in spec["volumes"]
            if "hostPath" not in volume
        }

    def _wait_until_effective(self) -> None:
        try:
            if self.schedulers:
                eventually(self._led, what="a scheduler to take the Lease")
            if self.webhooks:
                eventually(self._admits, what="the webhook to take effect")
        except TimeoutError as error:
            logs = "\n".join(f"{each.name}: {each.logs()[-1000:]}" for each in self.containers())
            raise LabError(f"{error}\n{logs}") from None

    def _led(self) -> bool:
        leader = self.leader()
        return leader is not None and bool(leader["extender"].metric("gpupack_extender_leader"))

    def _admits(self) -> bool:
        kube = self.plane.kube
        resource = self.settings.resource_names[0].replace("*", "1g.5gb")
        earlier = len(kube.warnings)
        try:
            pod = kube.create(manifests.pod("trial", resource=resource), dry_run=True)
        except ApiError as error:
            raise LookupError(error.message) from None
        warned = kube.warnings[earlier:]
        del kube.warnings[earlier:]
        if self.settings.mode == "audit":
            return bool(warned)
        routed = not self.schedulers or pod["spec"]["schedulerName"] == self.settings.scheduler_name
        return routed and names.ADMITTED in pod["metadata"].get("annotations", {})

    def _versions(self) -> list[object]:
        """Return a value that changes when one of the chart's objects does, other than in its status."""
        found = [
            self.plane.kube.find(
                each["kind"], each["metadata"]["name"], each["metadata"].get("namespace", "")
            )
            for each in self.objects
            if each["metadata"]["name"] != names.QUEUE
        ]
        metadata = [each["metadata"] for each in found if each]
        return [(each["uid"], each.get("generation") or each["resourceVersion"]) for each in metadata]


def _adapted(rendered: Object, webhook_port: int, ca_bundle: str) -> Object:
    """Move the webhook's Service off port 443, and keep the workloads from making pods."""
    obj = copy.deepcopy(rendered)
    if obj["kind"] == "Deployment":
        obj["spec"]["paused"] = True
    elif obj["kind"] == "DaemonSet":
        obj["spec"]["template"]["spec"]["nodeSelector"] = {"lab/runs-pods-of-the-chart": "true"}
    elif (obj["kind"], obj["metadata"]["name"]) == ("Service", _WEBHOOK):
        next(port for port in obj["spec"]["ports"] if port["name"] == "https")["port"] = webhook_port
    for webhook in obj.get("webhooks", []):
        webhook["clientConfig"]["service"]["port"] = webhook_port
        if ca_bundle:
            webhook["clientConfig"]["caBundle"] = ca_bundle
    return obj
