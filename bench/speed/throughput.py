"""Measures the pods bound a second by the real kube-scheduler, with gpupack and with a do-nothing extender.

The two take turns. The pods are created first, and the clock runs from the first bind to the last. The
do-nothing extender is on gpupack's HTTP stack. It answers filter with one node, and binds the pod.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random, choice
from statistics import median
from typing import NamedTuple

import orjson
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from bench import rig
from bench.speed import workload
from cluster import serve
from cluster.api import Api
from cluster.names import GPU, PLUGIN_GPU
from cluster.objects import Pod
from cluster.settings import Settings
from lab.control_plane import ControlPlane
from lab.errors import LabError
from lab.http import probe
from lab.kube import Object
from lab.sandbox import LOOPBACK, Process
from tests.rigs.static import add_static_nodes

NODES, PODS, ROUNDS = 1000, 1000, 3

_NAME = Settings().scheduler_name
_UNTHROTTLED = {"clientConnection": {"qps": 5000, "burst": 5000}}


class Run(NamedTuple):
    pods_a_second: float
    extender_ms: float  # its CPU time for each pod


def bind_all(plane: ControlPlane, pods: list[Object], config: Object, extender: Process) -> Run:
    kube = plane.kube
    rig.create_all(kube, pods)
    path = kube.path("Pod", namespace="default")
    version = kube.request("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]

    def watch() -> Run:
        bound: set[str] = set()
        started = cpu = 0.0
        for event in kube.watch("Pod", version):
            if event["object"].get("spec", {}).get("nodeName"):
                if not bound:
                    started, cpu = time.monotonic(), rig.cpu_seconds(extender.pid)
                bound.add(event["object"]["metadata"]["name"])
                if len(bound) == len(pods):
                    seconds, cpu = time.monotonic() - started, rig.cpu_seconds(extender.pid) - cpu
                    return Run((len(pods) - 1) / seconds, 1000 * cpu / len(pods))
        raise LabError(f"only {len(bound)} of {len(pods)} pods were bound")

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        scheduler = plane.start_scheduler(config | _UNTHROTTLED)
        run = watching.result()
    scheduler.retire()
    extender.retire()
    kube.request("DELETE", f"{path}?gracePeriodSeconds=0")
    return run


def with_do_nothing(plane: ControlPlane, pods: list[Object]) -> Run:
    url = f"http://{LOOPBACK}:{(port := plane.sandbox.free_port())}"
    process = plane.sandbox.spawn(
        "do-nothing", [sys.executable, "-m", __name__, str(port), str(plane.kubeconfig)]
    )
    process.wait_until(lambda: probe(f"{url}/readyz"))
    extender = {"urlPrefix": url, "filterVerb": "filter", "bindVerb": "bind", "nodeCacheCapable": True}
    config = {
        "profiles": [{"schedulerName": _NAME}],
        "percentageOfNodesToScore": 100,
        "extenders": [extender],
    }
    return bind_all(plane, pods, config | {"leaderElection": {"leaderElect": False}}, process)


def compare(plane: ControlPlane, count: int, pinning: str) -> None:
    rng, resource = Random(count), PLUGIN_GPU if pinning == "plugin" else GPU
    pods = [workload.pod(f"pod-{n}", rng, resource=resource, schedulerName=_NAME) for n in range(count)]
    ours, nothing = list[Run](), list[Run]()
    for _ in range(ROUNDS):
        nothing.append(with_do_nothing(plane, pods))
        with rig.extender(plane, rig.STATIC | {"pinning": pinning}) as (url, process, _seconds):
            ours.append(bind_all(plane, pods, rig.scheduler_configuration(url), process))

    print(f"pinning: {pinning}")
    for name, runs in (("do-nothing extender", nothing), ("gpupack", ours)):
        rates, cpu = zip(*runs, strict=True)
        print(
            f"  {name:20} {median(rates):4.0f} pods a second ({min(rates):.0f} to {max(rates):.0f}),"
            f" {median(cpu):.1f} ms of its CPU for each"
        )
    ratios = [a.pods_a_second / b.pods_a_second for a, b in zip(ours, nothing, strict=True)]
    print(
        f"  ratio, round by round {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})", flush=True
    )


def main(size: float) -> None:
    nodes, slots = workload.nodes(round(NODES * size)), {PLUGIN_GPU: "512"}
    with ControlPlane() as plane, ThreadPoolExecutor(8) as pool:
        add_static_nodes(kube := plane.kube, nodes)
        kube.create(workload.BUDGET)
        compare(plane, round(PODS * size), "none")
        offer = {"status": {"capacity": slots, "allocatable": slots}}
        list(pool.map(lambda node: kube.patch("Node", node.name, offer, subresource="status"), nodes))
        compare(plane, round(PODS * size), "plugin")


async def _serve_nothing(port: int, kubeconfig: Path) -> None:
    async def any_node(request: Request) -> Response:
        return serve.json_response({"NodeNames": [choice(orjson.loads(await request.body())["NodeNames"])]})

    async def bind(request: Request) -> Response:
        call = orjson.loads(await request.body())
        path = Pod.path(call["PodName"], namespace=call["PodNamespace"])
        await api.create(
            f"{path}/binding", {"metadata": {"name": call["PodName"]}, "target": {"name": call["Node"]}}
        )
        return serve.json_response({})

    routes = [Route("/filter", any_node, methods=["POST"]), Route("/bind", bind, methods=["POST"])]
    async with Api.connect(kubeconfig) as api:
        await serve.serve(serve.application(routes, unready=lambda: ""), LOOPBACK, port)


if __name__ == "__main__":
    serve.run(_serve_nothing(int(sys.argv[1]), Path(sys.argv[2])))
