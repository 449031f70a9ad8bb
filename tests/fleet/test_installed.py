"""The fleet's commands, checked by doing what they say. Real control plane, simulated GPU nodes."""

import signal
import subprocess
import sys

import pytest
import yaml

from cluster import names
from lab.hardware import H100, L40S, NodeSpec
from lab.manifests import deployment, pod
from lab.program import STARTS_AFTER
from lab.wait import consistently, eventually
from tests.extender.driver import EVICTING, Driver

pytestmark = pytest.mark.chart(**EVICTING)
SPREAD = {"strategy": "spread"}


@pytest.fixture
def cluster(installed, kube, fleet, controllers):
    return Driver(installed, kube, fleet)


def serve(cluster, name, replicas, gib, cpu="100m", policy=SPREAD, **more):
    """Create a Deployment, and wait until all of its pods are reported."""
    template = pod(name, policy={"memory": f"{gib}Gi", **policy}, uses_mib=500, **more)
    template["spec"]["containers"][0]["resources"]["requests"] = {"cpu": cpu}
    cluster.kube.create(deployment(template, replicas))
    eventually(lambda: len(nodes_of(cluster, name)) == replicas)


def nodes_of(cluster, app=None):
    pods = cluster.kube.list("Pod", "default", **{"labels": f"app={app}"} if app else {})
    live = (each for each in pods if "deletionTimestamp" not in each["metadata"])
    return sorted(each["spec"]["nodeName"] for each in live if each["status"]["phase"] == "Running")


@pytest.fixture
def half_empty(cluster, kube):
    cluster.add(
        *(NodeSpec(f"l4-{n}", cards=2, replicas=8, cpu="8", labels={"zone": "ab"[n % 2]}) for n in range(4)),
        *(NodeSpec(f"l40-{n}", L40S, cpu="8") for n in range(2)),
    )
    hard = {"limits.gpupack.io/memory": "150Gi"}
    kube.create({"kind": "ResourceQuota", "metadata": {"name": "gpu"}, "spec": {"hard": hard}})
    serve(cluster, "zoned", 2, 6, nodeSelector={"zone": "b"})
    serve(cluster, "hungry", 3, 3, cpu="5")
    serve(cluster, "large", 2, 18, policy=SPREAD | {"models": "l40s"})
    return cluster


def test_the_spare_nodes_can_be_drained_and_every_pod_runs(half_empty, plane, gpupack):
    spare = gpupack("capacity", "-o", "json").json["spareNodes"]
    assert len(spare) >= 2
    plane.run("kubectl", "drain", *spare, "--timeout=60s")
    eventually(lambda: len(nodes_of(half_empty)) == 7)
    assert not set(nodes_of(half_empty)) & set(spare)


def test_compact_changes_nothing_without_yes_and_then_does_what_capacity_said(half_empty, kube, gpupack):
    spare, before = gpupack("capacity", "-o", "json").json["spareNodes"], half_empty.running()
    assert "Nothing was changed" in gpupack("compact").err
    assert (half_empty.running(), cordoned(kube)) == (before, [])

    done = gpupack("compact", "--yes")

    assert done.code == 0, done.err
    assert len(nodes_of(half_empty)) == 7
    assert not set(nodes_of(half_empty)) & set(spare)


@pytest.fixture
def spread(cluster):
    """The names of a Deployment's three pods, each on a node of its own."""
    cluster.add(*(NodeSpec(name, replicas=8) for name in "abc"))
    serve(cluster, "web", 3, 4)
    return cluster.running()


def cordoned(kube):
    return [node for node in kube.list("Node") if node["spec"].get("unschedulable")]


def slow_to_start(kube):
    """Have the next pods take long to start. A Deployment would replace its pods for such a change."""
    [replica_set] = kube.list("ReplicaSet", "default")
    kube.patch("Deployment", "web", {"spec": {"paused": True}})
    template = {"metadata": {"annotations": {STARTS_AFTER: "600"}}}
    kube.patch("ReplicaSet", replica_set["metadata"]["name"], {"spec": {"template": template}})


def test_compact_stops_and_uncordons_if_a_replacement_does_not_run(cluster, spread, kube, gpupack):
    slow_to_start(kube)

    done = gpupack("compact", "--yes", "--timeout", "3")

    assert (done.code, "is not ready after 3s" in done.err) == (1, True)
    assert (len(spread & cluster.running()), cordoned(kube)) == (2, [])


