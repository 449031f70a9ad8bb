"""Pods through the real API server, with the chart's webhook configuration and default settings."""

import pytest
import yaml

from lab.errors import LabError
from lab.hardware import A100, NodeSpec
from lab.kube import ApiError
from lab.manifests import container, pod
from lab.wait import eventually
from tests.webhook.install import NAMESPACE, Install, tidy
from tests.webhook.samples import (
    GPU,
    ONE_PINNED,
    PINNED,
    POD_SHAPES,
    TOLERATION,
    limits_of,
    node,
    policy_of,
    prefixed,
    workload,
    written_policy,
)


@pytest.fixture(scope="module")
def installed(shared_plane, pristine):
    with Install(shared_plane, excludeNamespaces=["left-out"]) as install:
        yield install.start()


@pytest.fixture
def cluster(installed):
    with tidy(installed):
        yield installed


def add_gpu_node(cluster, **more):
    cluster.kube.create(node(NodeSpec("gpu1", replicas=4, **more), agent=512))
    eventually(lambda: cluster.admit(pod("p"))["spec"]["nodeSelector"])


def test_every_pod_shape(cluster):
    add_gpu_node(cluster)
    cluster.plane.create_namespace("left-out")
    for path in POD_SHAPES:
        written, calls = yaml.safe_load(path.read_text()), cluster.calls()
        plain = cluster.admit(written | {"metadata": written["metadata"] | {"namespace": "left-out"}})
        stored = cluster.admit(written)
        expected, annotations = plain["spec"], plain["metadata"].get("annotations", {})
        if path.read_text().startswith("# gpu: yes"):
            annotations["gpupack.io/admitted"] = "true"
            if TOLERATION not in expected["tolerations"]:
                expected["tolerations"].append(TOLERATION)
            if "nodeName" not in expected and not path.name.startswith("hami"):  # that one is HAMi's to place
                expected.setdefault("nodeSelector", {})["nvidia.com/gpu.present"] = "true"
                if expected["schedulerName"] == "default-scheduler":
                    expected["schedulerName"] = "gpupack-scheduler"
        else:
            assert cluster.calls() == calls, path.name
        assert without_token(stored["spec"]) == without_token(expected), path.name
        assert stored["metadata"].get("annotations", {}) == annotations, path.name
        # The API server of 1.30 warns of fields that it doesn't know.
        assert [each for each in cluster.kube.warnings if "gpupack" in each] == [], path.name


def without_token(spec):
    """The service account's volume has a random name."""
    return yaml.safe_load(yaml.safe_dump(spec).replace(spec["volumes"][-1]["name"], "token"))


def test_cpu_pods_never_reach_the_webhook(cluster):
    calls = cluster.calls()
    for each in (pod("none", 0), pod("zero", "0"), pod("milli", "0m"), pod("other", 9, resource=GPU + "mem")):
        assert TOLERATION not in cluster.admit(each)["spec"]["tolerations"]
    assert cluster.calls() == calls


def crowded(gpus=0, policy=None):
    """With so many long resource names that a regex over each would cost more than CEL allows."""
    limits = {f"{'d' * 60}.{'d' * 60}.{'d' * 60}.example/{number}": "1" for number in range(150)}
    others = [container(f"c{number}", 0, resources={"limits": limits}) for number in range(12)]
    annotations = {f"a{number}": "" for number in range(300)}
    return pod("p", policy=policy, annotations=annotations, containers=[*others, container("last", gpus)])


def test_a_huge_cpu_pod_or_workload_is_not_refused_and_a_huge_gpu_pod_is_not_missed(cluster):
    calls = cluster.calls()
    cluster.admit(crowded())
    cluster.kube.create(workload("CronJob", crowded()) | {"metadata": crowded()["metadata"]})
    cluster.kube.patch("CronJob", "p", {"metadata": {"annotations": {"one": "more"}}})
    assert cluster.calls() == calls
    assert policy_of(cluster.admit(crowded(1))) == {"admitted": "true"}
    assert limits_of(cluster.admit(crowded(policy={"memory": "1Gi"})))[PINNED] == "1"


@pytest.mark.parametrize("namespace", [NAMESPACE, "kube-system", "openshift-monitoring", "left-out"])
def test_our_own_and_system_namespaces_are_left_out(cluster, namespace):
    cluster.plane.create_namespace(namespace)
    assert policy_of(cluster.admit(pod("p", namespace=namespace))) == {}


@pytest.mark.parametrize(
    "obstacle",
    [
        NodeSpec("bare", nvidia_labels=False).manifest(),
        NodeSpec("cpu", cards=0, labels={"karpenter.sh/nodepool": "general"}).manifest(),
        {"kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status", "namespace": "kube-system"}},
        {"kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status", "namespace": "kube-public"}},
    ],
    ids=["unlabelled node", "karpenter", "cluster autoscaler", "cluster autoscaler elsewhere"],
)
def test_the_selector_goes_when_it_could_strand_pods(cluster, obstacle):
    add_gpu_node(cluster)
    cluster.kube.create(obstacle)
    eventually(lambda: "nodeSelector" not in cluster.admit(pod("p"))["spec"])


