"""The configuration of a second, stock kube-scheduler that calls this extender."""

from pathlib import Path

from cluster import names
from cluster.objects import Json
from cluster.settings import Settings

# Our scores then span 100 points. A pod's preferred affinity or its spread constraints are worth up to 200,
# and a PreferNoSchedule taint 300, so what people have asked for comes first.
WEIGHT = 1

# These would outvote us with preferences that nobody asked for: for empty nodes, and for cached images.
_RIVAL_SCORES = ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality")

# It rewrites the status of every waiting pod when a node joins, one at a time, by default at 50 a second.
_CLIENT_LIMITS = {"qps": 500, "burst": 1000}

# A pod in back-off is tried only when no other pod is due, so a long one lets new pods pass a long queue.
# It is longer than the five and a half minutes after which kube-scheduler tries a pod without any event.
# Before 1.33 a pod would sit it out, and in 1.33 one whose bind has failed still would.
_LONG_BACKOFF_SECONDS = 600
_LONG_BACKOFF_SINCE = (1, 34)


def scheduler_flags(version: tuple[int, int]) -> list[str]:
    """Return the flags that a kube-scheduler of this major and minor version needs beside its configuration.

    With queueing hints, every new node or pod has the whole queue tried again. They are on from 1.32, and
    until 1.34 no long back-off lets new pods go first.
    """
    return (
        ["--feature-gates=SchedulerQueueingHints=false"] if (1, 32) <= version < _LONG_BACKOFF_SINCE else []
    )


def scheduler_configuration(
    url: str,
    settings: Settings,
    kubeconfig: Path | None = None,
    version: tuple[int, int] = _LONG_BACKOFF_SINCE,
) -> Json:
    """Return the KubeSchedulerConfiguration for a kube-scheduler of this major and minor version or later."""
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
                    {"name": "NodeResourcesFit", "args": {"ignoredResources": [names.MARKER]}},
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
    if version >= _LONG_BACKOFF_SINCE:
        configuration["podMaxBackoffSeconds"] = _LONG_BACKOFF_SECONDS
    return configuration
