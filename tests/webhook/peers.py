"""Every form in which users of HAMi and KAI Scheduler ask for a GPU, and what it becomes here."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

from lab.manifests import container, pod
from tests.webhook.install import CONFIGURATION

MEM, PERCENT, CORES = "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"
GPU = "nvidia.com/gpu"
CONTAINER = "nvidia.com/container.main."


def limited(name, limits):
    return container(name, 0, resources={"limits": {key: str(value) for key, value in limits.items()}})


def hami(limits, annotations=None, **spec):
    return pod("p", containers=[limited("main", limits)], annotations=annotations, **spec)


def sized_hami(annotations):
    return hami({GPU: 1, MEM: 3000}, annotations)


def kai(annotations, gpus=0, **spec):
    return pod("p", gpus, annotations=annotations, schedulerName="kai-scheduler", **spec)


class Form(NamedTuple):
    pod: dict
    policy: dict  # on nodes with shared cards
    cards: tuple = (1,)  # for each container
    warning: str = ""


M3000, WHOLE, QUARTER = {"memory": "3000Mi"}, {"fraction": "1"}, {"fraction": "0.25"}
TWO = [container("proxy", 0), container("main", 0)]
FORMS = {
    "gpumem": Form(hami({GPU: 1, MEM: 3000}), M3000),
    "gpumem in thousands": Form(hami({GPU: 1, MEM: "20k"}), {"memory": "20000Mi"}),
    "gpumem alone": Form(hami({MEM: 3000}), M3000),
    "gpumem for each card": Form(hami({GPU: 2, MEM: 3000}), M3000, (2,)),
    "gpumem unset": Form(hami({GPU: 1, MEM: 0, PERCENT: 50}), {"fraction": "0.5"}),
    "gpumem wins": Form(hami({GPU: 1, MEM: 3000, PERCENT: 50}), M3000),
    "whole cards": Form(hami({GPU: 2}, schedulerName="hami-scheduler"), WHOLE, (2,)),
    "cores": Form(hami({GPU: 1, MEM: 3000, CORES: 30}), M3000 | {"compute": "30"}, warning="is not enforced"),
    "no cores": Form(hami({GPU: 1, MEM: 3000, CORES: 0}), M3000),
    "all cores": Form(hami({GPU: 1, MEM: 3000, CORES: 100}), WHOLE | {"compute": "100"}),
    "priority": Form(
        hami({GPU: 1, MEM: 3000, "nvidia.com/priority": 1}), M3000, warning="priority has no eq"
    ),
    "two containers": Form(
        pod("p", containers=[limited("a", {GPU: 1, MEM: 1000}), limited("b", {GPU: 1, MEM: 2000})]),
        M3000,
        (1, 1),
        "sizes are added up",
    ),
    "types": Form(
        sized_hami({"nvidia.com/use-gputype": "l4, A10", "nvidia.com/nouse-gputype": "L40"}),
        M3000 | {"models": "*l4*,*A10*", "exclude-models": "*L40*"},
    ),
    "uuids": Form(sized_hami({"nvidia.com/use-gpuuuid": "GPU-1"}), M3000, warning="use-gpuuuid has no eq"),
    "not uuids": Form(sized_hami({"nvidia.com/nouse-gpuuuid": "GPU-1"}), M3000, warning="gpuuuid has no eq"),
    "numa": Form(sized_hami({"nvidia.com/numa-bind": "true"}), M3000, warning="numa-bind has no eq"),
    "hami-core": Form(sized_hami({"nvidia.com/vgpu-mode": "hami-core"}), M3000),
    "node policy": Form(
        sized_hami({"hami.io/node-scheduler-policy": "spread"}), M3000 | {"strategy": "spread"}
    ),
    "card policies": Form(
        sized_hami({"hami.io/gpu-scheduler-policy": "mutex,binpack"}),
        M3000 | {"strategy": "pack"},
        warning="'mutex' in hami.io/gpu-scheduler-policy has no eq",
    ),
    "opposite policies": Form(
        sized_hami({"hami.io/gpu-scheduler-policy": "spread", "hami.io/node-scheduler-policy": "binpack"}),
        M3000 | {"strategy": "spread"},
        warning="One strategy covers nodes and cards",
    ),
    "weights": Form(
        sized_hami({"hami.io/device-scoring-weights": "slot=1"}), M3000, warning="weights has no eq"
    ),
    "gpu-fraction": Form(kai({"gpu-fraction": "0.25"}), QUARTER),
    "gpu-memory": Form(kai({"gpu-memory": "3000"}), M3000),
    "devices": Form(kai({"gpu-memory": "3000", "gpu-fraction-num-devices": "2"}), M3000, (2,)),
    "first container": Form(kai({"gpu-fraction": "0.25"}, containers=TWO), QUARTER, (1, 0)),
    "named container": Form(
        kai({"gpu-fraction": "0.25", "gpu-fraction-container-name": "main"}, containers=TWO), QUARTER, (0, 1)
    ),
    "queue": Form(
        kai({}, 1, labels={"kai.scheduler/queue": "a"}), {}, warning="kai.scheduler/queue has no eq"
    ),
    "mps alone": Form(kai({"mps": "true"}, 1), {}, warning="mps has no effect without gpu-fraction"),
    "old queue": Form(kai({}, 1, labels={"runai/queue": "a"}), {}, warning="runai/queue has no eq"),
    "request": Form(kai({CONTAINER + "gpu-memory.request": "3000Mi"}, containers=TWO), M3000, (0, 1)),
    "limit": Form(kai({CONTAINER + "gpu-memory.limit": "4Gi"}), {"memory": "4Gi"}),
    "request and limit": Form(
        kai({CONTAINER + "gpu-memory.request": "3000Mi", CONTAINER + "gpu-memory.limit": "8Gi"}),
        M3000,
        warning="limit above the request has no eq",
    ),
    "time-slicing": Form(kai({"gpu-memory": "3000", CONTAINER + "gpu-compute.mode": "time-slicing"}), M3000),
    "sm-sharing": Form(
        kai({"gpu-memory": "3000", CONTAINER + "gpu-compute.mode": "sm-sharing"}),
        M3000,
        warning="'sm-sharing' in",
    ),
}

# On nodes that have only time-sliced cards.
REFUSED = {
    "percentage": (hami({GPU: 1, PERCENT: 101}), "must be from 0 to 100"),
    "cores": (hami({GPU: 1, CORES: 101}), "must be from 0 to 100"),
    "bytes": (hami({GPU: 1, MEM: "8Gi"}), "gpumem can't be translated"),
    "two sizes": (hami({GPU: 1, MEM: 3000}, {"gpupack.io/memory": "1Gi"}), "give different sizes"),
    "two units": (
        pod("p", containers=[limited("a", {GPU: 1, MEM: 1000}), limited("b", {GPU: 1, PERCENT: 20})]),
        "don't add up to one size",
    ),
    "mode": (sized_hami({"nvidia.com/vgpu-mode": "other"}), "is not one of hami-core, mig, mps"),
    "mode without a size": (hami({GPU: 1}, {"nvidia.com/vgpu-mode": "mig"}), "whole cards and for mig"),
    "two systems": (sized_hami({"gpu-fraction": "0.5"}), "both ask for a GPU"),
    "whole fraction": (kai({"gpu-fraction": "1"}), "not a decimal between 0 and 1"),
    "unit": (kai({"gpu-memory": "4Gi"}), "whole number of MiB, with no unit"),
    "both": (kai({"gpu-memory": "3000", "gpu-fraction": "0.5"}), "both give a size"),
    "no devices": (kai({"gpu-memory": "3000", "gpu-fraction-num-devices": "0"}), "whole number of cards"),
    "container": (kai({"gpu-memory": "3000", "gpu-fraction-container-name": "x"}), "has no container 'x'"),
    "above the limit": (
        kai({CONTAINER + "gpu-memory.request": "8Gi", CONTAINER + "gpu-memory.limit": "4Gi"}),
        "is above its limit",
    ),
}
# These need a kind of node, and are refused without one.
NEED_A_MODE = {
    "mig": (sized_hami({"nvidia.com/vgpu-mode": "mig"}), "no node .* offer MIG"),
    "HAMi's mps": (sized_hami({"nvidia.com/vgpu-mode": "mps"}), "asks for MPS, and no node offers it"),
    "KAI's mps": (kai({"gpu-memory": "3000", "mps": "true"}), "asks for MPS, and no node offers it"),
}


@contextlib.contextmanager
def sidecar_injector(plane):
    """Another webhook, which is called after ours and puts a container first."""
    operations = [{"op": "add", "path": "/spec/containers/0", "value": container("mesh", 0)}]

    class Inject(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            patch = {"patchType": "JSONPatch", "patch": encode(json.dumps(operations).encode())}
            review["response"] = {"uid": review.pop("request")["uid"], "allowed": True, **patch}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(body := json.dumps(review).encode()))
            self.end_headers()
            self.wfile.write(body)

    def encode(content):
        return base64.b64encode(content).decode()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.tls.certificate, plane.tls.key)
    with HTTPServer(("127.0.0.1", 0), Inject) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, ca = f"https://127.0.0.1:{server.server_port}", encode(plane.tls.certificate.read_bytes())
        hook = {
            "name": "mesh.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": ca},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
        }
        plane.kube.create({"kind": CONFIGURATION, "metadata": {"name": "mesh"}, "webhooks": [hook]})
        try:
            yield
        finally:
            server.shutdown()
