"""Room is kept for the pod that is first in line. No cluster."""

from dataclasses import asdict, replace

import pytest

from cluster.scheduling import SchedulingPod
from extender.ledger.kept import KeptRoom
from extender.ledger.traits import PodTraits
from extender.placement.reasons import Reason
from tests.eviction import builders
from tests.eviction.builders import pod
from tests.extender.builders import SETTINGS

JOB = {"finite": True}
INDEX = "batch.kubernetes.io/job-completion-index"


class Site(builders.Site):
    """Its pods are jobs unless a test says otherwise, since room is kept only behind pods that end."""

    def start(self, name, size=None, *, traits=JOB, **more):
        super().start(name, size, traits=traits, **more)


def full_card(site=None, **more):
    site = site or Site().add()
    for n in range(5):
        site.start(f"small-{n}", 4, **more)
    return site


@pytest.mark.parametrize("pinned", [False, True])
def test_what_comes_free_goes_to_the_urgent_pod_and_nobody_is_evicted(pinned):
    site = full_card(Site(pinned=pinned).add())
    urgent = site.wait("urgent", 16, priority=100)
    for n in range(4):
        assert site.review() == []
        site.end(f"small-{n}")
        assert site.is_kept_from(4)
        assert site.why_not(4, priority=100) is None
    assert site.refusal(urgent) is None


def test_a_pod_may_take_what_cannot_delay_the_first_whichever_pods_end():
    site = Site().add()
    site.start("job", 10)
    site.wait("urgent", 16, priority=100)
    site.review()
    assert (site.why_not(4), site.why_not(4.001)) == (None, Reason.KEPT_IN_LINE)
    site.start("backfill", 3)
    assert (site.why_not(1), site.why_not(1.001)) == (None, Reason.KEPT_IN_LINE)


def test_a_pinned_pod_keeps_one_card_and_bind_takes_another():
    site = Site(pinned=True).add(cards="AB")
    site.start("a", 8, on="A")
    site.start("b", 8, on="B", priority=500)
    site.wait("urgent", 16, priority=100)
    site.review()
    assert site.rooms() == {"urgent": ("n", "A")}
    assert site.book(pod("later", 12, **site.resource)).pod.cards == ("B",)
    assert site.is_kept_from(12)


def test_it_waits_on_one_node_only_and_prefers_pods_that_will_end():
    site = Site().add("n", "A").add("m", "B")
    site.start("service", 8, on="A", traits={})
    site.start("job-1", 5, on="B", traits=JOB)
    site.start("job-2", 5, on="B", traits=JOB)
    site.wait("urgent", 16, priority=100)
    site.review()
    assert (site.is_kept_from(8, "m"), site.why_not(8, "n")) == (True, None)


