import io
import os
import re
import signal
import subprocess
import sys
import zipfile

import pytest

from gpupack.demo import display
from gpupack.demo.survey import changes
from lab import tools
from lab.wait import eventually
from tests.lab.processes import descendants, leftovers, started
from tests.rigs.stack.wheel import CHECKOUT, build_wheel

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    """A folder that holds only what the wheel does. On PYTHONPATH, it hides the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    wheel = build_wheel(folder)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def test_the_wheel_has_every_file_of_the_web_page(unpacked_wheel):
    packed, source = (
        sorted(file.name for file in root.glob("gpupack/ui/static/*")) for root in (unpacked_wheel, CHECKOUT)
    )
    assert packed == source != []


def test_the_demo_runs_from_a_wheel_and_its_figures_are_the_clusters(unpacked_wheel, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(unpacked_wheel))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with started([sys.executable, "-m", "gpupack", "demo", "--keep"], tmp_path, cwd=tmp_path) as demo:
        output = ""
        while "export KUBECONFIG=" not in output:
            line = demo.stdout.readline()
            assert line, output
            output += line

        assert re.search(r"pods running +9 of 9 +9 of 9", output)
        assert re.search(r"pods on an over-committed card +[1-9] +0", output)
        assert "+ schedulerName: gpupack-scheduler" in output
        assert "too little free GPU memory" in output
        assert "must be an integer" in output
        dealt, _, chosen = output.partition("5. Choosing the card")[2].partition("gpupack chooses each card")
        assert (dealt.count(" 24 / 22 "), chosen.count(" 19 / 22 ")) == (3, 3)
        assert "20 / 22 ocr-1 ocr-2 ocr-3 ocr-4" in chosen
        evicted = " ".join(output.partition("6. A pod that outgrows")[2].split())
        assert "Evicted from notebooks (evictions.overSize)" in evicted
        assert "api is still Running" in evicted
        assert (
            "It gave way to default/notebook" in evicted.partition("7. Reserved memory")[2]
            or "gave way to notebook" in evicted
        )

        kubeconfig = re.search(r"export KUBECONFIG=(\S+)", output)[1]
        columns = r"custom-columns=:.metadata.name,:.spec.nodeName,:.metadata.annotations.gpupack\.io/cards"
        kubectl = [tools.binary("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"]
        listed = subprocess.check_output([*kubectl, "get", "pods", "--no-headers", "-o", columns], text=True)
        pods = {name: (node, card) for name, node, card in map(str.split, listed.splitlines())}
        with_gpupack = output.partition("2. The same pods")[2]
        for number in range(1, 5):
            assert re.search(rf"{pods[f'llm-{number}'][0]} .* llm-{number}", with_gpupack)
        [(node, card)] = {pods[f"notebook-{number}"] for number in range(1, 5)}
        assert (node, card[:4]) == ("whole", "GPU-")

        os.killpg(demo.pid, signal.SIGINT)
        assert demo.wait(60) == 0
    assert not leftovers(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_demo_that_is_ended_midway_leaves_nothing_behind(tmp_path, number):
    tools.binary("etcd")  # so that the wait below is not for a download
    with started([sys.executable, "-m", "gpupack", "demo"], tmp_path, stderr=subprocess.PIPE) as demo:
        eventually(lambda: any("kube-apiserver" in command for command in descendants(tmp_path)))
        os.killpg(demo.pid, number)
        assert demo.wait(60) != 0
        assert "Traceback" not in demo.stderr.read()
    eventually(lambda: not leftovers(tmp_path))


def test_bars_keep_their_meaning_in_a_terminal_without_unicode():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    display.fall_back_to_ascii(stream)
    stream.write(display.legend().plain)
    assert stream.buffer.getvalue() == b"#= pods   ~ outside pods   . free   ! out of memory"


def test_a_patch_is_shown_as_the_paths_that_differ():
    before = {"name": "a", "list": [1], "same": {"x": 1}}
    after = {"name": "b", "list": [1, {"y": 2}], "same": {"x": 1}, "new": {"z": 3}}
    expected = [("name", "a", "b"), ("list[1]", None, {"y": 2}), ("new", None, {"z": 3})]
    assert list(changes(before, after)) == expected
