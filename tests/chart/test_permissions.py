"""What the API server lets each of the chart's accounts and pods do."""

import copy
import itertools

import pytest

from cluster.settings import Settings
from extender.controllers.holders import writer as holders
from extender.placement.card_choice import new_holder
from lab import caches, helm
from lab.kube import ApiError
from lab.manifests import pod
from lab.wait import eventually
from tests.chart.rendered import NAMESPACE, containers, named, pod_of

ENFORCE = "pod-security.kubernetes.io/enforce"


@pytest.fixture(scope="module")
def plane(shared_cluster):
    """The chart's objects with pinning on, and none of its services running."""
    shared_cluster.uninstall()
    plane = shared_cluster.plane
    plane.create_namespace(NAMESPACE)
    for obj in helm.render({"webhook": {"failurePolicy": "Ignore"}}):
        plane.kube.apply(obj)
    caches.catch_up(plane.kube)
    yield plane
    shared_cluster.tidy()


def refusal(action):
    """Why a policy refuses it."""
    with pytest.raises(ApiError, match="ValidatingAdmissionPolicy") as refused:
        action()
    assert refused.value.status == 403
    return refused.value.message


def may(kube, component, verb, resource, group="", name="", namespace=""):
    resource, _, subresource = resource.partition("/")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    spec = {
        "user": f"system:serviceaccount:{NAMESPACE}:gpupack-{component}",
        "resourceAttributes": attributes | {"name": name, "namespace": namespace},
    }
    return kube.create({"kind": "SubjectAccessReview", "metadata": {}, "spec": spec})["status"]["allowed"]


def gpu_node(name):
    return {"kind": "GpuNode", "metadata": {"name": name}}


def test_one_nodes_agent_is_refused_on_anothers_gpunode(plane, kube):
    for name in ("gpu1", "gpu2"):
        kube.create({"kind": "Node", "metadata": {"name": name}})
    agent_pod = copy.deepcopy(pod_of(helm.render(), "agent"))
    agent_pod["spec"]["nodeName"] = "gpu1"
    agent = plane.client(plane.token("gpupack-agent", NAMESPACE, bound_to=kube.create(agent_pod)))
    reading = {"status": {"error": "no driver"}}

    assert "only the GpuNode gpu1" in refusal(lambda: agent.create(gpu_node("gpu2"), dry_run=True))
    kube.create(gpu_node("gpu2"))
    assert "only the GpuNode gpu1" in refusal(
        lambda: agent.patch("GpuNode", "gpu2", reading, subresource="status")
    )
    generated = {"kind": "GpuNode", "metadata": {"generateName": "gpu"}}
    assert "only the GpuNode gpu1" in refusal(lambda: agent.create(generated, dry_run=True))
    assert "status" not in kube.get("GpuNode", "gpu2")

    agent.create(gpu_node("gpu1"))
    assert agent.patch("GpuNode", "gpu1", reading, subresource="status")["status"] == reading["status"]


def test_an_agents_token_that_names_no_node_writes_nothing(plane):
    agent = plane.client(plane.token("gpupack-agent", NAMESPACE))
    assert "names no node" in refusal(lambda: agent.create(gpu_node("gpu3"), dry_run=True))


def holder(container=None, **spec):
    holder = pod("holder", namespace=NAMESPACE, **{"automountServiceAccountToken": False} | spec)
    holder["spec"]["containers"][0] |= {"securityContext": {"allowPrivilegeEscalation": False}} | (
        container or {}
    )
    return holder


@pytest.mark.parametrize(
    "other",
    [
        holder({"securityContext": {"privileged": True}}),
        holder(
            {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"add": ["NET_ADMIN"]}}}
        ),
        holder({"envFrom": [{"secretRef": {"name": "gpupack-webhook-tls"}}]}),
        holder({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}}]}),
        holder(hostPID=True),
        holder(hostNetwork=True),
        holder(volumes=[{"name": "root", "hostPath": {"path": "/"}}]),
        holder(serviceAccountName="gpupack-agent", automountServiceAccountToken=True),
        holder(
            initContainers=[{"name": "first", "image": "simulated", "securityContext": {"privileged": True}}]
        ),
    ],
    ids=[
        "privileged",
        "capability",
        "envFrom",
        "secretKeyRef",
        "hostPID",
        "hostNetwork",
        "hostPath",
        "token",
        "init",
    ],
)
def test_the_extender_may_create_holders_and_no_other_pod(plane, other):
    extender = plane.client(plane.token("gpupack-scheduler", NAMESPACE))
    assert "only holders" in refusal(lambda: extender.create(other, dry_run=True))
    created = extender.create(holder(priorityClassName="gpupack-holder"), dry_run=True)
    assert created["spec"]["preemptionPolicy"] == "Never"
    assert created["spec"]["priority"] == 1_000_000_000


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("rules/0/resources", ["secrets"]),
        ("matchConditions", []),
        ("namespaceSelector", {}),
        ("failurePolicy", "Fail"),
        ("clientConfig/service/namespace", "other"),
        ("clientConfig", {"url": "https://127.0.0.1:1"}),
    ],
)
def test_the_webhook_may_change_its_ca_bundle_and_nothing_else(plane, kube, path, value):
    webhook = plane.client(plane.token("gpupack-webhook", NAMESPACE))

    def change(path, value):
        patch = [{"op": "add", "path": f"/webhooks/0/{path}", "value": value}]
        headers = {"Content-Type": "application/json-patch+json"}
        address = kube.path("MutatingWebhookConfiguration", "gpupack")
        return webhook.request("PATCH", address, patch, {"dryRun": "All"}, headers)

    assert "only the caBundle" in refusal(lambda: change(path, value))
    assert change("clientConfig/caBundle", "Y2E=")["webhooks"][0]["clientConfig"]["caBundle"] == "Y2E="


