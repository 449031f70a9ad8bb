"""All three on the chart's install, with the real scheduler and agent, and simulated GPUs."""

import pytest

from cluster import names
from lab.hardware import GPU_TAINT, NodeSpec
from lab.manifests import pod
from lab.wait import eventually

pytestmark = pytest.mark.chart(settings={"agent": {"idleAfterSeconds": 1}})


def test_doctor_names_the_node_the_cause_and_the_remedy(installed, fleet, gpupack, doctor):
    plain = {"taints": [GPU_TAINT], "nvidia_labels": False, "cards": 4}
    fleet.add(NodeSpec("gpu1", **plain))
    fleet.add(NodeSpec("ln2", cards=0, taints=["node-type=production:NoSchedule"]))
    eventually(lambda: "agents" in doctor())
    healthy = gpupack("doctor")
    assert (healthy.code, healthy.out.splitlines()[-1]) == (0, "No faults.")

    fleet.add(NodeSpec("gpu2", nvml_error="NVML Shared Library Not Found", **plain))
    eventually(lambda: "NVML Shared Library Not Found" in gpupack("doctor").out)
    ran = gpupack("doctor")

    assert ran.code == 1
    assert "✗ gpu2: " in ran.out
    assert "make nvidia the default runtime" in ran.out
    assert "ln2" not in ran.out


@pytest.mark.main_path
def test_explain_gives_the_extenders_own_reason_and_then_the_placement(installed, fleet, kube, explain):
    node = fleet.add(NodeSpec("n1", replicas=4))
    stray = node.start_stray(12000, 0)
    eventually(lambda: installed.cards("n1")[0]["strayMiB"])
    kube.create(pod("p", policy={"memory": "12Gi"}, uses_mib=5000))

    eventually(lambda: "0/1 nodes" in str(explain("p")["schedulerMessage"]))
    waiting = explain("p")
    assert waiting["cause"] == "no-memory"
    assert waiting["nodes"][0]["reason"] in waiting["schedulerMessage"]
    assert "needs 12288Mi; card 0 has 10564Mi free of 22500Mi" in waiting["nodes"][0]["detail"]

    node.end_stray(stray)
    fleet.running("p")
    eventually(lambda: "The pod uses 5000Mi" in explain("p")["details"][1])
    placed = explain("p")
    assert placed["details"][0] == kube.get("Pod", "p")["metadata"]["annotations"][names.PLACEMENT]
    assert placed["cards"][0]["uuid"] == node.spec.card_uuid(0)


@pytest.mark.main_path
def test_pinned_pods_show_like_any_other_and_a_holder_is_not_idle(installed, fleet, kube, gpupack, explain):
    fleet.add(NodeSpec("n1", cards=2))
    kube.create(pod("busy", "0.25", uses_mib=3000, utilization=40))
    kube.create(pod("asleep", "0.25", uses_mib=1000, utilization=0))

    def held_card():
        [card] = [
            card for card in gpupack("top", "-A", "-o", "json").json["nodes"][0]["cards"] if card["held"]
        ] or [{}]
        return (
            card
            if [each["idle"] for each in card["pods"]] == [True, False] and card["usedMiB"] == 4000
            else None
        )

    card = eventually(held_card)
    assert [(each["name"], each["sizeMiB"], each["usedMiB"]) for each in card["pods"]] == [
        ("asleep", 5625, 1000),
        ("busy", 5625, 3000),
    ]
    assert card["freeMiB"] == 11250
    assert "holder" not in gpupack("top", "-A").out
    assert explain("busy")["cards"][0]["uuid"] == card["uuid"]

    [holder] = kube.list("Pod", labels=names.HOLDER_LABEL)
    about = explain(holder["metadata"]["name"], "-A")
    assert "holders" in about["summary"]
    assert all(f"default/{name}" in about["details"][0] for name in ("asleep", "busy"))


@pytest.mark.chart(webhook={"failurePolicy": "Ignore"})
def test_pods_that_missed_the_webhook_are_listed_afterwards(installed, fleet, kube, doctor, explain):
    fleet.add(NodeSpec("n1", cards=4, taints=[GPU_TAINT]))
    kube.create(pod("before"))
    installed.webhook.kill()
    kube.create(pod("cpu", 0))
    kube.create(pod("stuck"))
    kube.create(pod("lucky", nodeName="n1"))
    kube.create(pod("sized", 0, policy={"memory": "4Gi"}))
    kube.create(pod("aloof", policy={"ignore": "true"}, nodeName="n1"))
    assert doctor()["webhook-down"]["level"] == "fault"

    installed.webhook.start()
    eventually(lambda: "webhook" in doctor())
    found = doctor()

    assert {check: each["pods"] for check, each in found.items() if check.startswith("missed")} == {
        "missed-and-stranded": ["default/stuck"],
        "missed-without-gpu": ["default/sized"],
        "missed-webhook": ["default/lucky"],
    }
    assert explain("stuck")["cause"] == explain("sized")["cause"] == "missed-webhook"
