"""Drivers and cards in trouble, through the agent process on the stand-in library."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import pynvml

from cluster.hardware import MIG_STATE, UPGRADE_STATE
from lab.hardware import A100
from lab.http import probe
from lab.manifests import pod
from lab.wait import eventually
from tests.agent.looking import MIB, QUICK, becomes, devices, pods, values
from tests.rigs.nvml.state import CRASH, HANG


def read(path):
    """Nothing, for a process or thread that has gone."""
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def holding_nvml(node):
    """The agent's processes, and which of them have the library loaded."""
    tasks = Path(f"/proc/{node.agent.pid}/task").iterdir()
    pids = [node.agent.pid, *(pid for task in tasks for pid in read(task / "children").split())]
    return [pid for pid in pids if "libnvidia-ml" in read(f"/proc/{pid}/maps")]


def test_without_nvml_the_agent_stays_up_names_the_cause_and_tries_again(machine):
    node = machine("gpu2", nvidia_labels=False, nvml_error="no runtime")
    (node.proc_root / "driver/nvidia").mkdir(parents=True)
    (node.proc_root / "driver/nvidia/version").touch()
    node.start(**QUICK, driver=False)

    status = node.status()
    assert "libnvidia-ml.so.1" in status["error"]
    assert "the container runtime is not NVIDIA's: install the NVIDIA Container Toolkit" in status["error"]
    assert status["devices"] == []
    assert values(node, "agent_nvml_up", "node") == {"gpu2": 0}
    assert node.agent.logs().count("container runtime") == 1

    node.nvml.install()
    becomes(lambda: devices(node, "memoryMiB", "resource", "healthy"), [(22500, "", True)])
    assert node.status()["error"] == ""


def test_it_lets_go_of_nvml_for_a_mig_change_or_an_upgrade_and_then_shows_the_new_layout(machine, kube):
    node = machine(model=A100, mig=["2g.10gb"] * 3).start(**QUICK)
    parent = node.nvml.cards[0].uuid
    before = [(parent, "nvidia.com/mig-2g.10gb", 1, 9984)] * 3
    assert devices(node, "parent", "resource", "replicas", "memoryMiB") == before

    def label(key, value):
        kube.patch("Node", "gpu1", {"metadata": {"labels": {key: value}}})

    for key, busy, done, work in [
        (UPGRADE_STATE, "drain-required", "upgrade-done", "driver upgrade"),
        (MIG_STATE, "pending", "success", "MIG reconfiguration"),
    ]:
        assert len(holding_nvml(node)) == 1
        label(key, busy)
        eventually(lambda work=work: work in node.status()["error"])
        assert holding_nvml(node) == []
        assert devices(node, "parent", "resource", "replicas", "memoryMiB") == before
        assert values(node, "agent_paused", "node") == {"gpu1": 1}
        if key == MIG_STATE:
            node.refit(replace(node.spec, mig=["3g.20gb", "1g.5gb"]))
        label(key, done)
        becomes(lambda: node.status()["error"], "")

    after = [("nvidia.com/mig-3g.20gb", 20096, True), ("nvidia.com/mig-1g.5gb", 4864, True)]
    becomes(lambda: devices(node, "resource", "memoryMiB", "healthy"), after)


def test_it_closes_nvml_while_the_operator_has_paused_its_own_clients(machine, kube):
    node = machine().start(**QUICK)
    for value, code, open_handles in [
        ("paused-for-driver-upgrade", "Maintenance", 0),
        ("true", None, 1),
        ("custom_paused-for-mig-change", "Maintenance", 0),
    ]:
        labels = {UPGRADE_STATE: "upgrade-done", "nvidia.com/gpu.deploy.device-plugin": value}
        kube.patch("Node", "gpu1", {"metadata": {"labels": labels}})
        becomes(lambda: (node.status().get("errorCode"), len(holding_nvml(node))), (code, open_handles))
        assert probe(f"{node.url}/healthz")


def test_an_agent_that_has_lost_its_devices_publishes_why_and_then_fails_its_liveness_probe(machine):
    node = machine().start(**QUICK)
    with node.nvml.change() as nvml:
        nvml.failures["*"] = pynvml.NVML_ERROR_UNKNOWN
    eventually(lambda: not probe(f"{node.url}/healthz"))
    status = node.status()
    assert (status["errorCode"], "systemd reload" in status["error"]) == ("NvmlFailed", True)

    node.agent.restart()
    node.agent.wait_until(node.ready)
    assert node.status()["errorSince"] == status["errorSince"]

    with node.nvml.change() as nvml:
        nvml.failures.clear()
    becomes(lambda: node.status().keys() & {"errorCode", "errorSince"}, set())
    assert probe(f"{node.url}/healthz")


