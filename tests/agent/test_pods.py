"""Each pod's own figures, from the agent process on the stand-in library."""

import pytest

from cluster import names
from lab.manifests import container, pod
from lab.wait import eventually
from tests.agent.looking import MIB, QUICK, becomes, devices, pods, values
from tests.rigs.nvml.machine import container_id


def test_each_pod_shows_its_own_figures_and_they_add_up_to_the_card(machine, kube):
    node = machine(replicas=200)
    [card] = node.nvml.cards
    for number, (name, mib, busy) in enumerate([("a", 8000, 30), ("b", 1500, 5), ("c", 600, 0)]):
        node.run(node.admit(pod(name), f"{card.uuid}::{number}"), card, mib, busy)
    node.admit(pod("loading", 50), *(f"{card.uuid}::{number}" for number in range(100, 150)))
    node.run(None, card, 700, 10)
    node.start(**QUICK)

    keys = (
        "uuid",
        "model",
        "resource",
        "replicas",
        "healthy",
        "memoryMiB",
        "usedMiB",
        "utilization",
        "unmatched",
    )
    assert devices(node, *keys) == [
        (card.uuid, "NVIDIA L4", "nvidia.com/gpu", 200, True, 22500, 10800, 45, False)
    ]
    assert pods(node, "replicas", "usedMiB", "peakMiB", "utilization") == {
        "a": (1, 8000, 8000, 30),
        "b": (1, 1500, 1500, 5),
        "c": (1, 600, 600, 0),
        "loading": (50, 0, 0, 0),
    }
    assert pods(node, "uid")["a"] == kube.get("Pod", "a")["metadata"]["uid"]
    assert [name for name, at in pods(node, "firstUsedAt").items() if not at] == ["loading"]
    [owner] = kube.get("GpuNode", "gpu1")["metadata"]["ownerReferences"]
    assert owner["uid"] == kube.get("Node", "gpu1")["metadata"]["uid"]

    labels = {"namespace": "default", "container": "main", "uuid": card.uuid}
    used = values(node, "pod_memory_used_bytes", "pod", **labels)
    assert used == {"a": 8000 * MIB, "b": 1500 * MIB, "c": 600 * MIB, "loading": 0}
    assert values(node, "pod_utilization_ratio", "pod", **labels) == {
        "a": 0.3,
        "b": 0.05,
        "c": 0,
        "loading": 0,
    }
    [stray] = values(node, "gpu_memory_stray_bytes", "uuid").values()
    assert values(node, "gpu_memory_used_bytes", "uuid") == {card.uuid: sum(used.values()) + stray}

    # Its process lingers, but the pod is gone: so are its series, and the memory is now nobody's.
    kube.delete("Pod", "a", grace=0)
    becomes(lambda: set(pods(node, "name")), {"b", "c", "loading"})
    assert not node.series("gpupack_pod_memory_used_bytes", pod="a")
    assert values(node, "gpu_memory_stray_bytes", "uuid") == {card.uuid: 8700 * MIB}


def test_containers_mps_clients_and_the_mps_server_are_told_apart(machine, kube):
    node = machine(replicas=4, mps=True)
    [card] = node.nvml.cards
    both = node.admit(pod("both", containers=[container("main"), container("side")]), f"{card.uuid}::0")
    node.admit(both, f"{card.uuid}::1", container="side")
    statuses = [
        {"name": name, "containerID": f"cri-o://{container_id(both, name)}"} for name in ("main", "side")
    ]
    kube.patch("Pod", "both", {"status": {"containerStatuses": statuses}}, subresource="status")
    node.run(node.admit(pod("mps-daemon", 0)), card, 28, name="nvidia-cuda-mps-server")
    node.run(both, card, 498, 20, lists="cm")
    node.run(both, card, 100, 5, lists="m")
    node.run(both, card, 300, 10, lists="g", container="side")
    node.start(**QUICK)

    assert pods(node, "replicas", "usedMiB", "utilization") == {"both": (2, 898, 35)}
    assert values(node, "pod_memory_used_bytes", "container") == {"main": 598 * MIB, "side": 300 * MIB}
    assert values(node, "gpu_memory_stray_bytes", "uuid") == {card.uuid: 28 * MIB}


def test_a_peak_and_a_warm_up_survive_a_restart_and_outgrowing_a_size_is_said_once(machine, kube):
    node = machine(replicas=4)
    [card] = node.nvml.cards
    node.start(**QUICK)
    process = node.run(node.admit(pod("a", policy={"memory": "4Gi"}), f"{card.uuid}::2"), card, 3000)
    becomes(lambda: pods(node, "usedMiB"), {"a": 3000})
    assert values(node, "pod_memory_over_size_bytes", "pod") == {"a": 0}
    first_used = pods(node, "firstUsedAt")

    with node.nvml.change():
        process.mib = 5120
    [event] = eventually(lambda: kube.events("a"))
    assert (event["type"], event["reason"]) == ("Warning", "GpuMemoryOverSize")
    assert "Uses 5Gi" in event["message"]
    assert "size of 4Gi" in event["message"]
    assert values(node, "pod_memory_over_size_bytes", "pod") == {"a": 1024 * MIB}
    becomes(lambda: pods(node, "peakMiB"), {"a": 5120})

    node.agent.kill()
    with node.nvml.change():
        process.mib = 4500
    node.agent.start()
    becomes(lambda: pods(node, "usedMiB", "peakMiB"), {"a": (4500, 5120)})
    assert pods(node, "firstUsedAt") == first_used
    assert len(kube.events("a")) == 1
    assert node.agent.stop() == 0


