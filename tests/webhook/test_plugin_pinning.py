"""Which pods are pinned, and what they then request."""

from dataclasses import replace

import jsonpatch
import pytest

from cluster.gpunode import Device, GpuNode, GpuNodeStatus
from cluster.objects import Node
from cluster.unpinned import Unpinned
from lab.hardware import A100, T4, NodeSpec
from lab.manifests import container, pod
from tests.webhook.samples import (
    GPU,
    ONE_PINNED,
    PINNED,
    admitted,
    context,
    gpus_of,
    limits_of,
    node,
    policy_of,
    warnings,
)
from webhook.context import Denial
from webhook.inventory import Inventory, NodeOffers, measured_offers
from webhook.pod import admit_pod

SLICED, UNSHARED = NodeSpec("sliced", cards=4, replicas=4), NodeSpec("unshared", cards=4)
SHARED, WHOLE = node(SLICED, agent=512), node(UNSHARED, agent=512)
RENAMED = node(replace(SLICED, name="renamed", renamed=True), agent=512)
ONE_CARD = node(NodeSpec("one", replicas=4), agent=512)
MPS = node(replace(SLICED, name="mps", mps=True), agent=512)
NO_AGENT = node(replace(SLICED, name="no-agent"))
SLICES = node(NodeSpec("slices", A100, mig=["2g.10gb"] * 3, mig_strategy="single"), agent=512)
PROFILES = node(NodeSpec("profiles", A100, mig=["2g.10gb"]), agent=512)
SIZE, HALF, AUTO = {"memory": "4Gi"}, {"fraction": "0.5"}, {"memory": "auto"}
SIZED, FRACTION = pod("p", policy=SIZE), pod("p", 0, policy=SIZE)
ON_NO_AGENT = {"nodeSelector": {"kubernetes.io/hostname": "no-agent"}}


def pinned(manifest, nodes=(SHARED,), **situation):
    return admitted(manifest, nodes=nodes, **situation)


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
        (FRACTION, [SHARED, NO_AGENT], {PINNED: "1"}),
        # A pod with no size keeps its resources as written.
        (pod("p"), [SHARED], {GPU: "1"}),
        (pod("p", 2), [SHARED], {GPU: "2"}),
        (pod("p", resource=GPU + ".shared"), [RENAMED, WHOLE], {GPU + ".shared": "1"}),
        # With auto and no history, only where every card that it could get is shared.
        (pod("p", policy=AUTO), [SHARED], {PINNED: "1"}),
        (pod("p", policy=AUTO), [SHARED, WHOLE], {GPU: "1"}),
        # Several GPUs.
        (pod("p", 2, policy=SIZE), [WHOLE, SHARED], {GPU: "2"}),
        (pod("p", 2, policy=SIZE), [SHARED], {PINNED: "2"}),
        (pod("p", 2, policy=HALF), [WHOLE], {PINNED: "2"}),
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
    assert gpus_of(pinned(manifest, nodes)) == limits


def with_resources(**resources):
    return pod(
        "p", policy=SIZE, containers=[container("main", 0, resources={"limits": {GPU: "1", **resources}})]
    )


