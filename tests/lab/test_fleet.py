"""The simulated nodes behave as a kubelet with NVIDIA's plugin does, and the real agent reports them."""

import pytest

from cluster.settings import Settings
from lab.fleet import Fleet
from lab.hardware import A100, NodeSpec
from lab.http import metric
from lab.manifests import container, pod
from lab.wait import consistently, eventually


@pytest.fixture
def fleet(plane):
    with Fleet(plane, settings=Settings(agent={"sampleSeconds": 0.1})) as nodes:
        yield nodes


def run(kube, fleet, name, *arguments, **options):
    kube.create(pod(name, *arguments, nodeName="gpu1", **options))
    return fleet.running(name).pod(name)


def failure(kube, name):
    return eventually(lambda: kube.get("Pod", name)["status"]["reason"])


def use_by_pod(fleet):
    return {each["name"]: each["usedMiB"] for device in fleet.reported("gpu1") for each in device["pods"]}


@pytest.mark.parametrize(("policy", "expected"), [("distributed", [1, 1, 2]), ("packed", [0, 0, 4])])
def test_replicas_follow_the_plugins_policy(kube, fleet, policy, expected):
    node = fleet.add(NodeSpec("gpu1", cards=3, replicas=4, policy=policy))
    for number in range(4):
        run(kube, fleet, f"p{number}")
    assert sorted(len(node.pods_on(card)) for card in range(3)) == expected


@pytest.mark.parametrize(
    ("spec", "resource", "devices", "memory"),
    [
        ({"cards": 2, "nvidia_labels": False}, "nvidia.com/gpu", 2, 22500),
        ({"replicas": 3, "renamed": True}, "nvidia.com/gpu.shared", 1, 22500),
        ({"replicas": 2, "mps": True}, "nvidia.com/gpu", 1, 22500),
        ({"model": A100, "mig": ["2g.10gb"] * 3}, "nvidia.com/mig-2g.10gb", 3, 9984),
        ({"model": A100, "mig": ["1g.5gb"] * 7, "mig_strategy": "single"}, "nvidia.com/gpu", 7, 4864),
    ],
)
def test_the_agent_reports_each_way_of_sharing(kube, fleet, spec, resource, devices, memory):
    fleet.add(NodeSpec("gpu1", **spec))
    [uuid] = run(kube, fleet, "p", resource=resource, uses_mib=1500).devices

    eventually(lambda: use_by_pod(fleet) == {"p": 1500})
    reported = fleet.reported("gpu1")
    offers = [(each["resource"], each["replicas"], each["memoryMiB"]) for each in reported]
    assert offers == [(resource, spec.get("replicas", 1), memory)] * devices
    assert [each["uuid"] for each in reported if each["pods"]] == [uuid]


def test_use_changes_over_time_and_ends_with_the_pod(kube, fleet):
    node = fleet.add(NodeSpec("gpu1", replicas=4))
    node.start_stray(1000)
    run(kube, fleet, "p", uses_mib="0:500,0.5:6000")
    eventually(lambda: fleet.reported("gpu1")[0]["usedMiB"] == 7000)
    assert metric(fleet.metrics_url("gpu1"), "gpupack_pod_memory_used_bytes", pod="p") == 6000 * 2**20

    node.finish("p")
    eventually(lambda: kube.get("Pod", "p")["status"]["phase"] == "Succeeded")
    eventually(lambda: fleet.reported("gpu1")[0]["usedMiB"] == 1000)


def test_an_over_committed_card_is_full_and_the_last_comer_goes_short(kube, fleet):
    node = fleet.add(NodeSpec("gpu1", replicas=2))
    run(kube, fleet, "first", uses_mib=15000)
    run(kube, fleet, "second", uses_mib=15000)
    assert node.wanted_mib(0) == 30000
    eventually(lambda: use_by_pod(fleet) == {"first": 15000, "second": 7500})


def test_the_kubelet_fails_pods_that_it_cannot_serve(kube, fleet):
    node = fleet.add(NodeSpec("gpu1", replicas=2, mps=True))
    kube.create(pod("two-on-mps", 2, nodeName="gpu1"))
    kube.create(pod("garbled", nodeName="gpu1", uses_mib="6Gi"))
    run(kube, fleet, "both", containers=[container("a"), container("b")])
    kube.create(pod("none-left", nodeName="gpu1"))
    assert failure(kube, "two-on-mps") == failure(kube, "none-left") == "UnexpectedAdmissionError"
    assert failure(kube, "garbled") == "InvalidLabAnnotation"

    node.reconfigure(renamed=True)
    kube.create(pod("old-name", nodeName="gpu1"))
    assert failure(kube, "old-name") == "OutOfnvidia.com/gpu"


def test_an_init_containers_card_is_reused_and_a_sidecars_is_not(kube, fleet):
    fleet.add(NodeSpec("gpu1", cards=3))
    assert len(run(kube, fleet, "init", initContainers=[container("fetch")]).devices) == 1
    sidecar = container("side", restartPolicy="Always")
    assert len(run(kube, fleet, "sidecar", initContainers=[sidecar]).devices) == 2


def test_a_terminating_pod_keeps_its_card_while_deletions_are_held(kube, fleet):
    node = fleet.add(NodeSpec("gpu1"))
    run(kube, fleet, "p")
    node.hold_deletions = True
    kube.delete("Pod", "p")
    consistently(lambda: kube.find("Pod", "p") and node.pods_on(0), 0.5)
    node.hold_deletions = False
    eventually(lambda: not kube.find("Pod", "p") and not node.pods_on(0))


def test_held_readings_leave_the_gpunode_behind_the_truth(kube, fleet):
    node = fleet.add(NodeSpec("gpu1"))
    node.hold_readings = True
    run(kube, fleet, "p", uses_mib=2000)
    consistently(lambda: fleet.reported("gpu1")[0]["usedMiB"] == 0, 0.5)
    node.hold_readings = False
    eventually(lambda: use_by_pod(fleet) == {"p": 2000})


def test_the_replica_count_changes_while_running(kube, fleet):
    node = fleet.add(NodeSpec("gpu1"))
    run(kube, fleet, "old")
    node.reconfigure(replicas=2)
    run(kube, fleet, "new")
    assert kube.get("Node", "gpu1")["metadata"]["labels"]["nvidia.com/gpu.product"] == "NVIDIA-L4-SHARED"
    eventually(lambda: fleet.reported("gpu1")[0]["replicas"] == 2)


def test_a_fatal_xid_withdraws_one_replica_and_the_agent_reports_the_card(kube, fleet):
    node = fleet.add(NodeSpec("gpu1", cards=3, replicas=4))
    node.raise_xid(31, device=0)
    node.raise_xid(79, device=1)
    node.lose_card(2)
    assert kube.get("Node", "gpu1")["status"]["allocatable"]["nvidia.com/gpu"] == "11"
    eventually(lambda: [card["healthy"] for card in fleet.reported("gpu1")] == [True, False, False])


def test_the_kubelet_outlives_a_restart_of_the_api_server(plane, kube, fleet):
    node = fleet.add(NodeSpec("gpu1", cards=2), agent=False)
    run(kube, fleet, "before")
    plane.restart_api_server()
    run(kube, fleet, "after")
    assert [each.name for each in node.pods()] == ["before", "after"]
