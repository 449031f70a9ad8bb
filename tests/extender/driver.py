"""What the tests against the real scheduler have in common."""

from concurrent.futures import ThreadPoolExecutor

import urllib3

from cluster import names
from lab import manifests
from lab.helm import NAMESPACE
from lab.wait import eventually

# Quick enough for tests, and the same for all of them, so that they share one install.
CHART = {
    "settings": {
        "agent": {"sampleSeconds": 0.2},
    }
}
PINNING = {
    "settings": {
        "agent": {"sampleSeconds": 0.2},
        "holder": {"lingerSeconds": 1, "startTimeoutSeconds": 10},
    }
}
# For what only pods that get their cards from the device plugin meet.
REPLICAS = {
    "settings": CHART["settings"] | {"pinning": "none", "placement": {"allocationPolicy": "distributed"}}
}
EVICTING = {
    "settings": PINNING["settings"]
    | {"evictions": {"preempt": True, "overSize": True, "idle": True, "defragment": True}}
}


class Driver:
    def __init__(self, installed, kube, fleet):
        self.installed, self.kube, self.fleet = installed, kube, fleet
        self.ledger, self.cards = installed.ledger, installed.cards

    def add(self, *specs, agent=True):
        """Adds nodes, and waits until the extender has their readings."""
        nodes = self.fleet.add_all(specs, agent=agent)
        eventually(
            lambda: all(self.ledger()["nodes"][spec.name]["stale"] != agent for spec in specs if spec.cards)
        )
        if agent and self.installed.settings.pinning == "plugin":
            gpu_nodes = [spec for spec in specs if spec.cards and not spec.mig]
            eventually(lambda: all(self.ledger()["nodes"][spec.name]["pins"] for spec in gpu_nodes))
            eventually(lambda: all(map(self._pins_to, gpu_nodes)), what="the webhook to pin pods")
        return nodes[0] if len(nodes) == 1 else nodes

    def create(self, name, gpus=1, **more):
        self.kube.create(manifests.pod(name, gpus, **more))
        return name

    def burst(self, count, gpus=1, prefix="pod", **more):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda n: self.create(f"{prefix}-{n}", gpus, **more), range(count)))

    def run(self, name, gpus=1, **more):
        """Creates a pod, waits until it runs and the ledger knows where, and returns its node."""
        node = self.fleet.running(self.create(name, gpus, **more))
        eventually(lambda: self.charge(name))
        return node

    def running(self):
        return {
            pod["metadata"]["name"]
            for pod in self.kube.list("Pod", "default")
            if pod["status"]["phase"] == "Running"
        }

    def why(self, name):
        """The scheduler's message for a pod that it has found no node for; else ""."""
        for condition in self.kube.get("Pod", name)["status"].get("conditions", []):
            if condition.get("reason") == "Unschedulable":
                return condition["message"]
        return ""

    def waits(self, name, reason):
        text = getattr(reason, "text", reason)
        eventually(lambda: text in self.why(name) or self._fail(name), what=f"{name} to wait: {text}")

    def settles(self, pods, running, reason):
        """Exactly this many of the pods run, and the rest say why not. Returns the rest."""
        eventually(lambda: len(self.running() & set(pods)) >= running, what=f"{running} pods to run")
        waiting = sorted(set(pods) - self.running())
        assert len(waiting) == len(pods) - running
        for name in waiting:
            self.waits(name, reason)
        return waiting

    def event(self, name, reason):
        return eventually(lambda: [e["message"] for e in self.kube.events(name) if e["reason"] == reason][0])  # noqa: RUF015

    def charge(self, name):
        charges = (
            each for node in self.ledger()["nodes"] for card in self.cards(node) for each in card["charges"]
        )
        return next((each for each in charges if each["pod"] == f"default/{name}"), None)

    def holders(self):
        return [
            pod
            for pod in self.kube.list("Pod", NAMESPACE)
            if names.HOLDER_LABEL in pod["metadata"].get("labels", {})
        ]

    def url(self, path, extender=None):
        return f"http://127.0.0.1:{(extender or self.installed.extender).port(8888)}{path}"

    def call(self, verb, body, extender=None):
        """Calls the extender as a scheduler would."""
        response = urllib3.request(
            "POST", self.url(f"/{verb}", extender), json=body, timeout=60, retries=False
        )
        assert response.status == 200, response.data
        return response.json()

    def bind(self, pod, node, extender=None):
        meta = pod["metadata"]
        body = {
            "PodName": meta["name"],
            "PodNamespace": meta["namespace"],
            "PodUID": meta["uid"],
            "Node": node,
        }
        return self.call("bind", body, extender)["Error"]

    def unscheduled(self, name, gpus=1, **more):
        """A pod that kube-scheduler refuses before it asks the extender, for calling the verbs by hand."""
        nobody = {"topologyKey": "none", "labelSelector": {"matchLabels": {"app": "nobody"}}}
        affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [nobody]}}
        return self.kube.create(manifests.pod(name, gpus, affinity=affinity, **more))

    def _pins_to(self, spec):
        probe = manifests.pod("probe", "0.01", nodeSelector={"kubernetes.io/hostname": spec.name})
        limits = self.kube.create(probe, dry_run=True)["spec"]["containers"][0]["resources"]["limits"]
        return names.PLUGIN_GPU in limits

    def _fail(self, name):
        pod = self.kube.get("Pod", name)
        raise AssertionError(f"on {pod['spec'].get('nodeName')}: {pod['status'].get('conditions')}")
