"""The cache's answers must be the check's own, to the last MiB."""

from dataclasses import replace
from random import Random

import pytest

from cluster.names import GPU
from cluster.request import GpuRequest, ResourceCount
from extender.fit import _cache
from extender.fit._check import Check
from extender.fit._reasons import Reason
from tests.extender.builders import device, gpu_pod, pinned
from tests.packing.town import Town

PODS = [
    *(gpu_pod("p", count) for count in (1, 2, 5)),
    *(gpu_pod("p", fraction=fraction) for fraction in ("0.00001", "0.25", "1")),
    *(gpu_pod("p", memory="3Gi", **policy) for policy in ({"models": "A10"}, {"sharing": "mps"})),
    gpu_pod("p", 2, memory="6Gi"),
    gpu_pod("p", memory="30Gi", ignore="true"),
    gpu_pod("p", memory="30Gi", compute="lots"),
    *(pinned("p", fraction) for fraction in ("0.00001", "0.3", "1")),
]


def requests(town, rng):
    """Those pods, and others whose size or whose workload's peak is on either side of some limit."""
    yield from (pod.request for pod in PODS)
    cards = [card for node in town.devices for card in town.state(node).cards]
    edges = [mib or 0 for card in cards for mib in (card.free, card.memory, (card.memory or 0) // 4)]
    unsized, two_resources = (
        PODS[0].request,
        GpuRequest((ResourceCount(GPU, 1, 1), ResourceCount(f"{GPU}.shared", 1, 1))),
    )
    for mib in {max(edge + step, 0) for edge in rng.sample(edges, 4) for step in (-1, 0, 1)}:
        yield replace(unsized, peaks=(("L4", mib),))
        for gpus in (unsized.gpus, PODS[1].request.gpus, PODS[-1].request.gpus, two_resources):
            yield replace(unsized, gpus=gpus, policy=replace(unsized.policy, memory=mib or 1))


def disturb(town, node, step, rng):
    pod = rng.choice(
        [
            gpu_pod(f"p{step}", rng.choice([1, 1, 2])),
            gpu_pod(f"p{step}", memory=f"{rng.randrange(1, 9000)}Mi"),
            pinned(f"p{step}", 0.4),
        ]
    )
    card = rng.randrange(len(town.devices[node]))
    if rng.random() < 0.3:
        odd = [{"used_mib": rng.randrange(25000)}] * 5 + [{"healthy": False}, {"memory_mib": 20001}]
        town.change(node, card, **rng.choice([*odd, {"memory_mib": None}, {"model": "A10"}]))
    elif (booked := list(town.ledger.reservations())) and rng.random() < 0.2:
        town.ledger.drop_pod(rng.choice(booked).key)
    elif town.refusal(pod, node) is None:
        settled = not any(pool.unreported for pool in town.state(node).pools.values())
        (town.place if settled and rng.random() < 0.8 else town.book)(pod, node)


@pytest.mark.parametrize("seed", range(4))
def test_the_check_gives_the_same_answers_with_and_without_it(seed):
    rng, town = Random(seed), Town(["distributed", "packed"][seed % 2])
    for node in "abcdef":
        town.add(node, cards=rng.choice([1, 2, 4]), replicas=rng.choice([1, 3, 4]), model="L4")
    town.devices["mps"] = [device("mps0"), device("mps1")]
    town.node(*town.devices["mps"], name="mps", labels={"gpu.sharing-strategy": "mps"})
    nodes, seen = [*town.devices, "unknown"], set()
    for step in range(40):
        disturb(town, rng.choice(list(town.devices)), step, rng)
        town.placer.refresh(town.now)
        for request in requests(town, rng):
            pod = replace(PODS[0], request=request)
            refused = Check(town.ledger, pod, town.now).refusals(nodes)
            cached = Check(town.ledger, pod, town.now, cache=town.placer.fit_cache)
            assert cached.refusals(nodes) == refused
            assert list(cached.passing(nodes)) == [node for node in nodes if node not in refused]
            seen.update(refused.values())
    assert seen >= {Reason.NO_MEMORY, Reason.NO_MEMORY_ON_SOME, Reason.TOO_SMALL, Reason.OVER_MPS_LIMIT}


def test_the_rules_run_once_a_node_for_all_sizes(monkeypatch):
    town, tried = Town().add("a", "b", cards=2, stray=12064), []
    town.change("b", 1, used_mib=0)
    town.placer.refresh(town.now)
    room_on = _cache.room_on
    monkeypatch.setattr(_cache, "room_on", lambda *given: tried.append(given) or room_on(*given))
    for policy, refused in (
        ({"memory": "8000Mi", "strategy": "spread"}, {}),
        ({"memory": "10000Mi"}, {"a": Reason.NO_MEMORY, "b": Reason.NO_MEMORY_ON_SOME}),
        ({"memory": "30Gi"}, {"a": Reason.TOO_SMALL, "b": Reason.TOO_SMALL}),
    ):
        assert town.filter(gpu_pod("p", **policy), ["a", "b"])[1] == refused
    assert len(tried) == 2