@pytest.mark.parametrize(
    "waiting",
    [
        {"size": 21},
        {"size": 16, "models": "A100"},
        {"size": 16, "spec": {"nodeSelector": {"zone": "elsewhere"}}},
        {"size": 16, "spec": {"overhead": {"cpu": "1000"}}},
        {"size": 16, "spec": {"overhead": {"memory": "1000Ti"}}},
        {"size": 16, "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}},
        {"size": 16, "leaving": True},
    ],
    ids=["too large", "model", "selector", "cpu", "ram", "volume", "deleted"],
)
def test_a_pod_that_could_not_go_there_keeps_nothing(waiting):
    site = full_card()
    site.wait("urgent", priority=100, **waiting)
    site.review()
    assert site.rooms() == {}


def test_a_pod_with_a_volume_keeps_room_only_where_the_scheduler_has_offered_it():
    site = Site().add("n", "A").add("m", "B")
    site.start("a", 8, on="A")
    site.start("b1", 8, on="B")
    site.start("b2", 8, on="B")
    site.filter(site.wait("urgent", 16, priority=100, traits={"opaque": True}), ["m"])
    site.review()
    assert site.rooms() == {"urgent": ("m", "B")}


def test_nothing_is_kept_behind_pods_of_its_own_priority_or_higher():
    site = full_card(priority=100)
    site.add("m", "B").start("low", 1, on="B")
    site.start("high", 19, on="B", priority=101)
    site.wait("urgent", 16, priority=100)
    site.review()
    assert site.rooms() == {}


def test_the_room_goes_when_the_node_is_cordoned_and_those_behind_are_retried_once_it_is_not():
    site = full_card()
    site.wait("urgent", 16, priority=100)
    site.review()
    site.end("small-0")
    assert site.filter(site.wait("behind", 4))[1] == {"n": Reason.KEPT_IN_LINE}
    assert site.retried() == []
    site.add(cordoned=True).review()
    assert (site.rooms(), site.retried()) == ({}, [])
    assert site.add().retried() == ["behind"]


def test_those_behind_are_retried_when_the_first_is_deleted():
    site = full_card()
    site.wait("urgent", 16, priority=100)
    site.review()
    site.end("small-0")
    site.filter(site.wait("behind", 4))
    assert site.retried() == []
    site.ledger.drop_pod("urgent")
    assert site.retried() == ["behind"]


def test_a_pod_that_fits_and_is_never_bound_loses_its_room_for_good():
    site = Site().add()
    site.start("low", 10)
    site.wait("urgent", 16, priority=100)
    site.review()
    site.end("low")
    site.review()
    assert site.is_kept_from(10)
    site.review(after=60)
    site.start("next", 10)
    site.review()
    assert site.rooms() == {}


def test_a_higher_priority_takes_the_room_over():
    site = full_card()
    site.wait("urgent", 16, priority=100)
    site.review()
    site.wait("more-urgent", 16, priority=200)
    site.review()
    site.review()
    assert site.rooms() == {"more-urgent": ("n", "A")}


@pytest.mark.parametrize(
    ("age", "in_the_way", "kept"), [(290, JOB, False), (300, JOB, True), (300, {"finite": False}, False)]
)
def test_among_equals_it_takes_five_minutes_and_pods_that_will_end(age, in_the_way, kept):
    site = full_card(traits=in_the_way)
    site.wait("large", 16, age=age)
    site.review()
    site.end("small-0")
    assert site.is_kept_from(4) == kept
    assert site.why_not(4, age=1000) is None


def test_only_the_oldest_of_equals_and_a_few_in_all_keep_room():
    site = Site(placement={"max_kept_rooms": 3})
    for card in "ABCDEF":
        site.add(f"node-{card}", card).start(f"job-{card}", 10, on=card, traits=JOB)
    for n in range(6):
        site.wait(f"old-{n}", 16, age=1000 - n)
    for _ in range(3):
        site.review()
    assert set(site.rooms()) == {"old-0"}
    for n in range(6):
        site.wait(f"urgent-{n}", 16, priority=10 + n)
    for _ in range(3):
        site.review()
    assert set(site.rooms()) == {"urgent-5", "urgent-4", "urgent-3"}


def test_pods_that_can_never_fit_do_not_hold_up_the_line():
    site = full_card()
    for n in range(40):
        site.wait(f"huge-{n}", 21 + n, priority=1000)
    site.wait("urgent", 16, priority=100)
    for _ in range(11):
        site.review()
    assert set(site.rooms()) == {"urgent"}


def test_a_new_leader_keeps_the_room_before_it_has_planned_anything():
    site = full_card()
    site.wait("urgent", 16, priority=100)
    site.review()
    site.fail_over()
    site.end("small-0")
    assert site.is_kept_from(4)


def test_a_stored_room_that_the_pod_has_no_right_to_is_dropped():
    site = full_card()
    room = KeptRoom(node="n", cards=("A",), up_to_priority=1000)
    site.ledger.put_pod(replace(pod("huge", 16), kept_room=room))
    site.review()
    assert site.ledger.kept.unstored() == {"huge": None}


@pytest.mark.parametrize("text", ["n", "{}", "[]", '{"node": "n", "cards": 1, "upToPriority": 0}'])
def test_an_annotation_that_cannot_be_read_keeps_nothing(text):
    assert KeptRoom.parse(text) is None


def test_a_stored_room_goes_once_keeping_is_turned_off():
    site = full_card(Site(placement={"max_kept_rooms": 0}).add())
    room = KeptRoom(node="n", cards=("A",), up_to_priority=99)
    site.ledger.put_pod(replace(pod("urgent", 16, priority=100), kept_room=room))
    site.review()
    assert site.rooms() == {}


@pytest.mark.parametrize(
    ("kind", "annotations", "kept"),
    [("PyTorchJob", {}, False), ("Job", {INDEX: "0"}, False), ("Job", {}, True)],
    ids=["operator", "indexed job", "plain job"],
)
def test_an_equal_keeps_no_room_from_a_worker_without_which_its_peers_may_never_end(kind, annotations, kept):
    owner = {"uid": "train", "kind": kind, "controller": True}
    metadata = {"ownerReferences": [owner], "annotations": annotations}
    manifest = SchedulingPod.model_validate({"metadata": metadata, "spec": {"restartPolicy": "OnFailure"}})
    worker = asdict(PodTraits.of(manifest, SETTINGS))
    site = full_card(traits=worker)
    site.wait("large", 16, age=1000)
    site.review()
    site.end("small-0")
    again = site.wait("again", 4, traits=worker)
    site.filter(again)
    site.review()
    assert site.retried() == ([] if kept else ["again"])
    site.start("again", 4, traits=worker)
    site.review()
    site.review()
    assert set(site.rooms()) == {"large"}


def test_no_room_is_kept_behind_a_service_which_may_never_end():
    site = full_card(traits={})
    site.wait("urgent", 16, priority=100)
    site.review()
    site.end("small-0")
    assert (site.rooms(), site.why_not(4)) == ({}, None)
