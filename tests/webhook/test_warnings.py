"""Nothing is dropped or misplaced without a word."""

import pytest

from cluster.settings import Settings
from cluster.unpinned import Unpinned
from lab.manifests import container, pod
from tests.webhook.samples import (
    GPU,
    ONE_PINNED,
    TOLERATION,
    admitted,
    context,
    limits_of,
    prefixed,
    review,
    warnings,
    workload,
)
from webhook.preview import preview
from webhook.review import AdmissionReview
from webhook.review import review as decide

SIZE = {"memory": "4Gi"}
DEFAULT = "kubectl.kubernetes.io/default-container"
QUEUE = {"kueue.x-k8s.io/queue-name": "team"}


def previewed(manifest, **settings):
    [result] = preview([manifest], Settings(**settings), "default")
    assert not result.error
    return result


@pytest.mark.parametrize("sidecar", ["wait", "istio-proxy"])
def test_a_fraction_goes_to_the_pod_s_default_container(sidecar):
    two = [container(sidecar, 0), container("main", 0)]
    written = pod("p", containers=two, policy=SIZE, annotations={DEFAULT: "main"})
    assert [limits_of(admitted(written), index) for index in (0, 1)] == [{}, ONE_PINNED]
    assert warnings(written) == []
    assert limits_of(admitted(written, layers=[{"container": sidecar}])) == ONE_PINNED


@pytest.mark.parametrize("annotations", [{}, {DEFAULT: "gone"}])
def test_a_guess_among_several_containers_gets_a_warning(annotations):
    written = pod(
        "p", containers=[container("a", 0), container("b", 0)], policy=SIZE, annotations=annotations
    )
    assert limits_of(admitted(written)) == ONE_PINNED
    assert warnings(written) == [
        "the GPU goes to the first container, a. To choose, set gpupack.io/container"
    ]


@pytest.mark.parametrize(
    ("manifest", "layers", "warning"),
    [
        (pod("p", schedulerName="volcano"), [{"models": "L4"}], "gpupack.io/models won't be checked"),
        (pod("p", 0, policy={"models": "L4"}), [], "no effect, as the pod asks for no GPU"),
        (pod("p", 0, policy=SIZE), [{"ignore": "true"}], "no effect, as layer 0 has gpupack.io/ignore"),
        (pod("p", policy={"container": "other"}), [], "no effect, as the resources give the GPU to main"),
    ],
)
def test_policy_that_will_have_no_effect_gets_a_warning(manifest, layers, warning):
    [given] = warnings(manifest, layers=layers)
    assert warning in given


def test_an_idle_timeout_is_inherited_and_gets_a_warning_unless_idle_pods_are_evicted():
    layers = [{"idle-timeout": "1.5h"}]
    assert admitted(pod("p"), layers=layers)["metadata"]["annotations"]["gpupack.io/idle-timeout"] == "90m"
    assert "the setting evictions.idle is off" in warnings(pod("p"), layers=layers)[0]
    assert warnings(pod("p"), layers=layers, evictions={"idle": True}) == []


def test_a_workload_s_author_hears_what_its_pods_would():
    written = workload("Deployment", pod("p", schedulerName="volcano"), {"models": "L4"})
    assert "gpupack.io/models won't be checked" in previewed(written).patch.warnings[0]


@pytest.mark.parametrize(
    "group", [{"workloadRef": {"name": "w"}}, {"schedulingGroup": {"podGroupName": "g"}}]
)
def test_a_member_of_a_gang_keeps_the_scheduler_of_the_others(group):
    assert "schedulerName" not in admitted(pod("p", **group))["spec"]
    assert "it belongs to a pod group" in warnings(pod("p", **group))[0]


@pytest.mark.parametrize("resource", ["amd.com/gpu", "nvidia.com/a100", "volcano.sh/vgpu-number"])
def test_a_sized_pod_with_a_gpu_under_an_unknown_name_gets_no_second_one(resource):
    written = pod("p", resource=resource, policy=SIZE)
    assert admitted(written)["spec"] == written["spec"] | {"tolerations": [TOLERATION]}
    assert f"no effect, as the pod requests {resource}, which is not in the setting" in warnings(written)[0]


def test_nor_does_one_with_a_claim_for_a_gpu():
    written = pod(
        "p", 0, policy=SIZE, resourceClaims=[{"name": "card", "resourceClaimTemplateName": "one-gpu"}]
    )
    assert limits_of(admitted(written)) == {}
    assert "through the resource claim card" in warnings(written)[0]


