"""What tenants can't write, with the webhook up and with it down."""

import pytest

from lab.kube import ApiError
from lab.manifests import pod
from lab.wait import eventually
from tests.webhook.install import NAMESPACE, Install
from tests.webhook.samples import TOLERATION, policy_of, prefixed, workload


@pytest.fixture(scope="module")
def cluster(shared_plane, pristine):
    """Two pods were admitted, and then the webhook died."""
    with Install(shared_plane, failurePolicy="Ignore") as install:
        install.start()
        install.kube.create(pod("sized", policy={"memory": "6Gi"}))
        install.kube.create(pod("unsized"))
        install.kube.create(pod("cpu", 0))
        install.webhook.process.kill()
        eventually(lambda: not install.try_create(pod("p", policy={"cards": "GPU-1"})), what="the guard")
        yield install


@pytest.fixture(scope="module")
def tenant(cluster):
    rule = {
        "apiGroups": [""],
        "resources": ["pods", "pods/status"],
        "verbs": ["create", "get", "patch", "update"],
    }
    cluster.kube.apply({"kind": "Role", "metadata": {"name": "tenant"}, "rules": [rule]})
    cluster.kube.apply(
        {
            "kind": "RoleBinding",
            "metadata": {"name": "tenant"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "tenant"},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": "default"}],
        }
    )
    client = cluster.plane.client(cluster.plane.token("default", "default"))
    eventually(lambda: allowed(client.get, "Pod", "cpu"))
    yield client
    client.close()


def allowed(call, *arguments):
    try:
        return call(*arguments)
    except ApiError:
        return False


def annotate(client, name, policy, **options):
    return client.patch("Pod", name, {"metadata": {"annotations": prefixed(policy)}}, **options)


def test_with_the_webhook_down_pods_start_and_show_that_they_missed_it(cluster, tenant):
    assert tenant.create(pod("late-cpu", 0))
    missed = tenant.create(pod("late-gpu", policy={"memory": "6Gi"}))
    assert policy_of(missed) == {"memory": "6Gi"}
    assert TOLERATION not in missed["spec"]["tolerations"]
    assert cluster.admit(workload("Deployment", pod("web")))


@pytest.mark.parametrize("key", ["admitted", "cards", "placement", "retry"])
@pytest.mark.parametrize("gpus", [0, 1])
def test_our_keys_can_t_be_forged_on_create(tenant, key, gpus):
    forged = pod("forged", gpus, policy={key: "true"})
    blanked = forged | {"metadata": forged["metadata"] | {"managedFields": [{}]}}
    for send, manifest in [(tenant.create, forged), (tenant.apply, forged), (tenant.create, blanked)]:
        with pytest.raises(ApiError, match=f"only gpupack may write the annotation gpupack.io/{key}"):
            send(manifest)


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("sized", {"memory": "1Gi"}),
        ("sized", {"memory": None}),
        ("sized", {"memory": None, "fraction": "0.01"}),
        ("sized", {"admitted": None, "memory": None}),
        ("sized", {"admitted": "false"}),
        ("sized", {"cards": "all"}),
        ("sized", {"retry": "1"}),
        ("unsized", {"memory": "1Mi"}),
        ("cpu", {"admitted": "true"}),
    ],
    ids=str,
)
def test_our_keys_and_the_size_can_t_be_edited(tenant, name, policy):
    with pytest.raises(ApiError, match=r"gpupack\.io/"):
        annotate(tenant, name, policy)
    with pytest.raises(ApiError, match=r"gpupack\.io/"):
        annotate(tenant, name, policy, subresource="status")


def test_a_pod_whose_fraction_we_took_out_of_its_template_does_not_start_without_a_gpu(tenant):
    policy = {"gpu-limit": "main=0.25"}
    with pytest.raises(ApiError, match="asks for part of a GPU"):
        tenant.create(pod("p", "0", policy=policy))
    assert tenant.create(pod("p", 0, policy=policy), dry_run=True)  # the line has since been removed


@pytest.mark.parametrize("size", [{"memory": "1Gi"}, {"fraction": "0.25"}], ids=str)
def test_nor_does_a_workload_s_pod_that_has_only_a_size(tenant, size):
    def replica(gpus, **policy):
        made = pod("p", gpus, policy=size | policy)
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
        return made | {"metadata": made["metadata"] | {"ownerReferences": [owner]}}

    for refused in (replica(0), replica("0"), replica(0, ignore="false")):
        with pytest.raises(ApiError, match="asks for part of a GPU"):
            tenant.create(refused)
    for passes in (replica(1), replica(0, ignore=" True"), pod("bare", 0, policy=size)):
        assert tenant.create(passes, dry_run=True)


def test_unrelated_updates_pass(tenant):
    for name in ("sized", "cpu"):
        change = {"labels": {"a": "b"}, "annotations": {"note": "c"}, "finalizers": ["example.com/x"]}
        tenant.patch("Pod", name, {"metadata": change})
        tenant.patch("Pod", name, {"status": {"message": "a"}}, subresource="status")
        tenant.patch("Pod", name, [{"op": "replace", "path": "/spec/containers/0/image", "value": "v2"}])
        assert "finalizers" not in tenant.patch("Pod", name, {"metadata": {"finalizers": None}})["metadata"]
    assert policy_of(annotate(tenant, "unsized", {"models": "L4"}))["models"] == "L4"


def test_our_scheduler_can_ask_for_a_retry_and_bind(cluster, tenant):
    scheduler = cluster.plane.client(cluster.plane.token("gpupack-scheduler", NAMESPACE))
    tenant.create(pod("waiting"))
    annotate(scheduler, "waiting", {"retry": "1"})
    annotate(cluster.kube, "waiting", {"retry": "2"})  # as may anyone who can bind
    scheduler.bind("waiting", "gpu1", annotations=prefixed({"cards": "GPU-1", "placement": "gpu1"}))
    scheduler.close()
    stored = tenant.patch("Pod", "waiting", {"metadata": {"labels": {"a": "b"}}})
    assert policy_of(stored) == {"retry": "2", "cards": "GPU-1", "placement": "gpu1"}