@pytest.mark.parametrize(
    ("manifest", "nodes", "why"),
    [
        (SIZED, [NO_AGENT], Unpinned.NO_AGENT),
        (FRACTION, [NO_AGENT], Unpinned.NO_AGENT),
        (SIZED, [SHARED, NO_AGENT], Unpinned.OTHER_NODES),
        (SIZED, [SHARED, SLICES], Unpinned.OTHER_NODES),
        (pod("p", policy=SIZE, **ON_NO_AGENT), [SHARED, NO_AGENT], Unpinned.NO_AGENT),
        (
            SIZED,
            [NO_AGENT, node(replace(SLICED, taints=["team=a:NoSchedule"]), agent=512)],
            Unpinned.NO_AGENT,
        ),
        (
            pod("p", policy={"memory": "20Gi"}),
            [NO_AGENT, node(replace(SLICED, model=T4), agent=512)],
            Unpinned.NO_AGENT,
        ),
        (SIZED, [SLICES], Unpinned.NO_AGENT),
        (pod("p", 2, policy=SIZE), [ONE_CARD], Unpinned.NO_AGENT),
        (pod("p", 2, policy=HALF), [MPS], Unpinned.NO_AGENT),
        (pod("p", 2, policy=SIZE), [WHOLE], Unpinned.WHOLE_CARDS),
        (pod("p", policy=SIZE, labels={"kueue.x-k8s.io/queue-name": "team"}), [SHARED], Unpinned.KUEUE),
        (pod("p", policy=SIZE, labels={"kueue.x-k8s.io/managed": "true"}), [SHARED], Unpinned.KUEUE),
        (pod("p", policy=SIZE, initContainers=[container("init")]), [SHARED], Unpinned.INIT_CONTAINER),
        (with_resources(cpu="2", memory="1Gi"), [SHARED], Unpinned.NUMA),
    ],
)
def test_a_pod_that_would_lose_by_pinning_stays_as_written_and_is_told_why(manifest, nodes, why):
    result = pinned(manifest, nodes)
    assert gpus_of(result).keys() - {"cpu", "memory"} == {GPU}
    assert "requested-resource" not in policy_of(result)
    assert Unpinned.of(result["metadata"]["annotations"]) is why
    assert any(why.why in each and why.remedy in each for each in warnings(manifest, nodes=nodes))


def test_the_old_name_stays_at_zero_for_the_operator_s_eviction():
    assert limits_of(pinned(SIZED)) == limits_of(pinned(FRACTION)) == ONE_PINNED


def test_a_pod_with_no_size_is_a_stock_pod():
    result = pinned(pod("p", 2))
    assert result["spec"]["containers"] == pod("p", 2)["spec"]["containers"]
    assert (policy_of(result), warnings(pod("p", 2), nodes=[SHARED])) == ({"admitted": "true"}, [])


