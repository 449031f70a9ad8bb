"""The image and the chart on NVIDIA's own DRA kubelet plugin, with no device plugin and no NVIDIA runtime."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import names
from cluster.dra import API_VERSION, DRIVER
from lab.helm import NAMESPACE
from lab.manifests import container
from lab.wait import consistently, eventually
from tests.rigs.stack.images import CUDA
from tests.rigs.stack.stack import HARDWARE, Stack, unavailable
from tests.stack.pods import gpu_pod
from tests.stack.test_plugin_pinning import assert_on_booked_cards, booked, on_offer, started

pytestmark = pytest.mark.timeout(600, func_only=True)


@pytest.fixture(scope="module")
def shared_stack():
    if reason := unavailable():
        pytest.skip(reason)
    with Stack(dra=True) as stack:
        stack.plane.create_namespace("other")
        request = {"name": "gpu", "exactly": {"deviceClassName": DRIVER}}
        template = {"apiVersion": API_VERSION, "kind": "ResourceClaimTemplate", "metadata": {"name": "whole"}}
        stack.kube.create(template | {"spec": {"spec": {"devices": {"requests": [request]}}}})
        yield stack


@pytest.fixture
def stack(shared_stack):
    eventually(lambda: on_offer(shared_stack))
    yield shared_stack
    print(shared_stack.diagnosis())
    shared_stack.shell(
        f"kubectl delete pods --all; kubectl delete pods --all -n other; kubectl uncordon {HARDWARE.name}"
    )
    for process in [process for card in shared_stack.nvml.cards for process in card.processes]:
        shared_stack.end(process)
    shared_stack.wait_for_gpupack()
    eventually(
        lambda: not holders(shared_stack) and not any(card["pods"] for card in shared_stack.reported())
    )


def holders(stack):
    return [each["metadata"]["name"] for each in stack.kube.list("Pod", NAMESPACE, labels=names.HOLDER_LABEL)]


def claiming(name):
    main = container("main", 0, image=CUDA) | {"resources": {"claims": [{"name": "gpu"}]}}
    return gpu_pod(
        name, containers=[main], resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "whole"}]
    )


def test_a_burst_from_two_namespaces_beside_a_claim_and_a_host_process(stack):
    kube = stack.kube
    kube.create(claiming("claim"))
    [claimed] = stack.cards_of(stack.running("claim"))
    stray = (claimed + 1) % HARDWARE.cards
    stack.start_stray(stray, 9000)
    eventually(lambda: any(card["strayMiB"] for card in stack.ledger_cards()))

    keys = [(f"p{number}", ("default", "other")[number % 2]) for number in range(30)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: kube.create(gpu_pod(key[0], memory="1800Mi", namespace=key[1])), keys))
    pods = [stack.running(*key) for key in keys]

    for pod in pods:
        assert_on_booked_cards(stack, pod)
    counts = Counter(card for pod in pods for card in booked(stack, pod))
    assert claimed not in counts
    assert all(1800 * count + 9000 * (card == stray) <= 22500 for card, count in counts.items())
    kube.create(claiming("late"))
    consistently(lambda: "nodeName" not in kube.get("Pod", "late")["spec"], 5)
    assert "No faults" in stack.shell("gpupack doctor")
    kube.delete("Pod", "claim")
    assert stack.cards_of(stack.running("late")) == [claimed]


def test_a_plain_gpu_pod_gets_a_whole_card_and_none_that_is_cordoned(stack):
    kube = stack.kube
    stack.shell(f"gpupack cordon {HARDWARE.name} --card 0")
    eventually(lambda: holders(stack))
    for name in "abc":
        kube.create(gpu_pod(name))
    assert sorted(stack.cards_of(stack.running(name)) for name in "abc") == [[1], [2], [3]]
    kube.create(gpu_pod("small", memory="1Gi"))
    consistently(lambda: "nodeName" not in kube.get("Pod", "small")["spec"], 3)
    stack.shell(f"gpupack uncordon {HARDWARE.name} --card 0")
    assert stack.cards_of(stack.running("small")) == [0]


def test_containers_restart_after_the_holder_the_agent_and_the_driver_and_a_drain_completes(stack):
    kube = stack.kube
    for name in "abc":
        kube.create(gpu_pod(name, memory="2Gi"))
        started(kube, name)

    def replace_holder():
        [old] = holders(stack)
        kube.delete("Pod", old, NAMESPACE)
        eventually(
            lambda: (
                stack.running(*set(holders(stack)) - {old}, NAMESPACE)
                if holders(stack) not in ([], [old])
                else None
            )
        )

    restarts = replace_holder, lambda: stack.restart("agent"), lambda: stack.restart("driver")
    for name, restart in zip("abc", restarts, strict=True):
        restart()
        stack.sandbox.run("kill", "-KILL", str(stack.node.pid(kube.get("Pod", name), "main")))
        eventually(lambda name=name: kube.get("Pod", name)["status"]["containerStatuses"][0]["restartCount"])
        assert_on_booked_cards(stack, started(kube, name))

    # The one node has gpupack's own Deployments too, which couldn't go elsewhere.
    others = "app.kubernetes.io/component notin (webhook,scheduler)"
    stack.shell(
        f"kubectl drain {HARDWARE.name} --ignore-daemonsets --force --timeout=2m --pod-selector='{others}'"
    )
    assert (kube.list("Pod", "default"), holders(stack)) == ([], [])
