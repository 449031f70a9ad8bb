"""Pods written for HAMi and KAI Scheduler, with the setting `translate` and without it."""

from copy import deepcopy

import pytest

from cluster.settings import Settings
from lab.hardware import A100, NodeSpec
from lab.manifests import pod
from tests.webhook.peers import CORES, FORMS, MEM, NEED_A_MODE, REFUSED, hami, kai, limited, sized_hami
from tests.webhook.samples import (
    GPU,
    ONE_PINNED,
    PINNED,
    TOLERATION,
    admitted,
    gpus_of,
    limits_of,
    node,
    policy_of,
    warnings,
    workload,
    written_policy,
)
from webhook.context import Denial
from webhook.preview import preview
from webhook.reapply import readmit_pod

BOTH = {"translate": ["hami", "kai"]}
SHARED = node(NodeSpec("shared", cards=2, replicas=4, renamed=True), agent=512)
ON_SHARED = BOTH | {"nodes": [SHARED]}


@pytest.mark.parametrize(("pinning", "resource"), [("none", GPU + ".shared"), ("plugin", PINNED)])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_gets_its_size_and_is_unchanged_the_second_time(name, pinning, resource):
    form, situation = FORMS[name], ON_SHARED | {"pinning": pinning}
    result = admitted(form.pod, **situation)
    policy = written_policy(result)
    assert policy == form.policy
    given = resource if policy else GPU
    assert [gpus_of(result, i) for i, _ in enumerate(form.cards)] == [
        {given: str(count)} if count else {} for count in form.cards
    ]
    assert result["spec"]["schedulerName"] == "gpupack-scheduler"
    told = [each for each in warnings(form.pod, **situation) if "as a cap" not in each]
    assert [form.warning in each for each in told] == [True] * bool(form.warning)
    assert admitted(result, **situation) == result


@pytest.mark.parametrize("name", REFUSED | NEED_A_MODE)
def test_what_can_t_be_translated_is_refused_with_the_reason(name):
    manifest, reason = (REFUSED | NEED_A_MODE)[name]
    with pytest.raises(Denial, match=reason):
        admitted(manifest, **ON_SHARED)


@pytest.mark.parametrize("size", ["4Gi", "3000Mi", "4G"])
def test_gpumem_with_a_unit_is_refused_in_the_words_that_were_written(size):
    with pytest.raises(Denial, match=f"it counts MiB, so {size} is more than any card has"):
        admitted(hami({GPU: 1, MEM: size}), **ON_SHARED)


def test_a_kai_share_is_never_given_to_another_container_that_asks_for_a_whole_gpu():
    manifest = kai({"gpu-fraction": "0.25"}, containers=[limited("a", {}), limited("b", {GPU: 1})])
    with pytest.raises(Denial, match=r"and the container 'b' for nvidia\.com/gpu"):
        admitted(manifest, **ON_SHARED)


@pytest.mark.parametrize("resource", [MEM, CORES, "nvidia.com/priority"])
def test_a_hami_resource_of_zero_marks_a_pod_that_wants_whole_cards(resource):
    manifest = hami({GPU: 1, resource: 0})
    result = admitted(manifest, **ON_SHARED)
    assert (limits_of(result), policy_of(result)["fraction"]) == (ONE_PINNED, "1")
    assert admitted(result, **ON_SHARED) == result
    told = " ".join(warnings(manifest, **ON_SHARED))
    assert ("priority has no equivalent" in told) == (resource == "nvidia.com/priority")


@pytest.mark.parametrize("translate", [[], ["hami"]], ids=["admitted before the setting", "translated"])
def test_applying_a_pod_with_a_hami_resource_of_zero_again_leaves_its_resources_as_stored(translate):
    manifest = hami({GPU: 1, CORES: 0}, {"nvidia.com/use-gputype": "L4"})
    stored = admitted(manifest, nodes=[SHARED], translate=translate)
    update = deepcopy(stored)
    limits_of(update).update(limits_of(manifest))
    assert limits_of(readmit_pod(update, stored, Settings(**BOTH)).result) == limits_of(stored)


def test_mutate_calls_no_translated_pod_a_cpu_pod():
    manifest = hami({}, {"gpu-fraction": "0.25"}, schedulerName="hami-scheduler")
    [each] = preview([manifest], Settings(**BOTH), "default")
    assert not [warning for warning in each.patch.warnings if "CPU pod" in warning]


