"""`pinning: plugin` through the installed chart and the real scheduler, on simulated GPU nodes."""

import pytest

from cluster import names
from extender.placement.reasons import Reason
from lab import manifests
from lab.hardware import NodeSpec
from lab.wait import eventually
from tests.extender.driver import PINNING

pytestmark = pytest.mark.chart(**PINNING)


def booked(kube, name):
    return kube.get("Pod", name)["metadata"]["annotations"][names.CARDS].split(",")


def test_a_burst_fills_every_shared_card_and_the_rest_start_as_room_appears(cluster, kube):
    node = cluster.add(NodeSpec("gpu", cards=4, replicas=8))
    cluster.run("large", policy={"memory": "20Gi"})
    pods = cluster.burst(11, policy={"memory": "7Gi"}, uses_mib=5000)
    waiting = cluster.settles(pods, 9, Reason.NO_MEMORY)
    assert sorted(len(node.pods_on(card)) for card in range(4)) == [1, 3, 3, 3]
    assert all(pod.devices == booked(kube, pod.name) and not pod.grants for pod in node.pods())
    assert not cluster.holders()

    node.finish("large")
    eventually(lambda: cluster.running() == set(pods))
    assert booked(kube, waiting[0]) == booked(kube, waiting[1])


def test_a_pods_containers_share_its_different_cards(cluster, kube):
    node = cluster.add(NodeSpec("gpu", cards=3, replicas=4))
    init = [manifests.container("sidecar", restartPolicy="Always")]
    cluster.run("two", 2, policy={"fraction": "0.5"}, initContainers=init)
    cards = booked(kube, "two")
    assert len(set(cards)) == 2
    assert node.pod("two").pinned == {"sidecar": cards, "main": cards}
    assert cluster.event("two", "GpuPlaced").startswith(f"Pinned to {cards[0]} and {cards[1]} (NVIDIA L4")


def test_unshared_cards_get_a_holder_each_until_their_pods_end(cluster, kube):
    node = cluster.add(NodeSpec("gpu", cards=3))
    cluster.run("two", 2, policy={"fraction": "0.5"})
    cluster.run("one", "0.5")
    cluster.run("whole")
    assert len(cluster.holders()) == 2
    assert set(booked(kube, "one")) < set(booked(kube, "two"))
    assert node.pod("whole").devices[0] not in booked(kube, "two")

    node.finish("two")
    eventually(lambda: len(cluster.holders()) == 1)


def test_a_pod_waits_while_the_agent_is_down_and_running_pods_keep_their_room(cluster, kube):
    node = cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("first", "0.5")
    cluster.run("second", "0.4")
    cluster.waits(cluster.create("pinned", "0.4"), Reason.NO_MEMORY)
    cluster.fleet.stop_agent("gpu")
    eventually(lambda: not cluster.ledger()["nodes"]["gpu"]["pins"])
    node.finish("second")
    cluster.waits(cluster.create("too-large", policy={"fraction": "0.6"}), "0/1 nodes")
    eventually(lambda: cluster.running() == {"first"})

    cluster.fleet.start_agents("gpu")
    eventually(lambda: cluster.running() == {"first", "pinned"})


def test_a_bind_whose_answer_is_lost_keeps_its_card(cluster, kube, proxy):
    node = cluster.add(NodeSpec("gpu", cards=2, replicas=4))
    proxy.drop_answer("POST .*/binding", times=2)
    cluster.settles(cluster.burst(3, policy={"memory": "15Gi"}), 2, Reason.NO_MEMORY)
    assert [len(node.pods_on(card)) for card in range(2)] == [1, 1]


@pytest.mark.chart(**PINNING)
def test_a_sized_pod_obeys_a_limit_range(cluster, kube):
    cluster.add(NodeSpec("gpu", cards=4, replicas=4))
    limits = [{"type": "Container", "max": {names.GPU: "2"}}]
    kube.create({"kind": "LimitRange", "metadata": {"name": "gpus"}, "spec": {"limits": limits}})
    sized = {"policy": {"memory": "4Gi"}}

    def stored(gpus):
        return kube.create(manifests.pod("p", gpus, **sized), dry_run=True)

    assert eventually(lambda: stored(1)["metadata"]["annotations"][names.UNPINNED]) == "limit-range"
    eventually(lambda: "maximum nvidia.com/gpu" in kube.refusal(manifests.pod("p", 3, **sized)))
    cluster.run("p", **sized)


@pytest.mark.chart(**PINNING)
def test_a_gate_lasts_only_while_the_queue_is_long_also_through_a_restart(cluster, installed, kube):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("resident", policy={"memory": "16Gi"})
    cluster.burst(105, prefix="old", policy={"memory": "12Gi"}, labels={"wave": "old"})
    large = manifests.pod("late", policy={"memory": "13Gi"})
    eventually(lambda: kube.create(large, dry_run=True)["spec"].get("schedulingGates"))
    kube.create(large)
    assert "GPU memory" in cluster.event("late", "GpuQueued")
    cluster.run("small", policy={"memory": "1Gi"})

    installed.extender.restart()
    kube.request("DELETE", f"{kube.path('Pod', namespace='default')}?labelSelector=wave%3Dold")
    cluster.waits("late", "GPU memory")
    eventually(
        lambda: not kube.create(manifests.pod("trial", "0.1"), dry_run=True)["spec"].get("schedulingGates")
    )
