"""Reading a cluster's objects into a Survey."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from cluster.gpunode import GpuNode, GpuNodeStatus
from cluster.history import GpuHistory
from cluster.objects import Namespace
from cluster.quota import ResourceQuota
from cluster.request import offered
from gpupack.survey.client import Client, Gaps
from gpupack.survey.dra import read_dra
from gpupack.survey.install import find_install
from gpupack.survey.objects import Node, Pod
from gpupack.survey.survey import (
    HISTORIES,
    NAMESPACES,
    NODES,
    PODS,
    QUOTAS,
    REPORTS,
    Survey,
    is_gpu_node,
    pods_in,
    wants_gpu,
)
from webhook.foreign.detect import asked_system

UNFINISHED = "status.phase!=Succeeded"  # a failed pod may be one that the kubelet turned away


async def take_survey(
    client: Client, config: Path | None, namespace: str, *, every_pod: bool = False
) -> Survey:
    """Read the cluster once. A user who may not list all pods gets those of `namespace`.

    `every_pod` adds the CPU pods of nodes that have no GPU.
    """
    gaps, now = Gaps(), client.now()
    nodes, gpu_nodes, namespaces = await asyncio.gather(
        gaps.read(NODES, client.list(Node)),
        gaps.read(REPORTS, client.list(GpuNode)),
        gaps.read(NAMESPACES, client.list(Namespace)),
    )
    install = await find_install(client, gaps, config, has_crd=gpu_nodes is not None)
    settings = install.settings
    by_name = {node.metadata.name: node for node in nodes or ()}
    reports = {each.metadata.name: each.status for each in gpu_nodes or ()}
    with_gpus = {name for name, node in by_name.items() if is_gpu_node(node, reports.get(name), settings)}
    # Not being allowed to read DRA's objects matters only where a GPU node offers nothing by itself.
    all_offer = all(offered(by_name[name].status.allocatable, settings.resource_names) for name in with_gpus)
    dra = await read_dra(client, Gaps() if all_offer else gaps, settings.resource_names)
    with_gpus |= dra.nodes

    def matters(pod: Pod) -> bool:
        if every_pod or pod.metadata.namespace == settings.namespace:
            return True
        return pod.spec.node_name in with_gpus or wants_gpu(pod, settings) or bool(asked_system(pod))

    pods = await gaps.read(PODS, _pods(client, "", matters))
    only_namespace = namespace if pods is None else ""
    if only_namespace:
        pods = await gaps.read(pods_in(namespace), _pods(client, namespace, matters))
    reports = without_other_namespaces(reports, only_namespace)
    quotas = await gaps.read(QUOTAS, client.list(ResourceQuota, namespace=only_namespace))
    labels = {each.metadata.name: each.metadata.labels for each in namespaces or ()}
    histories = await gaps.read(HISTORIES, client.list(GpuHistory, namespace=only_namespace))
    return Survey(
        install,
        now,
        by_name,
        pods or [],
        reports,
        labels,
        gaps,
        only_namespace,
        quotas or [],
        dra,
        histories or [],
    )


def without_other_namespaces(reports: dict[str, GpuNodeStatus], namespace: str) -> dict[str, GpuNodeStatus]:
    """Return the reports with the names of other namespaces' pods removed. With "", they are unchanged.

    A GpuNode names every pod on its node. A user who may not list those pods is never shown their names.
    """
    if not namespace:
        return reports
    redacted = {node: report.model_copy(deep=True) for node, report in reports.items()}
    for use in (use for report in redacted.values() for device in report.devices for use in device.pods):
        if use.namespace != namespace:
            use.namespace, use.name = "(another namespace)", "(a pod)"
    return redacted


async def _pods(client: Client, namespace: str, matters: Callable[[Pod], bool]) -> list[Pod]:
    """Return the pods that matter, filtered a page at a time: most of a large cluster's use no GPU."""
    pages = client.pages(Pod, namespace=namespace, params={"fieldSelector": UNFINISHED})
    return [pod async for page in pages for pod in page.items if matters(pod)]
