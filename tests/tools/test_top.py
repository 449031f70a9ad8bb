"""`top`: its figures, its advice and its layout."""

import json
import math
import os
import re
import select
import signal
import subprocess
import sys

import pytest

from lab.hardware import A100
from lab.wait import eventually
from tests.rigs.proxy import FaultProxy
from tests.tools.scenes import add_node, admitted, ago, hold_lease, holding, report, resident

LONG = "a-notebook-with-a-very-long-name-7d9f8c6b5-x2x9k"


@pytest.fixture
def busy_cluster(plane, kube):
    plane.create_namespace("team")
    spec = add_node(kube, "shared", cards=2, replicas=4)
    warm = {"firstUsedAt": ago(7200)}
    over = resident(kube, "over", "shared", 6000, policy={"memory": "4Gi"}, use=warm)
    roomy = resident(kube, "roomy", "shared", 2000, policy={"memory": "12Gi"}, use=warm)
    loading = resident(kube, "loading", "shared", 100, policy={"memory": "8Gi"}, use={"idleSince": ago(5)})
    asleep = {**warm, "utilization": 0, "idleSince": ago(3 * 3600)}
    idle = resident(kube, LONG, "shared", 1500, namespace="team", use=asleep)
    report(kube, spec, holding(over, roomy), holding(loading, idle, stray=3064))
    add_node(
        kube, "split", model=A100, mig=["2g.10gb", "3g.20gb"], taints=["a=b:NoSchedule", "c=d:NoSchedule"]
    )
    kube.create(admitted("queued", policy={"memory": "20Gi"}))
    return spec


def pods_of(usage):
    return {pod["name"]: pod for node in usage["nodes"] for card in node["cards"] for pod in card["pods"]}


def test_it_shows_asked_against_used_and_who_is_idle_or_over_size(busy_cluster, gpupack):
    usage, text = gpupack("top", "-A", "-o", "json").json, gpupack("top", "-A").out

    figures = [
        [card[f"{key}MiB"] for key in ("used", "asked", "stray", "free")]
        for card in usage["nodes"][0]["cards"]
    ]
    assert figures == [[8000, 16384, 0, 22500 - 6000 - 12288], [4664, 8192 + 1650, 3064, 22500 - 9842 - 3000]]
    assert {name: (p["overSize"], p["idle"], p["suggestedMiB"]) for name, p in pods_of(usage).items()} == {
        "over": (True, False, 6656),
        "roomy": (False, False, 2304),
        "loading": (False, False, None),
        LONG: (False, True, None),
    }
    assert usage["waitingPods"] == ["default/queued"]
    for said in (
        "over its size: peak 5.9Gi, asked 4Gi; suggested size 6.5Gi",
        "idle for 3h",
        "slice 0.1",
        "█▓",
    ):
        assert said in text


def test_a_namespace_chooses_the_pods_listed_and_never_the_figures(busy_cluster, gpupack):
    default, team = gpupack("top", "-o", "json").json, gpupack("top", "-n", "team", "-o", "json").json

    assert set(pods_of(default)) == {"over", "roomy", "loading"}
    assert set(pods_of(team)) == {LONG}
    assert default["nodes"][0]["cards"][0]["freeMiB"] == team["nodes"][0]["cards"][0]["freeMiB"]
    assert "3 pods in other namespaces" in gpupack("top", "-n", "team").out
    assert [node["name"] for node in gpupack("top", "split", "-o", "json").json["nodes"]] == ["split"]
    assert "no GPU node team" in gpupack("top", "team").err


