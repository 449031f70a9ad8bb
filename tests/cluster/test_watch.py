"""The list-and-watch loop, against the real API server behind a proxy that fails."""

import asyncio
import math
import time
from contextlib import asynccontextmanager

import pytest
from prometheus_client import REGISTRY

from cluster import watch
from cluster.api import Api, ApiError
from cluster.objects import Object, Pod
from lab import manifests
from lab.wait import eventually
from tests.rigs.proxy import FaultProxy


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


def test_a_410_leads_to_a_list_that_replaces_what_was_known(plane, kube, faults):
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


def test_a_silent_stream_is_replaced(plane, kube, faults, monkeypatch):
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


def lists(faults):
    return [line for line in faults.requests if "limit=" in line]


@pytest.mark.parametrize(("status", "retry_after", "seconds"), [(429, 0, 1), (429, 2, 2), (503, 1, 1)])
def test_a_throttled_page_is_asked_for_again_when_the_server_says(
    plane, kube, faults, monkeypatch, status, retry_after, seconds
):
    monkeypatch.setattr("cluster.api._PAGE", 2)
    names = [kube.create(manifests.pod(f"pod-{n}"))["metadata"]["name"] for n in range(3)]
    faults.refuse("continue=", status=status, retry_after=retry_after)

    async def scenario():
        async with Api.connect(plane.write_kubeconfig(server=faults.server)) as api:
            return await api.list(Pod, namespace="default")

    started = time.monotonic()
    assert [pod.metadata.name for pod in asyncio.run(scenario())] == names
    assert time.monotonic() - started >= seconds
    assert ["continue=" in line for line in lists(faults)] == [False, True, True]


def test_a_throttled_watch_catches_up_without_a_list(plane, kube, faults):
    async def scenario():
        async with following(plane, faults, seconds=1) as follower:
            refusal = faults.refuse("watch=", status=429, times=math.inf)
            await until(lambda: follower.watch.error)
            kube.create(manifests.pod("missed"))
            repaired = asyncio.create_task(follower.watch.repaired())
            await until(lambda: refusal.hits > 1)
            assert not repaired.done()
            refusal.times = 0
            await repaired
            assert (follower.calls, follower.watch.error) == (["put missed"], "")
            assert len(lists(faults)) == 1

    asyncio.run(scenario())


@pytest.mark.parametrize(("call", "status"), [("limit=", 504), ("watch=", 504), ("limit=", 410)])
def test_constant_failures_are_shown_counted_and_logged(plane, faults, caplog, call, status):
    caplog.set_level("WARNING", logger="cluster")  # a command that ran in this process may have raised it

    async def scenario():
        async with following(plane, faults) as follower:
            before = REGISTRY.get_sample_value("gpupack_watch_errors_total", {"resource": "pods"}) or 0
            refusal = faults.refuse(call, status=status, times=math.inf)
            faults.expire_watches()
            await until(lambda: refusal.hits > 2)
            assert str(status) in follower.watch.error
            assert REGISTRY.get_sample_value("gpupack_watch_errors_total", {"resource": "pods"}) >= before + 2
            assert caplog.text.count("watching pods") == 1

    asyncio.run(scenario())


def test_a_version_from_before_a_restore_of_etcd_is_known_by_its_cause(plane):
    async def scenario():
        async with Api.connect(plane.kubeconfig) as api:
            await api.read(Pod.path(), params={"resourceVersion": str(10**12)})

    with pytest.raises(ApiError) as refused:
        asyncio.run(scenario())
    assert (refused.value.status, refused.value.version_unusable) == (504, True)
