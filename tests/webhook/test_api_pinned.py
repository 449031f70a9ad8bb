"""Pinned and translated pods through the real API server, and the guard that holds without the webhook."""

import pytest

from lab.errors import LabError
from lab.hardware import NodeSpec
from lab.kube import ApiError
from lab.manifests import container, pod
from lab.wait import eventually
from tests.webhook.install import Install, tidy
from tests.webhook.peers import FORMS, MEM, NEED_A_MODE, REFUSED, hami, kai, sidecar_injector
from tests.webhook.samples import (
    GPU,
    ONE_PINNED,
    PINNED,
    gpus_of,
    limits_of,
    node,
    policy_of,
    prefixed,
    template_of,
    workload,
)

SETTINGS = {"memoryLimit": "auto", "translate": ["hami", "kai"]}
BOTH_WAYS = pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
SIZE = {"memory": "4Gi"}


@pytest.fixture(scope="module")
def installed(shared_plane, pristine):
    with Install(shared_plane, SETTINGS, failurePolicy="Ignore", excludeNamespaces=["left-out"]) as install:
        install.start()
        install.kube.create(node(NodeSpec("shared", cards=2, replicas=4), agent=512))
        shared_plane.create_namespace("left-out")
        eventually(lambda: PINNED in limits_of(install.admit(pod("p", policy=SIZE))))
        yield install


@pytest.fixture
def cluster(installed):
    with tidy(installed):
        yield installed


def pod_of(stored):
    template = template_of(stored)
    return {"kind": "Pod", **template, "metadata": template["metadata"] | {"name": "p"}}


def test_every_foreign_form_is_stored_with_its_size_as_a_pod_and_through_a_workload(cluster):
    for name, form in FORMS.items():
        manifest = workload("Job", form.pod)
        job = cluster.admit(manifest)
        assert any(form.warning in each for each in cluster.kube.warnings) or not form.warning, name
        assert policy_of(template_of(job)) == {}, name
        for stored in (cluster.admit(form.pod), cluster.admit(pod_of(job))):
            assert policy_of(stored).items() >= form.policy.items(), name
            resource = PINNED if policy_of(stored).keys() & {"memory", "fraction"} else GPU
            expected = [{resource: str(count)} if count else {} for count in form.cards]
            assert [gpus_of(stored, index) for index, _ in enumerate(form.cards)] == expected, name
            assert stored["spec"]["schedulerName"] == "gpupack-scheduler", name


def test_every_other_form_is_refused_with_the_reason(cluster):
    for manifest, reason in (REFUSED | NEED_A_MODE).values():
        with pytest.raises(ApiError, match=reason):
            cluster.admit(manifest)
    for manifest, reason in REFUSED.values():
        with pytest.raises(ApiError, match=reason):
            cluster.admit(workload("Deployment", manifest))


@BOTH_WAYS
def test_applying_it_again_changes_nothing(cluster, flags):
    visible = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    pods = [FORMS[name].pod for name in ("cores", "whole cards", "gpumem alone", "devices", "queue")]
    pods += [
        pod("p", "0.25"),
        pod("p", policy=SIZE, containers=[container("a", 2, env=visible), container("b")]),
    ]
    pods = [each | {"metadata": each["metadata"] | {"name": f"p{i}"}} for i, each in enumerate(pods)]
    items = pods + [workload("Deployment", each) for each in pods]
    first, second = (
        cluster.apply({"apiVersion": "v1", "kind": "List", "items": items}, *flags) for _ in "12"
    )
    assert [each["spec"] for each in second["items"]] == [each["spec"] for each in first["items"]]
    assert [policy_of(each) for each in second["items"]] == [policy_of(each) for each in first["items"]]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (hami({GPU: 1, MEM: 3000}), hami({GPU: 1, MEM: 4000}), "size can't change"),
        (pod("p", 1), pod("p", 2), "pod updates may not change"),
    ],
)
def test_a_changed_request_is_not_mistaken_for_the_same(cluster, before, after, message):
    cluster.apply(before)
    with pytest.raises(LabError, match=message):
        cluster.apply(after)


def test_cpu_pods_still_never_reach_the_webhook(cluster):
    calls = cluster.calls()
    for each in (kai({}), kai({"mps": "true"}), hami({MEM: 0}), pod("p", "0", resource=PINNED)):
        assert policy_of(cluster.admit(each)) == {}
        cluster.admit(workload("CronJob", each))
    assert cluster.calls() == calls


def test_a_sidecar_that_a_later_webhook_adds_gets_no_card(cluster):
    with sidecar_injector(cluster.plane):
        eventually(lambda: len(cluster.admit(pod("p", policy=SIZE))["spec"]["containers"]) == 2)
        stored = cluster.admit(pod("p", 0, policy=SIZE))
        assert (limits_of(stored, 0), limits_of(stored, 1)) == ({}, ONE_PINNED)


@pytest.mark.parametrize("namespace", ["left-out", "kube-system"])
def test_nobody_gets_a_card_where_the_webhook_is_not_called(cluster, namespace):
    def direct(policy=None, **spec):
        spec = {"schedulerName": "gpupack-scheduler"} | spec
        return pod("p", resource=PINNED, namespace=namespace, policy=policy, **spec)

    cluster.plane.create_namespace(namespace)
    for manifest, message in [
        (direct({"cards": "GPU-1"}, nodeName="shared"), "only gpupack may write the annotation"),
        (direct(nodeName="shared"), "only for pods that gpupack-scheduler places"),
        (direct(schedulerName="default-scheduler"), "only for pods that gpupack-scheduler places"),
        (direct(SIZE), "did not see this pod"),
        (direct(SIZE | {"admitted": "true"}), "did not see this pod"),
        (
            direct(containers=[container("main", 0)], initContainers=[container("i", 1, PINNED)]),
            "did not see",
        ),
    ]:
        with pytest.raises(ApiError, match=message):
            cluster.admit(manifest)


def test_a_pinned_pod_s_booking_can_t_be_edited(cluster):
    cluster.kube.create(pod("p", policy=SIZE))
    cluster.kube.bind("p", "shared", annotations=prefixed({"cards": "GPU-1"}))
    for change in ({"cards": "GPU-2"}, {"requested-resource": "any"}, {"requested-resource": None}):
        for options in ({}, {"subresource": "status"}):
            with pytest.raises(ApiError, match=f"gpupack.io/{next(iter(change))}"):
                cluster.kube.patch("Pod", "p", {"metadata": {"annotations": prefixed(change)}}, **options)
    assert cluster.kube.patch("Pod", "p", {"metadata": {"labels": {"a": "b"}}})


def test_with_the_webhook_down_our_resource_is_refused_and_a_translated_workload_tries_again(cluster):
    """The last test here, since the webhook stays down."""
    copy = cluster.admit(pod("p", policy=SIZE))["spec"]
    cluster.webhook.process.kill()
    assert limits_of(cluster.admit(pod("p", policy=SIZE))) == {GPU: "1"}
    with pytest.raises(ApiError, match="did not see this pod"):
        cluster.admit(pod("p", policy=SIZE | {"requested-resource": GPU}) | {"spec": copy})

    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "1", "controller": True}
    for manifest in (FORMS["gpumem"].pod, FORMS["gpu-fraction"].pod, FORMS["limit"].pod):
        assert cluster.admit(manifest)
        with pytest.raises(ApiError, match="did not answer"):
            cluster.admit(manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [owner]}})
