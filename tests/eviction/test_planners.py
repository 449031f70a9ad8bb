"""Whom each of the four settings evicts, and when none does. No cluster."""

import math
from dataclasses import asdict, replace

import pytest

from cluster.names import GPU, PLUGIN_GPU
from cluster.scheduling import SchedulingPod
from extender.controllers.holders.planner import HolderPlanner
from extender.ledger.kept import KeptRoom
from extender.ledger.pod import PodInfo
from extender.ledger.traits import PodTraits
from extender.placement.reasons import Reason
from extender.queue.room.goals import Preempt
from extender.queue.room.plan import finish
from extender.queue.room.search import add_victims
from extender.server.preemption import nodes_worth_preempting
from tests.eviction.builders import Site, budget
from tests.extender.builders import SETTINGS, use
from tests.extender.test_quota import within

ALL = {"preempt": True, "over_size": True, "idle": True, "defragment": True}
both = pytest.mark.parametrize("pinned", [False, True], ids=["replicas", "pinned"])


def owned(name, **more):
    return {"traits": {"controller": name, **more}}


def of_a_daemon_set():
    metadata = {"ownerReferences": [{"uid": "daemons", "kind": "DaemonSet", "controller": True}]}
    return {"traits": asdict(PodTraits.of(SchedulingPod.model_validate({"metadata": metadata}), SETTINGS))}


# preempt


@both
def test_the_fewest_pods_of_the_lowest_priority_go(pinned):
    site = Site(pinned=pinned, preempt=True).add()
    for name, size, priority in [("a", 2, 0), ("b", 2, 0), ("c", 6, 0), ("d", 8, 5), ("e", 2, 50)]:
        site.start(name, size, priority=priority)
    urgent = site.wait("urgent", 8, priority=10)
    assert site.evict() == ["a", "c"]
    assert site.evict() == []
    site.end("a", "c")
    assert site.refusal(urgent) is None


def test_a_large_victim_spares_smaller_ones_of_lower_priority():
    site = Site(preempt=True).add()
    for name, size, priority in [("a", 2, 0), ("b", 2, 0), ("c", 16, 5)]:
        site.start(name, size, priority=priority)
    site.wait("urgent", 16, priority=10)
    assert site.evict() == ["c"]


def test_the_node_with_the_lowest_and_then_the_youngest_victim_is_chosen():
    site = Site(preempt=True).add("n", "A").add("m", "B").add("o", "C")
    site.start("higher", 10, on="A", priority=5)
    site.start("older", 10, on="B", age=100)
    site.start("younger", 10, on="C")
    site.wait("urgent", 16, priority=10)
    assert site.evict() == ["younger"]


def test_victims_are_added_until_the_plugin_is_sure_to_choose_the_freed_card():
    site = Site(preempt=True).add(cards="AB")
    site.start("low-1", 2, on="A")
    site.start("low-2", 10, on="A")
    site.start("high", 18, on="B", priority=100)
    urgent = site.wait("urgent", 16, priority=10)
    assert site.evict() == ["low-1", "low-2"]
    site.end("low-1", "low-2")
    assert site.refusal(urgent) is None


def test_a_pinned_pod_of_two_cards_gets_both():
    site = Site(pinned=True, preempt=True).add(cards="ABC")
    for card, priority in zip("ABC", (0, 100, 1), strict=True):
        site.start(card.lower(), 10, on=card, priority=priority)
    site.wait("urgent", 16, gpus=2, priority=10)
    assert (site.evict(), site.rooms()) == (["a", "c"], {"urgent": ("n", "AC")})


def test_fractions_are_evicted_for_a_whole_card_and_their_holder_goes_at_once():
    site = Site(preempt=True).add(replicas=1)
    holder = replace(PodInfo.holder("holder", "n", site.ledger.settings), uid="holder")
    site.ledger.put_pod(holder)
    site.lines["holder"] = "A", use("holder")
    for name in ("left", "right"):
        site.start(name, 5, resource=PLUGIN_GPU, card="A")
    urgent = site.wait("urgent", priority=10)
    assert site.evict() == ["left", "right"]
    site.end("left", "right")
    assert site.why_not(5, resource=PLUGIN_GPU) is Reason.KEPT_IN_LINE
    HolderPlanner(site.ledger).review()
    assert [each.leaving for each in site.ledger.pods("n")] == [True]
    site.end("holder")
    assert site.refusal(urgent) is None


