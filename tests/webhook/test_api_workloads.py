"""Workloads through the real API server and the real controllers."""

import pytest

from lab.errors import LabError
from lab.hardware import NodeSpec
from lab.kube import ApiError
from lab.manifests import container, pod
from lab.wait import eventually
from tests.webhook.install import Install, tidy
from tests.webhook.samples import (
    GPU,
    WORKLOADS,
    gpus_of,
    limits_of,
    policy_of,
    prefixed,
    template_of,
    workload,
)

BOTH_WAYS = pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])


@pytest.fixture(scope="module")
def installed(shared_plane, pristine):
    with Install(shared_plane) as install:
        install.start()
        controllers = shared_plane.start_controllers("deployment,replicaset,statefulset,daemonset,job")
        yield install
        controllers.kill()


@pytest.fixture
def cluster(installed):
    with tidy(installed):
        yield installed


def start(cluster, manifest, *flags):
    """Applies a workload, and returns its pod."""
    name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
    cluster.apply(manifest, *flags)
    if manifest["kind"] == "CronJob":
        cluster.plane.run("kubectl", "-n", namespace, "create", "job", f"{name}-1", f"--from=cronjob/{name}")
    return eventually(lambda: cluster.kube.list("Pod", namespace, labels=f"app={name}"))[0]


@pytest.mark.parametrize("kind", WORKLOADS)
def test_an_annotation_on_the_workload_reaches_its_pods_and_not_its_template(cluster, kind):
    cluster.kube.create(NodeSpec("gpu1").manifest())
    cluster.plane.create_namespace("team", annotations=prefixed({"memory": "1Gi", "models": "L4"}))
    written = pod(kind.lower(), namespace="team", policy={"compute": "10"})
    manifest = workload(kind, written, {"fraction": "50%", "compute": "90"})
    made = start(cluster, manifest)
    assert policy_of(made).items() >= {"compute": "10", "fraction": "0.5", "models": "L4"}.items()
    assert "memory" not in policy_of(made)
    template = template_of(cluster.kube.get(kind, kind.lower(), "team"))
    assert policy_of(template) == {"compute": "10"}
    assert "tolerations" not in template["spec"]


@BOTH_WAYS
@pytest.mark.parametrize("kind", WORKLOADS)
def test_a_fraction_in_a_template_can_be_applied_twice(cluster, kind, flags):
    cluster.kube.create(NodeSpec("gpu1").manifest())
    name = f"{kind.lower()}{len(flags)}"
    manifest = workload(kind, pod(name, containers=[container("proxy", 0), container("main", "0.25")]))
    made = start(cluster, manifest, *flags)
    assert (limits_of(made, 0), limits_of(made, 1)) == ({}, {GPU: "1"})
    assert policy_of(made)["fraction"] == "0.25"

    first = cluster.kube.get(kind, name)
    second = cluster.apply(manifest, *flags)
    assert second["spec"] == first["spec"]
    assert second["metadata"]["generation"] == first["metadata"]["generation"]


@BOTH_WAYS
def test_a_template_s_fraction_follows_the_manifest(cluster, flags):
    def pod_after(gpus, **policy):
        manifest = workload("CronJob", pod("nightly", gpus, policy=policy))
        template = template_of(cluster.apply(manifest, *flags))
        made = cluster.admit({"kind": "Pod", **template, "metadata": template["metadata"] | {"name": "p"}})
        return (
            next(iter(gpus_of(made).values()), None),
            policy_of(made).get("fraction"),
            policy_of(made).get("memory"),
        )

    assert pod_after("0.25") == ("1", "0.25", None)
    assert pod_after("0.5") == ("1", "0.5", None)
    assert pod_after(1) == ("1", None, None)
    assert pod_after("0.25") == ("1", "0.25", None)
    assert pod_after(0, fraction="0.25") == ("1", "0.25", None)
    assert pod_after("0.25") == ("1", "0.25", None)
    assert pod_after("0", memory="2Gi") == ("1", None, "2Gi")
    assert pod_after("0.25") == ("1", "0.25", None)
    assert pod_after(0) == (None, None, None)


def test_a_restart_and_a_rollback_keep_the_fraction(cluster):
    def fractions():
        return {policy_of(each)["fraction"] for each in cluster.kube.list("Pod", labels="app=roll")}

    def manifest(gpus):
        deployment = workload("Deployment", pod("roll", gpus))
        deployment["spec"]["strategy"] = {"type": "Recreate"}
        return deployment

    start(cluster, manifest("0.25"))
    cluster.apply(manifest("0.5"))
    eventually(lambda: fractions() == {"0.5"})
    cluster.plane.run("kubectl", "rollout", "undo", "deployment/roll")
    eventually(lambda: fractions() == {"0.25"})
    cluster.plane.run("kubectl", "rollout", "restart", "deployment/roll")
    eventually(
        lambda: len(cluster.kube.list("ReplicaSet", labels="app=roll")) == 3 and fractions() == {"0.25"}
    )


