"""What the three have in common: kubectl's flags, clear errors, partial access, and text as text."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from lab import tools
from tests.tools.scenes import (
    add_node,
    admitted,
    hold_lease,
    holding,
    limited_user,
    report,
    resident,
    set_status,
)
from tests.webhook.samples import POD_SHAPES

COMMANDS = (["doctor"], ["top"], ["explain", "p"])


def one_line(ran):
    assert (ran.code, ran.out, ran.err.count("\n")) == (1, "", 1)
    return ran.err


def with_plugin(plane, folder, command, *args):
    config = json.loads(plane.kubeconfig.read_text())
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": args}
    config["users"][0]["user"] = {"exec": plugin}
    (folder / command).write_text(json.dumps(config))
    return folder / command


@pytest.mark.parametrize("command", COMMANDS)
def test_one_clear_line_when_there_is_no_way_in(plane, gpupack, command, tmp_path):
    closed = plane.write_kubeconfig(server=f"https://127.0.0.1:{plane.sandbox.free_port()}")
    for flags, said in (
        (["--kubeconfig", closed], "can't reach the API server"),
        (["--kubeconfig", plane.write_kubeconfig("wrong")], "access denied"),
        (["--kubeconfig", limited_user(plane)], "access denied"),
        (["--kubeconfig", tmp_path / "none"], "no kubeconfig"),
        (["--context", "elsewhere"], "no context elsewhere"),
        (["--kubeconfig", with_plugin(plane, tmp_path, "absent")], "credential plugin failed"),
        (["--kubeconfig", with_plugin(plane, tmp_path, "sh", "-c", "echo log in >&2; exit 1")], "log in"),
    ):
        assert said in one_line(gpupack(*command, *flags))


def test_the_context_chooses_the_cluster_and_the_namespace(plane, kube, gpupack, explain, tmp_path):
    plane.create_namespace("team")
    kube.create(admitted("p", namespace="team"))
    config = json.loads(plane.kubeconfig.read_text())
    config["contexts"].append(
        {"name": "b", "context": {"cluster": "lab", "user": "lab", "namespace": "team"}}
    )
    (tmp_path / "config").write_text(json.dumps(config))
    other = ["--kubeconfig", tmp_path / "config", "--context", "b"]

    assert "no pod p in the namespace default" in one_line(gpupack("explain", "p"))
    for naming in (["p", *other], ["p", "-n", "team"], ["pod/p", "-nteam"], ["team/p"], ["p", "-A"]):
        assert explain(*naming)["namespace"] == "team"
    assert yaml.safe_load(gpupack("top", *other, "-oyaml").out)["waitingPods"] == ["team/p"]

    kube.create(admitted("p"))
    assert "default, team" in one_line(gpupack("explain", "p", "-A"))


@pytest.mark.parametrize(
    "arguments", [["explain", "a?b"], ["explain", "pod/"], ["top", "-n", "../a"], ["top", "-o", "xml"]]
)
def test_bad_arguments_are_refused_before_any_request(offline, arguments, tmp_path):
    assert offline(*arguments, "--kubeconfig", tmp_path / "none").code == 2


def test_with_partial_access_they_say_what_they_couldnt_check(plane, kube, gpupack, explain):
    add_node(kube)
    kube.create(admitted("p"))
    set_status(kube, "p", conditions=[{"type": "PodScheduled", "status": "False", "message": "0/1 nodes"}])
    flags = ["--kubeconfig", limited_user(plane, everywhere=["nodes"], in_default=["pods"])]

    for command in COMMANDS:
        ran = gpupack(*command, *flags)
        assert ran.code == 0
        assert re.search("Access denied to .*GpuNodes, .*pods in all namespaces", ran.out)
    checked = gpupack("doctor", *flags, "-o", "json").json
    assert "the webhook with a dry run" in [gap["what"] for gap in checked["unchecked"]]
    assert "not-installed" not in [finding["check"] for finding in checked["findings"]]
    found = explain("p", *flags)
    assert (found["cause"], found["schedulerMessage"]) == ("unknown", "0/1 nodes")


def test_pods_that_cant_be_read_are_not_taken_for_trouble(plane, kube, gpupack, doctor):
    plane.create_namespace("team")
    report(kube, add_node(kube), holding(resident(kube, "theirs", "n1", 9000, namespace="team")))
    flags = ["--kubeconfig", limited_user(plane, everywhere=["nodes", "gpunodes"], in_default=["pods"])]

    assert "less may be free than it seems" in gpupack("top", *flags).out
    assert not any(finding["node"] for finding in doctor(*flags).values())


def test_text_from_the_cluster_is_shown_as_text(plane, kube, gpupack):
    odd = "[/bold][red]:smile: \x1b[2J\x1b]0;title\x07\x9b\u202e\r\nend"
    hold_lease(plane)
    spec = add_node(kube, cards=2)
    use = resident(kube, "placed", "n1", 100, annotations={"gpupack.io/placement": odd})
    report(kube, spec, {"model": odd, "pods": [use]}, {"healthy": False, "problem": odd}, warnings=[odd])
    kube.create(admitted("p"))
    set_status(kube, "p", conditions=[{"type": "PodScheduled", "status": "False", "message": odd}])

    for command in (*COMMANDS, ["explain", "placed"]):
        text = gpupack(*command).out
        assert "[/bold][red]:smile: \\x1b[2J" in text
        for shown in (text, gpupack(*command, "-o", "json").out, gpupack(*command, "-o", "yaml").out):
            assert shown.replace("\n", "").isprintable()


def test_pods_as_real_tools_write_them_are_understood(plane, kube, gpupack, explain):
    add_node(kube, "gpu-node-1", cards=2)
    for path in POD_SHAPES:
        text = path.read_text()
        manifest = yaml.safe_load(text)
        plane.create_namespace(manifest["metadata"].get("namespace", "default"))
        meta = kube.create(manifest)["metadata"]

        cause = explain(meta["name"], "-n", meta["namespace"])["cause"]

        assert (cause != "no-gpu-request") == text.startswith("# gpu: yes"), path.name
    assert gpupack("top", "-A").code == 0
    assert "nodename-pinned" in gpupack("doctor").out


def test_a_wrong_local_clock_makes_nothing_stale(plane, kube, doctor, monkeypatch):
    add_node(kube)
    hold_lease(plane)
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 3600)

    found = doctor()

    assert found["agents"]["level"] == found["scheduler"]["level"] == "ok"


def test_they_run_as_a_kubectl_plugin_and_in_an_ascii_terminal(plane, kube):
    add_node(kube)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    env = {"PATH": path, "KUBECONFIG": str(plane.kubeconfig), "PYTHONIOENCODING": "ascii"}

    done = subprocess.run(
        [tools.binary("kubectl"), "gpupack", "top", "-A"], env=env, capture_output=True, check=True
    )

    assert b"card 0  ........" in done.stdout
