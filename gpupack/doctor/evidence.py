"""All that `doctor` reads, beyond the survey."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cluster.objects import ConfigMap
from gpupack.doctor.dry_run import Trial, try_webhook
from gpupack.doctor.objects import ClusterPolicy, DaemonSet, Deployment, RuntimeClass, Workload
from gpupack.doctor.plugin import Plugin, is_plugin
from gpupack.survey.client import Client, Gaps
from gpupack.survey.install import COMPONENT_LABEL, NAME_LABEL
from gpupack.survey.objects import Pod
from gpupack.survey.read import take_survey
from gpupack.survey.survey import NODES, Survey
from webhook.inventory import AUTOSCALER_STATUS


@dataclass(frozen=True)
class Evidence:
    survey: Survey
    trial: Trial | None = None
    workloads: list[Workload] = field(default_factory=list)  # every DaemonSet and Deployment
    plugins: list[Plugin] = field(default_factory=list)
    runtime_classes: frozenset[str] | None = frozenset()  # None if they can't be read
    nri: bool = False  # the GPU Operator hands cards over through NRI
    cluster_autoscaler: bool = False
    api_groups: frozenset[str] = frozenset()

    @cached_property
    def agents(self) -> DaemonSet | None:
        found = self.workload("agent")
        return found if isinstance(found, DaemonSet) else None

    @cached_property
    def installed(self) -> bool:
        """Return whether there is a sign of any part of gpupack. The CRD is none: Helm leaves it behind."""
        survey = self.survey
        return (
            survey.install.registration is not None
            or bool(self.trial and self.trial.answered)
            or survey.install.scheduler == "running"
            or survey.install.has_config_map
            or bool(survey.reports)
            or any(self.workload(component) for component in ("webhook", "scheduler", "agent"))
        )

    def workload(self, component: str) -> Workload | None:
        """Return one of the chart's workloads. A set-up without the chart has none, and may still work."""
        key = f"{self.survey.settings.namespace}/gpupack-{component}"
        return next((each for each in self.workloads if each.metadata.key == key), None)

    def is_part(self, pod: Pod, component: str) -> bool:
        meta = pod.metadata
        labelled = {NAME_LABEL: "gpupack", COMPONENT_LABEL: component}.items() <= meta.labels.items()
        return labelled and meta.namespace == self.survey.settings.namespace and not pod.finished


async def gather(client: Client, config: Path | None, namespace: str) -> Evidence:
    survey = await take_survey(client, config, namespace)
    gaps = survey.gaps
    gaps.require(NODES)
    daemon_sets, deployments, classes, policies, groups, autoscaler = await asyncio.gather(
        gaps.read("DaemonSets", client.list(DaemonSet)),
        gaps.read("Deployments", client.list(Deployment)),
        gaps.read("RuntimeClasses", client.list(RuntimeClass)),
        gaps.read("the GPU Operator's ClusterPolicy", client.list(ClusterPolicy)),
        gaps.read("the API groups", client.read("/apis")),
        gaps.read(
            "Cluster Autoscaler's status",
            client.get(ConfigMap, AUTOSCALER_STATUS, namespace="kube-system"),
        ),
    )
    daemon_sets = daemon_sets or []
    return Evidence(
        survey=survey,
        trial=await try_webhook(client, survey, namespace),
        workloads=[*daemon_sets, *(deployments or ())],
        plugins=[await _plugin(client, gaps, each) for each in daemon_sets if is_plugin(each)],
        runtime_classes=None if classes is None else frozenset(each.metadata.name for each in classes),
        nri=any(policy.spec.cdi.nri_plugin_enabled for policy in policies or ())
        or any(each.variable("ENABLE_NRI_PLUGIN") == "true" for each in daemon_sets),
        api_groups=frozenset(each["name"] for each in (groups or {}).get("groups", ())),
        cluster_autoscaler=autoscaler is not None,
    )


async def _plugin(client: Client, gaps: Gaps, daemons: DaemonSet) -> Plugin:
    what, configs = "the device plugin's configuration", dict[str, str]()
    for name in (volume.config_map.name for volume in daemons.pod.volumes if volume.config_map):
        found = await gaps.read(what, client.get(ConfigMap, name, namespace=daemons.metadata.namespace))
        if found is None and what in gaps:
            return Plugin(daemons, None)
        # The Operator mounts the plugin's start-up script from a ConfigMap too.
        configs |= {
            key: text for key, text in (found.data if found else {}).items() if not key.endswith(".sh")
        }
    return Plugin(daemons, configs)
