"""What `capacity`, `compact` and `rightsize` work out, with no cluster."""

import time
from dataclasses import replace

import pytest

from cluster import names
from cluster.history import GpuHistory, day_of
from cluster.quota import ResourceQuota
from gpupack.explain.waiting import why_waiting
from gpupack.fleet.capacity import capacity_of, render
from gpupack.fleet.compact import obstacle_to_moving, plan
from gpupack.fleet.read import Fleet
from gpupack.fleet.rightsize import sizings
from gpupack.survey.objects import Pod
from gpupack.survey.screen import Screen
from gpupack.top.usage import Scope, usage
from lab import manifests
from lab.hardware import A10, H100, NodeSpec
from tests.eviction.builders import budget
from tests.fleet.scenes import fleet_of, pod_on
from tests.tools.scenes import admitted

A, B, C = (NodeSpec(name, replicas=8, cpu="8") for name in "abc")
CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


def capacity(specs, pods, without=(), sizes=None, fit=None, **more):
    return capacity_of(
        fleet_of(specs, pods, **more), list(without), sizes or {}, fit and Pod.model_validate(fit)
    )


def figures(found):
    return {each.model: (each.cards, each.in_use, each.needed) for each in found.models}


def test_the_nodes_with_the_fewest_pods_go():
    pods = [pod_on(A, "a1", 4), pod_on(A, "a2", 4), pod_on(B, "b1", 4), pod_on(C, "c1", 4)]
    found = capacity([A, B, C], pods)
    assert (figures(found), found.spare_nodes) == ({"NVIDIA L4": (3, 3, 1)}, ["b", "c"])
    assert [(each.pod, each.to) for each in plan(fleet_of([A, B, C], pods))[0].moves] == [
        ("default/b1", "a"),
        ("default/c1", "a"),
    ]


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({"owner": None}, "nothing would replace it"),
        ({"owner": "Job", "restartPolicy": "Never"}, "nothing would replace it"),
        ({"volumes": CLAIM}, "can't check its volume claims"),
        ({"labels": {"app": "guarded"}}, "PodDisruptionBudget"),
        ({"policy": {"ignore": "true"}}, "opted out"),
    ],
)
def test_a_pod_that_may_not_move_keeps_its_node_and_is_named(more, why):
    pods = [pod_on(A, "a1", 4), pod_on(A, "a2", 4), pod_on(B, "stays", 4, **more)]
    found = capacity([A, B], pods, budgets=[budget(0, app="guarded")])
    assert found.spare_nodes == ["a"]
    assert found.kept_nodes["b"].startswith("default/stays: ")
    assert why in found.kept_nodes["b"]


@pytest.mark.parametrize(
    "pods",
    [
        [pod_on(A, "a", 12), pod_on(B, "b", 12)],
        [pod_on(A, "a", 1, cpu="5"), pod_on(B, "b", 1, cpu="5")],
        [pod_on(each, each.name, 1, nodeSelector={"kubernetes.io/hostname": each.name}) for each in (A, B)],
    ],
    ids=["memory", "cpu", "selectors"],
)
def test_pods_that_cannot_meet_need_both_nodes(pods):
    found = capacity([A, B], pods)
    assert (figures(found), found.spare_nodes) == ({"NVIDIA L4": (2, 2, 2)}, [])


def test_cpu_pods_need_room_too_but_daemons_and_borrowers_hold_no_node():
    pods = [pod_on(A, "gpu", 20, cpu="6"), pod_on(B, "web", cpu="6")]
    assert capacity([A, B], pods).spare_nodes == []
    assert capacity([A, B, NodeSpec("cpu", cards=0)], pods).spare_nodes == ["b"]
    assert plan(fleet_of([A, B, NodeSpec("cpu", cards=0)], pods))[1] == []
    pods[1:] = (
        pod_on(B, "daemon", cpu="6", owner="DaemonSet"),
        pod_on(B, "batch", 20, policy={"borrow": "true"}),
    )
    assert capacity([A, B], pods).spare_nodes == ["b"]