def test_compact_uncordons_when_it_is_terminated(cluster, spread, plane, kube):
    slow_to_start(kube)
    command = [sys.executable, "-m", "gpupack", "compact", "--yes", "--kubeconfig", plane.kubeconfig]
    with subprocess.Popen(command) as compact:
        try:
            eventually(lambda: spread - cluster.running())
        finally:
            compact.send_signal(signal.SIGTERM)

    assert (compact.returncode, cordoned(kube)) == (1, [])


def test_compact_evicts_no_pod_whose_replacement_would_be_refused(cluster, spread, kube, gpupack):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.patch("Namespace", "default", {"metadata": {"labels": labels}})
    try:
        done = gpupack("compact", "--yes", "--timeout", "3")
    finally:
        kube.patch("Namespace", "default", {"metadata": {"labels": dict.fromkeys(labels)}})

    assert (done.code, "violates PodSecurity" in done.err) == (1, True)
    assert (cluster.running(), cordoned(kube)) == (spread, [])


def test_a_pod_whose_template_names_its_node_keeps_that_node(cluster, kube, gpupack):
    cluster.add(NodeSpec("a", replicas=8), NodeSpec("b", replicas=8))
    kube.create(deployment(pod("tied", nodeName="a")))
    eventually(lambda: nodes_of(cluster, "tied"))

    found = gpupack("capacity", "-o", "json").json

    assert ("its template names its node" in found["keptNodes"]["a"], found["unchecked"]) == (True, [])