@pytest.mark.parametrize("width", [80, 120])
def test_everything_fits_the_terminal_and_no_name_is_cut(busy_cluster, gpupack, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    for command in (["top", "-A"], ["doctor"], ["explain", "queued"], ["explain", "over"]):
        assert max(map(len, gpupack(*command).out.splitlines())) <= width
    assert gpupack("top", "-A").out.count(f"team/{LONG}") == 2


def test_colour_changes_no_text_and_marks_what_is_over_its_size(busy_cluster, gpupack, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    plain = gpupack("top", "-A").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)

    coloured = gpupack("top", "-A").out

    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain
    assert "\x1b[31mover size\x1b[0m" in coloured


def test_unknown_is_never_zero_or_idle(kube, gpupack):
    unified = add_node(kube, "unified", replicas=2, nvidia_labels=False)
    blind = resident(kube, "blind", "unified", None, use={"utilization": None})
    report(kube, unified, {"memoryMiB": None, "usedMiB": None, "utilization": None, "pods": [blind]})
    old = add_node(kube, "old", cards=2)
    asleep = resident(kube, "asleep", "old", 100, use={"utilization": 0, "idleSince": ago(9000)})
    report(kube, old, holding(asleep), observedAt=ago(600))
    resident(kube, "new", "old", 0)

    usage, text = gpupack("top", "-o", "json").json, gpupack("top").out

    [card] = usage["nodes"][1]["cards"]
    assert {card[key] for key in ("memoryMiB", "usedMiB", "freeMiB", "strayMiB", "utilization")} == {None}
    assert usage["nodes"][0]["unlocatedPods"] == ["default/new"]
    assert "stale: readings are 10m old" in text
    assert "idle" not in text


def test_a_pod_that_asked_for_no_gpu_is_named_and_all_adds_up_to_the_card(plane, kube, gpupack, doctor):
    hold_lease(plane)
    spec = add_node(kube, replicas=4)
    uses = resident(kube, "fair", "n1", 1000), resident(kube, "sly", "n1", 9000, gpus=0, use={"replicas": 0})
    report(kube, spec, holding(*uses, stray=28))
    kube.create(admitted("big", policy={"memory": "20Gi"}))

    usage, found = gpupack("top", "-o", "json").json, doctor()

    assert {name: pod["usedMiB"] for name, pod in pods_of(usage).items()} == {"fair": 1000, "sly": 9000}
    [card] = usage["nodes"][0]["cards"]
    assert (card["usedMiB"], card["strayMiB"], card["askedMiB"]) == (10028, 28, 5625)
    assert (found["unrequested"]["pods"], "stray" in found) == (["default/sly"], False)
    assert "also by default/sly" in gpupack("explain", "big").out


def test_watch_follows_changes_and_outlives_an_outage(plane, kube, spawn):
    spec = add_node(kube)

    def latest():
        return json.loads(process.logs().rpartition("\n")[0].splitlines()[-1])

    with FaultProxy(plane) as proxy:
        flags = ["--watch", "-o", "json", "--kubeconfig", str(plane.write_kubeconfig(server=proxy.server))]
        process = spawn("top", [sys.executable, "-m", "gpupack", "top", *flags])
        eventually(lambda: latest()["nodes"][0]["cards"][0]["usedMiB"] == 0)
        eventually(lambda: proxy.watches() >= 3)

        proxy.refuse("GET", times=math.inf)
        proxy.expire_watches()
        eventually(lambda: "may be old" in latest()["unchecked"][0]["what"])

        proxy.reset()
        report(kube, spec, holding(stray=7000))
        eventually(lambda: latest()["nodes"][0]["cards"][0]["usedMiB"] == 7000)


def test_watch_takes_the_screen_and_gives_it_back_on_ctrl_c(plane, kube):
    add_node(kube)
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "gpupack", "top", "-w", "--kubeconfig", plane.kubeconfig]
    seen = bytearray()

    def shows(expected):
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 65536))
        return expected in seen

    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env={"TERM": "xterm"}) as process:
        try:
            eventually(lambda: shows(b"card 0"))
            process.send_signal(signal.SIGINT)
            eventually(lambda: shows(b"\x1b[?1049l") and process.poll() is not None)
        finally:
            process.kill()
    assert not shows(b"Traceback")
    os.close(ours)
    os.close(theirs)
