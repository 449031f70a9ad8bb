"""`pinning: plugin` from the webhook to the device nodes, on the real kubelet and NVIDIA's own plugin."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import pytest

from cluster import names
from lab.manifests import container
from lab.wait import eventually
from tests.rigs.stack.images import CUDA
from tests.rigs.stack.plugin import Plugin
from tests.rigs.stack.stack import HARDWARE
from tests.rigs.stack.status import is_ready
from tests.stack.pods import gpu_pod

SETTINGS = {"memoryLimit": "auto"}
pytestmark = [pytest.mark.chart(settings=SETTINGS), pytest.mark.plugin(replicas=16)]

PODS = 40
_TELL = ["/busybox", "sh", "-c", "echo /dev/nvidia[0-9]* > /dev/termination-log"]


def sleeper(name, gpus=1, **fields):
    return container(name, gpus, image=CUDA, **fields)


def teller(name):
    """Return a container that ends at once, with its device nodes as its termination message."""
    return sleeper(name, command=_TELL)


SHAPES = [
    {"memory": "2Gi"},
    {"gpus": "0.05"},
    {"memory": "1Gi", "containers": [sleeper("main"), sleeper("second")]},
    {
        "memory": "1Gi",
        "containers": [sleeper("main", 0)],
        "initContainers": [sleeper("init", 0, command=["true"])],
    },
    {"memory": "1Gi", "containers": [teller("main")], "restartPolicy": "Never"},
    {"memory": "500Mi"},
    {"memory": "1Gi", "initContainers": [sleeper("sidecar", restartPolicy="Always")]},
    {"memory": "1Gi", "gpus": 2},
]


def mixed_pod(number):
    manifest = gpu_pod(f"p{number}", **SHAPES[number % len(SHAPES)])
    # So that neighbours in the kubelet's queue have different cards.
    manifest["metadata"].setdefault("annotations", {})["gpupack.io/strategy"] = "spread"
    return manifest


def started(kube, name):
    """Return a pod once it is Ready. One that runs to completion is Ready only briefly, so await its end."""

    def found():
        pod = kube.get("Pod", name)
        ended = pod["status"]["phase"] in ("Succeeded", "Failed")
        return pod if ended or (is_ready(pod) and pod["spec"]["restartPolicy"] == "Always") else None

    pod = eventually(found, 300, f"pod {name} to start")
    assert pod["status"]["phase"] != "Failed", pod["status"]
    return pod


def booked(stack, pod):
    uuids = [card.uuid for card in stack.nvml.cards]
    return sorted(uuids.index(each) for each in pod["metadata"]["annotations"][names.CARDS].split(","))


def assert_on_booked_cards(stack, pod):
    """Check each container's device nodes, and return how many containers there are."""
    expected = sorted(f"/dev/nvidia{HARDWARE.cards - 1 - card}" for card in booked(stack, pod))
    statuses = [*pod["status"].get("initContainerStatuses", []), *pod["status"]["containerStatuses"]]
    statuses = [each for each in statuses if each["name"] != "init"]  # it has no GPU
    for each in statuses:
        ended = each["state"].get("terminated")
        seen = ended["message"].split() if ended else stack.device_nodes(pod, each["name"])
        assert seen == expected, f"{pod['metadata']['name']}/{each['name']}"
    return len(statuses)


def on_offer(stack):
    return int(stack.node.status()["allocatable"].get(names.PLUGIN_GPU, 0))


@contextmanager
def stalled_kubelet(stack):
    stack.node.kubelet.send(signal.SIGSTOP)
    try:
        yield
    finally:
        stack.node.kubelet.send(signal.SIGCONT)


@pytest.fixture(autouse=True)
def _offered(stack):
    eventually(lambda: on_offer(stack), what=f"{names.PLUGIN_GPU} on offer")


def crowds():
    """Yield two cases that cover each value once or, with GPUPACK_STACK_ALL=1, all eight."""
    usual = [("legacy", "uuid", "burst"), ("cdi", "index", "backlog")]
    for case in itertools.product(["legacy", "cdi"], ["uuid", "index"], ["burst", "backlog"]):
        runtime, ids, arrival = case
        if case in usual or os.environ.get("GPUPACK_STACK_ALL"):
            chart = {"agent": {"runtime": "cdi"}} if runtime == "cdi" else {}
            marks = [
                pytest.mark.chart(settings=SETTINGS, **chart),
                pytest.mark.plugin(replicas=16, id_strategy=ids),
            ]
            yield pytest.param(arrival, id="-".join(case), marks=marks)


