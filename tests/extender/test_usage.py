"""GPU memory by pod and by namespace."""

from dataclasses import replace

from extender.ledger.usage import Usage
from extender.ledger.what_if import NO_CHANGE
from tests.extender.builders import SimCluster, device, gpu_pod, pinned, use


def by_pod(sim, node="n"):
    sim.state(node)
    return {pod.name: usage for pod, usage in sim.ledger.usage_on(node)}


def test_a_pod_reserves_its_size_its_peak_or_its_estimate():
    sim = SimCluster().node(
        device("A", use("sized", 1000), use("over", 3000, peak=3500), use("unsized", 200))
    )
    sim.run("sized", memory="4Gi")
    sim.run("over", memory="2Gi")
    sim.run("unsized")
    assert by_pod(sim) == {
        "sized": Usage(4096, 1000),
        "over": Usage(3500, 3000),
        "unsized": Usage(5000, 200),
    }
    assert sim.reserved_by("default") == 12596


def test_a_pod_with_an_unshared_card_reserves_all_of_it_and_a_holder_nothing():
    sim = SimCluster().node(device("A", use("whole", 1000), replicas=1), device("B", replicas=1))
    sim.run("whole", memory="2Gi")
    sim.book(pinned("quarter", 0.25))
    assert by_pod(sim) == {"whole": Usage(20000, 1000), "quarter": Usage(5000)}


def test_a_pod_whose_cards_are_not_known_yet_counts_on_the_largest():
    sim = SimCluster().node(device("A"), device("B", memory=40000))
    sim.run("half", fraction="0.5")
    sim.run("pair", 2, memory="1Gi")
    assert by_pod(sim) == {"half": Usage(20000), "pair": Usage(2048)}


def test_totals_follow_pods_across_nodes_and_into_what_ifs():
    sim = SimCluster().node(device("A")).node(device("B"), name="m")
    for name, node, namespace in (("a", "n", "red"), ("b", "m", "red"), ("c", "m", "blue")):
        sim.ledger.put_pod(replace(gpu_pod(name, node=node, memory="1Gi"), namespace=namespace))
    sim.state()
    assert [sim.reserved_by(each) for each in ("red", "blue")] == [2048, 1024]

    change = NO_CHANGE.without("ac").with_pods(
        [replace(gpu_pod("d", node="m", memory="5Gi"), namespace="red")]
    )
    assert [sim.reserved_by(each, change) for each in ("red", "blue")] == [6144, 0]

    sim.ledger.drop_host("m")
    sim.ledger.drop_pod("b")
    sim.ledger.drop_pod("c")
    sim.state()
    assert [sim.reserved_by(each) for each in ("red", "blue")] == [1024, 0]
