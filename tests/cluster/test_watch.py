"""The list-and-watch loop, against the real API server behind a proxy that fails."""

import asyncio
import math
from contextlib import asynccontextmanager

import pytest

from cluster import watch
from cluster.api import Api
from cluster.objects import Object, Pod
from lab import manifests
from lab.proxy import FaultProxy
from lab.wait import eventually


class Follower:
    def __init__(self, api, seconds):
        self.pods, self.calls = {}, []
        self.watch = watch.Watch(api, Pod, put=self.put, drop=self.drop, namespace="default", seconds=seconds)

    def put(self, pod):
        self.pods[pod.metadata.uid] = pod.metadata.name
        self.calls.append(f"put {pod.metadata.name}")

    def drop(self, ref):
        self.calls.append(f"drop {self.pods.pop(ref.uid)}")

    async def sees(self, *names):
        await until(lambda: sorted(self.pods.values()) == sorted(names))


async def until(condition):
    await asyncio.to_thread(eventually, condition)


@pytest.fixture
def faults(plane):
    with FaultProxy(plane) as proxy:
        yield proxy


@asynccontextmanager
async def following(plane, faults, seconds=30):
    async with Api.connect(plane.write_kubeconfig(server=faults.server)) as api:
        follower = Follower(api, seconds)
        task = asyncio.create_task(follower.watch.run())
        try:
            await until(faults.watches)
            yield follower
        finally:
            task.cancel()


def test_h5_a_410_leads_to_a_list_that_replaces_what_was_known(plane, kube, faults):
    async def scenario():
        for name in ("kept", "deleted", "reborn"):
            kube.create(manifests.pod(name))
        async with following(plane, faults) as follower:
            follower.calls.clear()
            faults.freeze_watches()
            for name in ("deleted", "reborn"):
                kube.delete("Pod", name, grace=0)
            kube.create(manifests.pod("reborn"))
            faults.expire_watches()
            await follower.sees("kept", "reborn")
            assert follower.calls == ["drop reborn", "put reborn", "drop deleted"]

    asyncio.run(scenario())


def test_h5_a_silent_stream_is_replaced(plane, kube, faults, monkeypatch):
    monkeypatch.setattr(watch, "_GRACE_SECONDS", 0.5)

    async def scenario():
        async with following(plane, faults, seconds=2) as follower:
            faults.freeze_watches()
            kube.create(manifests.pod("unseen"))
            await follower.sees("unseen")

    asyncio.run(scenario())


def test_relist_returns_only_when_the_consumer_knows_everything(plane, kube, faults):
    async def scenario():
        async with following(plane, faults) as follower:
            faults.freeze_watches()
            kube.create(manifests.pod("unseen"))
            faults.refuse("limit=", status=429, times=2)
            await follower.watch.relist()
            assert follower.calls == ["put unseen"]

    asyncio.run(scenario())


def test_a_refusal_is_shown_and_outlived(plane, kube, faults):
    async def scenario():
        async with following(plane, faults) as follower:
            refusal = faults.refuse("pods", status=403, times=math.inf)
            faults.expire_watches()
            await until(lambda: follower.watch.error)
            refusal.times = 0
            kube.create(manifests.pod("large", annotations={"note": "x" * 250_000}))
            await follower.sees("large")
            assert not follower.watch.error

    asyncio.run(scenario())


def test_a_list_of_several_pages_is_whole(plane, kube, faults, monkeypatch):
    monkeypatch.setattr("cluster.api._PAGE", 2)
    names = [kube.create(manifests.pod(f"pod-{n}"))["metadata"]["name"] for n in range(5)]

    async def scenario():
        async with following(plane, faults) as follower:
            assert sorted(follower.pods.values()) == names

    asyncio.run(scenario())


def test_a_kind_that_the_cluster_lacks_is_put_down_to_its_crd(plane):
    class Widget(Object):
        group, plural = "/apis/example.com/v1", "widgets"

    async def scenario():
        async with Api.connect(plane.kubeconfig) as api:
            widgets = watch.Store(api, Widget)
            task = asyncio.create_task(widgets.run())
            await until(lambda: "no widgets: install their CRD" in widgets.error)
            task.cancel()

    asyncio.run(scenario())
