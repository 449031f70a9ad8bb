"""Measures the latency that the webhook adds to a pod create: `python -m bench.admission`.

One 6 KB pod is timed in the handler alone, over TLS, and as a create through the real API server. There
gpupack, with the chart's match conditions and guard, takes turns with no webhook at all, and with two on the
same HTTP stack that have neither. One does nothing. The other adds one annotation: the API server has to
patch, decode and compare the pod again, which no webhook that changes a pod can avoid. A CPU pod meets only
the conditions and the guard.
"""

import asyncio
import base64
import http.client
import itertools
import ssl
import statistics
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated

import orjson
import typer
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from certs.files import CertificateFiles
from certs.serving import ServingCertificate
from cluster import serve
from cluster.api import Api
from cluster.objects import Json
from cluster.settings import Settings
from lab import helm, manifests
from lab.control_plane import ControlPlane
from lab.hardware import NodeSpec
from lab.http import probe
from lab.wait import eventually
from webhook.server import Webhook
from webhook.view import ClusterView

# Each has a namespace of this name.
SET_UPS = {
    "gpupack": "gpupack",
    "one-line": "one-annotation webhook",
    "nothing": "do-nothing webhook",
    "none": "no webhook",
}
POD_BYTES = 6 * 1024
WARM_UP = 100
NODES = 100
TURN = 10  # creates in a row for each set-up, so that all of them meet the same noise


def sample_pod(namespace: str, gpus: int = 1) -> Json:
    variables: list[Json] = []
    server = manifests.container("server", gpus, env=variables, args=["--port", "8000"])
    pod = manifests.pod(
        "server",
        namespace=namespace,
        policy={"memory": "6Gi", "models": "L4,A10"} if gpus else {},
        labels={"app": "server", "team": "search"},
        annotations={"prometheus.io/scrape": "true"},
        containers=[server, manifests.container("proxy", 0)],
        initContainers=[manifests.container("fetch-model", 0)],
    )
    while len(orjson.dumps(pod)) < POD_BYTES:
        variables.append({"name": f"SETTING_{len(variables):03}", "value": "a value of ordinary length"})
    return pod


def sample_review() -> bytes:
    kind = {"group": "", "version": "v1", "kind": "Pod"}
    request = {"uid": "1", "kind": kind, "namespace": "gpupack", "operation": "CREATE"}
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return orjson.dumps({**envelope, "request": {**request, "object": sample_pod("gpupack")}})


def serve_baselines(port: int, tls_dir: Path) -> None:
    operation = {"op": "add", "path": "/metadata/annotations/seen", "value": "true"}
    patch = {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps([operation])).decode()}

    async def allow(request: Request) -> Response:
        review = orjson.loads(await request.body())
        asked = review.pop("request")
        change = patch if asked["namespace"] == "one-line" else {}
        review["response"] = {"uid": asked["uid"], "allowed": True, **change}
        return serve.json_response(review)

    serving = ServingCertificate()
    CertificateFiles(tls_dir, serving).load()
    app = serve.application([Route("/mutate", allow, methods=["POST"])], unready=lambda: "")
    serve.run(serve.serve(app, "127.0.0.1", port, tls=serving.context))


def set_up(plane: ControlPlane) -> dict[str, int]:
    """Create a namespace for each set-up, and return the two webhooks' ports."""
    kube, tls_dir = plane.kube, plane.tls.certificate.parent
    for namespace in (helm.NAMESPACE, *SET_UPS):
        plane.create_namespace(namespace)
    for index in range(NODES):
        kube.create(NodeSpec(f"gpu{index}", replicas=4).manifest())
    renewed = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    metadata = {"name": Settings().scheduler_name, "namespace": helm.NAMESPACE}
    kube.create(
        {"kind": "Lease", "metadata": metadata, "spec": {"holderIdentity": "a", "renewTime": renewed}}
    )

    ports = {"gpupack": plane.sandbox.free_port(), "nothing": plane.sandbox.free_port()}
    commands = {
        "gpupack": ["gpupack", "webhook", f"--kubeconfig={plane.kubeconfig}"],
        "nothing": ["bench.admission"],
    }
    for name, port in ports.items():
        command = [sys.executable, "-m", *commands[name], f"--port={port}", f"--tls-dir={tls_dir}"]
        plane.sandbox.spawn(name, command).wait_until(partial(probe, f"https://127.0.0.1:{port}/readyz"))

    def client_config(name: str) -> Json:
        bundle = base64.b64encode(plane.tls.certificate.read_bytes()).decode()
        return {"url": f"https://127.0.0.1:{ports[name]}/mutate", "caBundle": bundle}

    values = {"webhook": {"failurePolicy": "Fail", "excludeNamespaces": list(SET_UPS)[1:]}}
    for each in helm.render(values):
        if each["kind"] == "MutatingWebhookConfiguration":
            hooks = each["webhooks"]
            selected = {
                "key": "kubernetes.io/metadata.name",
                "operator": "In",
                "values": ["one-line", "nothing"],
            }
            baseline = {key: value for key, value in hooks[0].items() if key != "matchConditions"} | {
                "clientConfig": client_config("nothing"),
                "namespaceSelector": {"matchExpressions": [selected]},
            }
            kube.apply({"kind": each["kind"], "metadata": {"name": "nothing"}, "webhooks": [baseline]})
            kube.apply(each | {"webhooks": [h | {"clientConfig": client_config("gpupack")} for h in hooks]})
        elif each["kind"].startswith("ValidatingAdmissionPolicy"):
            kube.apply(each)
    eventually(lambda: kube.create(sample_pod("gpupack"), dry_run=True)["spec"]["nodeSelector"])
    time.sleep(2)  # the API server compiles new policies once a second
    return ports


