"""From a pod to its patch."""

from dataclasses import replace

import pytest

from cluster.matching import CORDON
from cluster.policy import PolicyError
from lab.hardware import A100, GPU_TAINT, T4, NodeSpec
from lab.manifests import container, pod
from tests.webhook.samples import (
    GPU,
    MARKER,
    ONE_PINNED,
    TOLERATION,
    admitted,
    context,
    limits_of,
    policy_of,
    warnings,
    written_policy,
)
from webhook.context import Denial
from webhook.pod import admit_pod

LABEL = "nvidia.com/gpu.present"
NFD = "feature.node.kubernetes.io/pci-10de.present"


def test_a_plain_gpu_pod_gets_a_toleration_a_selector_and_our_scheduler():
    written = pod("p")
    assert admitted(written, nodes=[NodeSpec("a")]) == {
        **written,
        "metadata": written["metadata"] | {"annotations": {"gpupack.io/admitted": "true"}},
        "spec": written["spec"]
        | {
            "tolerations": [TOLERATION],
            "nodeSelector": {LABEL: "true"},
            "schedulerName": "gpupack-scheduler",
        },
    }


@pytest.mark.parametrize(
    ("spec", "is_gpu_pod"),
    [
        ({"containers": [container("a", "0")]}, False),
        ({"containers": [container("a", "8k", GPU + "mem")]}, False),
        ({"containers": [container("a", "1000m")]}, True),
        ({"containers": [container("a", "8k")]}, True),
        ({"containers": [container("a", 0)], "initContainers": [container("i")]}, True),
        (
            {"containers": [container("a", 0)], "initContainers": [container("s", restartPolicy="Always")]},
            True,
        ),
    ],
)
def test_what_counts_as_a_request(spec, is_gpu_pod):
    result = admitted(pod("p", **spec))
    assert policy_of(result) == ({"admitted": "true"} if is_gpu_pod else {})
    assert result["spec"]["containers"] == spec["containers"]


def test_a_field_newer_than_our_models_survives():
    written = pod("p", "0.5", future={"x": 1}, tolerations=[{"key": "a", "operator": "Gt", "future": 1}])
    written["spec"]["containers"][0]["resources"]["future"] = [2]
    result = admitted(written)
    assert result["spec"]["future"] == {"x": 1}
    assert result["spec"]["tolerations"] == [{"key": "a", "operator": "Gt", "future": 1}, TOLERATION]
    assert result["spec"]["containers"][0]["resources"]["future"] == [2]
    assert admit_pod(result, context()).operations == []


@pytest.mark.parametrize(
    ("present", "counts"),
    [
        (TOLERATION, True),
        ({"operator": "Exists"}, True),
        ({"key": GPU, "operator": "Exists"}, True),
        ({"operator": "Exists", "effect": "NoSchedule"}, True),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": GPU, "operator": "Exists", "effect": "PreferNoSchedule"}, False),
        ({"key": GPU, "value": "present", "effect": "NoSchedule"}, False),
        ({"key": GPU, "effect": "NoSchedule"}, False),
        ({"key": GPU + ".shared", "operator": "Exists"}, False),
    ],
)
def test_a_toleration_counts_only_if_it_really_tolerates(present, counts):
    tolerations = admitted(pod("p", tolerations=[present]))["spec"]["tolerations"]
    assert tolerations == ([present] if counts else [present, TOLERATION])


def test_affinity_is_never_touched_and_a_node_name_gets_no_selector():
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    assert admitted(pod("p", affinity=affinity), nodes=[NodeSpec("a")])["spec"]["affinity"] == affinity

    placed = admitted(pod("p", nodeName="a"), selector={"gpu": "yes"}, layers=[{"compute": "5"}])
    assert placed["spec"].keys() == {"containers", "nodeName", "tolerations"}
    assert policy_of(placed) == {"compute": "5", "admitted": "true"}


@pytest.mark.parametrize(("key", "example"), [("memory", "6Gi"), ("fraction", "0.25")])
@pytest.mark.parametrize("value", ["NaN", "inf", "-1", "0", "1_0", ""])
@pytest.mark.parametrize("gpus", [0, 1])
def test_a_bad_size_is_refused_with_the_key_and_an_example(key, example, value, gpus):
    with pytest.raises(PolicyError, match=f'gpupack.io/{key}: .*Example: "{example}"'):
        admitted(pod("p", gpus, policy={key: value}))


def test_values_stay_as_they_were_typed():
    typed = {"memory": " 6GiB", "models": "l4 , A10,", "sharing": "MPS, Time-Slicing"}
    assert written_policy(admitted(pod("p", policy=typed))) == typed


def test_a_cpu_pod_is_only_warned_of_bad_policy():
    patch = admit_pod(pod("p", 0, policy={"strategy": "best", "fractoin": "0.5"}), context())
    assert patch.operations == []
    assert "Did you mean gpupack.io/fraction?" in patch.warnings[0]
    assert "accepts only pack, spread" in patch.warnings[1]


