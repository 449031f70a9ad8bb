"""A stand-in for the API server of a large cluster. It serves lists of realistic objects, and no changes.

Filling etcd with 150,000 such pods would take a quarter of an hour. Objects are made from templates as each
page is asked for, so the stand-in costs little beside the extender that reads them.
"""

import asyncio
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from random import Random

import orjson
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from bench.speed import workload
from cluster import serve
from cluster.objects import timestamp
from lab import manifests
from lab.kube import Object
from lab.sandbox import LOOPBACK

GPU_PODS_A_NODE, PODS_A_NODE = 10, 30
_REPLICAS = 10  # of each workload
_VARIANTS = 50


def _field_set(value: object) -> Object:
    """Return an object's field names, in the form of `managedFields`."""
    if isinstance(value, dict):
        return {f"f:{key}": _field_set(each) for key, each in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return {
            f'k:{{"name":"{each.get("name", index)}"}}': _field_set(each) for index, each in enumerate(value)
        }
    return {}


def _stored(body: Object, **metadata: object) -> Object:
    """Return an object with the metadata that the API server adds."""
    hour_ago = timestamp(time.time() - 3600)
    managed = [
        {"manager": part, "operation": "Update", "time": hour_ago, "fieldsV1": _field_set({part: body[part]})}
        for part in ("spec", "status")
        if part in body
    ]
    added = {"uid": "@UID", "resourceVersion": "1", "creationTimestamp": hour_ago, "managedFields": managed}
    return body | {"metadata": body.get("metadata", {}) | added | metadata}


def _pod(rng: Random, *, gpu: bool) -> Object:
    """Return a Deployment's running pod, with a sidecar, probes, volumes and a dozen variables."""
    pod, started = workload.pod("@NAME", rng, nodeName="@NODE"), timestamp(time.time() - 3600)
    if not gpu:
        pod["metadata"].pop("annotations", None)
        pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "500m", "memory": "1Gi"}}
    pod["spec"]["containers"].append(manifests.container("proxy", 0, resources={"requests": {"cpu": "100m"}}))
    image, probe = "registry.example/team/server:2.14.1", {"httpGet": {"path": "/healthz", "port": 8000}}
    mounts = [
        {"name": name, "mountPath": f"/var/run/{name}", "readOnly": True} for name in ("config", "token")
    ]
    for container in pod["spec"]["containers"]:
        variables = [{"name": f"SETTING_{n}", "value": "a value of ordinary length"} for n in range(12)]
        container |= {"image": image, "env": variables, "volumeMounts": mounts}
        container |= {"ports": [{"name": "http", "containerPort": 8000}], "readinessProbe": probe}
    pod["spec"] |= {
        "volumes": [{"name": each["name"], "configMap": {"name": each["name"]}} for each in mounts],
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
            for key in ("not-ready", "unreachable")
        ],
    }
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    running = {
        "image": image,
        "imageID": f"{image}@sha256:{'0' * 64}",
        "containerID": f"containerd://{'0' * 64}",
    }
    running |= {"state": {"running": {"startedAt": started}}, "volumeMounts": mounts}  # type: ignore[dict-item]
    pod["status"] = {
        "phase": "Running",
        "startTime": started,
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": started} for each in conditions
        ],
        "containerStatuses": [{"name": name, **running} for name in ("main", "proxy")],
    }
    labels = {f"app.kubernetes.io/{key}": "@OWNER" for key in ("name", "instance", "component", "part-of")}
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": "@OWNER",
        "uid": "@OWNER",
        "controller": True,
    }
    return _stored(pod, namespace="@TEAM", labels=labels, ownerReferences=[owner])


class LargeCluster:
    def __init__(self, nodes: int) -> None:
        rng, self._nodes = Random(0), workload.nodes(nodes)
        self._pods = {
            gpu: [orjson.dumps(_pod(rng, gpu=gpu)) for _ in range(_VARIANTS)] for gpu in (True, False)
        }
        self._lease_won = asyncio.Event()
        self._lists: dict[str, tuple[int, Callable[[int], bytes]]] = {
            "pods": (nodes * PODS_A_NODE, self.pod),
            "nodes": (nodes, self.node),
            "gpunodes": (nodes, self._gpu_node),
        }

    def pod(self, number: int) -> bytes:
        slot, node = divmod(number, len(self._nodes))
        owner = number // _REPLICAS
        text = self._pods[slot < GPU_PODS_A_NODE][owner % _VARIANTS]
        text = text.replace(b"@NAME", _pod_name(number).encode()).replace(b"@UID", _uid(number).encode())
        text = text.replace(b"@OWNER", _uid(owner).encode()).replace(b"@TEAM", b"team-%d" % (owner % 200))
        return text.replace(b"@NODE", self._nodes[node].name.encode())

    def node(self, number: int) -> bytes:
        node = self._nodes[number].manifest()
        node["metadata"]["labels"] |= {f"feature.node.kubernetes.io/cpu-{n}": "true" for n in range(60)}
        images = [f"registry.example/team/image-{n}@sha256:{'0' * 64}" for n in range(50)]
        node["status"]["images"] = [{"names": [image], "sizeBytes": 10**9} for image in images]
        return orjson.dumps(_stored(node, uid=_uid(number)))

    def _gpu_node(self, number: int) -> bytes:
        node, count = self._nodes[number], len(self._nodes)
        pods = [(_pod_name(n), _uid(n)) for n in range(number, count * GPU_PODS_A_NODE, count)]
        metadata = {"name": node.name, "uid": _uid(number), "resourceVersion": "1"}
        return orjson.dumps({"metadata": metadata, "status": workload.reading(node, pods, Random(number))})

    def routes(self) -> list[Route]:
        return [Route("/win-lease", self._win_lease), Route("/api{path:path}", self._read)]

    async def _win_lease(self, _: Request) -> Response:
        self._lease_won.set()
        return Response()

    async def _read(self, request: Request) -> Response:
        plural, query = request.url.path.rpartition("/")[2], request.query_params
        if "watch" in query:
            return StreamingResponse(self._events(plural, int(query["timeoutSeconds"])))
        total, make = self._lists.get(plural, (0, self.pod))
        start = int(query.get("continue", 0))
        end = min(start + int(query["limit"]), total)
        metadata = orjson.dumps({"resourceVersion": "1", "continue": str(end) if end < total else ""})
        items = b",".join(map(make, range(start, end)))
        return Response(b'{"metadata":%b,"items":[%b]}' % (metadata, items))

    async def _events(self, plural: str, seconds: int) -> AsyncIterator[bytes]:
        waited = self._lease_won if plural == "leases" else asyncio.Event()
        try:
            await asyncio.wait_for(waited.wait(), seconds)
        except TimeoutError:
            return
        spec = {"holderIdentity": socket.gethostname(), "leaseDurationSeconds": 3600}
        lease = _stored({"spec": spec | {"renewTime": timestamp(time.time())}}, name="bench")
        yield orjson.dumps({"type": "ADDED", "object": lease}) + b"\n"
        await asyncio.sleep(seconds)


def _pod_name(number: int) -> str:
    return f"inference-server-7d9f8c6b5-{number:06}"


def _uid(number: int) -> str:
    return f"5f0c2a1e-93b4-4d7a-8c61-{number:012}"


if __name__ == "__main__":
    app = serve.application(LargeCluster(int(sys.argv[2])).routes(), unready=lambda: "")
    serve.run(serve.serve(app, LOOPBACK, int(sys.argv[1])))