async def time_handler(kubeconfig: Path, count: int) -> list[float]:
    """Return the handler's time for each call, from request bytes to reply bytes, with synced caches."""
    body, seconds = sample_review(), []
    async with Api.connect(kubeconfig) as api:
        view = ClusterView(api, Settings())
        watching = asyncio.create_task(view.run())
        await asyncio.to_thread(eventually, lambda: not view.unready())
        webhook = Webhook(view, Settings())
        for _ in range(WARM_UP + count):
            started = time.perf_counter()
            orjson.dumps(await webhook.answer(body))
            seconds.append(time.perf_counter() - started)
        watching.cancel()
    return seconds[WARM_UP:]


def time_in_turn(calls: dict[str, Callable[[], object]], count: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range((WARM_UP + count) // TURN):
        for name, call in calls.items():
            for _ in range(TURN):
                started = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - started)
    return {name: taken[WARM_UP:] for name, taken in seconds.items()}


def poster(plane: ControlPlane, port: int) -> Callable[[], object]:
    context, body = ssl.create_default_context(cafile=plane.tls.certificate), sample_review()
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)

    def post() -> None:
        connection.request("POST", "/mutate?timeout=5s", body)
        if not orjson.loads(connection.getresponse().read())["response"]["allowed"]:
            raise RuntimeError("the sample pod was refused")

    return post


def creator(plane: ControlPlane, namespace: str, gpus: int = 1) -> Callable[[], object]:
    pod, names = sample_pod(namespace, gpus), (f"p{gpus}-{number}" for number in itertools.count())
    return lambda: plane.kube.create(pod | {"metadata": pod["metadata"] | {"name": next(names)}})


def report(what: str, seconds: list[float]) -> None:
    cuts = statistics.quantiles(seconds, n=100)
    print(f"{what:<44}{cuts[49] * 1000:>9.3f}{cuts[98] * 1000:>9.3f}")


def main(
    count: Annotated[int, typer.Option(min=100, help="Timed calls of each kind.")] = 1000,
    port: Annotated[int, typer.Option(hidden=True)] = 0,
    tls_dir: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Time admission of a 6 KB pod."""
    if tls_dir is not None:  # as a child of the run below
        serve_baselines(port, tls_dir)
        return
    with ControlPlane() as plane:
        ports = set_up(plane)
        handler = asyncio.run(time_handler(plane.kubeconfig, count))
        posts = time_in_turn({name: poster(plane, port) for name, port in ports.items()}, count)
        creates = time_in_turn({name: creator(plane, name) for name in SET_UPS}, count)
        cpu_creates = time_in_turn({name: creator(plane, name, 0) for name in ("gpupack", "none")}, count)

    print(f"{f'{count} calls each, {NODES} nodes':<44}{'p50 ms':>9}{'p99 ms':>9}")
    report("handler", handler)
    report("over TLS, gpupack", posts["gpupack"])
    report("over TLS, do-nothing webhook", posts["nothing"])
    for name, title in SET_UPS.items():
        report(f"pod create, {title}", creates[name])
    for name, seconds in cpu_creates.items():
        report(f"CPU pod create, {SET_UPS[name]}", seconds)
    ours, one_line, nothing, _ = map(statistics.median, creates.values())
    print(f"\nhandler: {statistics.median(handler) * 1000:.3f} ms (target: under 0.5)")
    print(f"pod create against the do-nothing webhook: {ours / nothing:.2f} times (target: at most 1.3)")
    print(f"the one-annotation webhook against the do-nothing one: {one_line / nothing:.2f} times")
    print(f"pod create against the one-annotation webhook: {ours / one_line:.2f} times")


if __name__ == "__main__":
    typer.run(main)