def test_no_account_can_hurt_what_is_not_gpupacks(kube):
    out_of_bounds = [
        ("update", "leases", "coordination.k8s.io", "kube-scheduler", "kube-system"),
        ("get", "secrets", "", "any", "default"),
        ("list", "secrets", "", "", NAMESPACE),
        ("create", "pods", "", "", "default"),
        ("create", "pods/exec", "", "any", NAMESPACE),
        ("patch", "nodes", "", "any"),
        ("patch", "deployments", "apps", "any", "default"),
        ("patch", "mutatingwebhookconfigurations", "admissionregistration.k8s.io", "other"),
    ]
    pairs = itertools.product(("webhook", "scheduler", "agent"), out_of_bounds)
    assert [(component, right) for component, right in pairs if may(kube, component, *right)] == []
    assert may(kube, "scheduler", "create", "pods/binding")


def test_our_schedulers_role_lacks_only_what_it_means_to(kube):
    """Raising the lab's Kubernetes version shows here what a newer kube-scheduler needs."""
    lacking = {
        resource
        for rule in kube.get("ClusterRole", "system:kube-scheduler")["rules"]
        for group, resource, verb in itertools.product(rule["apiGroups"], rule["resources"], rule["verbs"])
        if group != "extensions"  # no longer served
        and not ("/" in resource and verb in ("list", "watch"))  # which no subresource has
        and not may(kube, "scheduler", verb, resource, group)
    }
    assert lacking - {"leasecandidates"} == {"leases", "bindings"}  # the first is new in 1.31


@pytest.mark.parametrize(
    "evictions",
    [
        {},
        {"dryRun": True, "idle": False},
        {"preempt": True},
        {"overSize": True},
        {"idle": True},
        {"defragment": True},
    ],
)
def test_pods_can_be_evicted_only_while_an_eviction_is_turned_on(evictions):
    rules = named(
        helm.render({"settings": {"evictions": {"preempt": False, "overSize": False} | evictions}}),
        "ClusterRole",
        "gpupack-extender",
    )["rules"]
    assert any("pods/eviction" in rule["resources"] for rule in rules) == (len(evictions) == 1)


def test_without_pinning_holders_can_be_deleted_but_not_created():
    objects = helm.render({"settings": {"pinning": "none"}})
    rules = named(objects, "Role", "gpupack-extender")["rules"]
    assert [rule["verbs"] for rule in rules if rule["resources"] == ["pods"]] == [["delete"]]
    assert named(objects, "PriorityClass", "gpupack-holder")
    assert named(objects, "ConfigMap", "gpupack-holders")


@pytest.mark.parametrize("openshift", [False, True])
def test_every_pod_but_the_agent_is_restricted_under_any_uid(plane, kube, openshift):
    namespace = f"restricted-{openshift}".lower()
    plane.create_namespace(namespace, labels={ENFORCE: "restricted"})
    objects = helm.render({"openshift": {"enabled": openshift}}, namespace)
    for account in (obj for obj in objects if obj["kind"] == "ServiceAccount"):
        kube.create(account)

    owner = {"kind": "ConfigMap", "name": "gpupack-holders", "uid": "any"}
    held = holders.manifest(new_holder("gpu1", Settings()), owner, Settings())
    held["metadata"]["namespace"] = namespace

    for restricted in (pod_of(objects, "webhook"), pod_of(objects, "scheduler"), held):
        contexts = [
            each["securityContext"] for each in (restricted["spec"], *containers(restricted).values())
        ]
        if openshift:
            # The restricted SCC refuses IDs outside the namespace's range, and fills them in like this.
            assert not any({"runAsUser", "runAsGroup", "fsGroup"} & set(context) for context in contexts)
            contexts[0] |= {"runAsUser": 1000730000, "fsGroup": 1000730000}
        assert kube.create(restricted, dry_run=True)
    with pytest.raises(ApiError, match="violates PodSecurity"):
        kube.create(pod_of(objects, "agent"), dry_run=True)


def test_the_agent_alone_may_use_an_scc_that_covers_its_pod(kube):
    objects = helm.render({"openshift": {"enabled": True}})
    for role in (obj for obj in objects if obj["kind"] == "ClusterRole"):
        kube.apply(role)
    use = ("use", "securitycontextconstraints", "security.openshift.io", "gpupack-agent")
    eventually(lambda: may(kube, "agent", *use))
    assert not may(kube, "webhook", *use)
    assert not may(kube, "scheduler", *use)

    scc = named(objects, "SecurityContextConstraints", "gpupack-agent")
    admitted = kube.create(
        pod_of(objects, "agent") | {"metadata": {"name": "a", "namespace": NAMESPACE}}, dry_run=True
    )
    assert {kind for volume in admitted["spec"]["volumes"] for kind in volume} - {"name"} == set(
        scc["volumes"]
    )
    assert scc["allowHostPID"]
    assert scc["allowPrivilegedContainer"]
    assert not scc["allowHostNetwork"]
    assert not admitted["spec"].get("hostNetwork")