def test_a_tenant_gets_no_card_by_naming_our_resource_or_by_writing_the_annotation(stack, kube):
    forged = {names.CARDS: stack.nvml.cards[0].uuid}
    ours = {"resource": names.PLUGIN_GPU, "nodeName": HARDWARE.name, "policy": {"ignore": "true"}}
    for namespace in ("default", "kube-public"):  # the webhook skips the second
        assert kube.refusal(gpu_pod("forged", annotations=forged, namespace=namespace, **ours))

    kube.create(
        gpu_pod("direct", resource=names.PLUGIN_GPU, memory="1Gi", schedulingGates=[{"name": "a.b/c"}])
    )
    kube.patch("Pod", "direct", {"spec": {"schedulingGates": None}})
    assert_on_booked_cards(stack, started(kube, "direct"))  # the scheduler books it like any other


def test_pods_keep_their_cards_and_new_ones_get_theirs_after_each_restart(stack, kube):
    numbers = itertools.count(0, len(SHAPES))

    def create_pinned():
        """The webhook leaves a pod to the stock plugin while the Node still shows our resource at 0."""
        manifest = mixed_pod(next(numbers))
        for dry_run in (True, False):
            assert names.PLUGIN_GPU in str(kube.create(manifest, dry_run=dry_run)["spec"])
        return manifest["metadata"]["name"]

    def add_pod():
        assert_on_booked_cards(stack, pod := started(kube, eventually(create_pinned)))
        return pod

    first = add_pod()
    name = first["metadata"]["name"]
    # The driver here can't set a limit, and NVIDIA's hook would have stopped the container.
    assert names.MEMORY_LIMIT_VARIABLE not in stack.environment(first)
    for restart in (lambda: stack.restart("agent"), stack.restart_kubelet, lambda: stack.restart("plugin")):
        restart()
        stack.wait_for_gpupack()
        eventually(lambda: ready_to_allocate(stack), what="the agent's device plugin")
        add_pod()

    stack.sandbox.run("kill", "-KILL", str(stack.node.pid(first, "main")))
    eventually(lambda: kube.get("Pod", name)["status"]["containerStatuses"][0]["restartCount"])
    assert_on_booked_cards(stack, started(kube, name))

    stack.set_plugin(Plugin())
    eventually(lambda: [card["replicas"] for card in stack.reported()] == [1] * HARDWARE.cards)
    assert_on_booked_cards(stack, started(kube, name))


def ready_to_allocate(stack):
    """Return whether the kubelet has our devices now. The Node's status trails that by up to 10 s."""
    [agent] = stack.pods("agent")
    url = f"{agent['status']['podIP']}:9402/metrics"
    metrics = stack.sandbox.run("sh", "-c", f"busybox wget -qO- -Yoff {url} || true")
    return f'gpupack_agent_device_plugin_up{{node="{HARDWARE.name}"}} 1.0' in metrics


@pytest.mark.parametrize("arrival", list(crowds()))
def test_every_container_of_a_crowd_has_exactly_the_booked_device_nodes(stack, kube, arrival):
    manifests = [mixed_pod(number) for number in range(PODS + 2)]
    doomed = [manifests.pop(index)["metadata"]["name"] for index in (25, 9)]

    def submit(number):
        kube.create(mixed_pod(number))
        if (name := f"p{number}") in doomed:
            eventually(lambda: kube.get("Pod", name)["spec"].get("nodeName"))
            kube.delete("Pod", name, grace=0)

    with stalled_kubelet(stack) if arrival == "backlog" else nullcontext(), ThreadPoolExecutor(8) as pool:
        list(pool.map(submit, range(PODS + 2)))
        eventually(lambda: all(each["spec"].get("nodeName") for each in kube.list("Pod", "default")))
    pods = [started(kube, each["metadata"]["name"]) for each in manifests]

    assert sum(assert_on_booked_cards(stack, each) for each in pods) == 50
    assert {card for each in pods for card in booked(stack, each)} == set(range(HARDWARE.cards))
    assert not kube.list("Pod", "gpupack-system", labels=names.HOLDER_LABEL)
    running = [each for each in pods if each["status"]["phase"] == "Running"]
    expected = [
        sorted(each["metadata"]["name"] for each in running if card in booked(stack, each))
        for card in range(HARDWARE.cards)
    ]
    eventually(
        lambda: [sorted(each["name"] for each in card["pods"]) for card in stack.reported()] == expected
    )