def test_one_cards_trouble_leaves_the_rest_reporting(machine, kube):
    node = machine(cards=5, replicas=2)
    unsupported, forbidden, lost, hung, fine = cards = node.nvml.cards
    for number, card in enumerate(cards):
        node.run(node.admit(pod(f"p{number}"), f"{card.uuid}::0"), card, 1000, 20)
    node.start(**QUICK)

    with node.nvml.change():
        unsupported.failures["nvmlDeviceGetUtilizationRates"] = pynvml.NVML_ERROR_NOT_SUPPORTED
        forbidden.failures["nvmlDeviceGetComputeRunningProcesses_v3"] = pynvml.NVML_ERROR_NO_PERMISSION
        lost.failures["*"] = pynvml.NVML_ERROR_GPU_IS_LOST
        hung.failures["nvmlDeviceGetPowerUsage"] = HANG
    node.run(None, fine, 4000)
    expected = [
        (True, 22500, 1000, None, False),
        (True, 22500, 1000, 20, True),
        (False, 22500, None, None, True),
        (False, 22500, None, None, True),
        (True, 22500, 5000, 20, False),
    ]
    keys = "healthy", "memoryMiB", "usedMiB", "utilization", "unmatched"
    becomes(lambda: devices(node, *keys), expected)
    assert pods(node, "usedMiB", "peakMiB", device=3) == {"p3": (None, 1000)}
    assert "hangs" in devices(node, "problem")[3]
    becomes(lambda: sorted(event["reason"] for event in kube.events("gpu1")), ["GpuUnhealthy"] * 2)

    # A new agent can't even learn the lost card's UUID from NVML.
    node.agent.restart()
    node.run(None, fine, 1000)
    becomes(lambda: devices(node, *keys), [*expected[:4], (True, 22500, 6000, 20, False)])
    assert devices(node, "uuid") == [card.uuid for card in cards]


def test_a_fatal_xid_marks_the_card_until_it_is_offered_afresh_and_an_applications_does_not(machine):
    node = machine(cards=2, replicas=2).start(**QUICK)
    first, second = node.nvml.cards
    with node.nvml.change() as nvml:
        nvml.xids += [(first.uuid, 43, None), (second.uuid, 79, None), (second.uuid, 79, None)]
    becomes(lambda: devices(node, "healthy"), [True, False])
    assert values(node, "gpu_xid_errors_total", "xid", fatal="true") == {"79": 2}
    assert values(node, "gpu_xid_errors_total", "xid", fatal="false") == {"43": 1}

    node.agent.restart()
    node.agent.wait_until(node.ready)
    assert devices(node, "problem") == ["", "Xid 79: the card reported a fatal error"]

    # The plugin withdraws one replica, and offers it again once the card is reset and itself restarted.
    ids = node.kubelet.offered["nvidia.com/gpu"]
    withdrawn = [ids.pop(0), ids.pop()]
    becomes(lambda: devices(node, "healthy", "replicas"), [(False, 2), (False, 2)])
    ids += withdrawn
    becomes(lambda: devices(node, "healthy"), [True, True])


def test_what_a_card_or_a_slice_cannot_tell_is_unknown_not_idle(machine):
    node = machine(cards=2, model=A100, mig=["3g.20gb", "2g.10gb"], mig_cards=1)
    parent, unified = node.nvml.cards
    unified.usable = None
    parent.failures["nvmlDeviceGetMemoryInfo_v2"] = pynvml.NVML_ERROR_NO_PERMISSION
    piece = parent.slices[1]
    node.run(node.admit(pod("sliced", resource="nvidia.com/mig-2g.10gb"), piece.uuid), piece, 7000, 90)
    node.run(node.admit(pod("unified"), unified.uuid), unified, None, 60)
    node.start(**QUICK)

    assert devices(node, "healthy", "memoryMiB", "usedMiB", "utilization") == [
        (True, 20096, 0, None),
        (True, 9984, 7000, None),
        (True, None, None, 60),
    ]
    assert pods(node, "usedMiB", "utilization", "idleSince", device=1) == {"sliced": (7000, None, None)}
    assert pods(node, "usedMiB", "peakMiB", "utilization", device=2) == {"unified": (None, None, 60)}
    assert values(node, "pod_memory_used_bytes", "pod") == {"sliced": 7000 * MIB}
    assert values(node, "pod_utilization_ratio", "pod") == {"unified": 0.6}
    assert unified.uuid not in values(node, "gpu_memory_used_bytes", "uuid")
    assert values(node, "gpu_power_watts", "uuid") == {parent.uuid: 70, unified.uuid: 70}


def test_a_crash_in_the_library_keeps_the_last_devices_and_is_recovered_from(machine):
    node = machine().start(**QUICK)
    with node.nvml.change() as nvml:
        nvml.failures["nvmlDeviceGetCount_v2"] = CRASH
    eventually(lambda: "crashed" in node.status()["error"])
    assert devices(node, "memoryMiB") == [22500]
    assert not node.series("gpupack_gpu_memory_used_bytes")

    with node.nvml.change() as nvml:
        nvml.failures.clear()
    becomes(lambda: node.status()["error"], "")


def test_a_driver_that_hangs_is_reported_and_its_reader_dies_with_the_agent(machine):
    node = machine().start(**QUICK)
    [child] = holding_nvml(node)
    with node.nvml.change() as nvml:
        nvml.failures["nvmlDeviceGetCount_v2"] = HANG
    eventually(lambda: "does not answer" in node.status()["error"])
    assert devices(node, "memoryMiB") == [22500]

    os.kill(node.agent.pid, signal.SIGKILL)
    eventually(lambda: not read(f"/proc/{child}/maps"), what="the child to die")  # a zombie's are empty
