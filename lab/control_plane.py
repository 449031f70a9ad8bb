"""Real etcd, kube-apiserver, controller manager and kube-scheduler on loopback."""

import base64
import json
import secrets
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import urllib3

from lab import helm, tools
from lab.errors import LabError
from lab.http import probe
from lab.kube import ApiError, Kube, NotFoundError, Object
from lab.pki import loopback_key_pair
from lab.sandbox import LOOPBACK, Process, Sandbox
from lab.wait import eventually

# Not the node lifecycle controller: it would taint nodes and evict pods for want of heartbeats.
CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,cronjob,garbagecollector,podgc,namespace,"
    "serviceaccount,resourcequota,disruption"
)

# Cluster IPs are loopback addresses too, so a call to a Service never leaves this machine.
SERVICE_RANGE = "127.96.0.0/16"

_TOKEN_SECONDS = 30 * 24 * 3600

# Its kube-scheduler has no /readyz. It also needs a feature gate for the simulated agents' tokens, which are
# bound to a Node; a real agent's is bound to its pod.
_IS_1_30 = tools.KUBERNETES_RELEASE == (1, 30)


class ControlPlane:
    """etcd and an API server with RBAC and the GpuNode CRD. Use it as a context manager."""

    def __init__(self, *api_server_flags: str) -> None:
        """Start the control plane, with any further flags for the API server, and wait until it is ready."""
        tools.environment(tools.CONTROL_PLANE)
        self.sandbox = Sandbox()
        try:
            self._start(api_server_flags)
        except BaseException:
            self.sandbox.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.sandbox.close()
        self.kube.close()

    def restart_api_server(self) -> None:
        """Kill the API server if it is running, start it on the same port, and wait for it."""
        self.api_server.restart()
        self.api_server.wait_until(self._ready)

    def start_controllers(self, controllers: str = CONTROLLERS) -> Process:
        """Start the controller manager, for workloads, garbage collection and quotas."""
        flags = [f"--controllers={controllers}", "--kube-api-qps=500", "--kube-api-burst=500"]
        return self._start_component("kube-controller-manager", flags)

    def start_scheduler(self, config: Object | None = None, flags: Sequence[str] = ()) -> Process:
        """Start kube-scheduler as `default-scheduler`, or with the given configuration."""
        whole = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            **(config or {}),
        }
        connection = whole.get("clientConnection", {})
        whole["clientConnection"] = {"kubeconfig": str(self.kubeconfig), **connection}
        path = self.sandbox.write(f"scheduler-{secrets.token_hex(4)}.json", json.dumps(whole))
        return self._start_component("kube-scheduler", [f"--config={path}", *flags])

    def create_namespace(self, name: str, **metadata: dict[str, str]) -> Object:
        """Create or update a namespace, with the ServiceAccount that its pods need."""
        namespace = self.kube.apply({"kind": "Namespace", "metadata": {"name": name, **metadata}})
        account = {"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}
        self.kube.apply(account)
        return namespace

    def token(self, account: str, namespace: str, *, bound_to: Object | None = None) -> str:
        """Return a ServiceAccount's token. Bound to a Pod or a Node, it names the node."""
        spec: Object = {"expirationSeconds": _TOKEN_SECONDS}
        if bound_to:
            identity = {key: bound_to["metadata"][key] for key in ("name", "uid")}
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": bound_to["kind"], **identity}
        path = self.kube.path("ServiceAccount", account, namespace, "token")
        return str(self.kube.request("POST", path, {"spec": spec})["status"]["token"])

    def client(self, token: str) -> Kube:
        return Kube(self.server, self.tls.certificate, token)

    def write_kubeconfig(self, token: str | None = None, *, server: str | None = None) -> Path:
        """Write a kubeconfig for a token (default: the administrator's), and maybe a proxy."""
        authority = base64.b64encode(self.tls.certificate.read_bytes()).decode()
        cluster = {"server": server or self.server, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token or self.admin_token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        return self.sandbox.write(f"kubeconfig-{secrets.token_hex(4)}", json.dumps(config))

    def run(
        self, program: str, *arguments: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run `kubectl` or `helm` as the administrator."""
        env = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.sandbox.folder)}
        done = subprocess.run(
            [tools.binary(program), *arguments],
            input=stdin or "",
            env=env,
            capture_output=True,
            text=True,
            check=False,
        )
        if check and done.returncode:
            raise LabError(f"{program} failed: {done.stderr.strip()}")
        return done

    def _start(self, extra_flags: tuple[str, ...]) -> None:
        sandbox = self.sandbox
        etcd_url = self._start_etcd()
        port = sandbox.free_port()
        self.server = f"https://{LOOPBACK}:{port}"
        self.tls = loopback_key_pair(sandbox, "api-server")
        self.admin_token = secrets.token_urlsafe()
        tokens = sandbox.write("tokens.csv", f"{self.admin_token},admin,admin,system:masters\n")
        signer = loopback_key_pair(sandbox, "service-accounts").key
        flags = [
            f"--etcd-servers={etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={port}",
            f"--tls-cert-file={self.tls.certificate}",
            f"--tls-private-key-file={self.tls.key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signer}",
            f"--service-account-signing-key-file={signer}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            "--endpoint-reconciler-type=none",
            # It taints every new node as not ready, and no controller here would lift that.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--allow-privileged",
            "--profiling=false",
            *(["--feature-gates=ServiceAccountTokenNodeBinding=true"] if _IS_1_30 else []),
            *extra_flags,
        ]
        self.api_server = sandbox.spawn("kube-apiserver", [tools.binary("kube-apiserver"), *flags])
        self.kube = self.client(self.admin_token)
        self.kubeconfig = self.write_kubeconfig()
        self.api_server.wait_until(self._ready)
        self.create_namespace("default")
        self.install_crds()

    def install_crds(self) -> None:
        kinds = [self.kube.apply(crd)["spec"]["names"]["kind"] for crd in helm.crds()]
        eventually(lambda: all(map(self._serves, kinds)), what="the CRD to be served")

    def remove_crds(self) -> None:
        for crd in helm.crds():
            self.kube.delete(crd["kind"], crd["metadata"]["name"])
        kinds = [crd["spec"]["names"]["kind"] for crd in helm.crds()]
        eventually(lambda: not any(map(self._serves, kinds)), what="the CRD to go")

    def _serves(self, kind: str) -> bool:
        try:
            return bool(self.kube.request("GET", self.kube.path(kind)))
        except NotFoundError:
            return False

    def _start_etcd(self) -> str:
        url, peer_url = (f"http://{LOOPBACK}:{self.sandbox.free_port()}" for _ in range(2))
        flags = [
            f"--data-dir={self.sandbox.folder / 'etcd'}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            # A lone member waits out one election timeout before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]
        self.sandbox.spawn("etcd", [tools.binary("etcd"), *flags]).wait_until(lambda: probe(f"{url}/health"))
        return url

    def _start_component(self, program: str, flags: list[str]) -> Process:
        port = self.sandbox.free_port()
        common = [
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            f"--bind-address={LOOPBACK}",
            f"--secure-port={port}",
            f"--tls-cert-file={self.tls.certificate}",
            f"--tls-private-key-file={self.tls.key}",
            "--authorization-always-allow-paths=/healthz,/readyz,/metrics",
        ]
        process = self.sandbox.spawn(program, [tools.binary(program), *common, *flags])
        path = "readyz" if program == "kube-scheduler" and not _IS_1_30 else "healthz"
        process.wait_until(lambda: probe(f"https://{LOOPBACK}:{port}/{path}"))
        return process

    def _ready(self) -> bool:
        try:
            return bool(self.kube.request("GET", "/readyz"))
        except (ApiError, urllib3.exceptions.HTTPError):
            return False
