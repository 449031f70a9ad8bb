"""The lab's simulated plugin, held against NVIDIA's. The pods name their node, so gpupack places none."""

import os
from collections import Counter
from dataclasses import replace
from itertools import product
from random import Random

import pytest

from lab.admission import RefusedError, allocate
from lab.fleet import Fleet
from lab.hardware import GPU
from lab.wait import eventually
from tests.rigs.stack.plugin import Plugin
from tests.rigs.stack.stack import HARDWARE
from tests.stack.pods import gpu_pod

pytestmark = pytest.mark.skipif(not os.environ.get("GPUPACK_STACK_ALL"), reason="needs GPUPACK_STACK_ALL=1")


def replicas_by_card(stack, name):
    return Counter(
        {c["uuid"]: p["replicas"] for c in stack.reported() for p in c["pods"] if p["name"] == name}
    )


def check_picks(stack, spec, counts):
    """Start a pod for each count of replicas, and check that the simulation might have picked the same."""
    taken = Counter()
    for number, count in enumerate(counts):
        pod = gpu_pod(f"shared-{number}", count, nodeName=spec.name)
        ids = [f"{uuid}::{replica}" for uuid, replicas in taken.items() for replica in range(replicas)]
        possible = [Counter(each.uuid for each in allocate(pod, spec, ids, Random(n))) for n in range(200)]
        stack.kube.create(pod)
        picked = eventually(lambda pod=pod: replicas_by_card(stack, pod["metadata"]["name"]))
        assert picked in possible
        taken += picked


def test_it_spreads_replicas_alike_and_ignores_cards_taken_before_sharing_was_turned_on(stack, kube):
    kube.create(gpu_pod("whole", 3, nodeName=HARDWARE.name))
    assert len(stack.cards_of(stack.running("whole"))) == 3
    plugin = Plugin(replicas=4)
    stack.set_plugin(plugin)

    check_picks(stack, plugin.node(HARDWARE), [1, 2, 3, 5])


@pytest.mark.plugin(replicas=4, env={"SHARED_DEVICES_ALLOCATION_POLICY": "packed"})
def test_it_packs_replicas_alike(stack):
    check_picks(stack, replace(HARDWARE, replicas=4, policy="packed"), [1, 2, 3, 5])


@pytest.mark.plugin(replicas=4)
def test_a_renamed_resource_keeps_its_capacity_alike(stack, plane):
    with Fleet(plane) as fleet:
        simulated = fleet.add(replace(HARDWARE, replicas=4))
        simulated.hold_capacity = True
        simulated.reconfigure(renamed=True)
        expected = plane.kube.get("Node", HARDWARE.name)["status"]

    stack.set_plugin(Plugin(replicas=4, renamed=True))

    real = stack.node.status()
    for key, resource in product(("capacity", "allocatable"), (GPU, f"{GPU}.shared")):
        assert real[key][resource] == expected[key][resource]


@pytest.mark.plugin(replicas=4, one_replica_only=True)
def test_it_refuses_a_second_replica_in_the_same_words(stack, kube):
    pod = gpu_pod("two", 2, nodeName=HARDWARE.name)
    with pytest.raises(RefusedError) as simulated:
        allocate(pod, replace(HARDWARE, replicas=4, one_replica_only=True), (), Random(0))

    kube.create(pod)

    reason = eventually(lambda: kube.get("Pod", "two")["status"]["reason"])
    message = kube.get("Pod", "two")["status"]["message"]
    assert (reason, message) == (simulated.value.reason, str(simulated.value))
