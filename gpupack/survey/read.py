"""Taking a survey."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from cluster.gpunode import GpuNode
from cluster.objects import Namespace
from gpupack.survey.client import Client, Gaps
from gpupack.survey.install import find_install
from gpupack.survey.objects import Node, Pod
from gpupack.survey.survey import NAMESPACES, NODES, PODS, REPORTS, Survey, is_gpu_node, wants_gpu

UNFINISHED = "status.phase!=Succeeded"  # a failed pod may be one that the kubelet turned away


async def take_survey(client: Client, config: Path | None, namespace: str) -> Survey:
    """Someone who may not list all pods gets those of `namespace`."""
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

    def matters(pod: Pod) -> bool:
        ours = pod.metadata.namespace == settings.namespace
        return ours or pod.spec.node_name in with_gpus or wants_gpu(pod, settings)

    pods = await gaps.read(PODS, _pods(client, "", matters))
    if pods is None:
        pods = await gaps.read(f"pods in {namespace}", _pods(client, namespace, matters))
    labels = {each.metadata.name: each.metadata.labels for each in namespaces or ()}
    return Survey(install, now, by_name, pods or [], reports, labels, gaps)


async def _pods(client: Client, namespace: str, matters: Callable[[Pod], bool]) -> list[Pod]:
    """Sifted a page at a time, since most of a large cluster's pods have nothing to do with GPUs."""
    pages = client.pages(Pod, namespace=namespace, params={"fieldSelector": UNFINISHED})
    return [pod async for page in pages for pod in page.items if matters(pod)]
