"""The configuration of a second, stock kube-scheduler that calls this extender."""

from pathlib import Path

from cluster.objects import Json
from cluster.settings import Settings

# Our scores then span 100 points. A pod's preferred affinity or its spread constraints are worth up to 200,
# and a PreferNoSchedule taint 300, so what people have asked for comes first.
WEIGHT = 1

# These would outvote us with preferences that nobody asked for: for empty nodes, and for cached images.
_RIVAL_SCORES = ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality")

# It rewrites the status of every waiting pod when a node joins, one at a time, by default at 50 a second.
_CLIENT_LIMITS = {"qps": 500, "burst": 1000}


def scheduler_configuration(
    url: str,
    settings: Settings,
    kubeconfig: Path | None = None,
) -> Json:
    """Return the KubeSchedulerConfiguration, which suits every supported version."""
    configuration: Json = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {
            "leaderElect": True,
            "resourceNamespace": settings.namespace,
            "resourceName": settings.scheduler_name,
        },
        "clientConnection": {**_CLIENT_LIMITS},
        # Sampling comes before the extender, which might refuse a whole sample while other nodes have room.
        "percentageOfNodesToScore": 100,
        "profiles": [
            {
                "schedulerName": settings.scheduler_name,
                "plugins": {"score": {"disabled": [{"name": name} for name in _RIVAL_SCORES]}},
                "pluginConfig": [
                    # Otherwise every Deployment is spread over nodes, whatever its strategy.
                    {"name": "PodTopologySpread", "args": {"defaultingType": "List"}},
                ],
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
        configuration["clientConnection"]["kubeconfig"] = str(kubeconfig)
    return configuration
