"""Device plugins and platforms that differ from NVIDIA's defaults, side by side in one cluster."""

from collections import Counter

import pytest

from cluster import names
from cluster.settings import Placement, Settings
from extender.placement.reasons import Reason
from extender.placement.score.features import card_groups
from lab.hardware import A100, GPU, L40S, T4, CardModel, NodeSpec
from tests.extender.builders import gpu_pod
from tests.extender.in_memory import InMemoryCluster

GKE = "cloud.google.com/gke-"
RTX = CardModel("NVIDIA GeForce RTX 4080", 15900, 476)
ANY = Settings(pinning="none", placement=Placement(allocation_policy="any"))


def two_cards(name="n", **spec):
    return NodeSpec(name, cards=2, replicas=4, **spec)


class TestTheChoiceOfCard:
    @pytest.mark.parametrize(
        ("spec", "settings"),
        [
            (two_cards(plugin="gke"), None),
            (two_cards(nvidia_labels=False, labels={f"{GKE}gpu-sharing-strategy": "time-sharing"}), None),
            (two_cards(labels={f"{GKE}accelerator": "nvidia-l4"}), None),
            (two_cards(labels={names.ALLOCATION_POLICY_LABEL: "any"}), None),
            (two_cards(), ANY),
        ],
    )
    def test_a_pod_must_fit_every_card_with_a_free_replica_where_any_may_be_given(self, spec, settings):
        cluster = InMemoryCluster(spec, settings=settings)
        assert cluster.create("first", memory="14Gi", uses_mib=14000) == "n"
        assert cluster.create("second", memory="14Gi") == {Reason.NO_MEMORY_ON_SOME}
        assert cluster.create("small", memory="7Gi") == "n"

    def test_gkes_plugin_is_known_by_its_device_ids_alone(self):
        cluster = InMemoryCluster(two_cards(plugin="gke"))
        cluster.machines["n"].manifest["metadata"]["labels"] = {}
        cluster.create("first", memory="14Gi")
        assert cluster.create("second", memory="14Gi") == {Reason.NO_MEMORY_ON_SOME}

    def test_each_node_has_its_own_rule(self):
        own_plugin = {f"{GKE}accelerator": "nvidia-l4", "gke-no-default-nvidia-gpu-device-plugin": "true"}
        packed = two_cards("packed", policy="packed", labels={names.ALLOCATION_POLICY_LABEL: "packed"})
        cluster = InMemoryCluster(
            two_cards("gke", plugin="gke"), two_cards("operator", labels=own_plugin), packed
        )
        placed = [cluster.create(f"p{n}", memory="14Gi") for n in range(5)]
        assert sorted(placed[:4]) == ["gke", "operator", "operator", "packed"]
        assert placed[4] == {Reason.NO_MEMORY, Reason.NO_MEMORY_ON_SOME}
        assert not cluster.overbooked()

    @pytest.mark.parametrize(("plugin", "free", "peers"), [("nvidia", 1000, 0), ("gke", 271, 1)])
    def test_the_score_expects_the_same_card_as_the_check(self, plugin, free, peers):
        cluster = InMemoryCluster(two_cards(plugin=plugin))
        cluster.create("first", memory="16Gi")
        [(group, _)] = card_groups(cluster.sim.state("n"), 0, (), "distributed", lambda _: 0)
        assert (group.free, group.peers) == (free, peers)


class TestXids:
    @pytest.mark.parametrize(
        ("spec", "xid"),
        [
            ({"ignored_xids": [94]}, 94),
            ({"ignored_xids": [94, 95], "replicas": 4}, 95),
            ({"plugin": "gke"}, 63),
        ],
    )
    def test_one_that_the_plugin_ignores_closes_no_card(self, spec, xid):
        cluster = InMemoryCluster(NodeSpec("n", A100, cards=8, **spec))
        cluster["n"].raise_xid(xid)
        cluster.sync()
        assert cluster.create("whole") == "n"
        assert all(card.healthy for card in cluster.cards("n"))

    @pytest.mark.parametrize(("spec", "xid"), [({}, 94), ({"plugin": "gke"}, 48), ({"plugin": "gke"}, 79)])
    def test_one_that_it_heeds_or_that_no_card_survives_marks_the_card(self, spec, xid):
        cluster = InMemoryCluster(two_cards(**spec))
        cluster["n"].raise_xid(xid)
        cluster.sync()
        assert [device.xid for device in cluster.machines["n"].status.devices] == [xid, None]

    @pytest.mark.parametrize(("rounds", "problem"), [(3, "Xid 94"), (60, "the device plugin has marked")])
    def test_a_withdrawal_is_put_down_to_a_recent_one_only(self, rounds, problem):
        cluster = InMemoryCluster(two_cards(ignored_xids=[94]))
        cluster["n"].raise_xid(94)
        for _ in range(rounds):
            cluster.sync()
        cluster["n"].unhealthy_ids.add(cluster["n"].devices[0].ids[0])
        cluster.sync()
        assert cluster.machines["n"].status.devices[0].problem.startswith(problem)


