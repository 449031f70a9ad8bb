"""Lost answers, dead watches and crashes, against the real API server and scheduler."""

import math
import signal

import pytest

from extender.placement.reasons import Reason
from lab.hardware import CardModel, NodeSpec
from lab.http import probe
from lab.wait import consistently, eventually
from tests.extender.driver import CHART

pytestmark = pytest.mark.chart(**CHART)

BIG = {"policy": {"memory": "15Gi"}}
BINDING = "POST .*/binding"


def test_a_bind_whose_answer_is_lost_is_booked_once(cluster, proxy, kube):
    cluster.add(NodeSpec("gpu", replicas=4))
    lost = proxy.drop_answer(BINDING)
    assert cluster.bind(cluster.unscheduled("first", **BIG), "gpu") == ""
    assert lost.hits == 1
    eventually(lambda: not cluster.ledger()["reservations"])
    assert cluster.cards("gpu")[0]["freeMiB"] == 22500 - 15360


def test_a_bind_in_doubt_keeps_its_place_for_the_retry(cluster, proxy):
    cluster.add(NodeSpec("gpu", replicas=4))
    first, second = (cluster.unscheduled(name, **BIG) for name in ("first", "second"))
    proxy.refuse(BINDING, status=500)
    assert cluster.bind(first, "gpu")
    assert Reason.NO_MEMORY.text.removeprefix("node(s)") in cluster.bind(second, "gpu")
    assert cluster.call("filter", {"Pod": first, "NodeNames": ["gpu"]})["NodeNames"] == ["gpu"]
    assert cluster.bind(first, "gpu") == ""


def test_a_refused_bind_gives_its_place_back_at_once(cluster, proxy):
    cluster.add(NodeSpec("gpu", replicas=4))
    proxy.refuse(BINDING, status=403)
    assert cluster.bind(cluster.unscheduled("first", **BIG), "gpu")
    assert cluster.bind(cluster.unscheduled("second", **BIG), "gpu") == ""


def test_a_bind_that_never_lands_is_not_leaked(cluster, proxy):
    cluster.add(NodeSpec("gpu", replicas=4))
    proxy.refuse(BINDING, status=504)
    assert cluster.bind(cluster.unscheduled("abandoned", **BIG), "gpu")
    cluster.waits(cluster.create("next", **BIG), Reason.NO_MEMORY)
    cluster.fleet.running("next")
    assert cluster.charge("abandoned") is None


def test_a_deletion_missed_by_a_dead_watch_is_found_by_the_next_list(cluster, proxy, kube):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("first", **BIG)
    cluster.waits(cluster.create("second", **BIG), Reason.NO_MEMORY)
    proxy.freeze_watches("/pods")
    kube.delete("Pod", "first", grace=0)
    proxy.expire_watches("/pods")
    cluster.fleet.running("second")
    assert cluster.charge("first") is None


def test_binds_are_counted_while_the_watch_is_behind(cluster, proxy):
    cluster.add(NodeSpec("gpu", replicas=4))
    proxy.freeze_watches("/pods")
    cluster.settles(cluster.burst(3, policy={"memory": "10Gi"}), 2, Reason.NO_MEMORY)


def may_evict(cluster, pod, victim):
    victims = {"gpu": {"Pods": [{"UID": cluster.kube.get("Pod", victim)["metadata"]["uid"]}]}}
    return bool(
        cluster.call("preempt", {"Pod": pod, "NodeNameToMetaVictims": victims})["NodeNameToMetaVictims"]
    )


def test_a_preemptor_that_the_watch_has_missed_is_remembered_through_vetoes(cluster, proxy, kube):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("low", policy={"memory": "2Gi"})
    first, second = (cluster.unscheduled(name, **BIG) for name in ("first", "second"))
    cluster.waits("first", "affinity")  # a later attempt would clear the nomination
    proxy.freeze_watches("/pods")
    assert may_evict(cluster, first, "low")
    kube.patch("Pod", "first", {"status": {"nominatedNodeName": "gpu"}}, subresource="status")
    assert not any(may_evict(cluster, second, "low") for _ in range(3))


def test_nobody_is_evicted_for_memory_that_a_bind_is_about_to_take(cluster, proxy):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("low", policy={"memory": "2Gi"})
    first, second = (cluster.unscheduled(name, **BIG) for name in ("first", "second"))
    assert may_evict(cluster, second, "low")

    def vetoed():
        assert cluster.call("filter", {"Pod": first, "NodeNames": ["gpu"]})["NodeNames"] == ["gpu"]
        return not may_evict(cluster, second, "low")

    eventually(vetoed)  # a bind is expected only for a moment

    proxy.refuse(BINDING, status=403)
    assert cluster.bind(first, "gpu")
    assert may_evict(cluster, second, "low")


def test_a_bind_waits_for_a_failed_watch_to_show_what_it_missed(cluster, proxy):
    cluster.add(NodeSpec("gpu", replicas=4))
    outage = proxy.refuse("GET /api/v1/pods", status=503, times=math.inf)
    proxy.expire_watches("/pods")
    eventually(lambda: outage.hits > 2)
    cluster.create("foreign", nodeName="gpu", policy=BIG["policy"] | {"ignore": "true"})
    ours = cluster.unscheduled("ours", **BIG)
    outage.times = 0
    eventually(lambda: "no longer fits" in cluster.bind(ours, "gpu"))  # never, once a bind has got through


def test_an_extender_that_cannot_list_refuses_gpu_pods_and_passes_cpu_pods(cluster, proxy, installed):
    cluster.add(NodeSpec("gpu", replicas=4))
    gpu_pod, cpu_pod = cluster.unscheduled("gpu"), cluster.unscheduled("cpu", 0)
    proxy.refuse("GET .*/gpunodes", status=403, times=math.inf)
    installed.extender.process.restart()

    eventually(lambda: probe(installed.extender.url("/healthz")))

    assert "GpuNodes" in cluster.call("filter", {"Pod": gpu_pod, "NodeNames": ["gpu"]})["Error"]
    assert cluster.call("filter", {"Pod": cpu_pod, "NodeNames": ["gpu"]})["NodeNames"] == ["gpu"]
    assert not installed.extender.ready()


def test_23_of_24_run_though_the_extender_is_killed_midway(cluster, proxy, installed):
    node = cluster.add(NodeSpec("gpu", CardModel("NVIDIA L40S", 46068), replicas=48))
    size = {"policy": {"memory": "2000Mi"}}
    early = cluster.burst(8, prefix="early", **size)
    eventually(lambda: len(node.pods()) == 8)
    in_flight = proxy.delay(BINDING, seconds=0.3, times=8)
    late = cluster.burst(16, prefix="late", **size)
    eventually(lambda: in_flight.hits)
    installed.extender.process.send(signal.SIGKILL)

    cluster.settles(early + late, 23, Reason.NO_MEMORY)
    consistently(lambda: len(node.pods()) == 23, seconds=1)


def test_a_pod_that_an_earlier_extender_refused_is_retried_by_the_next(cluster, installed):
    node = cluster.add(NodeSpec("gpu", replicas=4))
    pid = node.start_stray(11250)
    eventually(lambda: cluster.cards("gpu")[0]["strayMiB"])
    cluster.waits(cluster.create("pod", **BIG), Reason.NO_MEMORY)
    installed.extender.restart()
    node.end_stray(pid)
    assert cluster.fleet.running("pod") is node
