"""For each cause that `explain` gives: bring it about, do as it advises, and see the pod run."""

import re
import shlex
from typing import get_args

import pytest

from gpupack.explain.result import Cause
from lab.hardware import GPU_TAINT, NodeSpec
from lab.manifests import deployment, pod
from lab.wait import eventually
from tests.extender.driver import CHART, Driver
from tests.tools.scenes import OURS, SYSTEM, limited_user

pytestmark = pytest.mark.chart(**CHART)

SHARED = NodeSpec("n1", replicas=4)
SMALL, LARGE = {"policy": {"memory": "4Gi"}}, {"policy": {"memory": "14Gi"}}
CASES = {}


def case(cause):
    def register(function):
        CASES[function.__name__] = cause, function
        return function

    return register


class User(Driver):
    """Someone whose pod, `p`, doesn't run."""

    def __init__(self, cause, plane, explain, *more):
        super().__init__(*more)
        self.cause, self.plane, self.explain = cause, plane, explain

    def is_advised(self, words, *arguments, cause=None):
        """Wait for the case's cause, with these words in its next step."""

        def advised():
            found = self.explain(*arguments or ["p"])
            assert (found["cause"], words in found["nextStep"]) == (cause or self.cause, True), found
            return found

        return eventually(advised)

    def types(self, command):
        self.plane.run(*shlex.split(command))

    def recreates(self, gpus=1, **more):
        self.kube.delete("Pod", "p", grace=0)
        self.create("p", gpus, **more)

    def stops_scheduler(self, lease):
        self.installed.scheduler.kill()
        self.kube.patch("Lease", OURS, {"spec": lease}, SYSTEM)

    def starts_scheduler(self):
        self.kube.patch("Lease", OURS, {"spec": {"holderIdentity": ""}}, SYSTEM)
        self.installed.scheduler.start()


@case("placed")
def over_its_size(user):
    user.add(SHARED)
    user.create("p", uses_mib=6000, **SMALL)
    size = re.search(r"memory to (\w+)", user.is_advised("gone over its size")["nextStep"])[1]
    user.recreates(uses_mib=6000, policy={"memory": size})
    eventually(lambda: "uses 6000Mi" in str(user.explain("p")["details"]))
    assert user.explain("p")["nextStep"] == ""


@case("rejected")
def refused_by_the_device_plugin(user):
    user.add(NodeSpec("n1", replicas=4, one_replica_only=True))
    user.create("p", 2, nodeName="n1")
    user.is_advised("its device plugin allows what the pod asks")
    user.recreates(1)


@case("ended")
def needs_no_advice_once_it_has_finished(user):
    user.add(SHARED)
    user.create("p", runs_for=0, restartPolicy="Never")
    assert user.is_advised("")["nextStep"] == ""
    user.recreates()


@case("no-gpu-request")
def needs_no_advice_without_a_gpu(user):
    user.add(SHARED)
    user.create("p", 0, schedulerName=OURS)
    assert user.is_advised("")["nextStep"] == ""


@case("gated")
def has_a_gate(user):
    user.add(SHARED)
    user.create("p", schedulingGates=[{"name": "example.com/queue"}])
    user.types(user.is_advised("To overrule that")["command"])


@case("other-scheduler")
def names_volcano(user):
    user.add(SHARED)
    user.create("p", schedulerName="volcano")
    user.is_advised("without spec.schedulerName")
    user.recreates()


def without_the_webhook(user, **options):
    """Only with `failurePolicy: Ignore`, or with the off switch, does a pod miss it."""
    registration = user.kube.get("MutatingWebhookConfiguration", "gpupack")
    user.kube.delete("MutatingWebhookConfiguration", "gpupack")
    eventually(lambda: user.kube.create(pod("trial"), dry_run=True)["spec"]["schedulerName"] != OURS)
    user.create("p", **options)
    user.kube.create(registration | {"metadata": {"name": "gpupack"}})
    eventually(lambda: user.kube.create(pod("trial"), dry_run=True)["spec"]["schedulerName"] == OURS)


@case("missed-webhook")
def lacks_the_toleration(user):
    user.add(NodeSpec("n1", taints=[GPU_TAINT]))
    without_the_webhook(user)
    user.is_advised("Delete the pod and create it again")
    user.recreates()


@case("bad-policy")
def has_a_size_without_a_unit(user):
    user.add(SHARED)
    without_the_webhook(user, schedulerName=OURS, policy={"memory": "6000"})
    size = re.search(r"Did you mean (\w+)", user.is_advised("Correct it")["summary"])[1]
    user.recreates(policy={"memory": size})


@case("scheduler-absent")
def names_our_stopped_scheduler(user):
    user.add(SHARED)
    user.stops_scheduler({"holderIdentity": "", "renewTime": "2020-01-01T00:00:00.000000Z"})
    user.create("p", schedulerName=OURS)
    user.is_advised("Bring the scheduler back")
    user.starts_scheduler()


@case("fits")
def has_yet_to_be_tried(user):
    user.add(SHARED)
    user.stops_scheduler({"leaseDurationSeconds": 300})
    user.create("p", schedulerName=OURS)
    user.is_advised("should try it")
    user.starts_scheduler()


