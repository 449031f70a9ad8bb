"""The manual's page on teams: its quota on a real cluster, and its query on a real Prometheus."""

import shutil
import subprocess
import time

import pytest

from lab import http
from lab.hardware import NodeSpec
from lab.http import fetch
from lab.manifests import pod
from lab.wait import eventually
from tests.manual import blocks_in, manifests_in
from tests.rigs.prometheus import Prometheus

MIB, DAY = 2**20, 24 * 3600
RESERVED = "gpupack_extender_team_reserved_cards"


def backfill(page, folder, end):
    """Store eight days of a scrape's samples. Of two replicas, each is down for a day, and `late` is new."""
    samples = [line for line in page.splitlines() if line.startswith(RESERVED + "{")]
    lines = [
        f"{sample.replace('{', '{replica=' + replica + ',')} {end - age}"
        for replica, down in (('"a"', 2), ('"b"', 4))
        for sample in samples
        for age in range(DAY if "late" in sample else 8 * DAY, -1, -240)
        if age // DAY != down
    ]
    (folder / "samples").write_text("\n".join([*lines, "# EOF\n"]))
    command = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=200h", "samples", "data"]
    subprocess.run(["promtool", *command], cwd=folder, check=True, capture_output=True)
    return folder / "data"


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_a_weeks_card_hours_count_every_kind_of_pod_once(installed, fleet, plane, kube, tmp_path):
    fleet.add_all([NodeSpec("shared", replicas=4), NodeSpec("whole")])
    for team in ("research", "late"):
        plane.create_namespace(team)
    for quota in manifests_in("teams.md", "Set a budget"):
        kube.apply(quota)
    shared, whole = ({"nodeSelector": {"kubernetes.io/hostname": name}} for name in ("shared", "whole"))
    kube.create(pod("sized", namespace="research", policy={"memory": "4Gi"}, uses_mib=1000, **shared))
    kube.create(pod("unsized", namespace="research", uses_mib=2000, **shared))
    kube.create(pod("whole", namespace="research", uses_mib=3000, **whole))
    kube.create(pod("recent", namespace="late", policy={"memory": "2Gi"}, uses_mib=500, **shared))

    def mib(metric, **labels):
        return (
            http.metric(installed.extender.url(port=8888), f"gpupack_extender_{metric}_bytes", **labels) / MIB
        )

    expected = {"sized": (4096, 1000), "unsized": (5625, 2000), "whole": (22500, 3000), "recent": (2048, 500)}
    eventually(
        lambda: {n: (mib("pod_reserved", pod=n), mib("pod_used", pod=n)) for n in expected} == expected
    )
    assert (mib("team_used", namespace="research"), mib("budget", namespace="research")) == (6000, 40960)

    end = int(time.time()) // 60 * 60 - 30
    data = backfill(fetch(installed.extender.url(port=8888))[1], tmp_path, end)
    (query,) = blocks_in("teams.md", "Chargeback", "promql")
    with Prometheus(plane.sandbox, {}, data=data) as prometheus:
        answer = prometheus.api("query", query=query, time=str(end))["result"]
    assert {each["metric"]["namespace"]: float(each["value"][1]) for each in answer} == pytest.approx(
        {"research": (4096 + 5625 + 22500) / 22500 * 7 * 24, "late": 2048 / 22500 * 24}
    )