@pytest.mark.parametrize(
    ("running", "waiting"),
    [
        ({"priority": 10}, {}),
        ({}, {"traits": {"may_preempt": False}}),
        ({}, {"size": 21}),
        ({}, {"spec": {"nodeSelector": {"zone": "elsewhere"}}}),
        ({}, {"status": {"nominatedNodeName": "m"}}),
        ({"namespace": "kube-system"}, {}),
        ({"ignore": "true"}, {}),
        ({"leaving": True}, {}),
    ],
    ids=["equal", "never", "too large", "selector", "nominated", "system", "ignored", "terminating"],
)
def test_nobody_is_preempted(running, waiting):
    site = Site(preempt=True).add()
    site.start("low", 10, **running)
    site.wait("urgent", **{"size": 16, "priority": 10} | waiting)
    assert site.evict() == []


def test_nobody_is_evicted_for_a_pod_that_fits_or_soon_will():
    site = Site(preempt=True).add("n", "A").add("m", "B")
    site.start("low", 10, on="A")
    site.wait("urgent", 16, priority=10)
    assert site.evict() == []
    site.start("ending", 10, on="B", priority=100, leaving=True)
    assert site.evict() == []


def test_two_pods_with_room_on_whole_cards_of_one_node_do_not_wait_for_each_other():
    site = Site().add(cards="AB", replicas=1)
    waiting = [site.wait("first"), site.wait("second")]
    for pod, card in zip(waiting, "AB", strict=True):
        site.ledger.kept.decide(pod.uid, KeptRoom(node="n", cards=(card,), up_to_priority=0, eviction="idle"))
    assert site.is_kept_from(None)
    assert site.count_booked(waiting) == 2


def test_a_pod_that_is_over_its_namespaces_budget_keeps_no_room_and_evicts_nobody():
    site = within(Site(preempt=True).add(), "16Gi")
    site.start("own", 10)
    site.wait("urgent", 16, priority=10)
    assert (site.evict(), site.rooms()) == ([], {})
    site.ledger.budgets.drop("default", "gpu")
    assert site.evict() == ["own"]


def three_urgent_pods_under_a_quota_for_two(**first):
    site = within(Site(preempt=True), "32000Mi")
    for card in "ABC":
        site.add(f"node-{card}", card).start(f"low-{card}", 10, on=card, namespace="other")
    site.wait("first", 16, priority=10, **first)
    return site, site.wait("second", 16, priority=10), site.wait("third", 16, priority=10)


def test_only_as_many_pods_cause_evictions_as_their_namespaces_quota_has_room_for():
    site, *_ = three_urgent_pods_under_a_quota_for_two()
    assert [len(site.evict()) for _ in range(8)] == [1, 1, 0, 0, 0, 0, 0, 0]
    assert set(site.rooms()) == {"first", "second"}


def test_the_scheduler_may_not_preempt_for_a_pod_whose_quota_is_promised_to_nominated_ones():
    site, second, third = three_urgent_pods_under_a_quota_for_two(status={"nominatedNodeName": "node-A"})
    victims = {"node-C": ["low-C"]}
    assert nodes_worth_preempting(site.engine, third, victims) == {"node-C"}
    nominated = [replace(second, nominated_node="node-B")]
    assert nodes_worth_preempting(site.engine, third, victims, nominated) == set()


def test_a_nomination_to_a_deleted_node_counts_against_no_quota():
    site, second, _ = three_urgent_pods_under_a_quota_for_two(status={"nominatedNodeName": "gone"})
    victims = {"gone": ["x"], "node-C": ["low-C"]}
    assert nodes_worth_preempting(site.engine, second, victims) == {"node-C"}


def test_a_budget_is_counted_over_all_victims_and_others_are_chosen():
    site = Site(preempt=True).add()
    site.queue.disruption_budgets.put(budget(1, app="web"))
    for name in ("web-1", "web-2"):
        site.start(name, 7, traits={"labels": {"app": "web"}})
    site.start("batch", 6, priority=5)
    site.wait("largest", 20, priority=20)
    assert site.evict() == []
    site.ledger.drop_pod("largest")
    site.wait("urgent", 13, priority=10)
    assert site.evict() in (["batch", "web-1"], ["batch", "web-2"])


