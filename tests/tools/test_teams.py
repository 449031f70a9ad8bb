"""`top --by`, and what a user with rights in one namespace gets to see."""

import pytest

from tests.tools.scenes import (
    add_node,
    admitted,
    ago,
    hold_lease,
    holding,
    limited_user,
    report,
    resident,
    set_status,
)

NO_MEMORY = "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had too little free GPU memory."


def replica(kube, name, used):
    use = resident(kube, name, "shared", used, policy={"memory": "8Gi"}, use={"firstUsedAt": ago(7200)})
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": "web-7d9f",
        "uid": "u",
        "controller": True,
    }
    kube.patch(
        "Pod", name, {"metadata": {"ownerReferences": [owner], "labels": {"pod-template-hash": "7d9f"}}}
    )
    return use


@pytest.fixture
def teams(plane, kube):
    hold_lease(plane)
    for namespace in ("rivals", "unused"):
        plane.create_namespace(namespace)
    asleep = {"firstUsedAt": ago(7200), "idleSince": ago(7200), "utilization": 0}
    secret = resident(kube, "secret", "shared", 500, namespace="rivals", policy={"memory": "4Gi"}, use=asleep)
    whole = resident(kube, "secret-2", "whole", 1000, namespace="rivals", policy={"memory": "2Gi"})
    replicas = replica(kube, "web-7d9f-a", 1500), replica(kube, "web-7d9f-b", 2000)
    report(kube, add_node(kube, "shared", replicas=4, pins=True), holding(*replicas, secret))
    report(kube, add_node(kube, "whole"), holding(whole))
    kube.create(admitted("big", policy={"memory": "20Gi"}))
    set_status(kube, "big", conditions=[{"type": "PodScheduled", "status": "False", "message": NO_MEMORY}])
    for namespace, name, hard in (
        ("default", "a", {"limits.gpupack.io/memory": "40Gi"}),
        ("default", "b", {"requests.gpupack.io/memory": "64Gi"}),
        ("unused", "a", {"requests.gpupack.io/memory": "8Gi"}),
        ("rivals", "a", {"pods": "10"}),
    ):
        metadata = {"name": name, "namespace": namespace}
        kube.create({"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})


def figures(usage, name, *keys):
    return {group[name]: tuple(group[f"{key}MiB"] for key in keys) for group in usage["groups"]}


def test_by_namespace_has_the_budget_the_waste_and_what_could_be_had_back(teams, gpupack):
    usage = gpupack("top", "--by", "namespace", "-o", "json").json

    assert figures(usage, "namespace", "budget", "reserved", "used", "waste", "reclaimable") == {
        "default": (40960, 16384, 3500, 12884, 2 * (8192 - 2304)),
        "rivals": (None, 4096 + 22500, 1500, 25096, 4096),  # a whole card, and an idle pod
        "unused": (8192, 0, 0, 0, 0),
    }
    assert "15.5Gi could be had back" in gpupack("top", "--by", "namespace").out
    assert gpupack("top", "--by", "namespace", "shared").code == 2


def test_by_workload_suggests_one_size_for_all_replicas_from_the_highest_peak(teams, gpupack):
    usage = gpupack("top", "--by", "workload", "-n", "default", "-o", "json").json

    assert figures(usage, "workload", "size", "peak", "suggested") == {
        "Deployment/web": (8192, 2000, 2304),
        "Pod/big": (20480, None, None),
    }
    rows = [line.split() for line in gpupack("top", "--by", "workload").out.splitlines()]
    assert [
        "default/Deployment/web",
        "2",
        "8Gi",
        "2Gi",
        "2.25Gi",
        "16Gi",
        "3.4Gi",
        "12.6Gi",
        "11.5Gi",
    ] in rows


@pytest.mark.parametrize("everywhere", [[], ["nodes", "gpunodes"]], ids=["no more", "also GpuNodes"])
def test_a_user_of_one_namespace_gets_answers_and_no_name_from_another(plane, teams, gpupack, everywhere):
    user = limited_user(plane, everywhere=everywhere, in_default=["pods", "events", "resourcequotas"])

    def run(*arguments):
        ran = gpupack(*arguments, "--kubeconfig", user)
        assert ran.code == 0, ran.err
        return ran

    assert "web-7d9f-a" in run("top").out
    by_namespace = run("top", "--by", "namespace", "-o", "json").json
    used = 3500 if everywhere else None
    assert figures(by_namespace, "namespace", "budget", "reserved", "used") == {
        "default": (40960, 16384, used)
    }
    assert run("explain", "big", "-o", "json").json["cause"] == "no-memory"
    assert "It is on shared" in run("explain", "web-7d9f-a").out

    commands = [["top", "-A"], ["top", "--by", "workload"], ["explain", "big"], ["explain", "web-7d9f-a"]]
    for command in [*commands, ["doctor"]] if everywhere else commands:
        said = run(*command).out + run(*command, "-o", "json").out
        assert "secret" not in said
        assert "rivals" not in said


def test_without_the_nodes_the_quotas_status_says_what_a_whole_card_reserves(plane, kube, gpupack):
    resident(kube, "unsized", "n1", 100)
    figure = {"limits.gpupack.io/memory": "22500Mi"}
    kube.create({"kind": "ResourceQuota", "metadata": {"name": "gpu"}, "spec": {"hard": figure}})
    kube.patch("ResourceQuota", "gpu", {"status": {"used": figure}}, subresource="status")
    user = limited_user(plane, in_default=["pods", "resourcequotas"])

    usage = gpupack("top", "--by", "namespace", "-o", "json", "--kubeconfig", user).json

    assert figures(usage, "namespace", "reserved", "used") == {"default": (22500, None)}
