"""Budgets against the real API server, scheduler and quota controller."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from cluster.names import GPU, PLUGIN_GPU
from extender.placement.reasons import Reason
from lab import http, manifests
from lab.hardware import L40S, NodeSpec
from lab.wait import consistently, eventually
from tests.extender.driver import CHART, PINNING

pytestmark = pytest.mark.chart(**CHART)

LIMITS, REQUESTS = "limits.gpupack.io/memory", "requests.gpupack.io/memory"
SMALL = {"policy": {"memory": "4Gi"}}


def set_budget(cluster, amount, *keys):
    """Apply a quota in `default`, and wait until the extender has it."""
    hard = dict.fromkeys(keys or [LIMITS], amount)
    cluster.kube.apply({"kind": "ResourceQuota", "metadata": {"name": "gpu"}, "spec": {"hard": hard}})
    limit = int(amount.removesuffix("Gi")) * 2**30
    eventually(lambda: http.metric(cluster.url("/metrics"), "gpupack_extender_budget_bytes") == limit)


def bound(kube, namespace="default"):
    return sorted(
        pod["metadata"]["name"] for pod in kube.list("Pod", namespace) if pod["spec"].get("nodeName")
    )


def test_a_pod_over_the_budget_waits_with_the_figures_until_there_is_some(cluster, kube, plane):
    cluster.add(NodeSpec("a", replicas=4), NodeSpec("b", replicas=4))
    set_budget(cluster, "6Gi")
    cluster.run("first", nodeSelector={"kubernetes.io/hostname": "a"}, **SMALL)
    second = cluster.create("second", nodeSelector={"kubernetes.io/hostname": "b"}, **SMALL)
    cluster.waits(second, Reason.OVER_QUOTA)
    figures = f"it needs 4Gi of {LIMITS}, and other pods have 4Gi of the 6Gi in ResourceQuota gpu"
    assert figures in cluster.event(second, "GpuQuotaExceeded")

    kube.delete("Pod", "first", grace=0)
    assert cluster.fleet.running(second).name == "b"
    cluster.waits(cluster.create("third", **SMALL), Reason.OVER_QUOTA)
    set_budget(cluster, "8Gi")
    cluster.fleet.running("third")


def test_kubectl_shows_the_use_beside_the_real_quota_controller(cluster, kube, plane, controllers):
    cluster.add(NodeSpec("a", replicas=4))
    set_budget(cluster, "8Gi", LIMITS, REQUESTS)

    def shown():
        described = plane.run("kubectl", "describe", "quota", "gpu").stdout
        return re.findall(r"^\S+gpupack.io/memory +(\S+) +8Gi$", described, re.MULTILINE)

    eventually(lambda: shown() == ["0", "0"])
    for name in ("first", "second"):
        cluster.run(name, **SMALL)
    eventually(lambda: shown() == ["8Gi", "8Gi"])
    assert not kube.refusal(manifests.pod("cpu", 0))
    kube.delete("Pod", "second", grace=0)  # the controller counts again, and knows nothing of these keys
    eventually(lambda: shown() == ["4Gi", "4Gi"])


def claim(kind, request):
    spec = {"devices": {"requests": [{"name": "gpu", **request}]}}
    return {"kind": kind, "metadata": {"name": "c"}, "spec": {"spec": spec} if "Template" in kind else spec}


def test_a_gpu_pod_that_would_go_round_the_budget_is_refused_and_no_other(cluster, kube, plane):
    cluster.add(NodeSpec("a", replicas=4))
    plane.create_namespace("free")
    kube.create({"kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "free"}, "spec": {}})
    set_budget(cluster, "8Gi")
    ways = {
        "it has spec.nodeName": {"nodeName": "a"},
        "its spec.schedulerName is other": {"schedulerName": "other"},
        "it has gpupack.io/ignore": {"policy": {"ignore": "true"}},
    }
    for why, way in ways.items():
        eventually(lambda why=why, way=way: why in kube.refusal(manifests.pod("p", **way)))
        assert not kube.refusal(manifests.pod("p", 0, **way))
        assert not kube.refusal(manifests.pod("p", namespace="free", **way))

    kube.create(manifests.pod("huge", policy={"memory": "10Gi"}))
    assert any("it needs 10Gi" in each and "allows 8Gi in all" in each for each in kube.warnings)
    assert "until the quota is raised" in cluster.event("huge", "GpuQuotaExceeded")


@pytest.mark.parametrize(("containers", "resources"), [(1, 300), (200, 250)])
def test_a_gpu_cannot_be_hidden_from_the_budget_among_many_resources(cluster, kube, containers, resources):
    set_budget(cluster, "8Gi")
    limits = {f"a.b/{number}": "1" for number in range(resources)}
    many = [manifests.container(f"c{n}") | {"resources": {"limits": limits}} for n in range(containers)]
    many[-1]["resources"] = {"limits": limits | {GPU: "1"}}
    hidden = manifests.pod("p", nodeName="a")
    hidden["spec"]["containers"] = many
    eventually(lambda: "GPU memory" in kube.refusal(hidden))


def test_a_claim_for_a_gpu_is_refused_under_a_budget(cluster, kube):
    if "resource.k8s.io" not in str(kube.request("GET", "/apis")):
        pytest.skip("this Kubernetes has no DRA")
    gpu = {"deviceClassName": "gpu.nvidia.com"}
    requests = [{"exactly": gpu}, {"firstAvailable": [{"name": "a", **gpu}]}]
    claims = [claim(kind, each) for kind in ("ResourceClaim", "ResourceClaimTemplate") for each in requests]
    eventually(lambda: not any(map(kube.refusal, claims)))
    set_budget(cluster, "8Gi")
    eventually(lambda: all("can't count the memory of a DRA claim" in kube.refusal(each) for each in claims))
    assert not kube.refusal(claim("ResourceClaim", {"exactly": {"deviceClassName": "nic.example.com"}}))


def test_sixty_pods_at_once_stay_within_the_budget_across_a_crash(cluster, kube, plane):
    cluster.add(*(NodeSpec(name, L40S, replicas=20) for name in "abc"))
    plane.create_namespace("other")
    set_budget(cluster, "40Gi")
    with ThreadPoolExecutor(1) as pool:
        burst = pool.submit(cluster.burst, 60, **SMALL)
        eventually(lambda: bound(kube))
        cluster.installed.extender.kill()
        cluster.installed.extender.start()
    kube.create(manifests.pod("neighbour", namespace="other", **SMALL))
    cluster.fleet.running("neighbour", "other")

    # No pod has ended, so the most that they ever held is what they hold now.
    eventually(lambda: len(cluster.running()) >= 10, timeout=120)
    waiting = sorted(set(burst.result()) - cluster.running())
    eventually(lambda: all(Reason.OVER_QUOTA.text in cluster.why(name) for name in waiting), timeout=120)
    assert len(bound(kube)) == 10

    retries = cluster.installed.extender.metric("gpupack_extender_retries_total")
    kube.delete("Pod", bound(kube)[0], grace=0)
    eventually(lambda: len(cluster.running()) == 10)
    consistently(lambda: len(bound(kube)) == 10)
    assert cluster.installed.extender.metric("gpupack_extender_retries_total") - retries < 10


@pytest.mark.chart(**CHART, webhook={"failurePolicy": "Ignore"})
def test_with_the_webhook_down_only_gpu_pods_under_a_budget_are_refused(cluster, kube, plane):
    plane.create_namespace("free")
    set_budget(cluster, "8Gi")
    cluster.installed.webhook.kill()
    eventually(lambda: "must have spec.schedulerName: gpupack-scheduler" in kube.refusal(manifests.pod("p")))
    assert not kube.refusal(manifests.pod("p", schedulerName="gpupack-scheduler"))
    assert not kube.refusal(manifests.pod("p", 0))
    assert not kube.refusal(manifests.pod("p", namespace="free"))
    cluster.installed.webhook.start()


@pytest.mark.chart(**PINNING, scheduler={"replicas": 2})
def test_the_standby_has_the_same_figures_and_keeps_pinned_pods_to_a_count(
    cluster, kube, installed, controllers
):
    cluster.add(NodeSpec("a", cards=2, replicas=4))
    hard = {LIMITS: "40Gi", f"requests.{GPU}": "2"}
    kube.create({"kind": "ResourceQuota", "metadata": {"name": "gpu"}, "spec": {"hard": hard}})
    eventually(lambda: kube.get("ResourceQuota", "gpu")["status"]["used"][f"requests.{GPU}"])
    for url in (cluster.url("/metrics", replica["extender"]) for replica in installed.schedulers):
        eventually(partial(http.metric, url, "gpupack_extender_budget_bytes"))
    eventually(lambda: PLUGIN_GPU in str(kube.create(manifests.pod("trial", **SMALL), dry_run=True)["spec"]))
    waiting = cluster.settles(cluster.burst(4, **SMALL), 2, Reason.OVER_QUOTA)
    assert f"needs 1 of requests.{GPU}" in cluster.event(waiting[0], "GpuQuotaExceeded")

    def reserved(replica):
        return (
            http.metric(cluster.url("/metrics", replica["extender"]), "gpupack_extender_team_reserved_bytes")
            / 2**30
        )

    eventually(lambda: list(map(reserved, installed.schedulers)) == [8, 8])
    old = installed.leader()
    old["extender"].kill()
    old["kube-scheduler"].stop()
    kube.delete("Pod", bound(kube)[0], grace=0)
    eventually(lambda: len(cluster.running()) == 2)
    consistently(lambda: len(bound(kube)) == 2)
    assert reserved(installed.leader()) == 8