@case("not-created")
def names_a_missing_priority_class(user):
    user.add(SHARED)
    user.kube.create(deployment(pod("p", priorityClassName="urgent")))
    assert "PriorityClass with name urgent" in user.is_advised("what that error names", "deploy/p")["summary"]
    user.kube.add_priority_class("urgent", 10)
    return "deploy/p"


@case("scheduler-refused")
def avoids_the_only_node(user):
    user.add(SHARED)
    user.run("rival", labels={"app": "rival"})
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "rival"}}}
    user.create("p", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    assert "anti-affinity" in user.is_advised("Check its pod anti-affinity")["schedulerMessage"]
    user.recreates()


@case("over-quota")
def exceeds_the_budget(user):
    def set_budget(amount):
        hard = {"limits.gpupack.io/memory": amount}
        user.kube.apply({"kind": "ResourceQuota", "metadata": {"name": "gpu"}, "spec": {"hard": hard}})

    set_budget("6Gi")
    user.add(SHARED)
    user.run("first", **SMALL)
    user.create("p", **SMALL)
    user.is_advised("the quota is raised")
    set_budget("8Gi")


@case("no-memory")
def waits_for_another_pod(user):
    user.add(SHARED)
    user.run("first", **LARGE)
    user.create("p", **LARGE)
    user.is_advised("starts by itself once memory comes free")
    user.kube.delete("Pod", "first")


@case("no-memory")
def waits_for_its_own_old_pod(user):
    user.add(SHARED)
    user.kube.create(deployment(pod("p", uses_mib=14000, **LARGE)))
    eventually(user.running)
    user.types("kubectl set image deploy/p main=next")
    user.types(user.is_advised("maxSurge: 0", "deploy/p")["command"])
    return "deploy/p"


@case("stale-readings")
def finds_no_agent(user):
    user.add(NodeSpec("n1", replicas=4, nvidia_labels=False), agent=False)
    user.create("p", **SMALL)
    user.is_advised("agent back")
    user.fleet.start_agents("n1")


@case("no-replica")
def finds_every_replica_taken(user):
    node = user.add(NodeSpec("n1", replicas=2))
    for name in ("first", "second"):
        user.run(name, **SMALL)
    user.create("p", **SMALL)
    user.is_advised("raise the device plugin's replica count")
    node.reconfigure(replicas=4)


@case("no-cpu-or-ram")
def finds_the_cpus_taken(user):
    def with_cpus(name, cpus):
        manifest = pod(name, **SMALL)
        manifest["spec"]["containers"][0]["resources"]["limits"]["cpu"] = cpus
        user.kube.create(manifest)

    user.add(NodeSpec("n1", replicas=4, cpu="8"))
    with_cpus("first", "6")
    user.fleet.running("first")
    with_cpus("p", "4")
    user.is_advised("Lower the pod's request for cpu")
    user.kube.delete("Pod", "p", grace=0)
    with_cpus("p", "2")


@case("unavailable")
def finds_the_node_cordoned(user):
    user.add(SHARED)
    user.types("kubectl cordon n1")
    user.create("p")
    user.is_advised("Uncordon")
    user.types("kubectl uncordon n1")


@case("taint")
def lacks_a_toleration(user):
    user.add(NodeSpec("n1", taints=["team=research:NoSchedule"]))
    user.create("p")
    user.is_advised("Add a toleration")
    user.recreates(tolerations=[{"key": "team", "value": "research"}])


@case("selector")
def selects_no_node(user):
    user.add(SHARED)
    user.create("p", nodeSelector={"zone": "b"})
    user.is_advised("Label a GPU node")
    user.types("kubectl label node n1 zone=b")


@case("never-fits")
def asks_for_a_resource_that_no_node_has(user):
    user.add(SHARED)
    manifest = pod("p")
    manifest["spec"]["containers"][0]["resources"]["limits"]["rdma/hca"] = "1"
    user.kube.create(manifest)
    user.is_advised("Remove the pod's request for rdma/hca")
    user.recreates()


@case("unknown")
def is_asked_about_with_too_few_rights(user):
    user.add(NodeSpec("n1"))
    user.run("first")
    user.create("p")
    user.is_advised("wider access", "p", "--kubeconfig", limited_user(user.plane, in_default=["pods"]))
    user.is_advised("GPU pods end", cause="no-replica")
    user.kube.delete("Pod", "first")


def test_every_cause_has_a_case():
    assert {cause for cause, _ in CASES.values()} == set(get_args(Cause))


@pytest.mark.parametrize("name", CASES)
def test_the_advice_starts_a_pod_that(name, installed, plane, kube, fleet, explain, request):
    cause, follow_advice = CASES[name]
    if follow_advice in (names_a_missing_priority_class, waits_for_its_own_old_pod):
        request.getfixturevalue("controllers")

    if workload := follow_advice(User(cause, plane, explain, installed, kube, fleet)):
        plane.run("kubectl", "rollout", "status", workload, "--timeout=90s")
    else:
        fleet.running("p")