def test_a_claim_whose_names_do_not_tell_its_device_gets_a_warning():
    written = pod("p", 0, policy=SIZE, resourceClaims=[{"name": "card", "resourceClaimName": "one-a100"}])
    assert limits_of(admitted(written)) == ONE_PINNED
    assert "besides its resource claim card" in warnings(written)[0]


@pytest.mark.parametrize("resource", ["rdma/shared_ib", "nvidia.com/hostdev", "nvidia.com/mlnxnics", "cpu"])
def test_another_kind_of_device_is_no_gpu(resource):
    assert limits_of(admitted(pod("p", resource=resource, policy=SIZE))) == {resource: "1"} | ONE_PINNED


def queued(kind, template):
    manifest = workload(kind, template)
    manifest["spec"].get("jobTemplate", manifest).setdefault("metadata", {})["labels"] = QUEUE
    return manifest


@pytest.mark.parametrize("kind", ["Job", "CronJob", "StatefulSet"])
def test_a_queued_template_that_shows_kueue_no_gpu_is_told_how_to(kind):
    [warning] = previewed(queued(kind, pod("p", 0, policy=SIZE))).patch.warnings
    assert "Kueue counts the resources in the pod template" in warning
    assert "Write nvidia.com/gpu: 1" in warning
    assert previewed(queued(kind, pod("p", "0.25"))).patch.warnings == []  # it is stored as 1
    as_told = previewed(queued(kind, pod("p", policy=SIZE)), pinning="plugin").patch
    assert (as_told.operations, as_told.warnings) == ([], [])


def test_a_queued_deployment_s_pods_request_what_kueue_can_count():
    manifest = queued("Deployment", pod("p", "0.25"))
    result = previewed(manifest, pinning="plugin")
    assert f"request {GPU}: 1 in container main, for a share of one GPU" in result.for_its_pods
    assert [Unpinned.KUEUE.why in each for each in result.patch.warnings] == [True]


def answer(manifest):
    return decide(AdmissionReview.model_validate(review(manifest)).request, context()).answer("42")[
        "response"
    ]


def test_thousands_of_misspelt_keys_get_a_few_warnings_and_hide_no_other():
    typos = {f"memory{number}": "1Gi" for number in range(5000)}
    given = answer(pod("p", policy=SIZE | typos | {"idle-timeout": "1h"}))["warnings"]
    assert len(given) == 6
    assert "will have no effect" in given[-1]


@pytest.mark.parametrize("amount", ["1e1002", "9" * 5000, "1e-1002"])
@pytest.mark.parametrize("resource", ["memory", "cpu", "example.com/fpga"])
def test_a_gpu_pod_is_steered_however_much_of_another_resource_it_asks_for(resource, amount):
    written = pod("p", policy=SIZE)
    written["spec"]["containers"][0]["resources"]["limits"][resource] = amount
    assert admitted(written)["spec"]["schedulerName"] == "gpupack-scheduler"


@pytest.mark.parametrize("pinning", ["none", "plugin"])
def test_so_is_one_that_asks_for_absurdly_many_gpus(pinning):
    assert admitted(pod("p", "1e1002"), pinning=pinning)["spec"]["schedulerName"] == "gpupack-scheduler"


@pytest.mark.parametrize("models", ["L" * 1500, "L4\x1b[2J"])
def test_an_audit_quotes_inherited_policy_as_short_plain_text(models):
    request = AdmissionReview.model_validate(review(pod("p", policy=SIZE))).request
    given = decide(request, context(layers=[{"models": models}], mode="audit")).answer("1")["response"]
    assert any("gpupack.io/models" in warning for warning in given["warnings"])
    assert all(len(warning) <= 1000 and warning.isprintable() for warning in given["warnings"])


def test_an_ignored_pod_is_told_that_its_template_s_fraction_is_lost():
    [warning] = warnings(pod("p", "0", policy={"gpu-limit": "main=0.25"}), layers=[{"ignore": "true"}])
    assert "gets no GPU" in warning


def test_warnings_and_refusals_have_a_bounded_length():
    many = [container(f"{'c' * 50}{number}", 0) for number in range(500)]
    message = answer(pod("p", containers=many, policy=SIZE | {"container": "x"}))["status"]["message"]
    assert (len(message), message[:20]) == (1000, "gpupack.io/container")
    layers = [dict.fromkeys(("memroy", "modles", "stratgey", "shareing"), "x")] * 9
    given = warnings(pod("p", annotations=prefixed({"comput": "1"})), layers=layers)
    assert (len(given), given[-1]) == (21, "further warnings are left out")