def test_without_a_node_it_says_who_moves_who_waits_and_who_ends():
    pods = [
        pod_on(A, "a", 12),
        pod_on(B, "small", 4),
        pod_on(B, "large", 12),
        pod_on(B, "bare", 1, owner=None),
    ]
    found = capacity([A, B], pods, without=["b"])
    assert ([each.pod for each in found.moves], found.would_wait) == (["default/small"], ["default/large"])
    assert (found.would_end, figures(found)) == (
        ["default/bare: nothing would replace it"],
        {"NVIDIA L4": (1, 2, 2)},
    )


def test_fit_counts_up_to_the_first_limit_and_names_it():
    def fit(hard, used=None):
        quota = {
            "metadata": {"name": "q", "namespace": "default"},
            "spec": {"hard": hard},
            "status": {"used": used or {}},
        }
        specs = [A, NodeSpec("whole", A10, cards=2)]
        found = capacity(
            specs,
            [pod_on(A, "a", 12)],
            fit=pod_on(None, "p", 6),
            quotas=[ResourceQuota.model_validate(quota)],
        )
        return found.fit, " ".join(found.limited_by)

    assert fit({}) == (1 + 3 + 3, "node(s) had too little free GPU memory")
    assert fit({"limits.gpupack.io/memory": "31Gi"})[0] == 3
    assert fit({"pods": "5"}, {"pods": "3"}) == (2, "node(s) were ruled out by pods of ResourceQuota q")


def test_before_the_install_requests_and_labels_are_enough():
    nodes = [NodeSpec(name, A10, cards=4) for name in "ab"]
    pods = [manifests.pod(f"p{n}", nodeName=node) for n, node in enumerate("aab")]
    for pod in pods:
        pod["metadata"] |= {
            "uid": pod["metadata"]["name"],
            "ownerReferences": [{"uid": "web", "controller": True}],
        }
    found = capacity(nodes, pods, installed=False)
    assert (figures(found), found.spare_nodes) == ({"NVIDIA A10": (8, 3, 3)}, ["b"])
    assert "no fresh readings" in found.notes[0]
    cards = usage(fleet_of(nodes, pods, installed=False).survey, Scope()).nodes[0].cards
    assert [(card.replicas_taken, card.free_mib > 0) for card in cards] == [(1, False)] * 2 + [(0, True)] * 2


def history(workload, mib):
    peaks = [{"day": day_of(time.time()), "peakMiB": mib}]
    return GpuHistory(metadata={"namespace": "default"}, workload=workload, peaks=peaks)


def test_rightsize_uses_the_history_also_of_pods_that_have_gone_and_capacity_uses_its_sizes():
    pods = [pod_on(A, "a", 16, owner="StatefulSet"), pod_on(B, "b", 16, owner="StatefulSet")]
    stored = [history("StatefulSet/a", 2000), history("CronJob/nightly", 4000), history("Job/once", 3000)]
    found = sizings(fleet_of([A, B], pods, histories=stored).survey, None)

    by_name = {each.workload: each for each in found.workloads}
    assert (by_name["StatefulSet/a"].suggested_mib, found.freed_mib) == (2304, 16384 - 2304)
    assert by_name["CronJob/nightly"].patch["spec"]["jobTemplate"]["spec"]["template"]["metadata"][
        "annotations"
    ] == {
        "gpupack.io/memory": "4608Mi",
        "gpupack.io/fraction": None,
        "gpupack.io/gpu-limit": None,
    }
    assert [by_name[name].patch for name in ("Job/once", "StatefulSet/b")] == [None, None]
    assert len(capacity([A, B], pods, sizes={("default", "StatefulSet/a"): 2304}).spare_nodes) == 1


def test_cordoned_nodes_and_cards_are_not_free_and_unknown_use_is_not_zero():
    def edit(nodes, reports):
        nodes["a"]["spec"]["unschedulable"] = True
        nodes["b"]["metadata"]["annotations"] = {names.CORDON_PREFIX + B.card_uuid(0): "fan"}
        del reports["c"]["devices"][0]["usedMiB"]

    found = usage(fleet_of([A, B, C], [pod_on(C, "c", 4)], edit=edit).survey, Scope())
    assert [(node.closed, node.cards[0].cordoned) for node in found.nodes] == [
        ("cordoned", False),
        ("", True),
        ("", False),
    ]
    total = found.capacity
    assert (total.free_mib, total.unmeasured_cards, total.measured_mib, total.unknown_mib) == (
        22500 - 4096,
        1,
        45000,
        4096,
    )