def test_precedence_is_pod_workload_namespace_settings():
    result = admitted(
        pod("p", policy={"compute": "1"}),
        layers=[{"compute": "2", "fraction": "50%"}, {"compute": "3", "memory": "1Gi", "models": "L4, T4"}],
        defaults={"compute": "4", "models": "A10", "strategy": "SPREAD"},
    )
    expected = {
        "compute": "1",
        "fraction": "0.5",
        "models": "L4,T4",
        "strategy": "spread",
    }
    assert written_policy(result) == expected


def test_an_inherited_size_makes_no_gpu_pod_and_never_joins_the_pod_s_own():
    cpu = pod("p", 0, policy={"strategy": "pack"})
    assert admitted(cpu, layers=[{"memory": "1Gi"}], defaults={"fraction": "0.5"}) == cpu
    assert "memory" not in policy_of(admitted(pod("p", "0.25"), layers=[{"memory": "1Gi"}]))


def test_a_mistake_on_a_namespace_stops_no_pod():
    layers = [{"memory": "6000", "strategy": "spread"}]
    assert policy_of(admitted(pod("p"), layers=layers)) == {"strategy": "spread", "admitted": "true"}
    assert "passed over on layer 0: gpupack.io/memory" in warnings(pod("p"), layers=layers)[0]


def test_ignore_leaves_a_pod_alone_but_for_forged_keys():
    written = pod("p", policy={"ignore": "True", "memory": "nonsense"})
    assert admitted(written) == written
    forged = pod("p", policy={"ignore": "true", "admitted": "true", "cards": "all"})
    assert policy_of(admitted(forged)) == {"ignore": "true"}

    layers = [{"ignore": "true"}]
    assert admitted(pod("p"), layers=layers) == pod("p", policy={"ignore": "true"})
    assert "admitted" in policy_of(admitted(pod("p", policy={"ignore": "false"}), layers=layers))


def test_only_a_holder_in_our_namespace_is_left_alone():
    holder = pod("p", labels={"gpupack.io/holder": "true"}, policy={"cards": "GPU-1"}, nodeName="a")
    assert admitted(holder, namespace="gpupack-system") == holder
    assert policy_of(admitted(holder)) == {"admitted": "true"}


@pytest.mark.parametrize(
    ("nodes", "selector", "expected"),
    [
        ([], "auto", None),
        ([NodeSpec("a"), NodeSpec("cpu", cards=0)], "auto", {LABEL: "true"}),
        ([NodeSpec("a"), NodeSpec("b", nvidia_labels=False)], "auto", None),
        ([NodeSpec("a"), NodeSpec("b", labels={LABEL: "false"})], "auto", None),
        ([NodeSpec(n, nvidia_labels=n == "a", labels={NFD: "true"}) for n in "ab"], "auto", {NFD: "true"}),
        ([NodeSpec("a", taints=["DeletionCandidateOfClusterAutoscaler=1:PreferNoSchedule"])], "auto", None),
        ([NodeSpec("a")], {}, None),
        ([NodeSpec("a")], {"pool": "gpu"}, {"pool": "gpu"}),
    ],
)
def test_the_selector(nodes, selector, expected):
    assert admitted(pod("p"), nodes=nodes, selector=selector)["spec"].get("nodeSelector") == expected


def test_the_pod_s_own_choices_win():
    own = {"nodeSelector": {"pool": "mine"}, "runtimeClassName": "kata", "schedulerName": "volcano"}
    settings = {"selector": {"pool": "gpu"}, "runtimeClassName": "nvidia"}
    assert own.items() <= admitted(pod("p", **own), **settings)["spec"].items()
    assert admitted(pod("p"), **settings)["spec"]["runtimeClassName"] == "nvidia"


def test_tolerations_and_resource_names_are_settings():
    sku = {"key": "sku", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"}
    settings = {"tolerations": [sku], "resourceNames": ["example.com/card"]}
    assert admitted(pod("p"), **settings) == pod("p")
    result = admitted(pod("p", 0, policy={"memory": "1Gi"}), pinning="none", **settings)
    assert (result["spec"]["tolerations"], limits_of(result)) == ([sku], {"example.com/card": "1"})


WHOLE = NodeSpec("whole")
RENAMED = NodeSpec("renamed", T4, replicas=4, renamed=True)
MPS = NodeSpec("mps", replicas=4, mps=True, renamed=True)
MIG = NodeSpec("mig", A100, mig=["1g.5gb", "1g.10gb", "2g.10gb"])
RESERVED = NodeSpec("reserved", T4, replicas=4, renamed=True, taints=["team=a:NoSchedule"])
CORDONED = NodeSpec("cordoned", T4, replicas=4, renamed=True, taints=[CORDON + ":NoSchedule"])
NOT_RENAMED = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["renamed"]}