def test_a_pod_under_two_budgets_is_left_alone():
    site = Site(preempt=True).add()
    site.queue.disruption_budgets.put(budget(5, "one"))
    site.queue.disruption_budgets.put(budget(5, "two"))
    site.start("low", 10)
    site.wait("urgent", 16, priority=10)
    assert site.evict() == []


def test_the_room_is_kept_from_equals_and_given_only_once_the_agent_shows_it_free():
    site = Site(preempt=True).add()
    site.start("low", 10, used=9)
    urgent = site.wait("urgent", 16, priority=10)
    assert site.evict() == ["low"]
    site.end("low", reported=False)
    assert site.filter(urgent)[1] == {"n": Reason.BEING_FREED}
    assert site.is_kept_from(1, priority=10, age=1000)
    assert site.retried() == []
    site.review()
    assert site.retried() == ["urgent"]


def test_a_new_leader_evicts_the_rest_and_no_more():
    site = Site(preempt=True).add("n", "A").add("m", "B")
    for name, card, size in [("a1", "A", 8), ("a2", "A", 8), ("b1", "B", 6), ("b2", "B", 6), ("b3", "B", 6)]:
        site.start(name, size, on=card)
    site.wait("urgent", 16, priority=10)
    first, second = site.queue.commit(site.review()[0]).victims
    site.ledger.put_pod(replace(first, leaving=True))
    site.fail_over()
    assert site.evict() == [second.name]
    site.fail_over()
    assert (site.evict(), site.rooms()) == ([], {"urgent": ("n", "A")})


def test_a_plan_is_not_carried_out_once_it_has_stopped_being_true():
    site = Site(preempt=True).add()
    site.start("low", 10)
    site.wait("urgent", 16, priority=10)
    [plan] = site.review()
    site.start("higher", 8, priority=100)
    assert site.queue.commit(plan) is None


def test_a_pod_whose_room_was_taken_causes_no_more_evictions_until_the_cool_down_ends():
    site = Site(preempt=True).add("n", "A").add("m", "B")
    site.start("first", 10, on="A")
    site.start("second", 10, on="B", priority=1)
    site.wait("urgent", 16, priority=10)
    assert site.evict() == ["first"]
    site.end("first")
    site.start("thief", 10, on="A", priority=100)
    assert [site.evict(after=20) for _ in range(14)] == [[]] * 14
    assert site.evict(after=20) == ["second"]


def test_evictions_keep_to_the_rate_limit():
    site = Site(over_size=True, max_per_minute=2).add(cards="ABC")
    for card in "ABC":
        site.start(f"runaway-{card}", 4, on=card, used=19)
        site.start(f"neighbour-{card}", 8, on=card)
    assert [len(site.evict(after=30)) for _ in range(3)] == [2, 0, 1]


def test_the_preempt_verb_adds_only_what_the_schedulers_victims_leave_short():
    site = Site(preempt=True).add(replicas=3)
    for name, size in [("tiny", 1), ("large", 12), ("small", 3)]:
        site.start(name, size)
    goal = Preempt(site.queue.scene(), site.wait("urgent", 16, priority=10))
    assert [pod.name for pod in finish(add_victims(goal, {"n": ["tiny"]})).victims] == ["large"]
    assert [pod.name for pod in finish(add_victims(goal, {"n": []})).victims] == ["large"]


@pytest.mark.parametrize(("allowed", "added"), [(1, None), (2, ["large"])])
def test_the_schedulers_victims_count_against_the_budget_of_those_that_the_verb_adds(allowed, added):
    site = Site(preempt=True).add(replicas=2)
    site.queue.disruption_budgets.put(budget(allowed, app="web"))
    for name, size in [("tiny", 1), ("large", 12)]:
        site.start(name, size, traits={"labels": {"app": "web"}})
    goal = Preempt(site.queue.scene(), site.wait("urgent", 16, priority=10))
    plan = finish(add_victims(goal, {"n": ["tiny"]}))
    assert (plan and [pod.name for pod in plan.victims]) == added