class TestSharingModes:
    @pytest.mark.parametrize(
        ("spec", "released"),
        [
            ({"nvidia_labels": False, "labels": {f"{GKE}gpu-sharing-strategy": "mps"}}, True),
            ({"plugin": "gke"}, False),
            ({"nvidia_labels": False}, False),
            ({"labels": {"nvidia.com/gpu.sharing-strategy": "time-slicing"}}, False),
        ],
    )
    def test_mps_is_known_without_feature_discovery(self, spec, released):
        cluster = InMemoryCluster(NodeSpec("n", replicas=4, mps=True, **spec), released=released)
        assert cluster.create("big", memory="12Gi") == {Reason.OVER_MPS_LIMIT}
        assert cluster.create("wants-mps", policy={"sharing": "mps"}) == "n"

    def test_an_old_mps_label_gives_way_to_the_agent(self):
        cluster = InMemoryCluster(
            NodeSpec("n", replicas=4, labels={"nvidia.com/gpu.sharing-strategy": "mps"})
        )
        assert cluster.create("big", 2, memory="12Gi") == "n"

    def test_on_gke_each_replica_adds_to_the_mps_limit(self):
        cluster = InMemoryCluster(NodeSpec("n", replicas=4, mps=True, plugin="gke"))
        assert cluster.create("too-big", 2, memory="12Gi") == {Reason.OVER_MPS_LIMIT}
        assert cluster.create("big", 3, memory="12Gi") == "n"

    @pytest.mark.parametrize("agent", [True, False])
    @pytest.mark.parametrize("withdrawn", [True, False])
    @pytest.mark.parametrize(
        "spec",
        [
            {"replicas": 4, "renamed": True, "nvidia_labels": False},
            {"replicas": 2, "labels": {"nvidia.com/gpu.replicas": ""}},
            {"replicas": 4, "labels": {"nvidia.com/gpu.replicas": "1"}},
            {"cards": 2, "labels": {"nvidia.com/gpu.replicas": "4", "nvidia.com/gpu.count": "8"}},
            {"replicas": 4, "mps": True, "plugin": "gke"},
            {"cards": 2, "replicas": 3, "plugin": "gke"},
        ],
        ids=str,
    )
    def test_the_webhook_and_the_extender_agree_with_the_node(self, spec, withdrawn, agent):
        cluster = InMemoryCluster(NodeSpec("n", **spec))
        if withdrawn:
            cluster["n"].raise_xid(48)
        cluster.sync() if agent else cluster.forget_agent("n")
        offers = cluster.inventory().offers(gpu_pod("p").request.policy, lambda node: True)
        truth = {(cluster["n"].spec.sharing, cluster["n"].spec.replicas)}
        assert {(offer.sharing, offer.replicas) for offer in offers} == truth
        assert {(card.sharing, card.replicas) for card in cluster.cards("n")} == truth

    @pytest.mark.parametrize(("label", "mib"), [("15360", 14745), ("16106127360", 14745), ("16", None)])
    def test_a_memory_label_in_another_unit_is_converted_less_the_drivers_share_or_ignored(self, label, mib):
        cluster = InMemoryCluster(NodeSpec("n", T4, labels={"nvidia.com/gpu.memory": label}))
        cluster.forget_agent("n")
        assert [card.memory for card in cluster.cards("n")] == [mib]

    def test_fresh_readings_beat_the_labels_of_another_card(self):
        old = {"nvidia.com/gpu.memory": "15360", "nvidia.com/gpu.product": "Tesla-T4"}
        assert InMemoryCluster(NodeSpec("n", L40S, labels=old)).create("p", memory="30Gi") == "n"


class TestSeveralReplicas:
    @pytest.mark.parametrize("pinning", ["none", "plugin"])
    def test_one_failure_teaches_that_a_plugin_allows_one(self, pinning):
        cluster = InMemoryCluster(two_cards(one_replica_only=True), settings=Settings(pinning=pinning))
        cluster["n"].set_agent_plugin(pinning == "plugin")
        cluster.sync()
        assert cluster.create("first", 2, memory="8Gi") == "failed"
        assert cluster.create("second", 2, memory="8Gi") == {Reason.ONE_REPLICA_ONLY}
        assert cluster.create("single", memory="8Gi") == "n"

        cluster["n"].reconfigure(one_replica_only=False)
        cluster.sync(3600)
        assert cluster.create("later", 2, memory="8Gi") == "n"

    def test_so_does_one_on_a_node_that_passes_for_unshared(self):
        cluster = InMemoryCluster(two_cards(mps=True, nvidia_labels=False))
        cluster.forget_agent("n")
        assert [cluster.create(name, 2) for name in "ab"] == ["failed", {Reason.ONE_REPLICA_ONLY}]

    def test_the_replacement_goes_to_whole_cards(self):
        cluster = InMemoryCluster(two_cards("sliced", one_replica_only=True), NodeSpec("whole", cards=2))
        assert [cluster.create(name, 2, memory="8Gi") for name in "ab"] == ["failed", "whole"]

    @pytest.mark.parametrize("mps", [False, True])
    def test_gkes_limit_is_known_beforehand(self, mps):
        assert InMemoryCluster(two_cards(plugin="gke", mps=mps)).create("p", 2) == {Reason.ONE_REPLICA_ONLY}

    def test_a_failure_for_want_of_devices_teaches_nothing(self):
        cluster = InMemoryCluster(two_cards())
        cluster["n"].unhealthy_ids.update(each for device in cluster["n"].devices for each in device.ids)
        cluster.machines["n"].has_agent = False
        assert cluster.create("first", 2) == "failed"
        cluster["n"].repair()
        assert cluster.create("second", 2) == "n"


