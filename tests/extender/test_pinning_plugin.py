"""`pinning: plugin`: gpupack chooses the cards, and the agent's device plugin delivers them."""

from dataclasses import replace

import pytest

from cluster.names import GPU, PLUGIN_GPU
from cluster.settings import Settings
from extender.fit._reasons import Reason
from extender.holders._planner import HolderPlanner
from extender.server._booking import pin
from extender.server._rationale import rationale
from lab.manifests import container
from tests.extender.builders import Books, device, gpu_pod, pinned, use

MPS = {"gpu.sharing-strategy": "mps"}


def served(name, gpus=1, mib=None, **more):
    return gpu_pod(name, gpus, resource=PLUGIN_GPU, **({"memory": f"{mib}Mi"} if mib else {}), **more)


def node_of(*devices, slots=512, **more):
    books = Books(Settings(pinning="plugin"))
    return books.node(*devices, allocatable={PLUGIN_GPU: slots}, **more)


def shared(uuids="AB", replicas=4, **more):
    return node_of(*(device(uuid, replicas=replicas) for uuid in uuids), **more)


def cards_of(books, pod):
    booking = books.book(pod)
    return booking if isinstance(booking, Reason) else booking.pod.cards


def test_a_shared_card_is_booked_at_once_with_no_holder():
    books = shared()
    booking = books.book(served("p", mib=8000))
    assert (booking.pod.cards, booking.new_holders, booking.pod.awaited_holder) == (["A"], (), "")
    assert books.free() == [12000, 20000]
    assert not books.state().unheld
    assert HolderPlanner(books.ledger).review(books.now).start == []


def test_pods_fill_the_tightest_card_and_leave_room_for_a_large_one():
    books = shared()
    sizes = (8000, 8000, 19000, 4000, 2000)
    got = [cards_of(books, served(f"p{number}", mib=mib)) for number, mib in enumerate(sizes)]
    assert got == [["A"], ["A"], ["B"], ["A"], Reason.NO_MEMORY]


@pytest.mark.parametrize("policy", [{"strategy": "spread", "mib": 1000}, {}], ids=["spread", "unsized"])
def test_spread_and_unsized_pods_take_the_emptiest_card(policy):
    books = shared("ABC")
    assert sorted(cards_of(books, served(f"p{number}", **policy))[0] for number in range(3)) == list("ABC")


def test_an_unsized_pod_counts_as_one_replicas_share():
    books = shared()
    books.book(served("p"))
    assert books.free() == [15000, 20000]


@pytest.mark.parametrize("resource", [GPU, PLUGIN_GPU])
def test_an_unsized_pod_counts_a_share_for_each_container_that_runs_at_once_pinned_or_not(resource):
    init, sidecar = container("init", 1, resource), container("sidecar", 1, resource, restartPolicy="Always")
    spec = {"initContainers": [init, sidecar]}
    books = shared("A", replicas=5, labels=MPS)
    assert books.count_booked(gpu_pod(f"p{n}", resource=resource, spec=spec) for n in range(5)) == 2
    assert (books.free(), books.reserved_by("default")) == ([4000], 16000)


def test_a_pod_of_several_gpus_gets_different_cards_each_with_its_size():
    books = shared("ABC")
    books.ledger.put_pod(served("large", mib=15000, node="n", card="B"))
    booking = books.book(served("two", 2, 8000))
    assert (booking.pod.card, books.free()) == ("A,C", [12000, 5000, 12000])
    assert books.reserved_by("default") == 31000
    assert rationale(booking, booking.pod.request, "A,C").startswith("Pinned to A and C (NVIDIA L4, time-")
    assert books.refusal(served("three", 3, 8000)) is Reason.NO_MEMORY
    assert books.refusal(served("three", 3, 5000)) is None
    assert books.refusal(served("four", 4, 100)) is Reason.TOO_FEW_CARDS


def test_replicas_limit_pinned_and_replica_pods_together():
    books = node_of(device("A", use("replica"), replicas=3))
    books.run("replica", memory="1Gi")
    assert books.count_booked(served(f"p{number}", mib=100) for number in range(3)) == 2
    assert books.refusal(served("pinned", mib=100)) is Reason.NO_REPLICA
    assert books.refusal(gpu_pod("late", memory="100Mi")) is Reason.PINNED_PODS_FILL


def test_a_pinned_pod_keeps_clear_of_a_replica_pod_until_its_card_is_reported():
    books = node_of(device("A", use("old")), device("B"))
    books.run("old", memory="1000Mi")
    books.run("new", memory="15000Mi")  # the plugin will pick B, unless `old` ends first
    assert books.refusal(served("p", mib=8000)) is Reason.NO_MEMORY
    books.report(device("A", use("old")), device("B", use("new")))
    assert cards_of(books, served("p", mib=8000)) == ["A"]


def test_a_replica_pod_must_fit_every_card_that_has_pinned_pods():
    books = node_of(device("A", use("old")), device("B"))
    books.run("old", memory="1000Mi")
    books.ledger.put_pod(served("p", mib=15000, node="n", card="A"))
    assert books.refusal(gpu_pod("replica", memory="8000Mi")) is Reason.NO_MEMORY_ON_SOME
    assert books.refusal(gpu_pod("replica", memory="4000Mi")) is None