def test_a_size_gets_the_smallest_profile_that_really_holds_it(cluster):
    def profile(size):
        stored = cluster.try_create(pod("p", 0, policy={"sharing": "mig", "memory": size}))
        return stored and limits_of(stored)

    cluster.kube.create(NodeSpec("mig1", A100, mig=["1g.5gb", "2g.10gb", "3g.20gb"]).manifest())
    eventually(lambda: profile("9Gi") == {"nvidia.com/mig-2g.10gb": "1"})
    assert profile("10Gi") == {"nvidia.com/mig-3g.20gb": "1"}
    with pytest.raises(ApiError, match=r"mig-3g\.20gb, really holds 20096Mi"):
        cluster.admit(pod("p", 0, policy={"sharing": "mig", "memory": "20Gi"}))

    # What NVML measures goes before the labels.
    device = {"uuid": "MIG-1", "parent": "GPU-1", "resource": "nvidia.com/mig-2g.10gb", "memoryMiB": 9000}
    cluster.kube.create({"kind": "GpuNode", "metadata": {"name": "mig1"}})
    cluster.kube.patch("GpuNode", "mig1", {"status": {"devices": [device]}}, subresource="status")
    eventually(lambda: profile("9Gi") == {"nvidia.com/mig-3g.20gb": "1"})


def test_a_fraction_takes_the_name_that_the_shared_nodes_offer(cluster):
    cluster.kube.create(NodeSpec("whole").manifest())
    cluster.kube.create(NodeSpec("shared", replicas=4, renamed=True).manifest())
    eventually(lambda: limits_of(cluster.admit(pod("p", "0.25"))) == {"nvidia.com/gpu.shared": "1"})
    stored = cluster.admit(pod("p", "0.25"))
    assert stored["spec"]["containers"][0]["resources"]["requests"] == {"nvidia.com/gpu.shared": "1"}
    assert policy_of(stored) == {"fraction": "0.25", "admitted": "true", "unpinned": "no-agent"}

    cluster.kube.patch("Node", "shared", {"spec": {"unschedulable": True}})
    eventually(lambda: limits_of(cluster.admit(pod("p", "0.25"))) == {GPU: "1"})


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_a_bare_pod_can_be_applied_twice_but_not_resized(cluster, flags):
    add_gpu_node(cluster, labels={"zone": "a"})
    spec = {
        "schedulerName": "default-scheduler",
        "nodeSelector": {"zone": "a"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
    }
    first = cluster.apply(pod("p", "0.25", **spec), *flags)
    second = cluster.apply(pod("p", "0.25", labels={"new": "label"}, **spec), *flags)
    assert limits_of(second) == ONE_PINNED
    assert second["spec"]["schedulerName"] == "gpupack-scheduler"
    assert sorted(map(str, second["spec"].pop("tolerations"))) == sorted(
        map(str, first["spec"].pop("tolerations"))
    )
    assert second["spec"] == first["spec"]
    assert second["metadata"]["labels"] == {"new": "label"}
    with pytest.raises(LabError, match="size can't change"):
        cluster.apply(pod("p", "0.1", **spec), *flags)


def test_a_namespace_gives_policy_to_gpu_pods_and_makes_none_of_cpu_pods(cluster):
    cluster.plane.create_namespace("team", annotations=prefixed({"memory": "4096Mi", "strategy": "Spread"}))
    stored = cluster.admit(pod("p", namespace="team", policy={"strategy": "pack"}))
    assert written_policy(stored) == {"memory": "4Gi", "strategy": "pack"}
    stored = cluster.admit(pod("p", 0, namespace="team", policy={"strategy": "pack"}))
    assert (policy_of(stored), limits_of(stored)) == ({"strategy": "pack"}, {})


def test_a_refusal_and_a_warning_reach_the_user(cluster):
    with pytest.raises(ApiError, match=r"gpupack.io/memory: '6000' has no unit.*6000Mi"):
        cluster.admit(pod("p", policy={"memory": "6000"}))
    cluster.admit(pod("p", policy={"stratgy": "pack"}))
    assert "Did you mean gpupack.io/strategy?" in cluster.kube.warnings[0]


def test_a_copy_of_a_running_pod_loses_what_gpupack_wrote_about_the_original(cluster):
    cluster.kube.create(pod("p", "0.25"))
    cluster.kube.bind("p", "gpu1", annotations=prefixed({"cards": "GPU-1", "placement": "gpu1"}))
    original = cluster.kube.get("Pod", "p")
    fresh = {"fraction": "0.25", "admitted": "true", "requested-resource": "any"}
    for keep in (("annotations",), ("annotations", "managedFields")):
        metadata = {"name": "copy", **{key: original["metadata"][key] for key in keep}}
        copy = cluster.admit({"kind": "Pod", "metadata": metadata, "spec": original["spec"]})
        assert (policy_of(copy), "nodeName" in copy["spec"]) == (fresh, False)
        assert copy["spec"]["containers"] == original["spec"]["containers"]


def test_an_invalid_pod_is_refused_in_the_api_server_s_own_words(cluster):
    with pytest.raises(ApiError, match=r"spec\.containers: Required value"):
        cluster.admit(pod("p", containers=None))
    with pytest.raises(ApiError, match=r"spec\.containers: Required value"):
        cluster.admit(pod("p", containers=None, initContainers=[container("init")]))
