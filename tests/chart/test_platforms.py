"""What the chart does for managed clusters, GitOps, busy API servers and reinstalls."""

import asyncio
import json
import re
import shutil
import subprocess
import time

import pytest
import yaml

from cluster import lease
from cluster.api import Api
from cluster.objects import timestamp
from lab import caches, helm
from lab.wait import eventually
from tests.chart.rendered import NAMESPACE, containers, defaults, documents, named, pod_of, template

SCHEDULER = "gpupack-scheduler"
COMPONENTS = ("webhook", "scheduler", "agent")


@pytest.mark.parametrize(
    ("cluster", "tag", "path"),
    [
        ("v1.30.14", "", "/healthz"),
        ("v1.31.0-eks-e386d34", "", "/readyz"),
        ("v1.35.2+k3s1", "", "/readyz"),
        ("v1.31.4", "v1.30.14-eks-1-30-40", "/healthz"),
        ("v1.30.14", "1.31.4", "/readyz"),
        ("v1.34.1", "mirrored", "/readyz"),
    ],
)
def test_kube_scheduler_is_ready_only_once_synced_where_it_can_tell(cluster, tag, path):
    done = template(f"--kube-version={cluster}", values={"scheduler": {"image": {"tag": tag}}})
    scheduler = containers(pod_of(documents(done.stdout), "scheduler"))["kube-scheduler"]
    assert scheduler["readinessProbe"]["httpGet"]["path"] == path


def test_our_pods_have_a_priority_that_preempts_nothing():
    assert {pod_of(defaults(), each)["spec"]["priorityClassName"] for each in COMPONENTS} == {
        "gpupack-service"
    }
    assert named(defaults(), "PriorityClass", "gpupack-service")["preemptionPolicy"] == "Never"
    chosen = helm.render({"agent": {"priorityClassName": "system-node-critical"}})
    assert pod_of(chosen, "agent")["spec"]["priorityClassName"] == "system-node-critical"


@pytest.mark.parametrize("provider", ["builtin", "cert-manager", "openshift"])
def test_aks_is_told_to_leave_the_namespace_selector_alone(provider):
    objects = helm.render({"certificates": {"provider": provider}})
    annotations = named(objects, "MutatingWebhookConfiguration", "gpupack")["metadata"]["annotations"]
    assert annotations["admissions.enforcer/disabled"] == "true"


def enforced_namespace():
    parts = {part: {"enabled": True} for part in ("serviceMonitor", "alerts", "dashboard")}
    return helm.render({"monitoring": {"namespaceLabel": "exported_namespace", **parts}})


def test_with_an_enforced_namespace_the_dashboard_reads_the_exported_one():
    dashboard = json.loads(
        named(enforced_namespace(), "ConfigMap", "gpupack-dashboard")["data"]["gpupack.json"]
    )
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    text = json.dumps([targets, [variable["query"] for variable in dashboard["templating"]["list"]]])
    assert set(re.findall(r"[\w$]*namespace", text)) == {"exported_namespace", "$namespace"}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool: apt-get install prometheus")
def test_with_an_enforced_namespace_alerts_name_the_gpu_pod(tmp_path):
    objects = enforced_namespace()
    _, endpoint = named(objects, "ServiceMonitor", "gpupack")["spec"]["endpoints"]
    restored = {(*rule["sourceLabels"], rule["targetLabel"]) for rule in endpoint["metricRelabelings"]}
    assert restored == {("exported_pod", "pod"), ("exported_container", "container")}

    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(named(objects, "PrometheusRule", "gpupack")["spec"]))
    series = 'gpupack_pod_idle{namespace="gpupack-system", exported_namespace="%s", pod="notebook"}'
    firing = 'ALERTS{alertname="GpupackPodIdle", alertstate="firing", severity="info", %s}'
    case = {
        "interval": "1m",
        "input_series": [
            {"series": series % "idle-team", "values": "1x300"},
            {"series": series % "busy-team", "values": "0x300"},
        ],
        "promql_expr_test": [
            {
                "expr": 'ALERTS{alertname="GpupackPodIdle"}',
                "eval_time": "245m",
                "exp_samples": [
                    {"labels": firing % 'exported_namespace="idle-team", pod="notebook"', "value": 1}
                ],
            }
        ],
    }
    (path := tmp_path / "cases.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [case]})
    )
    done = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def account(plane):
    """The token of the scheduler's account, with the chart's roles and FlowSchema and none of its pods."""
    plane.create_namespace(NAMESPACE)
    for obj in defaults():
        if obj["kind"] in ("ServiceAccount", "Role", "RoleBinding", "FlowSchema"):
            plane.kube.apply(obj)
    caches.catch_up(plane.kube)
    return plane.token(SCHEDULER, NAMESPACE)


def hold(kube, holder, age):
    renewed = f"{timestamp(time.time() - age)[:-1]}.000000Z"
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed}
    kube.apply({"kind": "Lease", "metadata": {"name": SCHEDULER, "namespace": NAMESPACE}, "spec": spec})


def test_the_lease_is_renewed_at_the_priority_of_leader_elections(plane, kube, account):
    level = kube.get("PriorityLevelConfiguration", "leader-election")["metadata"]["uid"]

    async def level_of(path):
        async with Api.connect(plane.write_kubeconfig(account)) as api, api._open("GET", path) as response:
            return response.headers["X-Kubernetes-Pf-Prioritylevel-Uid"]

    hold(kube, "a_1", 0)
    eventually(lambda: asyncio.run(level_of(kube.path("Lease", SCHEDULER, NAMESPACE))) == level)
    assert asyncio.run(level_of("/version")) != level


@pytest.mark.parametrize(
    ("holder", "age", "renewed", "released"),
    [
        ("gone_1", 600, False, True),
        ("gone_1", 13, False, True),
        ("behind_1", 600, True, False),
        ("this-host_1", 600, False, False),
    ],
    ids=["expired", "about to expire", "renewed by a slow clock", "our own"],
)
def test_only_an_abandoned_lease_is_released(
    plane, kube, account, monkeypatch, holder, age, renewed, released
):
    monkeypatch.setattr(lease, "_SILENCE_SECONDS", 0.1)
    hold(kube, holder, age)

    async def scenario():
        async with Api.connect(plane.write_kubeconfig(account)) as api:
            get = api.get

            async def get_then_renew(*arguments, **options):
                found = await get(*arguments, **options)
                hold(kube, holder, age - 5)
                return found

            if renewed:
                api.get = get_then_renew
            await lease.release_if_abandoned(api, NAMESPACE, SCHEDULER, "this-host")

    asyncio.run(scenario())
    assert kube.get("Lease", SCHEDULER, NAMESPACE)["spec"]["holderIdentity"] == ("" if released else holder)
