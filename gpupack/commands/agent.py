"""`gpupack agent`."""

import asyncio
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

from prometheus_client import REGISTRY
from typer import Option

from agent.cgroups import Cgroups
from agent.core import Agent
from agent.kubelet import Kubelet
from agent.nvml.source import Nvml
from cluster.api import Api
from cluster.errors import GpupackError
from cluster.serve import application, run, serve, together
from cluster.settings import Settings
from gpupack.commands.options import LOOPBACK, Config, Host, Kubeconfig, Port


def agent(
    node: Annotated[str, Option("--node", metavar="NAME", help="The Node that this machine is.")] = "",
    proc_root: Annotated[Path, Option(metavar="DIR", help="The node's /proc.")] = Path("/proc"),
    kubelet_root: Annotated[Path, Option(metavar="DIR", help="The kubelet's folder.")] = Path(
        "/var/lib/kubelet"
    ),
    once: Annotated[
        bool, Option("--once", help="Print the cards and their processes. Needs no cluster.")
    ] = False,
    host: Host = LOOPBACK,
    port: Port = 9402,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    cgroup_root: Annotated[
        Path, Option(metavar="DIR", help="The node's cgroup file system, for memoryLimit: auto.")
    ] = Path("/sys/fs/cgroup"),
) -> None:
    """Run the node agent: it reads NVML and the kubelet, and publishes a GpuNode and metrics."""
    settings = Settings.load(config)
    if not proc_root.is_dir():
        raise GpupackError(f"--proc-root {proc_root} is not a folder")
    if once:
        from agent.once import print_sample  # only this needs rich, and the agent runs on every node

        print_sample(asyncio.run(Nvml(proc_root).once()), Cgroups(proc_root))
        return
    if not node:
        raise GpupackError(
            "--node is required: the name of this machine's Node. To try without a cluster, use --once"
        )

    async def service() -> None:
        kubelet = Kubelet(kubelet_root)
        async with Api.connect(kubeconfig) as api, aclosing(kubelet):
            core = Agent(
                api,
                node,
                gpus=Nvml(proc_root, cgroup_root if settings.memory_limit == "auto" else None),
                kubelet=kubelet,
                owners=Cgroups(proc_root),
                settings=settings,
                registry=REGISTRY,
                kubelet_root=kubelet_root,
            )
            probes = application(unready=core.unready, unhealthy=core.unhealthy)
            await together(serve(probes, host, port), core.run())

    run(service())