class TestDra:
    def test_an_unsized_pod_passes_whatever_labels_the_other_nodes_have(self):
        dra = NodeSpec("dra", cards=2, plugin="dra", nvidia_labels=False)
        cluster = InMemoryCluster(NodeSpec("plugin"), dra)
        assert sorted(cluster.create(name) for name in "abc") == ["dra", "dra", "plugin"]

    @pytest.mark.parametrize("agent", [True, False])
    def test_an_unsized_pod_is_not_pinned_away_from_such_a_node(self, agent):
        dra = NodeSpec("dra", cards=2, plugin="dra", labels={"nvidia.com/gpu.present": "true"})
        cluster = InMemoryCluster(NodeSpec("plugin", replicas=2), dra, settings=Settings(pinning="plugin"))
        cluster["plugin"].set_agent_plugin(True)
        cluster.sync() if agent else cluster.forget_agent("dra")
        assert Counter(str(cluster.create(name)) for name in "abcd") == {"dra": 2, "plugin": 2}

    @pytest.mark.parametrize("policy", [{"memory": "4Gi"}, {"models": "L4"}, {"sharing": "none"}])
    def test_a_policy_that_cannot_be_checked_there_is_named(self, policy):
        assert InMemoryCluster(NodeSpec("dra", plugin="dra")).create("p", policy=policy) == {Reason.DRA}

    def test_only_kube_schedulers_word_makes_a_node_without_the_resource_pass(self):
        cluster = InMemoryCluster(NodeSpec("cpu", cards=0))
        assert cluster.sim.refusal(gpu_pod("p", resource=GPU), "cpu") is Reason.NO_GPU


class TestUnsizedPods:
    def test_idle_ones_all_run_beside_a_desktop(self):
        cluster = InMemoryCluster(NodeSpec("home", RTX, replicas=4))
        cluster["home"].start_stray(300)
        assert [cluster.create(f"media-{n}") for n in range(4)] == ["home"] * 4

    @pytest.mark.parametrize("memory", [None, "9000Mi"])
    def test_one_runs_beside_a_model_that_takes_more_than_its_share(self, memory):
        cluster = InMemoryCluster(NodeSpec("home", RTX, replicas=2))
        cluster.create("model", memory=memory, uses_mib=9000)
        assert cluster.create("small") == "home"

    def test_one_still_waits_where_half_of_its_share_is_not_free(self):
        cluster = InMemoryCluster(NodeSpec("home", RTX, replicas=2))
        cluster.create("model", memory="12000Mi")
        assert cluster.create("small") == {Reason.NO_MEMORY}

    @pytest.mark.parametrize(("uses", "seconds"), [(0, 31), (300, 601)])
    @pytest.mark.parametrize("agent", [True, False])
    def test_the_guesses_for_others_hold_only_while_they_may_be_loading(self, uses, seconds, agent):
        cluster = InMemoryCluster(NodeSpec("n", replicas=8))
        if not agent:
            cluster.forget_agent("n")
        cluster.create("model", memory="11500Mi")
        assert [cluster.create(f"p{n}", uses_mib=uses) for n in range(5)] == [*"nnnn", {Reason.NO_MEMORY}]
        cluster.machines["n"].has_agent = False  # time alone must do it
        cluster.sync(seconds)
        assert cluster.create("late") == "n"

    def test_a_node_with_the_full_share_comes_first_and_then_the_roomiest(self):
        cluster = InMemoryCluster(*(NodeSpec(name, replicas=2) for name in "abc"))
        for name, mib in zip("abc", (15000, 13000, 11000), strict=True):
            cluster[name].start_stray(mib)
        cluster.sync()
        assert [cluster.create(f"p{n}") for n in range(3)] == ["c", "b", "a"]

    def test_a_sized_pod_never_counts_on_a_guess_being_wrong(self):
        cluster = InMemoryCluster(NodeSpec("home", RTX, replicas=4))
        for n in range(3):
            cluster.create(f"media-{n}")
        cluster.sync(3600)
        assert cluster.create("sized", memory="8Gi") == {Reason.NO_MEMORY}