def test_fit_reads_a_workload_as_the_api_server_would(cluster, gpupack, tmp_path):
    def fit(workload, *arguments):
        (file := tmp_path / "more.yaml").write_text(yaml.safe_dump(workload))
        return gpupack("capacity", "--fit", file, "-o", "json", *arguments)

    cluster.add(NodeSpec("gpu", replicas=8))
    workload = deployment(pod("more", policy={"memory": "6Gi"}, initContainers=None))
    [main] = workload["spec"]["template"]["spec"]["containers"]
    assert fit(workload, "-n", "not-yet").json["fit"] == 3

    main["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    assert "volumeMounts[0].name: Not found" in fit(workload).err

    workload["kind"], workload["spec"]["volumeClaimTemplates"] = (
        "StatefulSet",
        [{"metadata": {"name": "data"}}],
    )
    assert "can't check the pod's volume claims" in str(fit(workload).json["notes"])

    del workload["spec"]["template"]
    assert "it has no pod template" in fit(workload).err


def test_as_many_pods_fit_as_it_says_and_not_one_more(half_empty, kube, gpupack, tmp_path):
    template = pod("more", policy={"memory": "9Gi"})
    template["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "2"}
    (file := tmp_path / "more.yaml").write_text(yaml.safe_dump(deployment(template)))
    fit = gpupack("capacity", "--fit", file, "-o", "json").json["fit"]
    assert fit > 3
    kube.create(deployment(template, fit + 1))
    eventually(lambda: len(nodes_of(half_empty, "more")) >= fit)
    consistently(lambda: len(nodes_of(half_empty, "more")) == fit, 3)


@pytest.mark.parametrize(
    "unpins",
    [
        {
            "kind": "LimitRange",
            "metadata": {"name": "gpus"},
            "spec": {"limits": [{"type": "Container", "max": {names.GPU: "2"}}]},
        },
        {"kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status"}},
    ],
    ids=["limit-range", "autoscaler"],
)
def test_a_pod_that_the_webhook_leaves_unpinned_is_counted_so(cluster, kube, gpupack, tmp_path, unpins):
    cluster.add(NodeSpec("gpu", cards=2, replicas=8))
    template = pod("more", policy={"memory": "6Gi"})
    (file := tmp_path / "more.yaml").write_text(yaml.safe_dump(deployment(template)))
    pinned = gpupack("capacity", "--fit", file, "-o", "json").json["fit"]
    kube.create(unpins)
    eventually(lambda: names.UNPINNED in kube.create(template, dry_run=True)["metadata"]["annotations"])

    fit = gpupack("capacity", "--fit", file, "-o", "json").json["fit"]

    assert 0 < fit < pinned
    kube.create(deployment(template, fit))
    eventually(lambda: len(nodes_of(cluster, "more")) == fit)


@pytest.mark.parametrize(
    ("kind", "spec", "cause"),
    [
        ("LimitRange", {"limits": [{"type": "Container", "max": {"cpu": "1"}}]}, "maximum cpu usage"),
        ("ResourceQuota", {"hard": {"requests.memory": "1Ti"}}, "must specify requests.memory"),
    ],
)
def test_fit_says_why_the_api_server_would_refuse_the_pod(
    cluster, kube, gpupack, tmp_path, kind, spec, cause
):
    cluster.add(NodeSpec("gpu", replicas=8))
    template = pod("more", policy={"memory": "6Gi"})
    template["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "2"
    (file := tmp_path / "more.yaml").write_text(yaml.safe_dump(deployment(template)))
    kube.create({"kind": kind, "metadata": {"name": "rules"}, "spec": spec})

    refused = eventually(lambda: (done := gpupack("capacity", "--fit", file)).code == 1 and done)

    assert cause in refused.err


def test_sixteen_small_pods_make_way_for_a_job_of_four_cards(cluster):
    cluster.add(*(NodeSpec(f"h100-{n}", H100, cards=4, replicas=1) for n in range(4)))
    for node in range(4):  # large pods keep them apart, one to a card
        where = {"nodeSelector": {"kubernetes.io/hostname": f"h100-{node}"}}
        for card in range(4):
            cluster.run(f"filler-{node}-{card}", policy={"memory": "73Gi"}, **where)
    serve(cluster, "small", 16, 4)
    for name in [name for name in cluster.running() if name.startswith("filler")]:
        cluster.kube.delete("Pod", name, grace=0)

    cluster.create("train", 4)

    cluster.fleet.running("train", timeout=90)
    eventually(lambda: len(nodes_of(cluster, "small")) == 16)


@pytest.mark.parametrize("replicas", [1, 4])
def test_a_drained_card_stays_empty_through_a_restart_while_the_other_works(
    cluster, installed, gpupack, explain, replicas
):
    node = cluster.add(NodeSpec("gpu", cards=2, replicas=replicas))
    serve(cluster, "web", 1, 12)
    [bad] = [card for card in (0, 1) if any(each.name.startswith("web") for each in node.pods_on(card))]
    assert "The GPU nodes are: gpu" in gpupack("cordon", "nope", "--card", 0).err
    assert f"1 ({node.device(1).uuid})" in gpupack("cordon", "gpu", "--card", 7).err

    assert gpupack("drain", "gpu", "--card", bad, "--reason", "its fan rattles").code == 0
    eventually(lambda: any(each.name.startswith("web") for each in node.pods_on(1 - bad)))
    installed.extender.restart()
    cluster.fleet.start_agents("gpu")
    cluster.create("next", policy={"memory": "12Gi"})
    eventually(lambda: cluster.why("next"))
    assert "cordoned" in explain("next")["nodes"][0]["detail"]
    assert all(each.namespace != "default" for each in node.pods_on(bad))

    assert gpupack("uncordon", "gpu", "--card", node.device(bad).uuid).code == 0
    cluster.fleet.running("next")
    assert not [
        key
        for key in cluster.kube.get("Node", "gpu")["metadata"].get("annotations", {})
        if names.PREFIX in key
    ]


def test_a_failed_card_is_named_to_its_pods(cluster, explain):
    node = cluster.add(NodeSpec("gpu", replicas=4))
    cluster.run("p", policy={"memory": "4Gi"}, uses_mib=500)
    node.raise_xid(79)
    assert "Xid 79" in cluster.event("p", "GpuUnhealthy")
    found = eventually(lambda: (answer := explain("p"))["atRisk"] and answer)
    assert ("card 0 is unhealthy: Xid 79" in found["summary"], found["command"][:17]) == (
        True,
        "gpupack drain gpu",
    )


def test_drain_fails_no_job_without_force(cluster, kube, gpupack):
    cluster.add(NodeSpec("gpu", replicas=4))
    template = pod("once", policy={"memory": "4Gi"}, restartPolicy="Never")
    spec = {"backoffLimit": 0, "template": {"metadata": template["metadata"], "spec": template["spec"]}}
    kube.create({"kind": "Job", "metadata": {"name": "once"}, "spec": spec})
    running = eventually(cluster.running)

    refused = gpupack("drain", "gpu", "--card", "0")

    assert (refused.code, "nothing would replace" in refused.err, cluster.running()) == (1, True, running)
