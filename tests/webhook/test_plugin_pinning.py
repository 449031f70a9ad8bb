"""`pinning: plugin`: which pods are pinned, and what they then request."""

from dataclasses import replace

import jsonpatch
import pytest

from cluster.gpunode import Device, GpuNode, GpuNodeStatus
from cluster.objects import Node
from lab.hardware import A100, T4, NodeSpec
from lab.manifests import container, pod
from tests.webhook.samples import GPU, PINNED, admitted, context, limits_of, node, policy_of, warnings
from webhook.context import Refusal
from webhook.inventory import Inventory, NodeFacts, measured_offers
from webhook.pod import admit_pod

SLICED, UNSHARED = NodeSpec("sliced", cards=4, replicas=4), NodeSpec("unshared", cards=4)
SHARED, WHOLE = node(SLICED, agent=512), node(UNSHARED, agent=512)
RENAMED = node(replace(SLICED, name="renamed", renamed=True), agent=512)
ONE_CARD = node(NodeSpec("one", replicas=4), agent=512)
MPS = node(replace(SLICED, name="mps", mps=True), agent=512)
NO_AGENT = node(replace(SLICED, name="no-agent"))
SLICES = node(NodeSpec("slices", A100, mig=["2g.10gb"] * 3, mig_strategy="single"), agent=512)
PROFILES = node(NodeSpec("profiles", A100, mig=["2g.10gb"]), agent=512)
SIZE, HALF = {"memory": "4Gi"}, {"fraction": "0.5"}
SIZED, FRACTION = pod("p", policy=SIZE), pod("p", 0, policy=SIZE)
ON_NO_AGENT = {"nodeSelector": {"kubernetes.io/hostname": "no-agent"}}


def pinned(manifest, nodes=(SHARED,), **situation):
    return admitted(manifest, nodes=nodes, pinning="plugin", **situation)


def resources(result):
    spec = result["spec"]
    return {c["name"]: c.get("resources") for c in spec.get("initContainers", []) + spec["containers"]}


@pytest.mark.parametrize(
    ("manifest", "nodes", "limits"),
    [
        (FRACTION, [WHOLE], {PINNED: "1"}),
        (pod("p", "0.25"), [SHARED], {PINNED: "1"}),
        (SIZED, [WHOLE], {PINNED: "1"}),
        (SIZED, [MPS], {PINNED: "1"}),
        (SIZED, [SHARED, NO_AGENT], {PINNED: "1"}),
        # Without a size, only where every card that it could get is shared.
        (pod("p"), [SHARED], {PINNED: "1"}),
        (pod("p"), [SHARED, WHOLE], {GPU: "1"}),
        (pod("p"), [SHARED, node(UNSHARED, agent=0, withdrawn=True)], {GPU: "1"}),
        (pod("p"), [RENAMED, WHOLE], {GPU: "1"}),
        (pod("p", resource=GPU + ".shared"), [RENAMED, WHOLE], {PINNED: "1"}),
        # Several GPUs.
        (pod("p", 2, policy=SIZE), [WHOLE, SHARED], {GPU: "2"}),
        (pod("p", 2, policy=SIZE), [SHARED], {PINNED: "2"}),
        (pod("p", 2, policy=HALF), [WHOLE], {PINNED: "2"}),
        (pod("p", 2), [SHARED], {PINNED: "2"}),
        # It says that it wants the plugin's device.
        (pod("p", policy=SIZE | {"sharing": "none"}), [WHOLE], {GPU: "1"}),
        (pod("p", "0.5", policy={"sharing": "none"}), [WHOLE, SHARED], {GPU: "1"}),
        (
            pod("p", resource="nvidia.com/mig-2g.10gb", policy=SIZE),
            [PROFILES],
            {"nvidia.com/mig-2g.10gb": "1"},
        ),
    ],
)
def test_which_pods_are_pinned(manifest, nodes, limits):
    assert limits_of(pinned(manifest, nodes)) == limits


