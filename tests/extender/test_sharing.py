"""Every sharing mode, against the real scheduler. The GPUs, their plugin and the nodes are simulated."""

import pytest

from extender.placement.reasons import Reason
from lab import manifests
from lab.hardware import A100, L4, T4, CardModel, NodeSpec
from lab.wait import consistently, eventually
from tests.extender.driver import CHART

pytestmark = pytest.mark.chart(**CHART)

MASTER = ["node-role.kubernetes.io/master:NoSchedule"]
SLICE = "nvidia.com/mig-2g.10gb"


@pytest.mark.parametrize(("mps", "uses"), [(False, 582), (True, 498)], ids=["time-slicing", "mps"])
def test_more_pods_run_as_the_replica_count_rises(cluster, kube, controllers, mps, uses):
    cluster.add(*(NodeSpec(f"master{n}", cards=0, taints=MASTER) for n in range(3)))
    workers = cluster.add(*(NodeSpec(f"worker{n}", L4, mps=mps) for n in range(2)))
    kube.create(manifests.deployment(manifests.pod("load", uses_mib=uses, utilization=99), replicas=4))

    for replicas, pods, running in ((1, 4, 2), (2, 6, 4), (4, 6, 6)):
        for worker in workers:
            worker.reconfigure(replicas=replicas)
        # Or the new pods could meet the old readings, and wait for another reason.
        eventually(lambda running=running: len(cluster.running()) == running)
        kube.patch("Deployment", "load", {"spec": {"replicas": pods}})
        eventually(lambda pods=pods: len(kube.list("Pod", "default")) == pods)
        names = [pod["metadata"]["name"] for pod in kube.list("Pod", "default")]
        cluster.settles(names, running, "Insufficient nvidia.com/gpu")


def test_unsized_pods_that_come_one_by_one_go_three_to_a_card(cluster):
    workers = cluster.add(NodeSpec("worker0", replicas=4), NodeSpec("worker1", replicas=4))
    for n in range(6):
        cluster.run(f"pod-{n}", uses_mib=582, utilization=99)
    assert [len(worker.pods()) for worker in workers] == [3, 3]


def test_a_size_above_the_mps_limit_says_so(cluster):
    cluster.add(NodeSpec("worker", replicas=2, mps=True))
    cluster.waits(cluster.create("big", policy={"memory": "12Gi"}), Reason.OVER_MPS_LIMIT)
    assert "Preemption is not helpful" in cluster.why("big")


def test_models_and_sharing_choose_the_node(cluster):
    cluster.add(NodeSpec("l4", L4, replicas=4), NodeSpec("t4", T4, replicas=4))
    assert cluster.run("wants", policy={"models": "L4"}).name == "l4"
    assert cluster.run("shuns", policy={"exclude-models": "l4,"}).name == "t4"
    cluster.waits(cluster.create("mig", policy={"sharing": "mig"}), Reason.WRONG_SHARING)


def test_several_replicas_prefer_distinct_cards_and_are_warned_otherwise(cluster, kube):
    cluster.add(NodeSpec("mps", cards=2, replicas=4, mps=True))
    cluster.waits(cluster.create("pair", 2), Reason.SEVERAL_ON_MPS)

    cluster.add(NodeSpec("one-card", replicas=8))
    assert cluster.fleet.running("pair").name == "one-card"
    assert "only 1 card" in cluster.event("pair", "GpuReplicasShareCard")

    two_cards = cluster.add(NodeSpec("two-cards", cards=2, replicas=2))
    assert cluster.run("second", 2) is two_cards
    assigned = cluster.event("second", "GpuAssigned")
    assert all(device.uuid in assigned for device in two_cards.devices)
    assert "GpuReplicasShareCard" not in {event["reason"] for event in kube.events("second")}