# overSize


@both
def test_the_pod_furthest_above_its_size_goes(pinned):
    site = Site(pinned=pinned, over_size=True).add()
    site.start("runaway", 4, used=12, priority=100)
    site.start("slightly", 2, used=2.5)
    site.start("neighbour", 8, used=1)
    assert site.evict() == ["runaway"]
    assert site.evict() == []


@pytest.mark.parametrize(
    "pods",
    [[(4, 11), (8, 8)], [(4, 19.9)], [(12, 12.1), (12, 1)], [(None, 19), (8, 1)]],
    ids=["roomy card", "alone", "overbooked", "no size, and there first"],
)
def test_a_pod_that_takes_nobodys_memory_by_exceeding_its_size_stays(pods):
    site = Site(over_size=True).add()
    for n, (size, used) in enumerate(pods):
        site.start(f"pod-{n}", size, used=used, age=10 - n)
    assert site.evict() == []


def test_an_earlier_peak_is_no_overrun():
    site = Site(over_size=True).add()
    site.start("neighbour", 8)
    site.start("shrunk", 4)
    site.lines["shrunk"] = "A", use("shrunk", 3000, peak=19000)
    assert site.evict() == []


def test_nobody_pays_for_a_runaway_that_a_budget_protects():
    site = Site(over_size=True).add()
    site.queue.disruption_budgets.put(budget(0, app="safe"))
    site.start("runaway", 4, used=12, traits={"labels": {"app": "safe"}})
    site.start("slightly", 4, used=4.1)
    site.start("neighbour", 8)
    assert site.evict() == []


@both
def test_a_runaways_replacement_goes_where_its_real_use_fits_if_anywhere(pinned):
    site = Site(pinned=pinned, over_size=True).add("n", "A").add("m", "BC" if pinned else "B")
    site.start("neighbour", 8)
    if pinned:
        site.start("other", 8, on="C")
    site.start("first", 4, used=19, **owned("notebook"))
    assert site.evict() == ["first"]
    site.end("first")
    second, third = (site.ledger.pending[site.wait(name, 4, **owned("notebook")).uid] for name in "23")
    assert site.filter(second, ["n", "m"]).nodes == ["m"]
    assert [card.uuid for card in site.book(second, "m").cards] == ["B"]
    assert site.filter(third, ["n", "m"]).nodes == []


@both
def test_a_pod_with_no_size_gives_way_to_a_sized_one_that_was_there_first(pinned):
    site = Site(pinned=pinned, over_size=True).add()
    site.start("sized", 8, used=1, age=60)
    site.start("greedy", used=18, resource=GPU, card="")
    assert site.evict() == ["greedy"]


@pytest.mark.parametrize("owner", [owned("notebook"), of_a_daemon_set()], ids=["deployment", "daemon set"])
def test_a_runaways_replacement_is_left_alone_for_the_cool_down(owner):
    site = Site(over_size=True).add()
    site.start("neighbour", 8)
    site.start("first", 4, used=19, **owner)
    assert site.evict() == ["first"]
    site.end("first")
    site.start("second", 4, used=19, age=-10, **owner)
    assert (site.evict(after=290), site.evict(after=10)) == ([], ["second"])


# idle


@both
def test_an_idle_pod_goes_only_when_another_waits_and_whatever_its_priority(pinned):
    site = Site(pinned=pinned, idle=True).add()
    site.start("notebook", 10, idle=1900, idle_timeout="30m", priority=100)
    site.start("less-idle", 10, idle=1801, idle_timeout="30m", priority=100)
    assert site.evict() == []
    site.wait("waiting", 10, priority=-5)
    assert site.evict() == ["notebook"]
    site.end("notebook")
    assert site.is_kept_from(10, priority=100)


def test_an_idle_pod_gives_up_a_whole_card():
    site = Site(idle=True).add(replicas=1)
    site.start("notebook", idle=1900, idle_timeout="30m")
    site.wait("waiting")
    assert site.evict() == ["notebook"]


