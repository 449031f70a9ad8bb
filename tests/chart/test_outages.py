"""The rows of "When a part is down" in docs/operations.md, and the ways of switching gpupack off."""

import time

import pytest

from cluster import names
from cluster.objects import timestamp
from lab.hardware import NodeSpec
from lab.install import Install
from lab.kube import ApiError
from lab.manifests import deployment, pod
from lab.wait import consistently, eventually
from tests.chart.rendered import NAMESPACE

OURS, DEFAULT = "gpupack-scheduler", "default-scheduler"
SHARED = NodeSpec("shared", replicas=8)  # 22,500 MiB


def sized(name, size, **options):
    return pod(name, policy={"memory": size}, **options)


def admitted(created):
    return names.ADMITTED in created["metadata"].get("annotations", {})


def route(kube):
    return kube.create(pod("trial"), dry_run=True)["spec"]["schedulerName"]


def wait_until_routed_to(kube, scheduler):
    eventually(lambda: route(kube) == scheduler, what=f"new GPU pods to go to {scheduler}")


def holders(kube):
    return [each["metadata"]["uid"] for each in kube.list("Pod", NAMESPACE, labels=names.HOLDER_LABEL)]


def waiting_reason(kube, name):
    return kube.get("Pod", name)["status"]["conditions"][0]["message"]


def assert_waits_for_memory(kube, name):
    eventually(lambda: "GPU memory" in waiting_reason(kube, name), what=f"{name} to wait for GPU memory")


@pytest.mark.chart(webhook={"replicas": 2})
def test_one_webhook_is_enough_and_with_none_fail_refuses_only_gpu_pods(installed, kube):
    first, second = (replica["webhook"] for replica in installed.webhooks)
    first.kill()
    assert all(admitted(kube.create(pod(f"gpu-{number}"))) for number in range(5))

    second.kill()
    for refused in (pod("refused"), sized("size-only", "1Gi", gpus=0)):
        with pytest.raises(ApiError, match="failed calling webhook"):
            kube.create(refused)
    assert not admitted(kube.create(pod("cpu", 0)))
    assert kube.create(deployment(pod("cpu", 0)))


@pytest.mark.chart(webhook={"failurePolicy": "Ignore"})
@pytest.mark.usefixtures("default_scheduler")
def test_failing_open_cpu_pods_start_and_gpu_pods_pass_unchanged(installed, kube, fleet):
    fleet.add(SHARED)
    installed.webhook.kill()

    def calls():
        lines = kube.request("GET", "/metrics")["text"].splitlines()
        return [line for line in lines if line.startswith("apiserver_admission_webhook_request_total")]

    before = calls()
    kube.create(pod("cpu", 0))
    assert calls() == before
    fleet.running("cpu")

    missed = kube.create(sized("missed", "16Gi"))
    assert calls() != before
    assert not admitted(missed)
    assert missed["spec"]["schedulerName"] == DEFAULT
    fleet.running("missed")
    for fraction in (pod("quarter", "0.25"), deployment(pod("quarter", "0.25"))):
        with pytest.raises(ApiError, match="must be an integer"):
            kube.create(fraction)
    assert not kube.create(sized("size-only", "1Gi", gpus=0))["spec"]["containers"][0]["resources"]

    installed.webhook.start()
    wait_until_routed_to(kube, OURS)
    kube.create(sized("later", "16Gi"))
    assert_waits_for_memory(kube, "later")


@pytest.mark.chart(scheduler={"replicas": 2})
def test_the_standby_takes_over_when_only_the_leaders_extender_dies(installed, kube, fleet):
    fleet.add(SHARED)
    kube.create(sized("before", "10Gi"))
    fleet.running("before")
    leader = installed.leader()
    (standby,) = (replica for replica in installed.schedulers if replica is not leader)

    leader["extender"].kill()
    assert leader["kube-scheduler"].process.running
    assert kube.create(sized("during", "10Gi"))["spec"]["schedulerName"] == OURS
    routes = set()

    def taken_over():
        routes.add(route(kube))
        return installed.leader() is standby

    eventually(taken_over, what="the standby to take the Lease")
    assert routes == {OURS}, "a pod that goes to the default scheduler meanwhile could overbook a card"
    fleet.running("during")

    kube.create(sized("after", "10Gi"))
    assert_waits_for_memory(kube, "after")


@pytest.mark.chart(scheduler={"replicas": 2})
@pytest.mark.usefixtures("default_scheduler")
def test_the_standby_replaces_a_lost_leader_and_with_neither_new_gpu_pods_wait(installed, kube, fleet):
    fleet.add(SHARED)
    leader = installed.leader()
    (standby,) = (replica for replica in installed.schedulers if replica is not leader)
    for container in leader.containers.values():
        container.kill()
    kube.create(sized("first", "10Gi", schedulerName=OURS))
    fleet.running("first")
    assert installed.leader() is standby

    standby["kube-scheduler"].stop()
    standby["extender"].stop()

    assert kube.create(sized("waits", "10Gi"))["spec"]["schedulerName"] == OURS
    kube.create(pod("cpu", 0))
    fleet.running("cpu")
    assert "nodeName" not in kube.get("Pod", "waits")["spec"]

    standby["extender"].start()
    standby["kube-scheduler"].start()
    fleet.running("waits")
    kube.create(sized("later", "10Gi"))
    assert_waits_for_memory(kube, "later")


