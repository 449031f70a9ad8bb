"""`doctor` and `explain` say what the device plugin's choice of card costs, and why a pinned pod waits."""

import time

import pytest

from cluster import names
from cluster.gpunode import GpuNodeStatus
from cluster.settings import Settings
from gpupack.doctor.stranded import check_stranded_memory
from gpupack.explain.waiting import why_waiting
from gpupack.survey.install import Install
from gpupack.survey.objects import Node, Pod
from gpupack.survey.survey import Survey
from lab.hardware import NodeSpec
from tests.rigs.static import idle_status
from tests.tools.scenes import add_node, add_settings, admitted

EIGHT = NodeSpec("n1", cards=8, replicas=8)


def pod_of(name, gib, gpus=1, *, pinned=False, **options):
    resource = names.PLUGIN_GPU if pinned else names.GPU
    manifest = admitted(name, gpus, resource=resource, policy={"memory": f"{gib}Gi"}, **options)
    manifest["metadata"]["uid"] = name
    return Pod.model_validate(manifest)


def survey_of(spec, gib_by_card, *, pinned=False, slots=512, unhealthy=(), **settings):
    node, status, pods = spec.manifest(), idle_status(spec), []
    if pinned:
        node["status"]["allocatable"][names.PLUGIN_GPU] = str(slots)
    for index in unhealthy:
        status["devices"][index] |= {"healthy": False, "problem": "Xid 79"}
    for device, sizes in zip(status["devices"], gib_by_card, strict=False):
        for gib in sizes:
            name, cards = f"pod-{len(pods)}", {names.CARDS: device["uuid"]} if pinned else {}
            pods.append(pod_of(name, gib, pinned=pinned, nodeName=spec.name, annotations=cards))
            device["pods"].append({"uid": name, "replicas": int(not pinned), "usedMiB": 0})
    install = Install(
        Settings.model_validate({"pinning": "plugin" if pinned else "none", **settings}),
        "a test",
        scheduler="running",
    )
    nodes, reports = {spec.name: Node.model_validate(node)}, {spec.name: GpuNodeStatus.model_validate(status)}
    return Survey(install, time.time(), nodes, pods, reports)


def test_one_large_pod_closes_a_node_whose_plugin_distributes():
    survey = survey_of(EIGHT, [[20], *[[2]] * 7], placement={"allocationPolicy": "distributed"})
    (finding,) = check_stranded_memory(survey)
    assert finding.level == "warning"
    assert "strands 126Gi" in finding.message
    assert "n1 takes no pod over 2Gi, though one of its cards has room for 20Gi" in finding.message
    assert "`pinning: plugin`" in finding.remedy

    answer = why_waiting(pod_of("p", 2), survey)
    assert "hands out a card with the fewest pods, so it may give card 0" in answer.nodes[0].detail
    assert "`pinning: plugin`" in answer.next_step


def test_a_plugin_that_packs_keeps_pods_from_seven_empty_cards():
    survey = survey_of(EIGHT, [[8, 8]], placement={"allocationPolicy": "packed"})
    (finding,) = check_stranded_memory(survey)
    assert finding.message.startswith("The device plugin's choice of card strands 112Gi")
    assert "(packed) fills one card's replicas before it starts the next" in finding.message
    assert "distributed" in finding.remedy

    answer = why_waiting(pod_of("p", 8), survey)
    assert "before it starts the next, so it may give card 0, which takes 6116Mi" in answer.nodes[0].detail
    assert "`pinning: plugin`" in answer.next_step
    assert "distributed" in answer.next_step


def test_nothing_is_stranded_on_empty_cards_a_single_card_or_with_pinning():
    (finding,) = check_stranded_memory(survey_of(EIGHT, []))
    assert (finding.level, "strands no memory now" in finding.message) == ("note", True)
    assert not list(check_stranded_memory(survey_of(NodeSpec("n1", replicas=8), [[20]])))
    assert not list(check_stranded_memory(survey_of(EIGHT, [[20], *[[2]] * 7], pinned=True)))


def test_doctor_recommends_pinning_where_a_node_shares_several_cards(plane, kube, gpupack, doctor):
    add_settings(plane, "pinning: none")
    add_node(kube, cards=2, replicas=4)
    assert gpupack("doctor", "-o", "json").json["recommendedPinning"] == "plugin"
    assert "`pinning: plugin`" in doctor()["stranded-memory"]["remedy"]


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize(
    ("scene", "gpus", "cause", "detail"),
    [
        ({"gib_by_card": [[20], [2]]}, 1, "fits", "has room"),
        ({"gib_by_card": [[20], [20]]}, 1, "no-memory", "needs 8192Mi; card 0 has 2020Mi free"),
        ({"gib_by_card": [[20], [2]]}, 2, "no-memory", "needs 8192Mi on each of 2 cards"),
        ({"gib_by_card": [[20], [1, 1]]}, 1, "no-memory", "but already has 2 pods, its replica count"),
        ({"gib_by_card": [[1, 1], [1, 1]]}, 1, "no-replica", "2 of 2 have 2 pods"),
        ({"gib_by_card": []}, 3, "never-fits", "needs 3 different cards; it has 2"),
        ({"gib_by_card": [], "unhealthy": [1]}, 2, "unavailable", "card 1 is unhealthy (Xid 79)"),
        ({"gib_by_card": [[20]], "unhealthy": [1]}, 1, "no-memory", "but is unhealthy"),
        ({"gib_by_card": [], "slots": 0}, 1, "unavailable", "its agent or its device plugin is down"),
        ({"gib_by_card": [], "slots": 0, "pinning": "none"}, 1, "never-fits", "`pinning` is now none"),
    ],
)
def test_explain_says_why_a_pinned_pod_waits(scene, gpus, cause, detail, renamed):
    survey = survey_of(NodeSpec("n1", cards=2, replicas=2, renamed=renamed), pinned=True, **scene)
    answer = why_waiting(pod_of("p", 8, gpus, pinned=True), survey)
    assert answer.cause == cause
    assert detail in answer.nodes[0].detail
    assert len(answer.nodes[0].cards) == 2
