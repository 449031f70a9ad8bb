"""What takes hours, or an unlucky order of events, on a clock of our own."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.changes import reason_to_write
from agent.history import Peak
from agent.observer import Observer
from agent.pods import HANDOVER, NodePod, PodCache
from agent.report import moment
from agent.sources import MIB, NO_POD, Allocation, Gpu, Owner, PodResources, Process, Sample, Xid
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.objects import Node
from cluster.settings import Settings
from lab.hardware import GPU
from lab.manifests import pod

HOUR = 3600


class Bench:
    """A node with one pod, `a`. PID 1 is in the cgroup of the UID `old`."""

    def __init__(self):
        self.cache = PodCache(Settings())
        self.observer = Observer(self.cache, Settings())
        self.put("old")

    def put(self, uid, phase="Pending", **annotations):
        manifest = pod("a", annotations=annotations)
        manifest["metadata"]["uid"] = uid
        self.cache.put(NodePod.model_validate(manifest | {"status": {"phase": phase}}))

    def see(self, now, *gpus, given=(), xids=(), offered=None, error=""):
        kubelet = PodResources(
            tuple(Allocation("default", "a", "main", GPU, each) for each in given), offered, error
        )
        owners = {1: Owner("old")} if any(gpu.processes for gpu in gpus) else {}
        report = self.observer.observe(Sample(gpus, xids), kubelet, owners, Node(), now)
        return [device.published() for device in report.devices]


def card(uuid="GPU-a", mib=0, busy=0, **fields):
    processes = (Process(1, mib * MIB, busy),) if mib else ()
    figures = {
        "memory_bytes": 22500 * MIB,
        "used_bytes": mib * MIB,
        "utilization": busy,
        "processes": processes,
    }
    return Gpu(uuid, **figures | fields)


def uids(devices):
    return [[(each.uid, each.replicas) for each in device.pods] for device in devices]


@pytest.fixture
def bench():
    return Bench()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 500), st.integers(0, 50)), min_size=1))
def test_a_peak_forgets_nothing_within_its_window_and_soon_forgets_the_rest(steps):
    peak, now, seen = Peak(2400), 0, []
    for wait, value in steps:
        now += wait
        seen.append((now, value))
        peak.add(value, now)
        within = [max(value for at, value in seen if now - at < span) for span in (2400, 2411)]
        assert within[0] <= peak.value(now) <= within[1]


def test_a_peak_lasts_four_hours_across_a_restart_and_a_crash_of_the_container(bench):
    [device] = bench.see(HOUR, card(mib=9000))
    restarted = Bench()
    restarted.observer.restore(
        GpuNodeStatus(observed_at=moment(HOUR), devices=[device]), now=2 * HOUR, booted_at=0
    )
    assert restarted.see(2 * HOUR, card())[0].pods == []
    [use] = restarted.see(4.9 * HOUR, card(mib=2000))[0].pods
    assert (use.peak_mib, use.first_used_at) == (9000, moment(HOUR))
    assert restarted.see(5.1 * HOUR, card(mib=2000))[0].pods[0].peak_mib == 2000


def test_utilization_is_smoothed_and_any_work_ends_idleness(bench):
    readings = [bench.see(100 + n, card(mib=100, busy=busy))[0] for n, busy in enumerate([0, 0, 90, 0])]
    assert [device.utilization for device in readings] == [0, 0, 30, 22]
    assert [device.pods[0].idle_since for device in readings] == [moment(100), moment(100), None, moment(103)]
    assert bench.see(200, card(mib=100, busy=70))[0].pods[0].utilization == 70


def test_a_recreated_pod_is_not_given_its_predecessors_card_or_memory(bench):
    cards = card("GPU-a", mib=5000), card("GPU-b")
    assert uids(bench.see(0, *cards, given=["GPU-a::0"])) == [[("old", 1)], []]
    bench.put("new")
    assert uids(bench.see(1, *cards, given=["GPU-a::0"])) == [[], []]
    bench.put("new", "Running")
    for now in (2, 60):
        devices = bench.see(now, *cards, given=["GPU-a::0", "GPU-b::0"])
        assert uids(devices) == [[], [("new", 1)]]
        assert (devices[0].used_mib, devices[1].pods[0].peak_mib) == (5000, 0)


@pytest.mark.parametrize(("phase", "now"), [("Running", 1), ("Pending", HANDOVER)])
def test_a_recreated_pod_may_get_the_very_same_replica(bench, phase, now):
    bench.see(0, card(), given=["GPU-a::0"])
    bench.put("new", phase)
    assert uids(bench.see(now, card(), given=["GPU-a::0"])) == [[("new", 1)]]


def test_without_the_kubelet_a_pod_keeps_its_card_and_its_peak_between_processes(bench):
    bench.see(0, card("GPU-a", mib=9000), card("GPU-b"), error="no socket")
    devices = bench.see(1, card("GPU-a"), card("GPU-b"), error="no socket")
    assert uids(devices) == [[("old", 1)], []]
    assert (devices[0].pods[0].used_mib, devices[0].pods[0].peak_mib) == (0, 9000)
    bench.put("old", "Succeeded")
    assert uids(bench.see(2, card("GPU-a"), error="no socket")) == [[], []]


def test_a_pod_that_has_no_process_keeps_its_card_through_a_kubelet_restart(bench):
    bench.see(0, card(), given=["GPU-a"])
    assert uids(bench.see(10, card(), error="unavailable")) == [[("old", 1)]]


def test_a_finished_pod_is_not_listed_and_a_static_pod_is(bench):
    bench.put("old", "Succeeded")
    assert uids(bench.see(0, card(mib=100), given=["GPU-a"])) == [[]]
    bench.put("mirror", **{"kubernetes.io/config.mirror": "old"})
    assert bench.see(1, card(mib=100))[0].pods[0].used_mib == 100


def test_memory_in_use_with_no_process_in_sight_is_not_taken_for_an_idle_pod(bench):
    hidden = card(used_bytes=9000 * MIB)
    assert not bench.see(0, hidden)[0].unmatched
    [device] = bench.see(1, hidden, given=["GPU-a"])
    assert (device.unmatched, device.pods[0].used_mib, device.pods[0].idle_since) == (True, None, None)


@pytest.mark.parametrize(("mib", "used"), [(526, None), (28, 0)])
def test_a_pod_is_not_idle_if_its_processes_may_be_on_a_list_that_cant_be_read(bench, mib, used):
    server = Process(2, 28 * MIB, 0)
    sample = Sample((card(used_bytes=mib * MIB, processes=(server,), partial=True),))
    kubelet = PodResources((Allocation("default", "a", "main", GPU, "GPU-a::0"),))
    [device] = bench.observer.observe(sample, kubelet, {2: NO_POD}, Node(), 100).devices
    [use] = device.published().pods
    assert (use.used_mib, use.utilization, use.idle_since is None) == (used, used, used is None)


def test_a_card_that_vanishes_stays_listed_but_one_that_is_replaced_does_not(bench):
    bench.see(0, card("GPU-a"), card("GPU-b", index=1))
    for now in (1, 2):
        found = [(each.uuid, each.healthy, each.memory_mib) for each in bench.see(now, card("GPU-b"))]
        assert found == [("GPU-b", True, 22500), ("GPU-a", False, 22500)]
    assert [each.uuid for each in bench.see(3, card("GPU-c"), card("GPU-b"))] == ["GPU-c", "GPU-b"]


@pytest.mark.parametrize(("offered", "listed"), [(["GPU-a", "GPU-b"], 2), (["GPU-a"], 1)])
def test_a_vanished_card_outlasts_a_restart_while_a_pod_could_be_given_it(bench, offered, listed):
    devices = bench.see(0, card("GPU-a"), card("GPU-b", index=1))
    restarted = Bench()
    restarted.observer.restore(GpuNodeStatus(devices=devices), now=1, booted_at=0)
    for now in (1, 2):
        found = restarted.see(now, card("GPU-a"), offered={GPU: offered})
        assert [each.healthy for each in found] == [True, False][:listed]


def test_a_card_that_was_never_readable_is_named_by_the_kubelet(bench):
    broken = Gpu("", index=1, processes=None, fault="lost")
    devices = bench.see(0, card(), broken, offered={GPU: ["GPU-a", "GPU-b"]})
    assert [(each.uuid, each.healthy, each.resource) for each in devices] == [
        ("GPU-a", True, GPU),
        ("GPU-b", False, GPU),
    ]


def test_an_xid_strikes_its_slice_or_else_them_all_and_a_reboot_clears_it(bench):
    gpus = card(mig_enabled=True), *(card(f"MIG-{n}", parent="GPU-a", instance=n) for n in (1, 2))
    assert [each.healthy for each in bench.see(0, *gpus, xids=[Xid("GPU-a", 95, 2)])] == [True, False]
    devices = bench.see(1, *gpus, xids=[Xid("GPU-a", 79)])
    assert [each.problem[:6] for each in devices] == ["Xid 79", "Xid 95"]

    rebooted = Bench()
    rebooted.observer.restore(GpuNodeStatus(observed_at=moment(1), devices=devices), now=100, booted_at=50)
    assert [each.healthy for each in rebooted.see(100, *gpus)] == [True, True]
    lost = rebooted.see(101, Gpu("GPU-a", fault="lost"))
    assert [(each.uuid, each.healthy) for each in lost] == [("MIG-1", False), ("MIG-2", False)]


def status(used=4000, peak=5000, stray=0, busy=50, replicas=1, problem=""):
    use = PodUse(uid="a", replicas=replicas, used_mib=used, peak_mib=peak)
    return GpuNodeStatus(
        devices=[Device(used_mib=used + stray, utilization=busy, problem=problem, pods=[use])]
    )


@pytest.mark.parametrize(
    ("new", "age", "last", "reason"),
    [
        (status(replicas=2), 0, "change", "change"),
        (status(problem="lost"), 0, "change", "change"),
        (status(peak=5200), 0, "change", "reading"),
        (status(stray=200), 0, "change", "reading"),
        (status(stray=-200), 1, "reading", None),
        (status(stray=-200), 5, "reading", "reading"),
        (status(used=2000), 1, "change", None),
        (status(used=2000), 5, "change", "reading"),
        (status(busy=90), 5, "change", "reading"),
        (status(used=4300, busy=70, stray=60), 39, "heartbeat", None),
        (status(busy=60), 15, "reading", "settled"),
        (status(busy=60), 15, "settled", None),
        (status(), 39, "change", None),
        (status(), 40, "heartbeat", "heartbeat"),
    ],
)
def test_a_write_is_made_for_what_matters(new, age, last, reason):
    assert reason_to_write(status(), new, age=age, heartbeat=40, last=last) == reason


@pytest.mark.parametrize(("idle_seconds", "reason"), [(10, None), (60, "change")])
def test_a_pod_that_wakes_after_long_idleness_is_written_at_once(idle_seconds, reason):
    stored, awake = status(), status()
    awake.observed_at = datetime.fromtimestamp(1000, UTC)
    stored.devices[0].pods[0].idle_since = datetime.fromtimestamp(1000 - idle_seconds, UTC)
    assert reason_to_write(stored, awake, age=1, heartbeat=40, last="heartbeat") == reason
