"""The cache's answers must be the check's own, to the last MiB."""

from dataclasses import replace
from random import Random

import pytest

from cluster.names import GPU
from cluster.request import GpuRequest, ResourceCount
from extender.placement.answers import Refusal
from extender.placement.reasons import Reason
from extender.placement.rules import cache
from tests.extender.builders import device, gpu_pod, pinned
from tests.packing.small_cluster import SmallCluster

PODS = [
    *(gpu_pod("p", count) for count in (1, 2, 5)),
    *(gpu_pod("p", fraction=fraction) for fraction in ("0.00001", "0.25", "1")),
    *(gpu_pod("p", memory="3Gi", **policy) for policy in ({"models": "A10"}, {"sharing": "mps"})),
    gpu_pod("p", 2, memory="6Gi"),
    gpu_pod("p", memory="30Gi", ignore="true"),
    gpu_pod("p", memory="30Gi", compute="lots"),
    *(pinned("p", fraction) for fraction in ("0.00001", "0.3", "1")),
]


def requests(cluster, rng):
    """Those pods, and others whose size or whose workload's peak is on either side of some limit."""
    yield from (pod.request for pod in PODS)
    cards = [card for node in cluster.devices for card in cluster.state(node).cards]
    edges = [mib or 0 for card in cards for mib in (card.free, card.memory, (card.memory or 0) // 4)]
    unsized, two_resources = (
        PODS[0].request,
        GpuRequest((ResourceCount(GPU, 1, 1), ResourceCount(f"{GPU}.shared", 1, 1))),
    )
    for mib in {max(edge + step, 0) for edge in rng.sample(edges, 4) for step in (-1, 0, 1)}:
        yield replace(unsized, peaks=(("L4", mib),))
        for gpus in (unsized.gpus, PODS[1].request.gpus, PODS[-1].request.gpus, two_resources):
            yield replace(unsized, gpus=gpus, policy=replace(unsized.policy, memory=mib or 1))


def disturb(cluster, node, step, rng):
    pod = rng.choice(
        [
            gpu_pod(f"p{step}", rng.choice([1, 1, 2])),
            gpu_pod(f"p{step}", memory=f"{rng.randrange(1, 9000)}Mi"),
            pinned(f"p{step}", 0.4),
        ]
    )
    card = rng.randrange(len(cluster.devices[node]))
    if rng.random() < 0.3:
        odd = [{"used_mib": rng.randrange(25000)}] * 5 + [{"healthy": False}, {"memory_mib": 20001}]
        cluster.change(node, card, **rng.choice([*odd, {"memory_mib": None}, {"model": "A10"}]))
    elif (booked := list(cluster.ledger.reservations())) and rng.random() < 0.2:
        cluster.ledger.drop_pod(rng.choice(booked).key)
    elif cluster.refusal(pod, node) is None:
        settled = not any(pool.unreported for pool in cluster.state(node).pools.values())
        (cluster.place if settled and rng.random() < 0.8 else cluster.book)(pod, node)


@pytest.mark.parametrize("seed", range(4))
def test_the_check_gives_the_same_answers_with_and_without_it(seed):
    rng, cluster = Random(seed), SmallCluster(["distributed", "packed"][seed % 2])
    for node in "abcdef":
        cluster.add(node, cards=rng.choice([1, 2, 4]), replicas=rng.choice([1, 3, 4]), model="L4")
    cluster.devices["mps"] = [device("mps0"), device("mps1")]
    cluster.node(*cluster.devices["mps"], name="mps", labels={"gpu.sharing-strategy": "mps"})
    nodes, seen = [*cluster.devices, "unknown"], set()
    for step in range(40):
        disturb(cluster, rng.choice(list(cluster.devices)), step, rng)
        cluster.engine.ranker.sync_table()
        for request in requests(cluster, rng):
            pod = replace(PODS[0], request=request)
            uncached = {node: cluster.engine.assign(pod, node, passed=True) for node in nodes}
            refused = {node: each.reason for node, each in uncached.items() if isinstance(each, Refusal)}
            assert cluster.engine.reasons(pod, nodes, passed=True) == refused
            assert list(cluster.engine.fitting(pod, nodes, passed=True)) == [
                n for n in nodes if n not in refused
            ]
            seen.update(refused.values())
    assert seen >= {Reason.NO_MEMORY, Reason.NO_MEMORY_ON_SOME, Reason.TOO_SMALL, Reason.OVER_MPS_LIMIT}


def test_the_rules_run_once_a_node_for_all_sizes(monkeypatch):
    cluster, tried = SmallCluster().add("a", "b", cards=2, stray=12064), []
    cluster.change("b", 1, used_mib=0)
    cluster.engine.ranker.sync_table()
    fit_on = cache.fit_on
    monkeypatch.setattr(cache, "fit_on", lambda *given: tried.append(given) or fit_on(*given))
    for policy, refused in (
        ({"memory": "8000Mi", "strategy": "spread"}, {}),
        ({"memory": "10000Mi"}, {"a": Reason.NO_MEMORY, "b": Reason.NO_MEMORY_ON_SOME}),
        ({"memory": "30Gi"}, {"a": Reason.TOO_SMALL, "b": Reason.TOO_SMALL}),
    ):
        assert cluster.filter(gpu_pod("p", **policy), ["a", "b"])[1] == refused
    assert len(tried) == 2
