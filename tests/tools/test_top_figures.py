"""`top`'s and `doctor`'s figures and advice for one node, worked out without a cluster."""

import re
from dataclasses import replace

import pytest

from cluster import names
from cluster.gpunode import GpuNodeStatus
from cluster.history import GpuHistory, day_of
from cluster.objects import timestamp
from cluster.settings import Settings
from gpupack.doctor.cards import check_books
from gpupack.survey.install import Install
from gpupack.survey.objects import Node, Pod
from gpupack.survey.screen import Screen
from gpupack.survey.survey import Survey
from gpupack.top.groups import by_workload
from gpupack.top.render import render
from gpupack.top.usage import Scope, usage
from lab.hardware import A100, NodeSpec
from tests.rigs.static import idle_status
from tests.tools.scenes import admitted, holding

NOW = 1_800_000_000
HOUR = 3600


def use(name, used, *, since=HOUR, idle=None, utilization=50):
    times = {"firstUsedAt": timestamp(NOW - since), "idleSince": idle and timestamp(NOW - idle)}
    figures = {"replicas": 1, "usedMiB": used, "peakMiB": used, "utilization": utilization}
    return {"namespace": "default", "name": name, "uid": name, **figures, **times}


def sized(name, memory, gpus=1):
    pod = admitted(name, gpus, nodeName="n1", policy={"memory": memory} if memory else {})
    pod["metadata"]["uid"] = name
    pod["spec"]["containers"][0]["resources"]["limits"] = {"nvidia.com/gpu": str(gpus)}
    return Pod.model_validate(pod)


def survey_of(pods, *devices, age=0, **node):
    spec = NodeSpec("n1", **node)
    status = idle_status(spec) | {"observedAt": timestamp(NOW - age)}
    for device, changes in zip(status["devices"], devices, strict=False):
        device.update(changes)
    nodes, reports = (
        {"n1": Node.model_validate(spec.manifest())},
        {"n1": GpuNodeStatus.model_validate(status)},
    )
    return Survey(Install(Settings()), NOW, nodes, pods, reports)


def cards_of(survey):
    return usage(survey, Scope()).nodes[0].cards


def text_of(survey, namespace=None):
    screen = Screen()
    render(usage(survey, Scope(namespace)), screen)
    return screen.text().plain


@pytest.mark.parametrize(
    ("reading", "age", "suggested"),
    [
        pytest.param(use("p", 500), 0, 768, id="working"),
        pytest.param(use("p", 500, idle=60, utilization=0), 0, 768, id="pausing after work"),
        pytest.param(use("p", 500, since=60), 0, None, id="loading"),
        pytest.param(use("p", 500, since=HOUR + 5), HOUR, None, id="seen once while loading"),
        pytest.param(use("p", 500, since=3 * HOUR), HOUR, None, id="stale"),
        pytest.param(use("p", 500, idle=HOUR, utilization=0), 0, None, id="never worked"),
        pytest.param(use("p", 500, idle=HOUR - 20, utilization=0), 0, None, id="only loaded"),
        pytest.param(use("p", 500, since=9 * HOUR, idle=5 * HOUR), 0, None, id="peak forgotten"),
        pytest.param(use("p", 500, utilization=None), 0, None, id="work unknown"),
        pytest.param(use("p", 17_000, since=5), 0, 18_944, id="over its size"),
    ],
)
def test_a_smaller_size_is_suggested_only_from_a_fresh_peak_after_real_work(reading, age, suggested):
    survey = survey_of([sized("p", "16Gi")], holding(reading), age=age, replicas=4)

    assert cards_of(survey)[0].pods[0].suggested_mib == by_workload(survey)[0].suggested_mib == suggested


@pytest.mark.parametrize(
    ("sizes", "replicas", "device", "reserved", "stranded"),
    [
        pytest.param(["19Gi"], 1, {}, 22500, 0, id="taken whole"),
        pytest.param([None], 1, {"usedMiB": 3000}, 22500, 0, id="taken whole, beside a host process"),
        pytest.param(["1Gi", "1Gi"], 2, {}, 2048, 22500 - 2048, id="no replica left"),
        pytest.param([], 2, {"healthy": False}, 0, 22500, id="unhealthy"),
    ],
)
def test_a_card_that_no_new_pod_can_get_has_nothing_free(sizes, replicas, device, reserved, stranded):
    pods = [sized(f"p{number}", size) for number, size in enumerate(sizes)]
    uses = [use(pod.metadata.name, 500) for pod in pods]

    [card] = cards_of(survey_of(pods, holding(*uses) | device, replicas=replicas))

    assert (card.free_mib, card.reserved_mib, card.stranded_mib) == (0, reserved, stranded)


def test_a_pod_on_two_cards_is_counted_once_and_gets_one_size_that_suits_both():
    survey = survey_of(
        [sized("wide", "16Gi", 2)], holding(use("wide", 500)), holding(use("wide", 3000)), cards=2
    )

    advice = text_of(survey).partition("WORTH A LOOK")[2]

    assert re.findall(r"wide .*", advice) == ["wide  peak 2.9Gi, asked 16Gi; suggested size 3.25Gi"]
    assert "1 pod in other namespaces" in text_of(survey, "team")
    assert [(each.pods, each.reserved_mib) for each in by_workload(survey)] == [(1, 45000)]
    assert not re.search(r"\dMi", text_of(survey))


def test_slices_are_in_order_whatever_their_resources():
    survey = survey_of([], model=A100, mig=["3g.20gb", "2g.10gb", "1g.5gb", "1g.5gb"])

    assert [card.name for card in cards_of(survey)] == ["slice 0.0", "slice 0.1", "slice 0.2", "slice 0.3"]


@pytest.mark.parametrize(
    ("sizes", "stray", "check", "note"),
    [
        (["12Gi", "12Gi"], 0, "overbooked", "overbooked"),
        (["10Gi"], 20_000, "over-committed", "over-committed"),
    ],
)
def test_overbooked_means_that_the_sizes_exceed_the_card(sizes, stray, check, note):
    pods = [sized(f"p{number}", size) for number, size in enumerate(sizes)]
    survey = survey_of(pods, holding(*(use(pod.metadata.name, 500) for pod in pods), stray=stray), replicas=4)

    assert [each.check for each in check_books("n1", survey) if each.level == "warning"] == [check]
    assert re.findall("overbooked|over-committed", text_of(survey)) == [note]


@pytest.mark.parametrize("stored", [[], [{"day": day_of(NOW), "peakMiB": 6000}]])
def test_a_pod_that_fills_its_size_is_advised_no_larger_one(stored):
    pod = sized("p", "8Gi")
    pod.metadata.annotations[names.FILLS_SIZE] = "true"
    history = GpuHistory(metadata={"namespace": "default"}, workload="Pod/p", peaks=stored)
    survey = replace(survey_of([pod], holding(use("p", 8180)), replicas=4), histories=[history])

    assert by_workload(survey)[0].suggested_mib == 8192
