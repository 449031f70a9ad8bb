"""Times filter plus prioritize inside the extender, from the request's bytes to the reply's.

The cluster is half full. Before each pod, the last one is bound, another leaves, and readings arrive: as
many as if every node reported every 10 s while 50 pods came a second. The extender enters each change as it
comes, so that is timed apart, but a request might have to wait for all of it. Both verbs get every node.

For pods that fit nowhere, stray processes fill one or more cards of each node. Then no pod is bound or
leaves, and there is no call to prioritize.
"""

import asyncio
import gc
import time
from dataclasses import replace
from enum import StrEnum
from random import Random
from typing import cast

import numpy as np
import orjson
from starlette.applications import Starlette
from starlette.types import Message

from bench.rig import STATIC
from bench.speed import workload
from cluster.api import Api
from cluster.gpunode import GpuNodeStatus
from cluster.objects import Node, Pod
from cluster.settings import Settings
from extender.ledger.host import Host
from extender.ledger.pod import PodInfo
from extender.server.service import Extender
from lab.kube import Object

NODES = (1000, 3000, 10_000)
PODS = 1000
PODS_A_NODE = 8
READINGS = 1 / 10 / 50  # of each node, for each pod


class Case(StrEnum):
    PLAIN = "no preferences"
    CHOOSY = "preferred affinity"
    REFUSED = "fits nowhere"


class Rig:
    """An extender with no API server: its ledger is filled by hand."""

    def __init__(self, count: int, case: Case) -> None:
        self.case = case
        self.rng, self.settings = Random(count), Settings.model_validate(STATIC)
        self.service = Extender(cast(Api, None), self.settings)
        self.app, self.ledger, self.ranker = (
            self.service.application(),
            self.service.ledger,
            self.service.engine.ranker,
        )
        self.nodes = {node.name: node for node in workload.nodes(count)}
        self.names = list(self.nodes)
        self.pods: dict[str, list[str]] = {name: [] for name in self.nodes}
        self.made = 0
        for node in self.nodes.values():
            self.ledger.put_host(Host.of(Node.model_validate(node.manifest()), self.settings))
            for _ in range(self.rng.randint(0, 2 * PODS_A_NODE - 1)):
                self.bind(self.new_pod(), node.name)
            self.report(node.name)
        self.ranker.sync_table()
        self.ranker.seed_demand()
        self.service.mirror.synced.set()

    def new_pod(self) -> Object:
        self.made += 1
        pod = workload.pod(f"pod-{self.made}", self.rng, choosy=self.case is Case.CHOOSY)
        pod["metadata"] |= {"uid": f"pod-{self.made}", "resourceVersion": "1"}
        return pod

    def bind(self, pod: Object, node: str) -> None:
        self.ledger.put_pod(replace(PodInfo.of(Pod.model_validate(pod), self.settings), node=node))
        self.pods[node].append(pod["metadata"]["uid"])

    def report(self, node: str) -> None:
        status = workload.reading(self.nodes[node], [(uid, uid) for uid in self.pods[node]], self.rng)
        if self.case is Case.REFUSED:  # the last card has the fewest pods, so the plugin might hand it out
            for device in status["devices"][self.rng.randrange(workload.CARDS) :]:
                device["usedMiB"] = device["memoryMiB"] - self.rng.randrange(500)
        self.ledger.put_report(node, GpuNodeStatus.model_validate(status))

    async def schedule(self) -> tuple[float, float]:
        """Schedule a pod. Return the milliseconds spent in the two verbs, and on the changes before them."""
        if learn := self.ranker.learning_job():
            self.ranker.weights = learn()
        if self.case is not Case.REFUSED and self.pods[node := self.rng.choice(self.names)]:
            self.ledger.drop_pod(self.pods[node].pop())
        for node in self.rng.sample(self.names, max(round(READINGS * len(self.names)), 1)):
            self.report(node)
        pod = self.new_pod()
        body = orjson.dumps({"Pod": pod, "Nodes": None, "NodeNames": self.names})

        started = time.perf_counter()
        self.ranker.sync_table()
        caught_up = time.perf_counter()
        filtered = await _call(self.app, "/filter", body)
        scores = b"" if self.case is Case.REFUSED else await _call(self.app, "/prioritize", body)
        answered = time.perf_counter()

        if self.case is Case.REFUSED:
            assert not orjson.loads(filtered)["NodeNames"]
        else:
            best = max(orjson.loads(scores), key=lambda each: each["Score"])
            assert best["Score"] == 10
            self.bind(pod, best["Host"])
            self.report(best["Host"])
        gc.collect(1)  # as the service does between requests
        return 1000 * (answered - caught_up), 1000 * (caught_up - started)


async def _call(app: Starlette, path: str, body: bytes) -> bytes:
    sent: list[Message] = []

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async def send(message: Message) -> None:
        sent.append(message)

    await app({"type": "http", "method": "POST", "path": path, "headers": []}, receive, send)
    assert sent[0]["status"] == 200, sent
    return bytes(sent[1]["body"])


async def measure(nodes: int, pods: int, case: Case) -> None:
    rig = Rig(nodes, case)
    gc.collect()
    verbs, changes = np.array([await rig.schedule() for _ in range(pods)]).T
    print(
        f"{nodes:6} nodes, {case:18}  p50 {np.median(verbs):5.2f}  p99 {np.percentile(verbs, 99):6.2f} ms;"
        f" with the changes, p99 {np.percentile(verbs + changes, 99):6.2f} ms",
        flush=True,
    )


def main(size: float) -> None:
    for case in Case:
        for nodes in NODES:
            asyncio.run(measure(round(nodes * size), round(PODS * size), case))
