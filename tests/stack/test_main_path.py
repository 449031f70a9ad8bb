"""A GPU pod's way from the webhook to its device node, on NVIDIA's own plugin and runtime."""

import pytest

from cluster import names
from lab.hardware import GPU
from lab.manifests import container
from lab.wait import consistently, eventually
from tests.rigs.stack import readme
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
        kube.create(gpu_pod(name, memory="8Gi"))
    a, b = (stack.running(name) for name in "ab")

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
def test_fractions_get_replicas_of_the_cards_that_have_room(stack, kube, resource):
    for name in "abcd":
        kube.create(gpu_pod(name, "0.5"))
    pods = {name: stack.running(name) for name in "abcd"}

    assert pods["a"]["spec"]["containers"][0]["resources"]["limits"] == {resource: "1"}
    cards = {name: stack.cards_of(each) for name, each in pods.items()}
    assert sorted(cards.values()) == [[0], [1], [2], [3]]
    eventually(lambda: {name: reported_cards(stack, name) for name in pods} == cards)

    # Each card has half of its memory free by the sizes, and one has less by NVML.
    growing = stack.use(pods["a"], 20000)
    eventually(lambda: min(card["freeMiB"] for card in stack.ledger_cards()) < 3000)
    kube.create(gpu_pod("late", "0.25"))
    eventually(lambda: "too little free GPU memory" in why_waiting(kube, "late"))
    kube.delete("Pod", "a")
    stack.end(growing)
    late = stack.running("late")
    eventually(lambda: reported_cards(stack, "late") == stack.cards_of(late) != [])


@pytest.mark.chart(settings={"pinning": "plugin"})
@pytest.mark.plugin(replicas=4)
def test_the_readmes_example_runs_and_the_tools_show_it(stack):
    shown = stack.shell(readme.commands()[1])
    pod = stack.running("fraction")

    assert "fraction" in shown
    [node] = stack.device_nodes(pod)
    assert eventually(lambda: stack.shell("kubectl logs fraction")) == f"GPU: {node}\n"
    stack.shell("gpupack doctor")  # it fails if it finds a fault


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


@pytest.mark.parametrize(
    (),
    [
        pytest.param(id="env", marks=pytest.mark.chart(settings={"pinning": "env"})),
        pytest.param(
            id="cdi", marks=pytest.mark.chart(settings={"pinning": "cdi"}, agent={"runtime": "cdi"})
        ),
    ],
)
def test_pinned_fractions_share_the_held_card_and_see_no_other(stack, kube):
    for name in "ab":
        containers = [container("main", "0.25", image=CUDA), container("helper", 0, image=CUDA)]
        kube.create(gpu_pod(name, containers=containers))
    a, b = (stack.running(name) for name in "ab")

    [held] = stack.cards_of(a)
    assert a["metadata"]["annotations"][names.CARDS].endswith(stack.nvml.cards[held].uuid)
    assert stack.cards_of(b) == [held]
    assert stack.device_nodes(a, "helper") == []

    kube.create(gpu_pod("whole", runtimeClassName="nvidia"))
    [other] = stack.cards_of(stack.running("whole"))
    assert other != held

    stack.use(a, 18000)
    eventually(lambda: min(card["freeMiB"] for card in stack.ledger_cards() if card["holder"]) < 1000)
    kube.create(gpu_pod("c", "0.25"))
    assert stack.cards_of(stack.running("c")) in [[card] for card in {0, 1, 2, 3} - {held, other}]