@pytest.mark.parametrize(
    "running",
    [{"idle": 9999}, {"idle": 1700, "idle_timeout": "30m"}, {"idle_timeout": "1s"}],
    ids=["no timeout", "not yet", "busy"],
)
def test_a_pod_that_is_not_past_its_idle_timeout_stays(running):
    site = Site(idle=True).add()
    site.start("notebook", 10, **running)
    site.wait("waiting", 16)
    assert site.evict() == []


# defragment


def fragmented(pinned=False, second=None, **first):
    site = Site(pinned=pinned, defragment=True).add("n", "A").add("m", "B")
    site.start("first", 6, on="A", **owned("one") | first)
    site.start("second", 10, on="B", **(second or {}))
    site.wait("large", 16)
    return site


@both
def test_the_smallest_pod_with_a_place_elsewhere_is_moved(pinned):
    site = fragmented(pinned, second=owned("two"))
    [plan] = site.review()
    assert ([pod.name for pod in plan.victims], plan.destinations) == (["first"], ("m",))
    assert site.evict() == ["first"]
    site.end("first")
    assert (site.is_kept_from(6, "n"), site.why_not(6, "m")) == (True, None)


def test_a_pinned_pod_is_moved_to_another_card_of_its_node():
    site = Site(pinned=True, defragment=True).add(cards="AB")
    site.start("first", 6, on="A", **owned("one"))
    site.start("second", 10, on="B")
    site.wait("large", 16)
    assert site.evict() == ["first"]


def test_two_pods_are_not_promised_the_same_place():
    site = Site(defragment=True).add("n", "A").add("m", "B")
    site.start("first", 6, on="A", **owned("one"))
    site.start("second", 6, on="A", **owned("two"))
    site.start("fixed", 10, on="B")
    site.wait("large", 16)
    assert site.evict() == []


@pytest.mark.parametrize(
    "first",
    [
        owned(""),
        of_a_daemon_set(),
        owned("one", undisturbed_seconds=math.inf),
        owned("one", opaque=True),
        {"priority": 1},
        {"spec": {"nodeSelector": {"only": "here"}}},
    ],
    ids=["no controller", "daemon set", "opted out", "volume", "higher priority", "selector"],
)
def test_a_pod_without_a_sure_place_or_that_has_opted_out_is_not_moved(first):
    assert fragmented(**first).evict() == []


@pytest.mark.parametrize(
    ("key", "value", "seconds"),
    [
        ("karpenter.sh/do-not-disrupt", "true", math.inf),
        ("karpenter.sh/do-not-disrupt", "1h30m", 5400),
        ("karpenter.sh/do-not-disrupt", "false", 0),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false", math.inf),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "on-completion", math.inf),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true", 0),
        ("descheduler.alpha.kubernetes.io/prefer-no-eviction", "", math.inf),
    ],
)
def test_the_usual_opt_outs_are_read(key, value, seconds):
    pod = SchedulingPod.model_validate({"metadata": {"annotations": {key: value}}})
    assert PodTraits.of(pod, SETTINGS).undisturbed_seconds == seconds


# All of them.


def troubled(**evictions):
    """Return a site where each setting has a pod to evict."""
    site = Site(**evictions).add("n", "A").add("m", "B").add("o", "C").add("p", "D")
    site.start("runaway", 4, used=19, priority=100)
    site.start("neighbour", 8, priority=100)
    site.start("notebook", 18, on="B", idle=99, idle_timeout="1m", priority=100)
    site.start("movable", 6, on="C", priority=10, **owned("one"))
    site.start("low", 10, on="D")
    site.wait("urgent", 16, priority=10)
    return site


@pytest.mark.parametrize(
    ("setting", "victim"),
    [("preempt", "low"), ("over_size", "runaway"), ("idle", "notebook"), ("defragment", "movable")],
)
def test_each_setting_evicts_only_its_own_kind(setting, victim):
    assert troubled(**{setting: True}).evict() == [victim]


def test_the_least_harmful_eviction_serves_a_waiting_pod():
    assert troubled(**ALL).evict() == ["notebook", "runaway"]


def test_with_every_eviction_off_nobody_is_evicted():
    assert troubled().review() == []


def test_stale_readings_evict_nobody():
    site = troubled(**ALL)
    site.now += 121
    assert finish(site.queue.review()) == []
