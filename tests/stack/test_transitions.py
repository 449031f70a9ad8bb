"""Pinned pods through rollouts, re-creation, a reboot and the off switch, at the kubelet's own pace."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from lab.helm import NAMESPACE
from lab.manifests import deployment
from lab.wait import eventually
from tests.rigs.stack.status import is_ready
from tests.stack.pods import gpu_pod
from tests.stack.test_plugin_pinning import assert_on_booked_cards, on_offer, started, teller

pytestmark = pytest.mark.plugin(replicas=16)

ROLLOUTS = 10 if os.environ.get("GPUPACK_STACK_ALL") else 2


@pytest.fixture(autouse=True)
def _offered(stack):
    eventually(lambda: on_offer(stack))


def test_rollouts_of_the_agent_fail_no_pod_of_a_stream(stack, kube):
    done = Event()

    def stream():
        for number in itertools.count():
            kube.create(
                gpu_pod(f"p{number}", memory="1Gi", containers=[teller("main")], restartPolicy="Never")
            )
            if done.wait(0.7):
                break
        return number + 1

    with ThreadPoolExecutor(1) as pool:
        created = pool.submit(stream)
        try:
            for _ in range(ROLLOUTS):
                stack.shell(f"kubectl rollout restart -n {NAMESPACE} daemonset/gpupack-agent")
                stack.shell(f"kubectl rollout status -n {NAMESPACE} daemonset/gpupack-agent")
                eventually(lambda: kube.get("GpuNode", stack.node.name)["status"]["offering"])
        finally:
            done.set()
    for number in range(created.result()):
        assert_on_booked_cards(stack, started(kube, f"p{number}"))


def test_forced_re_creation_under_one_name_gives_no_wrong_card(stack, kube):
    for number in range(8):
        kube.create(gpu_pod("same", memory="1Gi", annotations={"gpupack.io/strategy": "spread"}))
        eventually(lambda: kube.get("Pod", "same")["spec"].get("nodeName"))
        if number % 3 == 1:
            assert_on_booked_cards(stack, started(kube, "same"))
        kube.create(gpu_pod(f"filler-{number}", memory="1Gi", annotations={"gpupack.io/strategy": "spread"}))
        if number < 7:
            kube.delete("Pod", "same", grace=0)
    for name in ("same", *(f"filler-{number}" for number in range(8))):
        assert_on_booked_cards(stack, started(kube, name))


def test_after_a_reboot_with_a_slow_driver_every_replacement_runs(stack, kube):
    kube.create(deployment(gpu_pod("web", memory="10Gi"), replicas=8))

    def ready():
        pods = [pod for pod in kube.list("Pod", "default") if is_ready(pod)]
        return len(pods) == 8 and pods

    eventually(ready, 120)
    stack.reboot(driver_seconds=20)
    stack.restart("plugin")  # in place of its crash loop's back-off
    stack.wait_for_gpupack()
    for pod in eventually(ready, 240):
        assert_on_booked_cards(stack, pod)


def test_with_pinning_turned_off_a_pinned_container_can_restart(stack, kube):
    kube.create(gpu_pod("p", memory="1Gi"))
    started(kube, "p")
    stack.upgrade(settings={"pinning": "none"}, webhook={"replicas": 1}, scheduler={"replicas": 1})

    eventually(lambda: kube.get("GpuNode", stack.node.name)["status"]["offering"] is False)
    eventually(lambda: on_offer(stack))  # a kubelet that has lost the resource restarts no such container
    stack.sandbox.run("kill", "-KILL", str(stack.node.pid(kube.get("Pod", "p"), "main")))
    eventually(lambda: kube.get("Pod", "p")["status"]["containerStatuses"][0]["restartCount"])
    assert_on_booked_cards(stack, started(kube, "p"))
