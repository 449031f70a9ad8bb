"""The configuration of a second, stock kube-scheduler that calls this extender."""

from pathlib import Path

from cluster import names
from cluster.objects import Json
from cluster.settings import Settings

WEIGHT = 10


def scheduler_configuration(url: str, settings: Settings, kubeconfig: Path | None = None) -> Json:
    configuration: Json = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {
            "leaderElect": True,
            "resourceNamespace": settings.namespace,
            "resourceName": settings.scheduler_name,
        },
        # Sampling comes before the extender, which might refuse a whole sample while other nodes have room.
        "percentageOfNodesToScore": 100,
        "profiles": [
            {
                "schedulerName": settings.scheduler_name,
                "pluginConfig": [{"name": "NodeResourcesFit", "args": {"ignoredResources": [names.MARKER]}}],
            }
        ],
        # No managedResources: their names are exact, so a new MIG profile would slip past.
        # Not ignorable: the scheduler would then bind a pod that we had refused to.
        "extenders": [
            {
                "urlPrefix": url.rstrip("/"),
                "filterVerb": "filter",
                "prioritizeVerb": "prioritize",
                "bindVerb": "bind",
                "preemptVerb": "preempt",
                "weight": WEIGHT,
                "httpTimeout": "30s",  # a bind may wait for a holder pod
                "nodeCacheCapable": True,
            }
        ],
    }
    if kubeconfig is not None:
        configuration["clientConnection"] = {"kubeconfig": str(kubeconfig)}
    return configuration