def using(mib):
    """An edit of the reports, by which the pod `b` uses this much on the node `b`."""

    def edit(_, reports):
        card = reports["b"]["devices"][0]
        card["pods"], card["usedMiB"] = [{"uid": "b", "usedMiB": mib, "peakMiB": mib}], mib

    return edit


@pytest.mark.parametrize(
    ("more", "mib", "why"),
    [
        ({"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}, 0, "hostPath"),
        ({"tolerations": [{"operator": "Exists"}]}, 0, "tolerates a cordon"),
        ({}, 12000, "more than its replacement would reserve"),
    ],
)
def test_a_pod_stays_if_its_move_could_do_harm(more, mib, why):
    fleet = fleet_of([A, B], [pod_on(A, "a", 12, owner=None), pod_on(B, "b", 4, **more)], edit=using(mib))
    assert why in capacity_of(fleet, [], {}).kept_nodes["b"]


@pytest.mark.parametrize(
    ("mib", "policy", "spare"),
    [(15000, {}, []), (4000, {}, ["b"]), (None, {}, []), (15000, {"models": "h100"}, [])],
)
def test_a_fraction_moves_to_a_smaller_card_only_if_it_is_known_to_fit(mib, policy, spare):
    large, fraction = (
        NodeSpec("b", H100, replicas=8),
        pod_on(B, "b", 1, policy={"fraction": "0.25", **policy}),
    )
    del fraction["metadata"]["annotations"]["gpupack.io/memory"]
    fleet = fleet_of(
        [A, large], [pod_on(A, "a", 1, owner=None), fraction], **{"edit": using(mib)} if mib else {}
    )

    found = capacity_of(fleet, [], {})

    assert found.spare_nodes == spare
    assert ("on one NVIDIA L4" in found.kept_nodes.get("b", "")) == (mib == 15000 and not policy)


def quota_of(hard, used=None):
    metadata = {"name": "q", "namespace": "default"}
    return ResourceQuota(metadata=metadata, spec={"hard": hard}, status={"used": used or {}})


@pytest.mark.parametrize(
    ("quota", "waiting", "why"),
    [
        (quota_of({"limits.gpupack.io/memory": "8Gi"}), 2, "a waiting pod would take its part of the budget"),
        (quota_of({"limits.gpupack.io/memory": "8Gi"}), 9, ""),
        (quota_of({"pods": "1"}, {"pods": "2"}), 0, "its namespace is over pods of ResourceQuota q"),
        (quota_of({"pods": "2"}, {"pods": "2"}), 0, ""),
    ],
)
def test_a_pod_stays_if_its_quota_would_have_no_room_for_its_replacement(quota, waiting, why):
    pods = [
        pod_on(A, "a", 4, owner=None),
        pod_on(B, "b", 4),
        *[pod_on(None, "next", waiting)] * bool(waiting),
    ]
    found = capacity([A, B], pods, quotas=[quota])
    assert (found.spare_nodes, why in found.kept_nodes.get("b", "")) == ([] if why else ["b"], True)


@pytest.mark.parametrize(("scheduler", "why"), [("stopped", "is not running"), ("running", "")])
def test_no_pod_is_evicted_while_its_scheduler_is_down(scheduler, why):
    survey = fleet_of([A, B], [pod_on(A, "a", 4), pod_on(B, "b", 4)]).survey
    survey = replace(survey, install=replace(survey.install, scheduler=scheduler))
    found = obstacle_to_moving(Fleet(survey), survey.ledger.bound("b"), survey.pods[1])
    assert (why in found, bool(found)) == (True, bool(why))


def test_a_pod_that_comes_back_is_not_said_to_end_with_its_node():
    pods = [pod_on(A, "a", 12), pod_on(B, "small", 4, volumes=CLAIM), pod_on(B, "large", 12, volumes=CLAIM)]
    found = capacity([A, B], pods, without=["b"])
    assert ([each.pod for each in found.moves], found.would_wait) == (["default/small"], ["default/large"])
    assert (found.would_end, "can't check its volume claims" in found.notes[0]) == ([], True)


@pytest.mark.parametrize(
    ("what_if", "command"),
    [
        ({}, "gpupack compact"),
        ({"sizes": {("default", "ReplicaSet/a"): 100}}, "gpupack rightsize -A"),
        ({"without": "c"}, None),
    ],
)
def test_compact_is_the_next_step_only_for_the_cluster_as_it_is(what_if, command):
    render(capacity([A, B, C], [pod_on(A, "a", 4), pod_on(B, "b", 4)], **what_if), screen := Screen())
    lines = [line.strip(" $") for line in screen.text().plain.splitlines()]
    assert [line for line in lines if line.startswith("gpupack ")] == [command] * bool(command)


@pytest.mark.parametrize(("gib", "keys"), [(40, ["memory.h100"]), (70, ["memory.h100", "memory;"])])
def test_explain_names_each_budget_that_closes_a_card_that_is_large_enough(gib, keys):
    quota = quota_of({"limits.gpupack.io/memory.h100": "0", "limits.gpupack.io/memory": "60Gi"})
    waiting = pod_on(None, "p", gib)
    survey = fleet_of([A, NodeSpec("h", H100)], [waiting], quotas=[quota]).survey

    answer = why_waiting(Pod.model_validate(waiting), survey)

    assert ("whole budget" in answer.summary, answer.nodes[0].node) == (True, "h")
    said = [answer.nodes[0].detail, *answer.nodes[0].also]
    assert [sum(key in each for each in said) for key in keys] == [1] * len(said)


def test_no_pod_is_moved_beside_one_whose_anti_affinity_names_it():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "batch"}}}
    host = pod_on(
        A, "a", 4, affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    )
    spare = [
        capacity_of(fleet_of([A, B], [host, pod_on(B, "b", 4, labels={"app": app})]), [], {}).spare_nodes
        for app in ("batch", "web")
    ]
    assert spare == [[], ["b"]]


