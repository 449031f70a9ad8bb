from dataclasses import replace

import pytest

from agent.offers import Offering, find_offers
from agent.sources import MIB, Allocation, Gpu, PodResources
from cluster.objects import Node
from cluster.settings import Settings
from lab.hardware import A100, GPU, NodeSpec

A, B = Gpu("GPU-a"), Gpu("GPU-b", index=1)


def offers(devices, ids, capacity, allocatable=None, *, allocations=(), labels=None):
    status = {
        "capacity": {GPU: capacity},
        "allocatable": {GPU: capacity if allocatable is None else allocatable},
    }
    node = Node.model_validate({"metadata": {"labels": labels or {}}, "status": status})
    kubelet = PodResources(allocations, None if ids is None else {GPU: ids})
    return list(find_offers(devices, kubelet, node, Settings().resource_names).values())


def replicas(card, *numbers):
    return [f"{card.uuid}::{number}" for number in numbers]


@pytest.mark.parametrize("socket", [True, False])
@pytest.mark.parametrize("labels", [True, False])
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "shape",
    [
        {"cards": 4},
        {"cards": 2, "replicas": 4},
        {"cards": 2, "replicas": 3, "renamed": True},
        {"cards": 3, "mig": ["3g.20gb", "2g.10gb", "1g.5gb", "1g.5gb"], "mig_cards": 2},
        {"cards": 2, "mig": ["2g.10gb"] * 3, "mig_strategy": "single"},
        {"cards": 2, "mig": ["3g.20gb", "1g.5gb"], "mig_cards": 1, "replicas": 2, "renamed": True},
    ],
)
def test_every_set_up_is_read_right_with_or_without_the_socket_and_labels(shape, named, labels, socket):
    spec = NodeSpec("gpu1", A100, nvidia_labels=labels, **shape)
    gpus, offered = [], {}
    for device in spec.devices():
        profile = device.profile if named else ""
        gpus.append(
            Gpu(device.uuid, memory_bytes=device.memory_mib * MIB, parent=device.parent, profile=profile)
        )
        offered.setdefault(device.resource, []).extend(device.ids)
    kubelet = PodResources(offered=offered) if socket else PodResources(error="no socket")
    found = find_offers(gpus, kubelet, Node.model_validate(spec.manifest()), Settings().resource_names)
    assert found == {device.uuid: Offering(device.resource, device.replicas) for device in spec.devices()}


def test_a_withdrawn_replica_still_counts():
    withdrawn = Offering(GPU, 4, withdrawn=True)
    assert offers([A], replicas(A, 0, 1, 2), 4, 3) == [withdrawn]
    assert offers([A], replicas(A, 0, 2, 3), 4, 4) == [withdrawn]  # before the Node has caught up
    assert offers([A, B], replicas(A, 0, 1, 2, 3) + replicas(B, 0, 1, 2), 8, 7) == [
        Offering(GPU, 4),
        withdrawn,
    ]


def test_a_withdrawn_card_is_told_from_one_that_was_never_offered():
    assert offers([A, B], [A.uuid], 2, 1) == [Offering(GPU), Offering(GPU, withdrawn=True)]
    assert offers([A, B], [A.uuid], 1) == [Offering(GPU), Offering()]
    assert offers([A, B], replicas(A, 0, 1), 2) == [Offering(GPU, 2), Offering()]


@pytest.mark.parametrize("capacity", [5, 0])
def test_a_card_with_fewer_replicas_than_its_neighbour_is_not_withdrawn(capacity):
    assert offers([A, B], [*replicas(A, 0, 1, 2, 3), B.uuid], capacity) == [Offering(GPU, 4), Offering(GPU)]


def test_a_plugin_that_is_down_says_nothing_about_the_cards():
    assert offers([A, B], [], 8, 0) == [Offering(GPU, 4, withdrawn=True, plugin_down=True)] * 2
    assert offers([A, B], [], 0) == [Offering()] * 2


def test_a_new_replica_count_makes_no_card_unhealthy_while_the_node_lags():
    old = (Allocation("default", "a", "main", GPU, f"{A.uuid}::3"),)
    label = {"nvidia.com/gpu.replicas": "4"}
    assert offers([A], replicas(A, 0, 1, 2, 3), 2) == [Offering(GPU, 4)]
    assert offers([A], replicas(A, 0, 1), 4, 0) == [Offering(GPU, 4)]  # the plugin has just restarted
    assert offers([A], replicas(A, 0, 1), 4, allocations=old, labels=label) == [Offering(GPU, 4)]
    assert offers([A], replicas(A, 0, 1), 2, allocations=old, labels=label) == [Offering(GPU, 2)]
    assert offers([A, B], replicas(A, 0, 1) + replicas(B, 0, 1), 4, labels=label) == [Offering(GPU, 2)] * 2


def test_a_renamed_resource_wins_over_what_running_pods_hold_under_the_old_name():
    shared = f"{GPU}.shared"
    for new, old in [(shared, GPU), (GPU, shared)]:
        node = Node.model_validate({"status": {"capacity": {new: 2, old: 1}, "allocatable": {new: 2}}})
        kubelet = PodResources((Allocation("default", "a", "main", old, A.uuid),), {new: replicas(A, 0, 1)})
        assert find_offers([A], kubelet, node, Settings().resource_names) == {A.uuid: Offering(new, 2)}


def test_gkes_ids_name_cards_by_their_minor_number():
    cards = [replace(A, minor=1), replace(B, minor=0)]
    assert offers(cards, ["nvidia0/vgpu0", "nvidia0/vgpu1"], 2) == [Offering(), Offering(GPU, 2)]


def test_a_node_that_states_only_what_is_allocatable_still_names_the_resource():
    node = Node.model_validate({"status": {"allocatable": {GPU: 4}}})
    found = find_offers([A], PodResources(error="no socket"), node, Settings().resource_names)
    assert found == {A.uuid: Offering(GPU, 4)}