@pytest.mark.chart(settings={"pinning": "none"})
def test_a_node_without_its_agent_is_chosen_last_and_by_its_last_readings(installed, kube, fleet):
    silent, _, _ = fleet.add_all(
        [NodeSpec("silent", replicas=8), NodeSpec("live", replicas=8), NodeSpec("whole")]
    )
    silent.start_stray(10000, 0)
    eventually(lambda: installed.cards("silent")[0]["strayMiB"] >= 9900)
    nearly_stale = timestamp(time.time() - installed.settings.placement.stale_after_seconds + 2)
    for name in ("silent", "whole"):
        fleet.stop_agent(name)
        kube.patch("GpuNode", name, {"status": {"observedAt": nearly_stale}}, subresource="status")
    eventually(lambda: installed.extender.metric("gpupack_extender_stale_nodes") == 2)

    def replica(name):
        kube.create(pod(name, policy={"memory": "10Gi", "sharing": "time-slicing"}))

    for name, node in (("a", "live"), ("b", "live"), ("c", "silent")):
        replica(name)
        assert fleet.running(name).name == node
    replica("d")
    assert_waits_for_memory(kube, "d")


def test_every_part_carries_on_when_the_api_server_is_back(installed, plane, kube, fleet):
    node = fleet.add(SHARED)
    kube.create(sized("before", "10Gi"))
    fleet.running("before")
    plane.restart_api_server()

    node.start_stray(4000, 0)
    eventually(lambda: installed.cards("shared")[0]["strayMiB"] >= 3900)
    wait_until_routed_to(kube, OURS)
    kube.create(sized("small", "1Gi", schedulerName=OURS))
    fleet.running("small")
    kube.create(sized("large", "10Gi", schedulerName=OURS))
    assert_waits_for_memory(kube, "large")
    assert installed.webhook.restarts == installed.extender.restarts == 0


@pytest.mark.usefixtures("default_scheduler")
def test_the_off_switch_leaves_new_pods_alone_and_still_places_those_that_wait(installed, kube, fleet):
    fleet.add(SHARED)
    kube.create(sized("running", "16Gi"))
    fleet.running("running")
    kube.create(sized("waiting", "16Gi"))
    assert_waits_for_memory(kube, "waiting")

    kube.delete("MutatingWebhookConfiguration", "gpupack")
    wait_until_routed_to(kube, DEFAULT)
    assert not admitted(kube.create(pod("new")))
    fleet.running("new")
    kube.delete("Pod", "running")
    kube.delete("Pod", "new")
    fleet.running("waiting")
    assert not kube.find("MutatingWebhookConfiguration", "gpupack")


def test_with_pinning_turned_off_a_fraction_keeps_its_holder_until_it_ends(plane, kube):
    holder = {"lingerSeconds": 0.1}
    with (
        Install(plane, {"settings": {"holder": holder}}) as pinning,
        pinning.fleet() as fleet,
    ):
        node = fleet.add(NodeSpec("whole"))
        eventually(lambda: names.PLUGIN_GPU in str(kube.create(pod("trial", "0.25"), dry_run=True)["spec"]))
        kube.create(pod("pinned", "0.25"))
        fleet.running("pinned")
        held = holders(kube)
        assert len(held) == 1
        pinning.scheduler.stop()
        pinning.close()

        with Install(plane, {"settings": {"pinning": "none", "holder": holder}}):
            new = kube.create(pod("new", "0.25"), dry_run=True)
            assert new["spec"]["containers"][0]["resources"]["limits"] == {names.GPU: "1"}
            consistently(lambda: holders(kube) == held)
            node.finish("pinned")
            eventually(lambda: not holders(kube), what="the holder to go")
            kube.create(pod("whole-card"))
            fleet.running("whole-card")


def test_after_a_reinstall_the_old_lease_is_released_before_the_scheduler_starts(installed, kube):
    installed.scheduler.kill()
    installed.extender.kill()
    left_behind = {"holderIdentity": "old-pod_1", "renewTime": f"{timestamp(time.time() - 60)[:-1]}.000000Z"}
    kube.patch("Lease", OURS, {"spec": left_behind}, NAMESPACE)

    installed.extender.start()
    assert kube.get("Lease", OURS, NAMESPACE)["spec"]["holderIdentity"] == ""
    installed.scheduler.start()
    eventually(installed.leader)
