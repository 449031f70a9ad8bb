"""What is free on a card."""

import itertools

import pytest

from cluster.gpunode import Device, GpuNodeStatus
from cluster.names import GPU
from extender.ledger.dump import dump
from tests.extender.builders import NOW, SimCluster, at, device, gpu_pod, use

WARM = 601


@pytest.mark.parametrize(
    ("policy", "reading", "charge"),
    [
        ({"memory": "6000Mi"}, use("p", 100), 6000),
        ({"memory": "6000Mi"}, use("p", 100, age=WARM), 6000),
        ({"memory": "6000Mi"}, use("p", 100, peak=7000), 7000),
        ({"memory": "6G"}, use("p"), 5723),
        ({"fraction": "0.3333"}, use("p"), 6666),
        ({}, use("p", 100), 5000),
        ({}, use("p", 9000), 9000),
        ({}, use("p", 100, peak=1000, age=WARM), 1100),
        ({}, use("p", 0, age=WARM), 5000),
    ],
)
def test_a_pod_is_charged_its_size_its_share_or_its_peak(policy, reading, charge):
    sim = SimCluster().node(device("A", reading))
    sim.run("p", **policy)
    assert sim.free() == [20000 - charge]


def test_a_pod_is_charged_before_the_agent_sees_it():
    sim = SimCluster().node(device("A"))
    sim.book(gpu_pod("p", memory="6000Mi"))
    assert sim.free() == [14000]


def test_a_reservation_and_the_bound_pod_are_one_charge():
    sim = SimCluster().node(device("A"))
    sim.book(gpu_pod("p", memory="6000Mi"))
    sim.run("p", memory="6000Mi")
    sim.ledger.release("p", "n")
    assert sim.free() == [14000]
    assert not list(sim.ledger.reservations())


def test_a_pod_that_lands_elsewhere_gives_its_reservation_back():
    sim = SimCluster().node(device("A")).node(device("B"), name="m")
    sim.book(gpu_pod("p", memory="6000Mi"))
    sim.run("p", node="m", memory="6000Mi")
    assert (sim.free("n"), sim.free("m")) == ([20000], [14000])


@pytest.mark.parametrize(("stray", "free"), [(28, 20000), (64, 20000), (10000, 10064)])
def test_stray_use_counts_beyond_a_small_allowance(stray, free):
    assert SimCluster().node(device("A", stray=stray)).free() == [free]


def test_a_pod_that_requests_no_gpu_but_uses_one_counts_as_stray():
    sim = SimCluster().node(device("A", use("exporter", 1064, replicas=0, peak=9000)))
    sim.run("exporter", 0)
    assert sim.free() == [19000]


@pytest.mark.parametrize(("used", "free"), [(4000, 14000), (9064, 11000)])
def test_where_processes_cannot_be_matched_the_larger_of_charges_and_use_counts(used, free):
    for card in (device("A", use("p", None), used_mib=used), device("A", used_mib=used, unmatched=True)):
        sim = SimCluster().node(card)
        sim.run("p", memory="6000Mi")
        assert sim.free() == [free]


def test_fifty_replicas_of_two_hundred_are_a_quarter_of_the_card():
    sim = SimCluster().node(device("A", memory=46068, replicas=200))
    sim.run("p", 50)
    assert sim.free() == [46068 - 11517]


def test_a_size_is_charged_once_on_each_card_whatever_the_containers():
    sim = SimCluster().node(device("A", use("p", replicas=2)), device("B", use("p")))
    sim.run("p", 3, memory="6000Mi")
    assert sim.free() == [14000, 14000]


def test_a_share_follows_the_replica_count_before_the_agent_does():
    sim = SimCluster().node(device("A", use("p"), replicas=2))
    sim.run("p")
    assert sim.free() == [10000]
    sim.node(offers={GPU: 4}, labels={"gpu.replicas": "4"})
    assert sim.free() == [15000]


def test_with_no_labels_and_no_word_from_the_agent_the_capacity_gives_the_replica_count():
    sim = SimCluster().node(device("A", replicas=2), offers={GPU: 8})
    assert [card.replicas for card in sim.state().cards] == [2]
    sim.now += 600
    assert [card.replicas for card in sim.state().cards] == [8]

    sim.report(Device(uuid="A", resource=GPU), Device(uuid="B", resource=GPU))
    assert [card.replicas for card in sim.state().cards] == [4, 4]


