"""`gpupack agent`."""

import asyncio
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

from prometheus_client import REGISTRY, generate_latest
from typer import Option

from agent.cgroups import Cgroups
from agent.core import Agent
from agent.kubelet import Kubelet
from agent.nvml.source import Nvml
from agent.watchdog import watch_the_loop
from certs.private_metrics import on_plain_port, serve_private
from cluster.api import Api
from cluster.errors import GpupackError
from cluster.serve import application, run, serve, together
from cluster.settings import Settings
from gpupack.commands.options import LOOPBACK, Config, Host, Kubeconfig, MetricsPort, Port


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
    metrics_port: MetricsPort = None,
    cdi_root: Annotated[
        Path | None,
        Option(metavar="DIR", help="The node's CDI folder, if NVIDIA's DRA driver serves its GPUs."),
    ] = None,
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
                node_root=proc_root / "1/root",
                cdi_root=cdi_root,
            )
            private = [] if metrics_port is None else [serve_private(api, _metrics, host, metrics_port)]
            shown = on_plain_port(_metrics, host, metrics_port)
            probes = application(unready=core.unready, unhealthy=core.unhealthy, exposition=shown)
            await together(serve(probes, host, port), *private, core.run(), watch_the_loop())

    run(service())


async def _metrics() -> bytes:
    return generate_latest()
