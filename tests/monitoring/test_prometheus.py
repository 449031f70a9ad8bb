"""A real Prometheus scrapes all three services in the lab, and runs the dashboard and the alerts."""

import itertools
import math
import re
import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cluster import names
from lab.hardware import A100, NodeSpec
from lab.helm import NAMESPACE
from lab.http import fetch
from lab.manifests import pod
from lab.wait import eventually
from tests.monitoring.files import ALERTS, ALERTS_FILE, DASHBOARD, MANUAL
from tests.rigs.prometheus import Prometheus

MIB = 2**20


def queries():
    """Each of the dashboard's queries, by its panel, with the variables as Grafana first sets them."""
    values = {"$__rate_interval": "1m", "$__range": "10m", "$__interval": "1s", "$__interval_ms": "1000"}
    values |= {f"${each['name']}": each.get("allValue") for each in DASHBOARD["templating"]["list"]}
    return {
        (panel["id"], panel["title"], target["refId"]): re.sub(
            r"\$\w+", lambda name: values[name[0]], target["expr"]
        )
        for panel in DASHBOARD["panels"]
        for target in panel.get("targets", [])
    }


@pytest.mark.chart(monitoring={"serviceMonitor": {"enabled": True}})
def test_every_panel_has_data_and_every_alert_runs(installed, fleet, plane, kube):
    shared, _ = fleet.add_all(
        [NodeSpec("shared", cards=2, replicas=4), NodeSpec("mig", A100, mig=["3g.20gb"] * 2)]
    )
    shared.start_stray(1000)
    shared.raise_xid(31)
    kube.patch(
        "Node", "shared", {"metadata": {"annotations": {names.CORDON_PREFIX + shared.device(1).uuid: "a"}}}
    )
    jobs = {
        "gpupack-webhook": [installed.webhook.url()],
        "gpupack-scheduler": [installed.extender.url(port="tls-metrics").replace("http", "https", 1)],
        "gpupack-agent": [fleet.metrics_url(node.name) for node in fleet],
    }
    token = plane.token("gpupack-metrics", NAMESPACE)
    with Prometheus(plane.sandbox, jobs, [ALERTS_FILE], token=token) as prometheus:
        eventually(lambda: [value for _, value in prometheus.query("up")] == [1] * 4)
        quota = {"hard": {"limits.gpupack.io/memory": "1Ti"}}
        kube.create({"kind": "ResourceQuota", "metadata": {"name": "gpu"}, "spec": quota})
        eventually(lambda: names.PLUGIN_GPU in str(kube.create(pod("trial", "0.1"), dry_run=True)["spec"]))
        kube.create(pod("greedy", policy={"memory": "2Gi"}, uses_mib=3000, utilization=40))
        kube.create(pod("sliced", resource="nvidia.com/mig-3g.20gb", uses_mib=8000))
        numbers = itertools.count()

        def answers():
            # A rate needs its counter to move between two scrapes.
            kube.create(pod(f"too-big-{next(numbers)}", policy={"memory": "100Gi"}))
            found = {key: [value for _, value in prometheus.query(query)] for key, query in queries().items()}
            assert not [key for key, values in found.items() if all(map(math.isnan, values))]
            by_title = {title: values for (_, title, _), values in reversed(found.items())}
            assert by_title["GPUs"] == [3]
            assert by_title["Memory used"] == [pytest.approx(12000 / (2 * 22500 + 2 * 20096))]
            assert by_title["Used as a share of the size"] == [pytest.approx(3000 / 2048)]
            assert [
                len(by_title[title]) for title in ("Power draw", "Temperature", "Memory temperature")
            ] == [3] * 3
            return True

        eventually(answers)

        def choices(variable):
            metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
            return label, {labels[label] for labels, _ in prometheus.query(metric)}

        # One slow scrape hides its series until the next.
        offered = {"model": {"NVIDIA L4", A100.name}, "node": {"shared", "mig"}, "namespace": {"default"}}
        eventually(lambda: dict(map(choices, DASHBOARD["templating"]["list"][1:])) == offered)

        def alerts():
            return [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]

        eventually(lambda: {rule["name"] for rule in alerts() if rule["health"] == "ok"} == set(ALERTS))
        expected = {"GpupackPodOverSize", "GpupackPodsWaiting"}
        eventually(lambda: {rule["name"] for rule in alerts() if rule["alerts"]} == expected)
        # A rule over a misspelt metric is healthy too, and silent for ever.
        used = {name for rule in ALERTS.values() for name in re.findall(r"gpupack_\w+", rule["expr"])}
        assert used <= set(prometheus.api("label/__name__/values"))

        kube.delete("Pod", "greedy")
        eventually(lambda: not prometheus.query('{__name__=~"gpupack_.*", pod="greedy"}'))


def test_the_manual_lists_every_metric_and_they_follow_the_conventions(installed, fleet):
    fleet.add(NodeSpec("gpu1"))
    pages = [
        fetch(url)[1]
        for url in (installed.webhook.url(), installed.extender.url(), fleet.metrics_url("gpu1"))
    ]
    exported = {
        family.name + "_total" * (family.type == "counter")
        for page in pages
        for family in text_string_to_metric_families(page)
        if not family.name.startswith(("python_", "process_")) and not family.name.endswith("_created")
    }
    assert exported == set(re.findall(r"^\| `(gpupack_\w+)`", MANUAL, re.MULTILINE))

    for page in pages if shutil.which("promtool") else ():
        done = subprocess.run(
            ["promtool", "check", "metrics"], input=page, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr


def test_only_a_caller_that_may_get_metrics_reads_the_names_of_pods(installed, fleet, plane, kube):
    fleet.add(NodeSpec("gpu1"))
    kube.create(pod("secret-project"))
    for name in ("tenant", "monitor"):
        kube.create({"kind": "ServiceAccount", "metadata": {"name": name}})
    subjects = [{"kind": "ServiceAccount", "name": "monitor", "namespace": "default"}]
    binding = {"roleRef": {"kind": "ClusterRole", "name": "gpupack-metrics"}, "subjects": subjects}
    kube.create({"kind": "ClusterRoleBinding", "metadata": {"name": "monitor"}, **binding})
    private = installed.extender.url(port="tls-metrics").replace("http", "https", 1)

    eventually(lambda: "secret-project" in fetch(private, token=plane.token("monitor", "default"))[1])
    assert [fetch(private, token=each)[0] for each in ("", "junk", plane.token("tenant", "default"))] == [
        401,
        401,
        403,
    ]
    public = fetch(installed.extender.url())[1]
    assert ("gpupack_extender_cards{" in public, "secret-project" in public, 'namespace="' in public) == (
        True,
        False,
        False,
    )
