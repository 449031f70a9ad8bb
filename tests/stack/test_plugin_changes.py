"""NVIDIA's own plugin has its sharing changed under running pods, and no card is overbooked."""

import pytest

from lab.hardware import GPU
from lab.wait import consistently, eventually
from tests.rigs.stack.plugin import Plugin
from tests.stack.pods import gpu_pod, why_waiting

pytestmark = pytest.mark.chart(settings={"pinning": "none", "placement": {"allocationPolicy": "distributed"}})

SHARED = f"{GPU}.shared"


def charged(stack):
    """Return the card of each pod that the extender charges, by name."""
    index = {card.uuid: number for number, card in enumerate(stack.nvml.cards)}
    cards = stack.ledger_cards()
    assert len(cards) == len(index), "the ledger has other cards than the node"
    return {each["pod"].split("/")[1]: index[card["uuid"]] for card in cards for each in card["charges"]}


def test_no_change_of_sharing_overbooks_a_card(stack, kube):
    """Each step leaves a pod whose ID the plugin stops counting, so that it takes a full card for empty."""
    where = {}

    def start(name, memory, resource=GPU):
        kube.create(gpu_pod(name, memory=memory, resource=resource))
        [where[name]] = stack.cards_of(stack.running(name))
        eventually(lambda: charged(stack) == where, what="the extender to learn its card")

    def end(name):
        stack.shell(f"kubectl delete pod {name}")
        where.pop(name, None)

    def change(plugin):
        resource = SHARED if plugin.renamed else GPU
        stack.set_plugin(plugin)
        offered = [(resource, plugin.replicas)] * len(stack.nvml.cards)
        eventually(lambda: [(each["resource"], each["replicas"]) for each in stack.reported()] == offered)
        eventually(lambda: charged(stack) == where, what="every pod to keep its reservation")
        return resource

    def large_pod_waits(resource):
        kube.create(gpu_pod("late", memory="16Gi", resource=resource))
        eventually(lambda: "too little free GPU memory" in why_waiting(kube, "late"))
        consistently(lambda: "nodeName" not in kube.get("Pod", "late")["spec"])
        end("late")

    for name in "abc":
        start(name, "16Gi")
    large_pod_waits(change(Plugin(replicas=8)))

    for name in "abc":
        end(name)
    for name in "def":
        start(name, "16Gi")
    change(Plugin(replicas=2))
    outdated = [each for card in stack.reported() for each in card["pods"] if each.get("outdatedReplicas")]
    if outdated:  # which of a card's eight IDs a pod got was left to chance
        large_pod_waits(GPU)
    else:
        start("g", "16Gi")
    assert len(set(where.values())) == len(where)

    large_pod_waits(change(Plugin(replicas=2, renamed=True)))
    start("small", "2Gi", SHARED)

    end("d")
    large_pod_waits(change(Plugin()))


@pytest.mark.plugin(replicas=2)
def test_turning_sharing_off_overbooks_no_card(stack, kube):
    kube.create(gpu_pod("old", memory="16Gi"))
    [card] = stack.cards_of(stack.running("old"))

    stack.set_plugin(Plugin())
    kube.create(gpu_pod("late", memory="16Gi"))

    eventually(lambda: "too little free GPU memory" in why_waiting(kube, "late"))
    consistently(lambda: "nodeName" not in kube.get("Pod", "late")["spec"])
    assert charged(stack) == {"old": card}
    stack.shell("kubectl delete pod old")
    assert len(stack.cards_of(stack.running("late"))) == 1