def test_a_renamed_resource_is_accounted_like_any_other(cluster):
    cluster.add(NodeSpec("worker", replicas=4, renamed=True))
    pods = cluster.burst(3, resource="nvidia.com/gpu.shared", policy={"memory": "10Gi"})
    cluster.settles(pods, 2, Reason.NO_MEMORY)


def test_a_mig_pod_gets_a_slice_and_its_size_is_checked_against_one(cluster):
    tainted = {"mig": ["2g.10gb"] * 3, "taints": ["nvidia.com/gpu:NoSchedule"]}
    mixed, single = cluster.add(
        NodeSpec("mixed", A100, **tainted), NodeSpec("single", A100, mig_strategy="single", **tainted)
    )
    assert cluster.run("by-name", resource=SLICE) is mixed
    assert mixed.pod("by-name").devices[0].startswith("MIG-")
    assert cluster.run("fits", policy={"memory": "9Gi"}) is single
    cluster.waits(cluster.create("too-big", policy={"memory": "10Gi"}), Reason.TOO_SMALL)


def test_a_node_takes_no_pod_until_its_new_mig_layout_is_in_place(cluster):
    node = cluster.add(NodeSpec("mig", A100, mig=["1g.5gb"] * 7, mig_strategy="single"))
    node.reconfigure(labels={"nvidia.com/mig.config.state": "pending"})
    eventually(lambda: cluster.ledger()["nodes"]["mig"]["maintenance"])
    cluster.waits(cluster.create("pod", policy={"memory": "18Gi"}), Reason.MAINTENANCE)
    node.reconfigure(mig=["3g.20gb"] * 2, labels={"nvidia.com/mig.config.state": "success"})
    assert cluster.fleet.running("pod") is node


def test_a_pod_with_a_quarter_of_the_replicas_is_expected_to_use_a_quarter(cluster):
    cluster.add(NodeSpec("split", CardModel("NVIDIA L40S", 46068), replicas=200))
    cluster.run("quarter", 50)
    assert cluster.charge("quarter")["MiB"] == 11517
    cluster.waits(cluster.create("more", policy={"memory": "34552Mi"}), Reason.NO_MEMORY)
    cluster.run("rest", policy={"memory": "34551Mi"})


@pytest.mark.parametrize("fault", ["xid", "lost"])
def test_a_broken_card_keeps_away_every_pod_that_might_get_it(cluster, fault):
    node = cluster.add(NodeSpec("worker", cards=2, replicas=4))
    node.raise_xid(79) if fault == "xid" else node.lose_card()
    eventually(lambda: not cluster.cards("worker")[0]["healthy"])
    cluster.waits(cluster.create("pod"), Reason.UNHEALTHY)


def test_an_applications_xid_keeps_nobody_away(cluster):
    node = cluster.add(NodeSpec("worker", cards=2, replicas=4))
    node.raise_xid(31)
    consistently(lambda: cluster.cards("worker")[0]["healthy"], seconds=1)
    assert cluster.run("pod") is node


def test_a_node_with_no_agent_goes_by_its_labels_and_ranks_last(cluster):
    cluster.add(NodeSpec("a-blind", replicas=4), agent=False)
    cluster.add(NodeSpec("b-seen", replicas=4))
    big = {"policy": {"memory": "15Gi"}}
    assert [cluster.run(name, **big).name for name in ("first", "second")] == ["b-seen", "a-blind"]
    assert "no fresh readings" in cluster.event("second", "GpuPlaced")
    cluster.waits(cluster.create("third", **big), Reason.NO_MEMORY)


def test_busy_pods_keep_apart(cluster):
    cluster.add(NodeSpec("a", replicas=4), NodeSpec("b", replicas=4))
    busy = cluster.run("busy", policy={"memory": "2Gi"}, uses_mib=1000, utilization=100)
    eventually(lambda: cluster.cards(busy.name)[0]["load"] > 60)
    assert cluster.run("eager", policy={"memory": "2Gi", "compute": "80"}) is not busy