@pytest.mark.parametrize("prefix", ["", "k8s.device-plugin.nvidia.com/gpu="])
def test_a_pinned_pod_is_shown_like_any_other_and_a_holder_is_never_idle(machine, plane, prefix):
    node = machine()
    [card] = node.nvml.cards
    plane.create_namespace("gpupack-system")
    node.admit(pod("holder", namespace="gpupack-system", labels={names.HOLDER_LABEL: "true"}), card.uuid)
    pinned = {
        "resource": names.MARKER,
        "annotations": {names.CARDS: prefix + card.uuid},
        "policy": {"fraction": "0.25"},
    }
    node.run(node.admit(pod("busy", **pinned)), card, 5000, 40)
    node.run(node.admit(pod("lazy", **pinned)), card, 2000)
    node.admit(pod("pulling", **pinned))
    node.start(**QUICK, idleAfterSeconds=0.3)

    assert pods(node, "replicas", "usedMiB") == {
        "holder": (1, 0),
        "busy": (0, 5000),
        "lazy": (0, 2000),
        "pulling": (0, 0),
    }
    assert {name for name, since in pods(node, "idleSince").items() if since} == {"lazy", "pulling"}
    becomes(lambda: values(node, "pod_idle", "pod"), {"busy": 0, "lazy": 1, "pulling": 1})
    assert set(values(node, "pod_memory_requested_bytes", "pod").values()) == {5625 * MIB}


def test_without_the_kubelets_socket_it_carries_on_and_says_what_it_lacks(machine):
    node = machine(cards=2, replicas=4, renamed=True)
    card = node.nvml.cards[0]
    shared = "nvidia.com/gpu.shared"
    node.run(node.admit(pod("a", resource=shared), f"{card.uuid}::0"), card, 3000)
    node.admit(pod("loading", resource=shared), f"{card.uuid}::1")
    node.settings["pinning"] = "none"
    node.start(**QUICK, kubelet=False)

    assert devices(node, "resource", "replicas", "healthy") == [(shared, 4, True)] * 2
    assert pods(node, "replicas", "usedMiB") == {"a": (1, 3000)}
    [warning] = node.status()["warnings"]
    assert "pod-resources/kubelet.sock" in warning
    assert values(node, "agent_kubelet_up", "node") == {"gpu1": 0}

    node.kubelet.start()
    becomes(lambda: pods(node, "replicas", "usedMiB"), {"a": (1, 3000), "loading": (1, 0)})
    assert node.status()["warnings"] == []


def test_pids_that_cannot_be_traced_leave_the_pods_figures_unknown(machine):
    node = machine(replicas=2)
    [card] = node.nvml.cards
    process = node.run(node.admit(pod("a"), f"{card.uuid}::0"), card, 3000, 50)
    with node.nvml.change():
        process.pid += 70000  # as seen from another PID namespace
    node.start(**QUICK)

    assert devices(node, "usedMiB", "unmatched") == [(3000, True)]
    assert pods(node, "replicas", "usedMiB", "peakMiB", "utilization", "idleSince") == {
        "a": (1, None, None, None, None)
    }
    assert "hostPID" in node.status()["warnings"][0]
    assert not node.series("gpupack_pod_memory_used_bytes")
    assert not node.series("gpupack_pod_idle")


def test_a_steady_node_is_not_written_again_and_a_deleted_gpunode_comes_back(machine, kube):
    node = machine(replicas=2)
    [card] = node.nvml.cards
    process = node.run(node.admit(pod("a"), f"{card.uuid}::0"), card, 3000, 50)
    node.start(**QUICK)
    changes = values(node, "agent_writes_total", "reason", reason="change")
    for mib in (2990, 3040, 2900):
        with node.nvml.change():
            process.mib = mib
        becomes(lambda: values(node, "pod_memory_used_bytes", "pod"), {"a": mib * MIB})
    assert values(node, "agent_writes_total", "reason", reason="reading") == {"reading": 0}
    assert values(node, "agent_writes_total", "reason", reason="change") == changes

    kube.delete("GpuNode", "gpu1")
    node.end(card, process)
    node.run(None, card, 9000)
    becomes(lambda: pods(node, "usedMiB", "peakMiB"), {"a": (0, 3040)})