def test_a_mode_chooses_the_kind_of_node():
    nodes = [SHARED, NodeSpec("mig", A100, mig=["1g.5gb"]), NodeSpec("mps", replicas=4, mps=True)]
    results = [admitted(manifest, nodes=nodes, **BOTH) for manifest, _ in NEED_A_MODE.values()]
    assert [(policy_of(each)["sharing"], *limits_of(each)) for each in results] == [
        ("mig", "nvidia.com/mig-1g.5gb"),
        ("mps", GPU),
        ("mps", GPU),
    ]


@pytest.mark.parametrize("pinning", ["none", "plugin"])
def test_a_pod_that_wants_a_card_to_itself_gets_an_unshared_one_if_there_is_any(pinning):
    situation = BOTH | {"nodes": [SHARED, node(NodeSpec("whole"), agent=512)], "pinning": pinning}
    for manifest, size in (
        (hami({GPU: 1}, schedulerName="hami-scheduler"), {}),
        (hami({GPU: 1, MEM: 3000, CORES: 100}), {"memory": "3000Mi", "compute": "100"}),
    ):
        result = admitted(manifest, **situation)
        assert limits_of(result) == {GPU: "1"}
        assert policy_of(result) == size | {"sharing": "none", "admitted": "true"}
        assert admitted(result, **situation) == result


@pytest.mark.parametrize("manifest", [sized_hami({}), kai({"gpu-fraction": "0.25"})], ids=["hami", "kai"])
def test_a_cap_that_won_t_be_enforced_gets_a_warning(manifest):
    assert (
        "won't enforce it as a cap, as the setting memoryLimit is none" in warnings(manifest, **ON_SHARED)[0]
    )
    assert warnings(manifest, pinning="plugin", memoryLimit="auto", **ON_SHARED) == []


def test_gpupack_s_own_policy_wins_and_a_translated_size_beats_an_inherited_one():
    written = sized_hami({"hami.io/gpu-scheduler-policy": "spread", "gpupack.io/strategy": "pack"})
    result = admitted(written, layers=[{"fraction": "0.5"}], **ON_SHARED)
    assert written_policy(result) == {"memory": "3000Mi", "strategy": "pack"}


def test_translation_makes_no_gpu_pod_of_a_cpu_pod_and_changes_no_other_pod():
    assert admitted(kai({"mps": "true"}), layers=[{"memory": "1Gi"}], **ON_SHARED) == kai({"mps": "true"})
    assert limits_of(admitted(hami({GPU: 0, MEM: 3000}), **ON_SHARED)) == {GPU: "0"}
    assert admitted(pod("p"), **ON_SHARED) == admitted(pod("p"), nodes=[SHARED])
    ignored = admitted(sized_hami({}), layers=[{"ignore": "true"}], **ON_SHARED)
    assert ignored == sized_hami({"gpupack.io/ignore": "true"})


@pytest.mark.parametrize("translate", [[], ["kai"]])
@pytest.mark.parametrize(
    "manifest", [sized_hami({}), hami({GPU: 1, CORES: 30}), hami({GPU: 1}, schedulerName="hami-scheduler")]
)
def test_without_the_setting_a_hami_pod_is_left_to_hami(manifest, translate):
    settings = {"selector": {"pool": "ours"}, "pinning": "plugin", "runtimeClassName": "nvidia"}
    situation = settings | {"nodes": [SHARED], "layers": [{"memory": "1Gi"}], "translate": translate}
    result = admitted(manifest, **situation)
    assert result["spec"] == manifest["spec"] | {"tolerations": [TOLERATION]}
    assert (policy_of(result), warnings(manifest, **situation)) == ({"admitted": "true"}, [])


def test_without_the_setting_a_kai_pod_with_our_size_gets_no_second_gpu():
    written = kai({"gpu-fraction": "0.25", "gpupack.io/fraction": "0.25"})
    assert limits_of(admitted(written)) == {}
    assert warnings(written) == [
        "gpupack.io/fraction will have no effect, as the pod is left to KAI Scheduler"
    ]


@pytest.mark.parametrize(
    ("manifest", "translate", "note"),
    [
        (
            sized_hami({}),
            [],
            "gpumem is HAMi's, and without it the pod waits for ever. To run it on gpupack, add",
        ),
        (
            kai({"gpu-fraction": "0.25"}),
            ["hami"],
            "gpu-fraction is KAI Scheduler's, and without it the pod gets no",
        ),
        (hami({GPU: 1}, {"nvidia.com/use-gputype": "A10"}), [], "use-gputype is HAMi's, and has no effect"),
        (kai({}), ["kai"], "this one still needs kai-scheduler"),
    ],
)
def test_mutate_points_out_what_depends_on_the_other_system(manifest, translate, note):
    for each in preview([manifest, workload("CronJob", manifest)], Settings(translate=translate), "default"):
        [warning] = each.patch.warnings
        assert note in warning