def test_an_annotation_taken_off_a_deployment_is_gone_though_its_replica_set_keeps_it(cluster):
    first = start(cluster, workload("Deployment", pod("web"), {"memory": "1Gi"}))
    assert policy_of(first)["memory"] == "1Gi"
    cluster.apply(workload("Deployment", pod("web")))
    cluster.kube.delete("Pod", first["metadata"]["name"])
    [second] = eventually(lambda: cluster.kube.list("Pod", labels="app=web"))
    assert policy_of(cluster.kube.list("ReplicaSet", labels="app=web")[0]) == {"memory": "1Gi"}
    assert policy_of(second) == {"admitted": "true"}


def test_a_replica_set_without_a_deployment_is_a_workload_like_the_others(cluster):
    assert (
        policy_of(start(cluster, workload("ReplicaSet", pod("canary"), {"memory": "6Gi"})))["memory"] == "6Gi"
    )
    assert policy_of(start(cluster, workload("ReplicaSet", pod("part", "0.25"))))["fraction"] == "0.25"
    with pytest.raises(ApiError, match=r"on ReplicaSet w: gpupack\.io/memory"):
        cluster.admit(workload("ReplicaSet", pod("w"), {"memory": "6000"}))


def test_a_rollout_s_replica_set_gives_its_pods_policy_and_never_reaches_the_webhook(cluster):
    manifest = workload("ReplicaSet", pod("rollout"), {"memory": "6Gi"})
    owner = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "name": "r",
        "uid": "1",
        "controller": True,
    }
    manifest["metadata"]["ownerReferences"] = [owner]
    calls = cluster.webhook.metric("admissions_total", kind="ReplicaSet")
    assert policy_of(start(cluster, manifest))["memory"] == "6Gi"
    assert cluster.webhook.metric("admissions_total", kind="ReplicaSet") == calls


def test_a_replication_controller_gives_its_pods_policy(cluster):
    manifest = workload("ReplicationController", pod("old"), {"memory": "6Gi"}) | {"apiVersion": "v1"}
    manifest["spec"]["selector"] = {"app": "old"}
    made, uid = pod("p"), cluster.apply(manifest)["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": manifest["kind"], "name": "old", "uid": uid, "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    assert policy_of(cluster.admit(made))["memory"] == "6Gi"
    cluster.plane.run("kubectl", "delete", "replicationcontroller/old")


@pytest.mark.parametrize("kind", WORKLOADS)
def test_bad_policy_is_refused_when_the_workload_is_applied(cluster, kind):
    for manifest, message in [
        (workload(kind, pod("w"), {"memory": "6000"}), f"on {kind} w: gpupack.io/memory"),
        (workload(kind, pod("w", policy={"strategy": "best"})), "gpupack.io/strategy"),
        (workload(kind, pod("w", 0), {"memory": "6Gi"}), "Move the annotation to the pod template"),
        (workload(kind, pod("w", 0, policy={"memory": "1Gi"}), {"container": "x"}), "no container 'x'"),
        (workload(kind, pod("w", "1.5")), "whole number"),
    ]:
        with pytest.raises(ApiError, match=message):
            cluster.admit(manifest)


def test_a_later_edit_is_checked_too(cluster):
    cluster.apply(workload("CronJob", pod("nightly")))
    with pytest.raises(LabError, match=r"gpupack\.io/compute"):
        cluster.plane.run("kubectl", "annotate", "cronjob/nightly", "gpupack.io/compute=200")
    inner = {"spec": {"jobTemplate": {"metadata": {"annotations": prefixed({"compute": "200"})}}}}
    with pytest.raises(ApiError, match="on the jobTemplate of CronJob nightly"):
        cluster.kube.patch("CronJob", "nightly", inner)


def test_what_the_nodes_offer_today_refuses_no_workload(cluster):
    cluster.admit(workload("Deployment", pod("w", 0, policy={"memory": "9Gi", "sharing": "mig"})))
    assert "its pods will be refused for now" in cluster.kube.warnings[0]


def test_cpu_workloads_and_unrelated_updates_never_reach_the_webhook(cluster):
    cluster.kube.create(workload("CronJob", pod("nightly", "0.25"), {"models": "L4"}))
    calls = cluster.webhook.metric("admissions_total", kind="CronJob")
    cluster.kube.patch(
        "CronJob", "nightly", {"spec": {"suspend": True}, "metadata": {"annotations": {"a": "b"}}}
    )
    cluster.admit(workload("CronJob", pod("cpu", "0")))
    assert cluster.webhook.metric("admissions_total", kind="CronJob") == calls


def test_an_owner_that_is_gone_or_replaced_gives_no_policy(cluster):
    cluster.kube.create(workload("CronJob", pod("nightly"), {"memory": "1Gi"}))
    for name in ("nightly", "gone", "../../secrets/x"):
        owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": name, "uid": "1", "controller": True}
        orphan = pod("p")
        orphan["metadata"]["ownerReferences"] = [owner]
        assert policy_of(cluster.admit(orphan)) == {"admitted": "true"}