def on_nodes(*names):
    """The affinity that a DaemonSet gives its pods, with a term for each name."""
    fields = ({"key": "metadata.name", "operator": "In", "values": [name]} for name in names)
    return requiring(*({"matchFields": [field]} for field in fields))


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("nodes", "policy", "spec", "resource"),
    [
        ([], {}, {}, GPU),
        ([WHOLE, RENAMED, MIG], {}, {}, GPU + ".shared"),
        ([WHOLE, RENAMED], {"sharing": "none"}, {}, GPU),
        ([WHOLE, RENAMED], {"models": "L4"}, {}, GPU),
        ([WHOLE, RENAMED], {"memory": "20Gi"}, {}, GPU),
        ([WHOLE, RENAMED], {}, {"nodeSelector": {"kubernetes.io/hostname": "whole"}}, GPU),
        ([WHOLE, RENAMED], {}, {"nodeName": "whole"}, GPU),
        ([WHOLE, RENAMED], {}, on_nodes("whole"), GPU),
        ([WHOLE, RENAMED], {}, requiring({"matchExpressions": [NOT_RENAMED]}), GPU),
        ([WHOLE, RENAMED], {}, on_nodes("whole", "renamed"), GPU + ".shared"),
        ([WHOLE, RESERVED], {}, {}, GPU),
        ([WHOLE, RESERVED], {}, {"tolerations": [{"key": "team", "value": "a"}]}, GPU + ".shared"),
        ([WHOLE, RESERVED], {}, {"nodeName": "reserved"}, GPU + ".shared"),
        ([WHOLE, replace(RENAMED, taints=[GPU_TAINT])], {}, {}, GPU + ".shared"),
        ([WHOLE, replace(RENAMED, taints=["team=a:PreferNoSchedule"])], {}, {}, GPU + ".shared"),
        ([WHOLE, CORDONED], {}, {}, GPU),
        ([replace(WHOLE, taints=CORDONED.taints), RESERVED], {}, {}, GPU),
        ([RESERVED], {}, {}, GPU + ".shared"),
        ([MIG, RESERVED], {}, {}, "nvidia.com/mig-1g.5gb"),
        ([replace(MIG, taints=CORDONED.taints)], {"sharing": "mig"}, {}, "nvidia.com/mig-1g.5gb"),
        ([RENAMED], {"memory": "99Gi"}, {}, GPU + ".shared"),
        ([RENAMED], {"models": "H100"}, {}, GPU + ".shared"),
        ([WHOLE, MPS], {}, {}, GPU + ".shared"),
        ([WHOLE, MPS], {"memory": "6Gi"}, {}, GPU),
        ([WHOLE, MIG], {}, {}, GPU),
        ([MIG], {}, {}, "nvidia.com/mig-1g.5gb"),
        ([WHOLE, MIG], {"sharing": "mig,none"}, {}, "nvidia.com/mig-1g.5gb"),
        ([MIG], {"sharing": "mig", "memory": "5Gi"}, {}, "nvidia.com/mig-1g.10gb"),
        ([MIG], {"sharing": "mig", "memory": "9900Mi"}, {}, "nvidia.com/mig-2g.10gb"),
        ([NodeSpec("s", A100, mig=["2g.10gb"], mig_strategy="single")], {"sharing": "mig"}, {}, GPU),
    ],
)
def test_the_resource_that_a_size_asks_for(nodes, policy, spec, resource):
    result = admitted(pod("p", 0, policy={"memory": "4Gi"} | policy, **spec), nodes=nodes, pinning="none")
    assert limits_of(result) == {resource: "1"}


def test_a_fraction_asks_for_what_the_settings_selector_leaves_it():
    fraction, selector = pod("p", "0.25"), {"kubernetes.io/hostname": "whole"}
    assert limits_of(admitted(fraction, nodes=[WHOLE, RENAMED], selector=selector)) == {GPU: "1"}


def test_a_fraction_goes_to_the_named_container_or_the_first():
    two = [container("a", 0), container("b", 0)]
    for policy, layers, index in [({}, [], 0), ({"container": "b"}, [], 1), ({}, [{"container": "b"}], 1)]:
        result = admitted(pod("p", containers=two, policy={"memory": "1Gi"} | policy), layers=layers)
        assert (limits_of(result, index), limits_of(result, 1 - index)) == (ONE_PINNED, {})


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (pod("p", "1.5"), "whole number of GPUs"),
        (pod("p", "-0.5"), "negative"),
        (pod("p", "0.5", resource="nvidia.com/mig-1g.5gb"), "can't be divided"),
        (pod("p", "0.5", policy={"memory": "1Gi"}), "both give a size"),
        (pod("p", "0.5", policy={"fraction": "0.25"}), "both give a size"),
        (pod("p", "0.5", policy={"sharing": "mig"}), "chosen by its memory"),
        (pod("p", "0.5", policy={"container": "other"}), "is on the container 'main'"),
        (pod("p", containers=[container("a", "0.5"), container("b")]), "only GPU request"),
        (pod("p", 0, policy={"memory": "1Gi", "container": "x"}), "no container 'x'. It has main"),
        (pod("p", 0, policy={"memory": "1Gi", "sharing": "mig"}), "request it by name"),
        (pod("p", resource=MARKER), "which are gone"),
    ],
)
def test_a_fraction_that_can_t_be_met_is_refused(manifest, message):
    with pytest.raises(Denial, match=message):
        admitted(manifest)
