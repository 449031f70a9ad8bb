"""The chart's admission objects and real webhook processes, under the chart's RBAC, and nothing else."""

import contextlib
import json
import sys

import yaml

from lab import helm, manifests
from lab.cleanup import Checkpoint
from lab.http import metric, probe
from lab.kube import ApiError
from lab.wait import eventually

NAMESPACE = helm.NAMESPACE
CONFIGURATION = "MutatingWebhookConfiguration"
_RUN_BY_A_KUBELET = ("Deployment", "DaemonSet", "Service", "PodDisruptionBudget")


class Replica:
    def __init__(self, sandbox, flags, spawn=None, env=None):
        self.port, probe_port = sandbox.free_port(), sandbox.free_port()
        self.probes = f"http://127.0.0.1:{probe_port}"
        command = [sys.executable, "-m", "gpupack", "webhook", f"--port={self.port}"]
        command += [f"--probe-port={probe_port}", *flags]
        self.process = (spawn or sandbox.spawn)("webhook", command, env)

    def wait(self, path="readyz"):
        self.process.wait_until(lambda: probe(f"{self.probes}/{path}"))
        return self

    def metric(self, name, **labels):
        return metric(f"{self.probes}/metrics", f"gpupack_webhook_{name}", **labels)


class Install:
    probe = manifests.pod("probe")  # a pod for which the webhook is called

    def __init__(self, plane, settings=None, **webhook_values):
        self.plane, self.kube, self.replicas = plane, plane.kube, []
        self._before = Checkpoint(self.kube)
        values = {"settings": settings or {}, "webhook": webhook_values}
        plane.create_namespace(NAMESPACE)
        for each in helm.render(values):
            if each["kind"] == CONFIGURATION:
                self.configuration = each
            elif each["metadata"]["name"] == "gpupack-settings":
                self._settings = each["data"]["settings.yaml"]
            elif each["kind"] not in _RUN_BY_A_KUBELET:
                self.kube.apply(each)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for replica in self.replicas:
            replica.process.kill()
            print(replica.process.logs()[-4000:])
        self._before.restore()
        # The API server forgets a webhook a moment after it is deleted.
        eventually(lambda: self.try_create(manifests.pod("probe", policy={"cards": "x"})))

    def spawn(self, *flags, **settings):
        """Starts a replica. `settings` go over those that the chart rendered."""
        text = json.dumps(yaml.safe_load(self._settings) | settings)
        config = self.plane.sandbox.write(f"settings-{self.plane.sandbox.free_port()}.json", text)
        kubeconfig = self.plane.write_kubeconfig(self.plane.token("gpupack-webhook", NAMESPACE))
        self.replicas.append(
            Replica(self.plane.sandbox, [f"--config={config}", f"--kubeconfig={kubeconfig}", *flags])
        )
        return self.replicas[-1]

    def register(self, port):
        for webhook in self.configuration["webhooks"]:
            webhook["clientConfig"] = {"url": f"https://127.0.0.1:{port}/mutate"}
        self.kube.apply(self.configuration)

    def start(self):
        """One replica, with its own CA. Returns once the API server calls it."""
        self.webhook = self.spawn()
        self.register(self.webhook.port)
        self.webhook.wait()
        eventually(lambda: self.try_create(self.probe) and self.calls())
        return self

    def calls(self):
        return sum(replica.metric("admissions_total") for replica in self.replicas)

    def admit(self, obj):
        """The object as it would be stored. `kube.warnings` are then those about it."""
        self.kube.warnings.clear()
        return self.kube.create(obj, dry_run=True)

    def try_create(self, obj):
        with contextlib.suppress(ApiError):
            return self.admit(obj)

    def apply(self, obj, *flags):
        """As `kubectl apply`. Returns what is stored."""
        done = self.plane.run("kubectl", "apply", "-f-", "-ojson", *flags, stdin=json.dumps(obj))
        return json.loads(done.stdout)


@contextlib.contextmanager
def tidy(install):
    """Deletes what one test creates, and leaves the install for the next."""
    checkpoint = Checkpoint(install.kube)
    yield install
    checkpoint.restore()