@pytest.mark.parametrize("read_as", ["", GPU])
def test_readings_outlast_a_change_of_the_resources_name(read_as):
    sim = SimCluster().node(device("A", stray=5064, resource=read_as), offers={f"{GPU}.shared": 4})
    assert sim.free() == [15000]
    assert not any(card.measured for card in sim.node(offers={"nvidia.com/mig-1g.5gb": 7}).state().cards)


def test_what_processes_use_counts_where_the_cards_own_figure_is_missing():
    assert SimCluster().node(device("A", use("stranger", 9064), used_mib=None)).free() == [11000]


def test_a_running_pod_with_a_bad_annotation_is_still_charged_its_size():
    sim = SimCluster().node(device("A"))
    sim.run("p", memory="9000Mi", strategy="sideways")
    assert sim.free() == [11000]


def test_a_pod_that_ends_frees_its_memory_before_the_next_report():
    sim = SimCluster().node(device("A", use("p", 6000)))
    sim.run("p", memory="6000Mi", leaving=True)
    assert sim.free() == [14000]
    sim.ledger.drop_pod("p")
    assert sim.free() == [20000]


def test_memory_that_a_later_report_still_shows_in_use_is_not_free():
    sim = SimCluster().node(device("A", use("p", 6064)))
    sim.run("p", memory="7000Mi")
    sim.ledger.drop_pod("p")
    sim.now += 1
    sim.report(device("A", use("p", 6064)))
    assert sim.free() == [14000]


def test_a_pod_of_the_same_name_does_not_inherit_its_predecessors_line():
    sim = SimCluster().node(device("A", use("p", 100, age=WARM).model_copy(update={"uid": "earlier"})))
    sim.run("p")
    assert [charge.basis for charge in next(sim.state().cards).charges] == ["share"]


class TestAWorkloadsPeak:
    def sim(self, reading, **card):
        sim = SimCluster().node(device("A", reading, **card), name="first").node(device("B"))
        sim.run("first", node="first", owner="web")
        sim.run("second", owner="web")
        return sim

    def test_is_what_its_new_pods_are_expected_to_use(self):
        assert self.sim(use("first", 100, peak=12000, age=WARM)).free() == [8000]

    def test_a_peak_is_not_learned_from_a_pod_that_is_still_loading(self):
        assert self.sim(use("first", 100)).free() == [15000]

    @pytest.mark.parametrize("card", [{"replicas": 1}, {"model": "NVIDIA A10"}])
    def test_is_not_learned_from_a_whole_card_or_another_model(self, card):
        assert self.sim(use("first", 12000, age=WARM), **card).free() == [15000]

    def test_is_forgotten_with_the_pod_that_showed_it(self):
        sim = self.sim(use("first", 12000, age=WARM))
        assert sim.free() == [8000]
        sim.ledger.drop_pod("first")
        assert sim.free() == [15000]


