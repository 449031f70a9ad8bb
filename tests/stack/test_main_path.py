"""A GPU pod's way from the webhook to its device node, on NVIDIA's own plugin and runtime."""

import pytest

from cluster import names
from lab.hardware import GPU
from lab.manifests import container
from lab.wait import consistently, eventually
from tests.rigs.stack.images import CUDA
from tests.stack.pods import gpu_pod, why_waiting


def fill(stack, cards):
    """Leave under 3 GiB free on each of these cards, and wait until the extender knows."""
    strays = [stack.start_stray(card, 20000) for card in cards]
    eventually(lambda: sum(bool(card["strayMiB"]) for card in stack.ledger_cards()) == len(strays))
    return strays


def reported_cards(stack, name):
    return [
        index
        for index, card in enumerate(stack.reported())
        if name in [each["name"] for each in card["pods"]]
    ]


def test_whole_card_pods_see_one_card_each_and_the_agent_measures_them(stack, kube):
    for name in "ab":
        kube.create(gpu_pod(name))
    a, b = (stack.running(name) for name in "ab")

    assert a["spec"]["containers"][0]["resources"]["limits"] == {GPU: "1"}
    assert a["spec"]["schedulerName"] == "gpupack-scheduler"
    assert names.PLACEMENT in a["metadata"]["annotations"]
    [card], [other] = stack.cards_of(a), stack.cards_of(b)
    assert card != other
    stack.use(a, 3000)
    eventually(lambda: [(p["name"], p["usedMiB"]) for p in stack.reported()[card]["pods"]] == [("a", 3000)])
    assert reported_cards(stack, "b") == [other]


def test_a_pod_that_does_not_fit_waits_and_starts_when_a_stray_process_ends(stack, kube):
    [stray] = fill(stack, [2])  # the plugin may hand out any free card, so one is enough
    kube.create(gpu_pod("large", memory="16Gi"))
    eventually(lambda: "too little free GPU memory" in why_waiting(kube, "large"))
    consistently(lambda: "nodeName" not in kube.get("Pod", "large")["spec"])

    stack.end(stray)

    assert len(stack.cards_of(stack.running("large"))) == 1


@pytest.mark.parametrize(
    "resource",
    [
        pytest.param(f"{GPU}.shared", id="renamed", marks=pytest.mark.plugin(replicas=4, renamed=True)),
        pytest.param(GPU, id="time-sliced", marks=pytest.mark.plugin(replicas=4)),
    ],
)
def test_fractions_get_the_shared_cards_that_have_room(stack, kube, resource):
    for name in "abcd":
        kube.create(gpu_pod(name, "0.6", resource=resource))
    pods = {name: stack.running(name) for name in "abcd"}

    assert pods["a"]["spec"]["containers"][0]["resources"]["limits"][names.PLUGIN_GPU] == "1"
    cards = {name: stack.cards_of(each) for name, each in pods.items()}
    assert sorted(cards.values()) == [[0], [1], [2], [3]]
    eventually(lambda: {name: reported_cards(stack, name) for name in pods} == cards)

    growing = stack.use(pods["a"], 12000)
    kube.create(gpu_pod("late", "0.5", resource=resource))
    eventually(lambda: "too little free GPU memory" in why_waiting(kube, "late"))
    kube.delete("Pod", "a")
    stack.end(growing)
    late = stack.running("late")
    eventually(lambda: reported_cards(stack, "late") == stack.cards_of(late) != [])


@pytest.mark.plugin(replicas=4)
def test_pods_are_placed_after_a_restart_of_the_kubelet_the_plugin_and_the_agent(stack, kube):
    kube.create(gpu_pod("before", memory="16Gi"))
    [taken] = stack.cards_of(stack.running("before"))

    stack.restart_kubelet()
    stack.restart("plugin")
    stack.restart("agent")

    kube.create(gpu_pod("after", memory="16Gi"))
    [card] = stack.cards_of(stack.running("after"))
    assert card != taken
    eventually(lambda: (reported_cards(stack, "before"), reported_cards(stack, "after")) == ([taken], [card]))


def test_pinned_fractions_share_the_held_card_and_see_no_other(stack, kube):
    for name in "ab":
        kube.create(gpu_pod(name, "0.25"))
    a, b = (stack.running(name) for name in "ab")

    [held] = stack.cards_of(a)
    assert a["metadata"]["annotations"][names.CARDS].endswith(stack.nvml.cards[held].uuid)
    assert stack.cards_of(b) == [held]

    kube.create(gpu_pod("whole"))
    [other] = stack.cards_of(stack.running("whole"))
    assert other != held

    kube.create(gpu_pod("c", "0.75"))
    assert stack.cards_of(stack.running("c")) in [[card] for card in {0, 1, 2, 3} - {held, other}]


@pytest.mark.plugin(replicas=4)
@pytest.mark.parametrize("pinned", [True, False])
def test_a_container_is_told_its_size_in_its_environment_and_its_args(stack, kube, pinned):
    script = "echo $0 >/tmp/told; exec /busybox sleep 86400"
    own = [{"name": "TF_FORCE_GPU_ALLOW_GROWTH", "value": "false"}]
    command = {
        "command": ["/busybox", "sh", "-c", script],
        "args": ["$(GPUPACK_MEMORY_FRACTION)"],
        "env": own,
    }
    first = [] if pinned else [container("first", image=CUDA, command=["/busybox", "true"])]
    kube.create(
        gpu_pod(
            "p", memory="6Gi", containers=[container("main", image=CUDA, **command)], initContainers=first
        )
    )
    pod = stack.running("p")

    assert (names.CARDS in pod["metadata"]["annotations"]) == pinned
    told = stack.environment(pod)
    assert (told["GPUPACK_MEMORY_MIB"], told["TF_FORCE_GPU_ALLOW_GROWTH"]) == ("6144", "false")
    assert float(told["GPUPACK_MEMORY_FRACTION"]) == pytest.approx((6144 - 512) / 22500, abs=0.007)
    assert stack.shell("kubectl exec p -c main -- cat /tmp/told").strip() == told["GPUPACK_MEMORY_FRACTION"]
