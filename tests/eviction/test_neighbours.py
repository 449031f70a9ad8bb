"""Evictions that protect a neighbour, and what the next leader and the next pod know of them."""

from dataclasses import replace

import pytest

from cluster import names
from cluster.jobs import Job
from extender.ledger.pod import PodInfo
from extender.placement.reasons import Reason
from extender.placement.told import told_size
from extender.queue.pace import Pace
from tests.eviction.builders import Site, pod
from tests.extender.builders import device, use


def test_the_replacement_of_a_pod_over_its_size_waits_for_what_that_really_used():
    site, own = Site(pinned=True, over_size=True).add(), {"traits": {"controller": "web"}}
    site.start("neighbour", 8)
    site.start("greedy", 4, used=17, **own)
    assert site.evict() == ["greedy"]
    site.end("greedy")
    site.wait("again", 4, **own)
    assert site.refusal(site.ledger.pending["again"]) is Reason.NO_MEMORY
    assert site.why_not(4) is None


@pytest.mark.parametrize(("age", "evicted"), [(-5, ["unsized"]), (100, [])])
def test_an_unsized_pod_gives_way_only_to_a_sized_one_that_came_first(age, evicted):
    site = Site(over_size=True).add()
    site.start("sized", 8)
    site.start("unsized", used=18, age=age)
    assert site.evict() == evicted


@pytest.mark.parametrize("skew", [0, 60])
def test_the_rate_limit_outlasts_a_failover(skew):
    site = Site(max_per_minute=1)
    successor = Pace(site.ledger.settings)
    successor.restore(site.queue.pace.memory([pod("first")], site.now + skew), site.now)
    successor.expire(site.now + 30)
    assert not successor.allows([pod("second")])


@pytest.mark.parametrize(("on", "seconds", "evicted"), [(True, 11, ["p"]), (True, 3, []), (False, 11, [])])
def test_a_failed_cards_pods_are_evicted_if_that_is_asked_for(on, seconds, evicted):
    site = Site(pinned=True, unhealthy=on).add()
    site.start("p", 4)
    healthy = site.devices
    site.devices = lambda node: [each.model_copy(update={"healthy": False}) for each in healthy(node)]
    assert (site.evict(), site.evict(seconds)) == ([], evicted)


IGNORES = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    ("spec", "moved"),
    [
        ({"backoffLimit": 0}, []),
        ({}, ["train"]),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORES}, ["train"]),
    ],
)
def test_a_jobs_pod_is_moved_only_if_the_job_would_replace_it(spec, moved):
    site = Site(pinned=True, defragment=True).add().add("m", "B")
    site.start("fixed", 8, on="B")
    site.start("train", 8, traits={"controller": "job", "finite": True})
    if Job.model_validate({"spec": spec}).outlasts_evictions:
        site.queue.retried_jobs.add("job")
    site.wait("big", 18)
    assert site.evict() == moved


WEB = {"traits": {"controller": "web"}}


def test_a_raised_fraction_is_told_no_more_than_is_reserved_on_a_larger_card():
    site = Site(pinned=True, over_size=True).add()
    site.start("neighbour", 10, used=1)
    site.start("greedy", None, fraction="0.5", used=11, **WEB)
    assert site.evict() == ["greedy"]
    site.node(device("BIG", memory=80000, replicas=8), name="big")
    site.wait("again", None, fraction="0.5", **WEB)
    place = site.book(site.ledger.pending["again"], "big")
    assert told_size(place, place.pod.cards, site.ledger.settings)[names.TOLD_MIB] == "11000"
    assert site.free("big") == [69000]


def test_the_replacement_of_an_unsized_pod_still_fits_an_empty_card():
    site = Site(over_size=True).add(replicas=4)
    site.start("sized", 4, used=0.6, age=5000)
    site.start("plain", None, used=1, age=4000, **WEB)
    site.lines["plain"] = "A", use("plain", 18500, age=3900)
    assert site.evict() == ["plain"]
    site.end("plain", "sized")
    site.wait("again", None, **WEB)
    assert site.refusal(site.ledger.pending["again"]) is None


def test_an_unsized_pod_is_not_evicted_for_stray_memory():
    site = Site(over_size=True).add(replicas=4)
    site.start("sized", 10, used=2, age=100)
    site.start("plain", None, used=2, age=10)
    site.devices = lambda _: [device("A", *(line for _, line in site.lines.values()), replicas=4, stray=9000)]
    site.report_all()
    assert site.evict() == []


def test_several_unsized_pods_go_if_no_one_of_them_is_enough():
    site = Site(over_size=True).add(replicas=8)
    site.start("sized", 16, used=1, age=100)
    site.start("a", None, used=5, age=10)
    site.start("b", None, used=5, age=5)
    assert sorted(site.evict()) == ["a", "b"]


def test_a_pod_with_a_volume_preempts_on_a_held_card():
    site = Site(preempt=True).add(replicas=1)
    holder = replace(PodInfo.holder("h", "n", site.ledger.settings), uid="h", admitted=True)
    site.ledger.put_pod(holder)
    site.lines["h"] = "A", use("h").model_copy(update={"namespace": holder.namespace})
    site.start("low", 4, used=1, resource=names.PLUGIN_GPU, card="A")
    site.wait("urgent", None, priority=1000, traits={"opaque": True})
    assert site.evict() == ["low"]
