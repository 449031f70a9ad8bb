"""Which container an Allocate call is for, as a pure function."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.offers import DeviceIds
from agent.plugin.identify import AllocationError, BoundPod, ListedPod, cards_for, find_candidates
from agent.plugin.stock import StockUnavailable, device_ids_of
from agent.pods import NodePod
from agent.sources import Gpu
from cluster import names
from cluster.settings import Settings
from lab.manifests import container, pod

STARTED = {"startTime": "2026-01-01T00:00:00Z"}


def gpu(name, count=1, **fields):
    return container(name, count, names.PLUGIN_GPU, **fields)


def bound(name, cards="GPU-a", status=None, **spec):
    annotations = {names.CARDS: cards} if cards else {}
    manifest = pod(name, resource=names.PLUGIN_GPU, annotations=annotations, **spec)
    manifest["metadata"]["uid"] = f"uid-{name}"
    return BoundPod.of(NodePod.model_validate(manifest | {"status": status or {}}))


def listed(name, *served):
    return ListedPod("default", name, frozenset(served))


def test_the_call_is_for_the_listed_pod_that_has_not_been_served():
    pods = [bound("served", "GPU-a"), bound("now", "GPU-b"), bound("later", "GPU-c"), bound("cpu", gpus=0)]
    seen = [listed("served", "main"), listed("now"), listed("cpu"), listed("static")]
    assert cards_for(find_candidates(1, seen, pods, set())) == ("GPU-b",)


@pytest.mark.parametrize(
    "other",
    [
        bound("other", status={"phase": "Failed"}),
        bound("other", status=STARTED, gpus=0, initContainers=[gpu("init")]),
        bound("other", status=STARTED | {"containerStatuses": [{"name": "main", "state": {"running": {}}}]}),
        bound("other", "GPU-a,GPU-c", gpus=2),
    ],
    ids=["rejected", "past its init container", "running", "wants another count"],
)
def test_a_pod_that_cannot_be_asking_is_no_candidate(other):
    found = find_candidates(1, [listed("other"), listed("now")], [other, bound("now", "GPU-b")], set())
    assert cards_for(found) == ("GPU-b",)


@pytest.mark.parametrize(
    ("pods", "count", "message"),
    [
        ([], 1, "no pod that the kubelet lists"),
        ([bound("a"), bound("b")], 1, "can't tell which .* default/a, default/b"),
        ([bound("a"), bound("b", cards="")], 1, "can't tell which"),
        # A kubelet that has lost its checkpoint asks again for a container that it restarts.
        ([bound("a"), bound("b", status=STARTED)], 1, "can't tell which"),
        ([bound("a", cards="")], 1, "scheduler gave it no card"),
        ([bound("a", cards=" , ")], 1, "scheduler gave it no card"),
        (
            [bound("a", "GPU-a,GPU-a", gpus=2)],
            2,
            "requests 2 of gpupack.io/gpu, but the pod was given only 1",
        ),
    ],
)
def test_in_doubt_no_card_is_given(pods, count, message):
    with pytest.raises(AllocationError, match=message):
        cards_for(find_candidates(count, [listed("a"), listed("b")], pods, set()))


def test_a_new_agent_carries_on_in_the_middle_of_a_pod():
    both = bound("a", initContainers=[gpu("init"), gpu("sidecar", restartPolicy="Always")])
    [found] = find_candidates(1, [listed("a", "sidecar")], [both], set())
    assert found.container.name == "main"
    assert find_candidates(1, [listed("a", "sidecar", "main")], [both], set()) == []


CONTAINERS = st.lists(st.tuples(st.sampled_from(["init", "sidecar", "app"]), st.integers(0, 3)), max_size=4)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CONTAINERS, st.booleans()), max_size=8))
def test_every_container_of_a_backlog_gets_the_first_cards_of_its_own_pod(shapes):
    """The API server has every pod from the start, and no status. Some pods are rejected once served."""
    pods, calls = [], []
    for number, (shape, _) in enumerate(shapes):
        own = sorted(
            ((kind, f"c{index}", count) for index, (kind, count) in enumerate(shape)),
            key=lambda each: each[0] == "app",
        )
        made = {
            name: gpu(name, count, **({"restartPolicy": "Always"} if kind == "sidecar" else {}))
            for kind, name, count in own
        }
        inits = [made.pop(name) for kind, name, _ in own if kind != "app"]
        cards = ",".join(f"GPU-{number}-{card}" for card in range(3))
        pods.append(bound(f"p{number}", cards, initContainers=inits, containers=list(made.values())))
        calls.append([each for each in own if each[2]])

    served, answered = {}, set()
    for number, (_, rejected) in enumerate(shapes):
        served[f"p{number}"] = own = []
        for kind, name, count in calls[number]:
            found = find_candidates(count, [listed(n, *done) for n, done in served.items()], pods, answered)
            assert cards_for(found) == tuple(f"GPU-{number}-{card}" for card in range(count))
            answered.add(found[0].key)
            if kind != "init":
                own.append(name)
        if rejected:
            own.clear()  # the kubelet frees its devices, and before 1.34 goes on listing it


def test_each_card_is_named_by_one_healthy_id_of_the_resource_that_has_it():
    ids = DeviceIds([Gpu("GPU-a", minor=1), Gpu("GPU-b", minor=0), Gpu("MIG-c", parent="GPU-c", minor=2)])

    def chosen(cards, offered):
        return device_ids_of(cards, offered, ids, Settings().resource_names)

    shared = {"example.com/nic": ["GPU-a"], "nvidia.com/gpu.shared": ["GPU-a::3", "GPU-a::1", "GPU-b::2"]}
    assert chosen(["GPU-b", "GPU-a"], shared) == ("nvidia.com/gpu.shared", ["GPU-b::2", "GPU-a::1"])
    assert chosen(["GPU-a"], {names.GPU: ["GPU-a", "GPU-b"]}) == (names.GPU, ["GPU-a"])
    assert chosen(["GPU-a"], {names.GPU: ["nvidia0/vgpu0", "nvidia1/vgpu1"]}) == (
        names.GPU,
        ["nvidia1/vgpu1"],
    )
    for cards, offered in [(["GPU-a", "GPU-z"], shared), (["MIG-c"], {names.GPU: ["MIG-c"]})]:
        with pytest.raises(StockUnavailable, match="does not offer"):
            chosen(cards, offered)