def test_a_pod_that_would_end_with_its_node_takes_no_room_from_one_that_moves():
    pods = [pod_on(A, "a", 8), pod_on(B, "bare", 12, owner=None), pod_on(B, "web", 6)]
    found = capacity_of(fleet_of([A, B], pods), ["b"], {})
    assert ([move.pod for move in found.moves], found.would_wait) == (["default/web"], [])


@pytest.mark.parametrize(
    ("hard", "limits", "fit"),
    [
        ({}, {}, 8),
        ({"requests.nvidia.com/gpu": "2"}, {}, 2),
        ({"limits.cpu": "3"}, {"cpu": "1"}, 3),
        ({}, {"rdma/hca": "1"}, 0),
    ],
)
def test_fit_counts_the_quotas_and_devices_that_kubernetes_checks(hard, limits, fit):
    quota = ResourceQuota.model_validate(
        {"metadata": {"name": "q", "namespace": "default"}, "spec": {"hard": hard}}
    )
    pod = manifests.pod("p")
    pod["spec"]["containers"][0]["resources"]["limits"] |= limits
    fleet = fleet_of([NodeSpec("whole", A10, cards=8)], [], quotas=[quota])
    assert capacity_of(fleet, [], {}, Pod.model_validate(pod)).fit == fit


def test_explain_promises_no_start_on_a_cordoned_card_that_is_still_in_use():
    def cordon(nodes, _):
        nodes["n"]["metadata"]["annotations"] = {names.CORDON_PREFIX + spec.card_uuid(0): "fan"}

    spec, waiting = NodeSpec("n"), admitted("p")
    fleet = fleet_of(
        [spec],
        [admitted("first", nodeName="n") | {"metadata": {"name": "first", "uid": "1"}}, waiting],
        edit=cordon,
    )
    assert "uncordon" in why_waiting(Pod.model_validate(waiting), fleet.survey).next_step