def test_a_sized_pod_s_node_name_becomes_an_affinity_so_that_it_is_checked():
    result = pinned(pod("p", policy=SIZE, nodeName="sliced"))
    [term] = result["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert term == {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["sliced"]}]}
    assert ("nodeName" in result["spec"], limits_of(result)) == (False, ONE_PINNED)
    assert pinned(result)["spec"]["affinity"] == result["spec"]["affinity"]


@pytest.mark.parametrize(
    "spec", [{"schedulerName": "volcano"}, {"schedulingGroup": {"podGroupName": "g"}}], ids=str
)
def test_a_size_that_nothing_would_check_is_refused_with_both_ways_out(spec):
    with pytest.raises(Denial, match=r"spec\.schedulerName: gpupack-scheduler.*gpupack\.io/ignore"):
        pinned(pod("p", policy=SIZE, **spec))


@pytest.mark.parametrize(("host", "replicas"), [(WHOLE, 1), (SHARED, 4)])
def test_a_sized_pod_waits_for_nvml_to_answer_again(host, replicas):
    card = Device(uuid="A", resource=GPU, replicas=replicas, memory_mib=20000)
    report = GpuNode(status=GpuNodeStatus(error="NVML does not answer", devices=[card]))
    nodes = Inventory([(NodeOffers.of(Node.model_validate(host), (GPU,)), measured_offers(report))])
    patch = admit_pod(SIZED, replace(context(), inventory=nodes))
    assert limits_of(jsonpatch.apply_patch(SIZED, patch.operations)) == ONE_PINNED


@pytest.mark.parametrize("down", [node(UNSHARED, agent=0), node(SLICED, agent=0, withdrawn=True)])
def test_a_sized_pod_waits_for_an_agent_that_is_restarting(down):
    assert gpus_of(pinned(FRACTION, [down])) == gpus_of(pinned(SIZED, [down])) == {PINNED: "1"}


@pytest.mark.parametrize(
    ("nodes", "cluster", "sized", "fraction"),
    [
        ([], {}, PINNED, PINNED),  # as for gpupack mutate, which knows no nodes
        ([], {"complete": True}, GPU, PINNED),
        ([], {"complete": True, "autoscaled": True}, GPU, GPU),
        ([SHARED], {"complete": True, "autoscaled": True}, GPU, GPU),
    ],
)
def test_a_pod_can_still_bring_up_a_node(nodes, cluster, sized, fraction):
    assert gpus_of(pinned(SIZED, nodes, cluster=cluster)) == {sized: "1"}
    assert gpus_of(pinned(FRACTION, nodes, cluster=cluster)) == {fraction: "1"}
    if cluster.get("autoscaled"):
        placeholders = {"placeholders": "karpenter"}
        assert gpus_of(pinned(SIZED, nodes, cluster=cluster, autoscaler=placeholders)) == {PINNED: "1"}


def test_every_gpu_container_requests_the_pod_s_number_of_cards():
    written = pod(
        "p",
        policy=SIZE,
        containers=[container("proxy", 0), container("main", 2)],
        initContainers=[container("sidecar", restartPolicy="Always")],
    )
    result, two = pinned(written), {key: {PINNED: "2", GPU: "0"} for key in ("limits", "requests")}
    assert resources(result) == {"sidecar": two, "proxy": None, "main": two}
    assert policy_of(result) == SIZE | {"requested-resource": GPU, "admitted": "true"}
    assert result["spec"].keys() == written["spec"].keys() | {"tolerations", "nodeSelector", "schedulerName"}
    assert pinned(result) == result


@pytest.mark.parametrize(
    ("manifest", "record"),
    [
        (pod("p", "0.25"), "any"),
        (pod("p", "0.25", resource=GPU + ".shared"), GPU + ".shared"),
        (pod("p", resource=GPU + ".shared", policy=SIZE | {"requested-resource": "any"}), GPU + ".shared"),
    ],
)
def test_the_pod_keeps_the_name_of_the_resource_that_it_asked_for(manifest, record):
    assert policy_of(pinned(manifest, [RENAMED]))["requested-resource"] == record


def test_a_variable_that_would_override_the_booked_card_is_removed():
    env = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}, {"name": "OTHER", "value": "1"}]
    written = pod(
        "p", policy=SIZE, containers=[container("main", env=env), container("monitor", 0, env=[*env])]
    )
    main, monitor = pinned(written)["spec"]["containers"]
    assert ([each for each in main["env"] if each in env], monitor["env"]) == (env[1:], env)
    assert "NVIDIA_VISIBLE_DEVICES is removed" in warnings(written, nodes=[SHARED])[0]


def test_a_gpu_sidecar_that_another_webhook_adds_shares_the_card():
    first = pinned(SIZED)
    first["spec"]["containers"].append(container("added"))
    assert [gpus_of(pinned(first), index) for index in (0, 1)] == [{PINNED: "1"}] * 2


def test_a_copy_gets_a_replica_where_pinning_is_off():
    result = admitted(pinned(FRACTION), pinning="none")
    assert (limits_of(result), "requested-resource" in policy_of(result)) == ({GPU: "1"}, False)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (pod("p", resource=PINNED), "has no size"),
        (pod("p", resource=PINNED, policy={"requested-resource": "cpu"}), "has no size"),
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
    with pytest.raises(Denial, match=message):
        pinned(manifest)


@pytest.mark.parametrize("name", ["NVIDIA_GPU_MEMORY_LIMIT", "NVIDIA_GPU_MEMORY_REQUEST"])
def test_a_pod_s_own_memory_limit_is_refused_only_where_we_set_one(name):
    written = pod("p", policy=SIZE, initContainers=[container("init", env=[{"name": name, "value": "9999"}])])
    assert {"name": name, "value": "9999"} in pinned(written)["spec"]["initContainers"][0]["env"]
    with pytest.raises(Denial, match=f"'init' sets {name}"):
        pinned(written, memoryLimit="auto")


def test_a_size_that_escapes_the_cap_is_told_why():
    assert warnings(SIZED, nodes=[SHARED], memoryLimit="auto") == []
    _, warning = warnings(SIZED, nodes=[NO_AGENT], memoryLimit="auto")
    assert "won't enforce it as a cap, as no node that could hold it offers gpupack.io/gpu" in warning