@pytest.mark.parametrize(
    ("manifest", "nodes", "limits"),
    [
        (SIZED, [NO_AGENT], {GPU: "1"}),
        (FRACTION, [NO_AGENT], {GPU: "1"}),
        (pod("p"), [SHARED, NO_AGENT], {GPU: "1"}),
        (pod("p", policy=SIZE, **ON_NO_AGENT), [SHARED, NO_AGENT], {GPU: "1"}),
        (SIZED, [NO_AGENT, node(replace(SLICED, taints=["team=a:NoSchedule"]), agent=512)], {GPU: "1"}),
        (
            pod("p", policy={"memory": "20Gi"}),
            [NO_AGENT, node(replace(SLICED, model=T4), agent=512)],
            {GPU: "1"},
        ),
        (SIZED, [node(UNSHARED, agent=0)], {GPU: "1"}),
        (FRACTION, [node(SLICED, agent=0)], {GPU: "1"}),
        (SIZED, [SLICES], {GPU: "1"}),
        (pod("p"), [SHARED, SLICES], {GPU: "1"}),
        (FRACTION, [PROFILES], {"nvidia.com/mig-2g.10gb": "1"}),
        (pod("p", 2), [ONE_CARD], {GPU: "2"}),
        (pod("p", 2), [ONE_CARD, SHARED], {GPU: "2"}),
        (pod("p", 2, policy=HALF), [MPS], {GPU: "2"}),
        (pod("p", policy=SIZE, nodeName="sliced"), [SHARED], {GPU: "1"}),
        (pod("p", "0.5", schedulerName="volcano"), [SHARED], {GPU: "1"}),
        (pod("p", "0.5", schedulingGroup={"podGroupName": "g"}), [SHARED], {GPU: "1"}),
        (pod("p", "0.5", labels={"kueue.x-k8s.io/queue-name": "team"}), [SHARED], {GPU: "1"}),
        (pod("p", policy=SIZE, labels={"kueue.x-k8s.io/managed": "true"}), [SHARED], {GPU: "1"}),
    ],
)
def test_a_pod_that_pinning_would_strand_stays_with_the_device_plugin(manifest, nodes, limits):
    result = pinned(manifest, nodes)
    assert limits_of(result) == limits
    assert "requested-resource" not in policy_of(result)


@pytest.mark.parametrize(
    ("host", "replicas", "error", "resource"),
    [
        (WHOLE, 1, "", PINNED),
        (WHOLE, 1, "NVML does not answer", GPU),
        (SHARED, 4, "NVML does not answer", PINNED),
    ],
)
def test_while_nvml_fails_a_pod_is_pinned_only_where_it_needs_no_holder(host, replicas, error, resource):
    card = Device(uuid="A", resource=GPU, replicas=replicas, memory_mib=20000)
    report = GpuNode(status=GpuNodeStatus(error=error, devices=[card]))
    nodes = Inventory([(NodeFacts.of(Node.model_validate(host), (GPU,)), measured_offers(report))])
    patch = admit_pod(SIZED, replace(context(pinning="plugin"), inventory=nodes))
    assert limits_of(jsonpatch.apply_patch(SIZED, patch.operations)) == {resource: "1"}


@pytest.mark.parametrize("down", [node(UNSHARED, agent=0), node(SLICED, agent=0, withdrawn=True)])
def test_a_fraction_waits_for_an_agent_that_is_restarting(down):
    assert limits_of(pinned(FRACTION, [down])) == {PINNED: "1"}


@pytest.mark.parametrize(
    ("nodes", "cluster", "sized", "fraction"),
    [
        ([], {}, PINNED, PINNED),  # as for gpupack mutate, which knows no nodes
        ([], {"complete": True}, GPU, PINNED),
        ([], {"complete": True, "autoscaled": True}, GPU, GPU),
        ([SHARED], {"complete": True, "autoscaled": True}, GPU, PINNED),
    ],
)
def test_a_pod_can_still_bring_up_a_node(nodes, cluster, sized, fraction):
    assert limits_of(pinned(SIZED, nodes, cluster=cluster)) == {sized: "1"}
    assert limits_of(pinned(FRACTION, nodes, cluster=cluster)) == {fraction: "1"}


@pytest.mark.parametrize("scheduler", ["stopped", "absent"])
def test_while_our_scheduler_is_down_only_fractions_are_pinned(scheduler):
    sized, fraction = pinned(SIZED, scheduler=scheduler), pinned(FRACTION, scheduler=scheduler)
    assert (limits_of(sized), sized["spec"].get("schedulerName")) == ({GPU: "1"}, None)
    assert (limits_of(fraction), fraction["spec"]["schedulerName"]) == ({PINNED: "1"}, "gpupack-scheduler")


def test_every_gpu_container_requests_the_pod_s_number_of_cards():
    written = pod(
        "p",
        policy=SIZE,
        containers=[container("proxy", 0), container("main", 2)],
        initContainers=[container("init"), container("sidecar", restartPolicy="Always")],
    )
    result, two = pinned(written), {"limits": {PINNED: "2"}, "requests": {PINNED: "2"}}
    assert resources(result) == {"init": two, "sidecar": two, "proxy": None, "main": two}
    assert policy_of(result) == SIZE | {"requested-resource": GPU, "admitted": "true"}
    assert result["spec"].keys() == written["spec"].keys() | {"tolerations", "nodeSelector", "schedulerName"}
    assert pinned(result) == result


