"""Measures the pods bound a second by the real kube-scheduler, with each extender or none, taking turns.

The pods are created first, and the clock runs from the first bind to the last. The do-nothing extender is on
gpupack's HTTP stack. It answers filter with one node, and is timed both with and without binding the pod.
"""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from random import Random, choice
from statistics import median

import orjson
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from bench import rig
from bench.speed import workload
from cluster import serve
from cluster.api import Api
from cluster.objects import Pod
from cluster.settings import Settings
from extender.server._scheduler_config import scheduler_configuration
from lab.control_plane import ControlPlane
from lab.errors import LabError
from lab.http import probe
from lab.kube import Object
from lab.sandbox import LOOPBACK
from lab.static import add_static_nodes

NODES, PODS, ROUNDS = 1000, 1000, 3

_NAME = Settings().scheduler_name
_PLAIN: Object = {"profiles": [{"schedulerName": _NAME}]}
_UNTHROTTLED = {"clientConnection": {"qps": 5000, "burst": 5000}}  # by default it binds 50 pods a second


def pods_a_second(plane: ControlPlane, config: Object, count: int) -> float:
    kube, rng = plane.kube, Random(count)
    rig.create_all(kube, [workload.pod(f"pod-{n}", rng, schedulerName=_NAME) for n in range(count)])
    path = kube.path("Pod", namespace="default")
    version = kube.request("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]

    def times_bound() -> list[float]:
        bound: dict[str, float] = {}
        for event in kube.watch("Pod", version):
            if event["object"].get("spec", {}).get("nodeName"):
                bound.setdefault(event["object"]["metadata"]["name"], time.monotonic())
                if len(bound) == count:
                    return sorted(bound.values())
        raise LabError(f"only {len(bound)} of {count} pods were bound")

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(times_bound)
        scheduler = plane.start_scheduler(config | _UNTHROTTLED)
        times = watching.result()
    scheduler.retire()
    kube.request("DELETE", f"{path}?gracePeriodSeconds=0")
    return (count - 1) / (times[-1] - times[0])


@contextmanager
def do_nothing(plane: ControlPlane) -> Iterator[str]:
    port = plane.sandbox.free_port()
    process = plane.sandbox.spawn(
        "do-nothing", [sys.executable, "-m", __name__, str(port), str(plane.kubeconfig)]
    )
    process.wait_until(lambda: probe(f"http://{LOOPBACK}:{port}/readyz"))
    yield f"http://{LOOPBACK}:{port}"
    process.retire()


def main(size: float) -> None:
    with ControlPlane() as plane:
        add_static_nodes(plane.kube, workload.nodes(round(NODES * size)))
        every_node = _PLAIN | {"percentageOfNodesToScore": 100}
        rates: dict[str, list[float]] = {}

        def measure(name: str, config: Object) -> None:
            rates.setdefault(name, []).append(pods_a_second(plane, config, round(PODS * size)))

        for _ in range(ROUNDS):
            measure("kube-scheduler, sampling nodes", _PLAIN)
            measure("kube-scheduler, every node", every_node)
            with do_nothing(plane) as url:
                extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
                measure("do-nothing extender", every_node | {"extenders": [extender]})
                binder = extender | {"bindVerb": "bind"}
                measure("do-nothing extender that binds", every_node | {"extenders": [binder]})
            with rig.extender(plane, rig.STATIC) as (url, _process, _seconds):
                measure("gpupack", scheduler_configuration(url, Settings()))

    for name, each in rates.items():
        print(f"{name:32} {median(each):5.0f} pods a second ({min(each):.0f} to {max(each):.0f})")
    for name in ("do-nothing extender", "do-nothing extender that binds"):
        ratios = [ours / limit for ours, limit in zip(rates["gpupack"], rates[name], strict=True)]
        print(f"gpupack against the {name}: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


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
