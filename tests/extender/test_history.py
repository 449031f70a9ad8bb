"""Which peaks are stored, how often, and that a team's next pod is sized by them."""

import pytest

from cluster.history import DAY_SECONDS, GpuHistory, Peak, day_of, history_name, workload_of
from cluster.objects import Metadata
from extender.ledger.daily_peaks import DailyPeaks
from lab import http
from lab.hardware import NodeSpec
from lab.wait import eventually
from tests.eviction.builders import Site
from tests.extender.builders import NOW, use
from tests.extender.driver import CHART
from tests.tools.scenes import limited_user


class Stored(Site):
    def __init__(self):
        super().__init__(pinned=True)
        self.stored = {}
        self.peaks = DailyPeaks(self.ledger, lambda key: self.stored.get(key, []))
        self.add(replicas=64)

    def uses(self, name, mib, age=3600):
        if name not in self.lines:
            self.start(name, 0.1, traits={"workload": f"Job/{name}"})
        self.lines[name] = "A", use(name, mib, replicas=0, age=age)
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


@pytest.mark.parametrize("failed", [False, True])
def test_a_short_job_counts_once_it_has_ended_well(failed):
    site = Stored()
    site.write()
    site.uses("short", 3000, age=5)
    assert site.write() == 0
    if failed:
        site.peaks.forget("short")
    site.end("short")
    assert site.write() == (not failed)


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
def test_a_notebook_that_comes_back_after_a_restart_gets_its_learned_size(
    cluster, installed, plane, kube, gpupack
):
    cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("notebook", policy={"memory": "auto"}, uses_mib=4000)
    eventually(lambda: http.metric(cluster.url("/metrics"), "gpupack_extender_pod_used_bytes"))
    kube.delete("Pod", "notebook")
    eventually(
        lambda: (
            kube.find("GpuHistory", history_name("Pod/notebook"), "default")
            and not kube.find("Pod", "notebook")
        )
    )
    installed.extender.restart()
    installed.webhook.restart()

    cluster.run("notebook", policy={"memory": "auto"})

    assert cluster.charge("notebook")["MiB"] == 4608
    team = limited_user(plane, in_default=["pods", "gpuhistories"])
    workloads = gpupack("rightsize", "-o", "json", "--kubeconfig", team).json["workloads"]
    [found] = [each for each in workloads if "notebook" in str(each)]
    assert (found["peakMiB"], found["suggestedMiB"]) == (4000, 4608)