def test_without_a_list_of_cards_nothing_joins_pinned_pods():
    labels = {"gpu.count": "2", "gpu.replicas": "4", "gpu.memory": "20000"}
    books = node_of(labels=labels, offers={GPU: 8})
    assert books.refusal(served("new", mib=1000)) is Reason.CARDS_UNKNOWN
    assert books.refusal(gpu_pod("replica", memory="8000Mi")) is None
    books.ledger.put_pod(served("p", mib=15000, node="n", card="A"))
    assert books.refusal(gpu_pod("replica", memory="8000Mi")) is Reason.CARDS_UNKNOWN
    assert not books.state().unheld


def test_a_node_that_offers_no_slots_takes_no_pinned_pod():
    assert shared(slots=0).refusal(served("p", mib=1000)) is Reason.NO_AGENT_PLUGIN


def test_an_unhealthy_card_is_passed_over():
    books = node_of(device("A", healthy=False), device("B"))
    assert books.refusal(served("two", 2, 1000)) is Reason.TOO_FEW_HEALTHY
    assert cards_of(books, served("p", mib=1000)) == ["B"]


def test_only_cards_of_an_accepted_model_are_chosen():
    books = node_of(device("A", model="Tesla T4"), device("B"))
    assert cards_of(books, served("p", mib=1000, models="L4")) == ["B"]


def test_mps_caps_a_size_and_allows_one_card():
    books = shared(labels=MPS)
    assert books.refusal(served("p", mib=5000)) is None
    assert books.refusal(served("p", mib=5001)) is Reason.OVER_MPS_LIMIT
    assert books.refusal(served("p", 2, 1000)) is Reason.SEVERAL_ON_MPS


def test_a_pod_gets_only_cards_of_the_resource_that_it_asked_for():
    books = node_of(device("A", resource=f"{GPU}.shared"))
    assert books.refusal(served("p", mib=1000, requested_resource=GPU)) is Reason.NO_GPU
    for requested in (f"{GPU}.shared", "any"):
        assert books.refusal(served("p", mib=1000, requested_resource=requested)) is None


def test_mig_slices_stay_with_the_plugin():
    books = node_of(device("MIG-1", parent="A", replicas=2))
    assert books.refusal(served("p", mib=1000)) is Reason.ONLY_SLICES


def test_each_unshared_card_gets_a_holder_and_the_pod_waits_for_all():
    books = shared("ABC", replicas=1)
    booking = books.book(served("two", 2, 8000))
    first, second = (
        use(each.name).model_copy(update={"namespace": each.namespace}) for each in booking.new_holders
    )
    books.report(device("A", replicas=1), device("B", replicas=1), device("C", first, replicas=1))
    assert pin(books.ledger, booking.pod, books.now) is None
    assert books.reserved_by("default") == 16000
    books.report(device("A", second, replicas=1), device("B", replicas=1), device("C", first, replicas=1))
    assert pin(books.ledger, booking.pod, books.now).cards == ["C", "A"]
    assert len(books.book(served("three", 3, 8000)).new_holders) == 1
    assert books.refusal(served("more", 2, 8000)) is Reason.NO_MEMORY


def test_cards_that_stop_being_shared_are_kept_from_whole_card_pods():
    books = shared()
    books.ledger.put_pod(served("p", mib=8000, node="n", card="A"))
    books.node(device("A", replicas=1), device("B", replicas=1), allocatable={PLUGIN_GPU: 512})
    assert books.refusal(gpu_pod("whole")) is Reason.HOLDER_LOST
    assert len(HolderPlanner(books.ledger).review(books.now).start) == 2


def test_a_fraction_from_before_a_change_of_mode_is_not_bound():
    assert shared(replicas=1).refusal(pinned("old", 0.5)) is Reason.PINNING_CHANGED


def test_a_cards_annotation_on_a_waiting_pod_is_ignored():
    books = shared()
    books.ledger.put_pod(replace(served("large", mib=19000, node="n"), card="A"))
    assert cards_of(books, served("p", mib=8000, card="A")) == ["B"]


def test_a_holder_goes_once_its_card_is_shared():
    books = shared("A", replicas=1)
    booking = books.book(served("p", mib=8000))
    holder = use(booking.new_holder.name).model_copy(update={"namespace": booking.new_holder.namespace})
    books.report(device("A", holder, replicas=1))
    assert pin(books.ledger, booking.pod, books.now).cards == ["A"]
    books.node(device("A", holder), allocatable={PLUGIN_GPU: 512})
    planner = HolderPlanner(books.ledger)
    planner.review(books.now)
    assert [each.name for each in planner.review(books.now + 11).delete] == [holder.name]
    assert not books.state().unheld


@pytest.mark.parametrize("replicas", [4, 1], ids=["shared", "unshared"])
def test_room_is_kept_for_a_nominated_pinned_pod(replicas):
    books = shared("A", replicas=replicas)
    books.ledger.put_pod(replace(served("first", mib=15000), nominated_node="n", priority=1))
    assert books.refusal(served("late", mib=8000)) is Reason.KEPT
    assert books.refusal(served("small", mib=4000)) is None


def test_a_waiting_pod_is_retried_when_the_node_offers_slots_again():
    books = shared(slots=0)
    books.ledger.put_pod(pod := served("p", mib=1000))
    assert books.filter(pod) == ([], {"n": Reason.NO_AGENT_PLUGIN})
    assert books.retried() == []
    books.node(device("A"), device("B"), allocatable={PLUGIN_GPU: 512})
    assert books.retried() == ["p"]