class TestWithoutFreshReadings:
    def test_a_node_goes_stale_by_itself_and_keeps_its_last_readings(self):
        sim = SimCluster().node(device("A", stray=5064))
        assert not sim.state().stale
        sim.now += 121
        assert (sim.state().stale, sim.free()) == (True, [15000])

    def test_so_does_one_whose_gpunode_is_deleted_or_reports_an_error(self):
        broken = GpuNodeStatus(observed_at=at(NOW), error="driver not loaded")
        for lose in (lambda ledger: ledger.drop_report("n"), lambda ledger: ledger.put_report("n", broken)):
            sim = SimCluster().node(device("A", stray=5064))
            lose(sim.ledger)
            assert (sim.state().stale, sim.free()) == (True, [15000])

    def test_no_pod_warms_up(self):
        sim = SimCluster().node(device("A", use("p", 100, age=500)))
        sim.run("p")
        sim.now += 3600
        assert sim.free() == [15000]

    def test_nor_while_the_agent_repeats_its_last_figures_beside_an_error(self):
        card = device("A", use("p", 100, age=10))
        sim = SimCluster().node(card)
        sim.run("p")
        sim.now += 3600
        sim.ledger.put_report("n", GpuNodeStatus(observed_at=at(sim.now), error="hung", devices=[card]))
        assert sim.free() == [15000]

    def test_the_use_of_a_pod_that_requests_no_gpu_counts_for_as_long_as_it_lives(self):
        sim = SimCluster().node(device("A", use("squatter", 5064, replicas=0), use("gone", 3000)))
        sim.run("squatter", 0)
        sim.now += 121
        assert sim.free() == [15000]
        sim.ledger.drop_pod("squatter")
        assert sim.free() == [20000]

    def test_labels_and_sizes_stand_in(self):
        labels = {
            "gpu.memory": "23034",
            "gpu.count": "1",
            "gpu.replicas": "2",
            "gpu.product": "NVIDIA-L4-SHARED",
        }
        sim = SimCluster().node(offers={GPU: 2}, labels=labels)
        sim.run("p", memory="20000Mi")
        (card,) = sim.state().cards
        assert (card.model, card.sharing, card.free, card.measured) == (
            "NVIDIA L4",
            "time-slicing",
            2112,  # the label includes what the driver keeps
            False,
        )


def test_compute_counts_until_it_shows_in_the_readings():
    sim = SimCluster().node(device("A", use("p", utilization=10), utilization=25))
    sim.run("p", compute="60")
    assert next(sim.state().cards).load == 75


def test_the_order_in_which_facts_arrive_does_not_matter():
    steps = (
        lambda sim: sim.node(offers={GPU: 8}),
        lambda sim: sim.report(device("A", use("a", 3000, age=WARM)), device("B", use("b"))),
        lambda sim: sim.run("a", owner="web"),
        lambda sim: sim.run("b", owner="web"),
    )
    dumps = []
    for order in itertools.permutations(steps):
        sim = SimCluster()
        for step in order:
            step(sim)
            sim.ledger.refresh()
        dumps.append(dump(sim.ledger))
    assert sim.free() == [16700, 17000]
    assert all(each == dumps[0] for each in dumps)


def test_a_deleted_node_leaves_nothing_behind():
    sim = SimCluster().node(device("A"))
    sim.run("p")
    sim.ledger.drop_host("n")
    assert not sim.state().pools
    sim.ledger.drop_pod("p")
    sim.ledger.refresh()
    assert not sim.ledger.states


def test_a_node_that_comes_back_has_its_readings_for_as_long_as_its_gpunode_lasts():
    sim = SimCluster().node(device("A", stray=5064))
    sim.ledger.drop_host("n")
    sim.ledger.refresh()
    assert (sim.node(offers={GPU: 4}).free(), sim.state().stale) == ([15000], False)

    for steps in itertools.permutations((sim.ledger.drop_host, sim.ledger.drop_report)):
        sim.node(device("A"))
        for step in steps:
            step("n")
        assert not any(card.measured for card in sim.node(offers={GPU: 4}).state().cards)


def test_a_new_node_of_the_same_name_does_not_keep_readings_that_are_deleted_late():
    sim = SimCluster().node(device("A", stray=5064))
    sim.ledger.drop_host("n")
    sim.node(offers={GPU: 4}).ledger.drop_report("n")
    assert not any(card.measured for card in sim.state().cards)

    sim.report(device("B", stray=1064))
    sim.ledger.drop_report("n")
    assert sim.free() == [19000]


def test_a_pod_that_names_a_node_and_asks_for_absurd_amounts_costs_the_extender_nothing():
    sim = SimCluster().node(device("A"), device("B")).node(device("C"), name="m")
    absurd = {"limits": {GPU: "9e18", "cpu": "9e30", "memory": "9e30"}}
    for node in ("n", "m"):
        sim.run(f"on-{node}", node=node, spec={"containers": [{"name": "main", "resources": absurd}]})
    sim.node(device("D"), name="sane").ledger.refresh()
    assert sim.engine.ranker.scores(gpu_pod("p").request, ["n", "m", "sane"]) == {"n": 0, "m": 0, "sane": 10}