@pytest.mark.parametrize(
    ("manifest", "record"),
    [
        (pod("p", "0.25"), "any"),
        (pod("p", "0.25", resource=GPU + ".shared"), GPU + ".shared"),
        (pod("p", resource=GPU + ".shared", policy={"requested-resource": "any"}), GPU + ".shared"),
    ],
)
def test_the_pod_keeps_the_name_of_the_resource_that_it_asked_for(manifest, record):
    assert policy_of(pinned(manifest, [RENAMED]))["requested-resource"] == record


def test_a_variable_that_would_override_the_booked_card_is_removed():
    env = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}, {"name": "OTHER", "value": "1"}]
    written = pod("p", containers=[container("main", env=env), container("monitor", 0, env=[*env])])
    assert [each["env"] for each in pinned(written)["spec"]["containers"]] == [env[1:], env]
    assert "NVIDIA_VISIBLE_DEVICES is removed" in warnings(written, nodes=[SHARED], pinning="plugin")[0]


@pytest.mark.parametrize("change", [{"schedulerName": "volcano"}, {"nodeName": "renamed"}], ids=str)
@pytest.mark.parametrize(
    "manifest", [FRACTION, pod("p", resource=GPU + ".shared")], ids=["fraction", "replica"]
)
def test_a_pinned_pod_that_is_changed_to_bypass_our_scheduler_gets_a_replica(manifest, change):
    first = pinned(manifest, [RENAMED])
    second = pinned(first | {"spec": first["spec"] | change}, [RENAMED])
    assert resources(second)["main"] == {
        section: {GPU + ".shared": "1"} for section in ("limits", "requests")
    }
    assert "requested-resource" not in policy_of(second)


def test_a_gpu_sidecar_that_another_webhook_adds_shares_the_card():
    first = pinned(SIZED)
    first["spec"]["containers"].append(container("added"))
    assert [limits_of(pinned(first), index) for index in (0, 1)] == [{PINNED: "1"}] * 2


def test_a_copy_follows_the_mode_of_pinning_that_it_meets():
    by_plugin, by_variable = pinned(FRACTION), admitted(FRACTION, pinning="env")
    assert limits_of(admitted(by_plugin)) == {GPU: "1"}
    assert admitted(by_plugin, pinning="env")["spec"]["containers"] == by_variable["spec"]["containers"]
    converted = pinned(by_variable)
    assert (limits_of(converted), converted["spec"]["containers"][0]["env"]) == ({PINNED: "1"}, [])


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (pod("p", resource=PINNED), "has no size"),
        (pod("p", resource=PINNED, policy={"requested-resource": "cpu"}), "has no size"),
        (pod("p", resource=PINNED, policy=SIZE | {"cards": "GPU-1"}, nodeName="sliced"), "spec.nodeName"),
        (pod("p", resource=PINNED, policy=SIZE, schedulerName="volcano"), "spec.schedulerName is volcano"),
        (pod("p", resource=PINNED, policy={"ignore": "true"}), "ignores can't request"),
        (pod("p", "0.5", resource=PINNED), "can't be divided"),
        (
            pod("p", containers=[container("a", 1, PINNED), container("b", 1, "nvidia.com/mig-1g.5gb")]),
            "can't go with",
        ),
    ],
)
def test_asking_for_our_resource_directly_is_refused(manifest, message):
    with pytest.raises(Refusal, match=message):
        pinned(manifest)


@pytest.mark.parametrize("name", ["NVIDIA_GPU_MEMORY_LIMIT", "NVIDIA_GPU_MEMORY_REQUEST"])
def test_a_pod_s_own_memory_limit_is_refused_only_where_we_set_one(name):
    written = pod("p", policy=SIZE, initContainers=[container("init", env=[{"name": name, "value": "9999"}])])
    assert pinned(written)["spec"]["initContainers"][0]["env"] == [{"name": name, "value": "9999"}]
    with pytest.raises(Refusal, match=f"'init' sets {name}"):
        pinned(written, memoryLimit="auto")


def test_a_size_that_escapes_the_cap_is_told_why():
    assert warnings(SIZED, nodes=[SHARED], pinning="plugin", memoryLimit="auto") == []
    [warning] = warnings(SIZED, nodes=[NO_AGENT], pinning="plugin", memoryLimit="auto")
    assert "won't enforce it as a cap, as no node that could hold it offers gpupack.io/gpu" in warning
