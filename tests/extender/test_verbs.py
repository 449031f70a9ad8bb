"""The decisions of filter, prioritize, retry and preempt. No cluster."""

from dataclasses import replace

from extender.ledger.expected import BIND_SECONDS, Why
from extender.ledger.pod import PodInfo
from extender.placement.reasons import Reason
from extender.server.preemption import nodes_worth_preempting
from tests.extender.builders import NOW, SETTINGS, SimCluster, device, gpu_pod, use


def refused(sim, name, **fields):
    """Return a pending pod of 10Gi that filter has refused on the node n."""
    pod = replace(gpu_pod(name, memory="10Gi"), **fields)
    sim.ledger.put_pod(pod)
    assert sim.filter(pod)[0] == []
    return pod


def test_filter_gives_each_refused_node_its_reason():
    sim = SimCluster().node(device("A"), name="free").node(device("B", stray=15000), name="full")
    assert sim.filter(gpu_pod("p", memory="10Gi"), ["free", "full", "new"]) == (
        ["free"],
        {"full": Reason.NO_MEMORY, "new": Reason.UNKNOWN_NODE},
    )


def test_filter_does_not_keep_a_pod_off_a_node_with_its_own_reservation():
    sim, pod = SimCluster().node(device("A")), gpu_pod("p", memory="15Gi")
    sim.book(pod)
    assert sim.filter(pod) == (["n"], {})


def test_among_many_nodes_filter_passes_only_the_best_that_is_not_kept_for_another_pod():
    sim = SimCluster()
    for name in "abc":
        sim.node(device(name), name=name)
    sim.ledger.put_pod(replace(gpu_pod("urgent", memory="15Gi"), priority=9, nominated_node="a"))
    pod = gpu_pod("p", memory="10Gi")
    assert sim.queue.filter(pod, list("abc"), only_best=True) == (["b"], {})
    assert sim.filter(pod, list("abc")).nodes == ["b", "c"]


def test_prioritize_allows_for_a_pod_that_is_chosen_but_not_yet_bound():
    sim = SimCluster().node(device("A"), name="a").node(device("B"), name="b")

    def best(name, now):
        sim.now = now
        scores = sim.engine.scores(gpu_pod(name, memory="15Gi"), ["a", "b"], is_real=True)
        return max(scores, key=scores.get)

    assert [best("first", NOW), best("second", NOW), best("third", NOW + BIND_SECONDS + 1)] == ["a", "b", "a"]


def test_a_hand_made_call_changes_nothing():
    sim = SimCluster().node(device("A", stray=15000))
    for size in ("1Gi", "10Gi"):
        sim.ledger.put_pod(pod := gpu_pod(size, memory=size))
        sim.engine.choose(pod, ["n"])
        sim.engine.scores(pod, ["n"])
    assert (len(sim.engine.ranker.demand), len(sim.waiters)) == (0, 0)
    assert not sim.ledger.expected.of(Why.CHOSEN)


def test_a_pod_is_retried_once_when_room_appears():
    sim = SimCluster().node(device("A", stray=15000))
    refused(sim, "p")
    sim.report(device("A", stray=14000))
    assert sim.retried() == []
    sim.report(device("A"))
    assert sim.retried() == ["p"]
    sim.report(device("A", stray=100))
    assert sim.retried() == []


def test_pods_are_retried_two_at_a_time_by_priority_and_then_age():
    sim = SimCluster().node(device("A", stray=15000))
    for name, priority, started in (("new", 0, 3), ("old", 0, 1), ("urgent", 5, 9), ("middle", 0, 2)):
        refused(sim, name, priority=priority, started=started)
    sim.report(device("A"))
    assert (sim.retried(), sim.retried()) == (["urgent", "old"], [])
    sim.now += 4
    assert sim.retried() == ["middle", "new"]


def test_a_pod_is_retried_though_room_appeared_before_the_watch_showed_it():
    sim, pod = SimCluster().node(device("A", stray=15000)), gpu_pod("p", memory="10Gi")
    sim.filter(pod)
    sim.report(device("A"))
    assert sim.retried() == []
    sim.ledger.put_pod(pod)
    assert sim.retried() == ["p"]


def test_a_pod_is_retried_when_the_nominated_pod_ahead_of_it_is_deleted():
    sim = SimCluster().node(device("A"))
    sim.ledger.put_pod(replace(gpu_pod("urgent", memory="15Gi"), priority=9, nominated_node="n"))
    refused(sim, "p")
    assert sim.retried() == []
    sim.ledger.drop_pod("urgent")
    assert sim.retried() == ["p"]


def test_a_new_leader_retries_only_the_pods_that_our_scheduler_could_not_place():
    sim = SimCluster().node(device("A"))
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "any words"}
    for name, scheduler, conditions in (
        ("ours", SETTINGS.scheduler_name, [condition]),
        ("untried", SETTINGS.scheduler_name, []),
        ("theirs", "volcano", [condition]),
    ):
        sim.ledger.put_pod(
            gpu_pod(name, spec={"schedulerName": scheduler}, status={"conditions": conditions})
        )
    sim.state()
    sim.waiters.adopt()
    assert sim.retried() == ["ours"]


def test_preemption_is_allowed_only_where_the_victims_free_enough_memory():
    sim = SimCluster().node(device("A", use("small"), use("large")))
    sim.run("small", memory="2Gi")
    sim.run("large", memory="12Gi")
    pod = gpu_pod("urgent", memory="10Gi")
    assert nodes_worth_preempting(sim.engine, pod, {"n": ["small"], "gone": ["x"]}) == set()
    assert nodes_worth_preempting(sim.engine, pod, {"n": ["large"]}) == {"n"}


def test_preemption_is_vetoed_where_a_pod_on_its_way_will_take_the_memory():
    sim = SimCluster().node(device("A", use("victim")))
    sim.run("victim", memory="5Gi")
    pod, rival = gpu_pod("urgent", memory="10Gi"), gpu_pod("rival", memory="12Gi")
    nominated = replace(rival, nominated_node="n")
    assert not nodes_worth_preempting(sim.engine, pod, {"n": ["victim"]}, [nominated])
    assert nodes_worth_preempting(sim.engine, pod, {"n": ["victim"]}, [replace(nominated, priority=-1)])
    sim.filter(rival)
    assert not nodes_worth_preempting(sim.engine, pod, {"n": ["victim"]})


def test_a_holder_is_never_a_victim():
    sim = SimCluster().node(device("A", use("holder"), replicas=1))
    sim.ledger.put_pod(replace(PodInfo.holder("holder", "n", SETTINGS), uid="holder"))
    assert nodes_worth_preempting(sim.engine, gpu_pod("urgent"), {"n": ["holder"]}) == set()
