"""Kueue, for batch Jobs, with its webhooks."""

import base64
import json
import shlex

from lab import caches
from lab.control_plane import ControlPlane
from lab.http import probe
from lab.pki import loopback_key_pair
from lab.sandbox import LOOPBACK, Process
from tests.rigs.ecosystem import programs

_VERSION = "v0.17.0"
_MANIFESTS = ("config/components/crd/bases/*.yaml", "config/components/webhook/manifests.yaml")
_METRICS_CERTIFICATES = "/etc/kueue/metrics/certs"  # it reads them from here even with metrics off


def start_kueue(plane: ControlPlane) -> Process:
    sandbox = plane.sandbox
    folder = programs.installed("sigs.k8s.io/kueue", _VERSION, "cmd/kueue", _MANIFESTS)
    programs.install_crds(plane.kube, folder)
    certificate = loopback_key_pair(sandbox, "kueue").certificate
    webhook_port, probe_port = sandbox.free_port(), sandbox.free_port()
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"{LOOPBACK}:{probe_port}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": LOOPBACK, "port": webhook_port, "certDir": str(certificate.parent)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "integrations": {"frameworks": ["batch/job"]},
        "featureGates": {"VisibilityOnDemand": False},
    }
    # In a mount namespace of its own, so that the machine's /etc is left alone.
    script = (
        f"mount -t tmpfs none /etc && mkdir -p {_METRICS_CERTIFICATES} && "
        f'cp {shlex.quote(str(certificate.parent))}/tls.* {_METRICS_CERTIFICATES} && exec "$@"'
    )
    command = [folder / "kueue", f"--config={sandbox.write('kueue.json', json.dumps(config))}"]
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *map(str, command)]
    process = sandbox.spawn("kueue", isolated, {"KUBECONFIG": str(plane.kubeconfig)})
    process.wait_until(lambda: probe(f"http://{LOOPBACK}:{probe_port}/readyz"))

    bundle = base64.b64encode(certificate.read_bytes()).decode()
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        (configuration,) = programs.objects(folder, kind)
        hooks = [
            hook | {"clientConfig": {"url": f"https://{LOOPBACK}:{webhook_port}{path}", "caBundle": bundle}}
            for hook in configuration["webhooks"]
            if "kueue" in (path := hook["clientConfig"]["service"]["path"]) or path.endswith("batch-v1-job")
        ]
        plane.kube.apply({"kind": kind, "metadata": {"name": "kueue"}, "webhooks": hooks})
    caches.catch_up(plane.kube)
    return process
