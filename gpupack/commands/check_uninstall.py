"""`gpupack check-uninstall`, which the chart runs before an uninstall."""

import asyncio

from cluster import names
from cluster.api import Api
from cluster.errors import GpupackError
from cluster.objects import Node
from cluster.request import gpu_request
from cluster.scheduling import SchedulingPod
from gpupack.commands.options import Kubeconfig
from gpupack.survey.words import some


def check_uninstall(kubeconfig: Kubeconfig = None) -> None:
    """Fail, and say what to do, if an uninstall would harm pods that are here now."""

    async def read() -> list[str]:
        async with Api.connect(kubeconfig) as api:
            pods = [
                pod async for page in api.pages(SchedulingPod) for pod in page.items if _needs_gpupack(pod)
            ]
            return obstacles(pods, await api.list(Node))

    if found := asyncio.run(read()):
        raise GpupackError(f"{' '.join(found)} To uninstall all the same, add --no-hooks")
    print("No pod needs gpupack to go on running.")


def obstacles(pods: list[SchedulingPod], nodes: list[Node]) -> list[str]:
    found = []
    if pods := [pod for pod in pods if _needs_gpupack(pod)]:
        found.append(
            f"Pinned or queued by gpupack: {some(pod.metadata.key for pod in pods)}. Without it their cards "
            "could be given away, and their containers couldn't restart. Run helm upgrade with "
            "settings.pinning=none, and then end these pods or create them again."
        )
    if marked := [node.metadata.name for node in nodes if names.NEEDED in node.metadata.annotations]:
        found.append(
            f"gpupack has turned scale-down off for {some(marked)}. Run helm upgrade with "
            "settings.autoscaler.placeholders=none, and remove the marks as docs/autoscaling.md shows."
        )
    return found


def _needs_gpupack(pod: SchedulingPod) -> bool:
    return not pod.finished and (names.GATE in pod.spec.gates or gpu_request(pod.spec, ()).pinned)
