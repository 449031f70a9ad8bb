"""Which peaks are stored, how often, and that a team's next pod is sized by them."""

import pytest

from cluster.history import DAY_SECONDS, GpuHistory, Peak, day_of, history_name, suggested_mib, workload_of
from cluster.objects import Metadata
from extender.ledger.daily_peaks import DailyPeaks
from lab.hardware import NodeSpec
from lab.wait import eventually
from tests.eviction.builders import Site
from tests.extender.builders import NOW, at, use
from tests.extender.driver import CHART
from tests.tools.scenes import limited_user


class Stored(Site):
    def __init__(self):
        super().__init__(pinned=True)
        self.stored = {}
        self.peaks = DailyPeaks(self.ledger, lambda key: self.stored.get(key, []))
        self.add(replicas=64)

    def uses(self, name, mib, age=3600, traits=None, **more):
        if name not in self.lines:
            self.start(name, 0.1, traits={"workload": f"Job/{name}", **(traits or {})})
        self.lines[name] = "A", use(name, mib, replicas=0, age=age, **more)
        self.report_all()

    def write(self):
        """Do one second's writes, and return how many there were."""
        self.ledger.refresh()
        for key in (due := self.peaks.due()):
            self.stored[key] = self.peaks.merged(key)
            self.peaks.written(key, self.stored[key])
        return len(due)


def test_steady_workloads_cost_one_write_a_day_each_and_at_most_one_a_second():
    site = Stored()
    for number in range(30):
        site.uses(f"w{number}", 100)
    assert [site.write() for _ in range(4)] == [10, 10, 10, 0]
    site.uses("w0", 101)
    assert site.write() == 0
    site.now += DAY_SECONDS
    site.report_all()
    assert [site.write() for _ in range(31)] == [1] * 30 + [0]


@pytest.mark.parametrize("completed", [False, True])
def test_a_pod_that_has_not_warmed_up_starts_a_history_only_by_completing(completed):
    site = Stored()
    site.write()
    site.uses("short", 3000, age=5)
    assert site.write() == 0
    site.end("short")
    if completed:
        site.peaks.completed("short")
    assert site.write() == completed


@pytest.mark.parametrize(("mib", "idle", "writes"), [(420, True, 0), (420, False, 1), (4000, True, 1)])
def test_a_pod_that_has_only_opened_the_card_starts_no_history(mib, idle, writes):
    site = Stored()
    site.uses("notebook", mib, idle_since=at(NOW - 3500) if idle else None)
    assert site.write() == writes


@pytest.mark.parametrize(("mib", "days"), [(3000, 1), (5000, 2)])
def test_a_pod_that_is_loading_can_raise_a_history_but_not_prolong_it(mib, days):
    site, key = Stored(), ("default", "Job/job")
    site.stored[key] = [Peak(day=day_of(NOW - DAY_SECONDS), mib=4000)]
    site.uses("job", mib, age=5)
    site.write()
    assert len(site.stored[key]) == days


def test_the_peak_of_a_pod_that_fills_its_size_is_stored_as_such():
    site = Stored()
    site.uses("vllm", 8000, traits={"fills_size": True})
    site.write()
    assert suggested_mib(site.stored["default", "Job/vllm"]) == 8000


def test_peaks_last_for_eight_days():
    history = GpuHistory(peaks=[Peak(day=day_of(NOW - days * DAY_SECONDS), mib=days) for days in (0, 7, 8)])
    assert [peak.mib for peak in history.recent(NOW)] == [0, 7]


@pytest.mark.parametrize(
    ("kind", "name", "workload"),
    [
        ("ReplicaSet", "web-abc", "Deployment/web"),
        ("Job", "nightly-29873400", "CronJob/nightly"),
        ("Job", "once", "Job/once"),
    ],
)
def test_a_workload_outlasts_its_replica_sets_and_jobs(kind, name, workload):
    owner = {"kind": kind, "name": name, "controller": True}
    assert workload_of(Metadata(labels={"pod-template-hash": "abc"}, owner_references=[owner])) == workload


@pytest.mark.chart(**CHART)
def test_a_pod_that_comes_back_after_a_restart_gets_the_size_that_its_first_run_needed(
    cluster, installed, plane, kube, gpupack
):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("trainer", policy={"memory": "auto"}, uses_mib=4000, runs_for=5)
    eventually(lambda: kube.find("GpuHistory", history_name("Pod/trainer"), "default"))
    kube.delete("Pod", "trainer")
    eventually(lambda: not kube.find("Pod", "trainer"))
    installed.extender.restart()
    installed.webhook.restart()

    cluster.run("trainer", policy={"memory": "auto"})

    assert cluster.charge("trainer")["MiB"] == 4608
    team = limited_user(plane, in_default=["pods", "gpuhistories"])
    workloads = gpupack("rightsize", "-o", "json", "--kubeconfig", team).json["workloads"]
    [found] = [each for each in workloads if "trainer" in str(each)]
    assert (found["peakMiB"], found["suggestedMiB"]) == (4000, 4608)
